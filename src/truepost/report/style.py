"""One look for every figure, in the report and in scripts.

    with figure_style():
        figure, axes = plt.subplots()
        draw_bands(axes, x, fit.predict({"x": x}))
        draw_data(axes, data["x"], data["y"])

The colours are Okabe and Ito's, which stay apart under the common kinds of colour blindness.
"""

import re
from contextlib import AbstractContextManager
from typing import Any

import matplotlib as mpl
import numpy as np
from cycler import cycler
from matplotlib.axes import Axes
from matplotlib.colors import to_hex, to_rgb
from numpy.typing import ArrayLike

from truepost.posterior import Prediction

EPISTEMIC = "#0072b2"
ALEATORIC = "#e69f00"
EXACT = "#1c2430"
SAMPLED = "#009e73"
DATA = "#4d5663"
WRONG = "#d55e00"
GUIDE = "#98a1ad"  # reference lines, and the shade beyond the data
SERIES = ("#56b4e9", "#cc79a7", "#009e73", "#7a6a00", "#d55e00", "#4d5663")  # chains, methods
_MOST_LINES = 3

RC: dict[Any, Any] = {
    "figure.figsize": (6.4, 4.0),
    "figure.facecolor": "white",
    "figure.constrained_layout.use": True,
    "savefig.dpi": 150,
    "font.family": "sans-serif",
    "font.sans-serif": ["DejaVu Sans", "Helvetica", "Arial"],
    "font.size": 9,
    "text.color": EXACT,
    "text.usetex": False,
    "axes.prop_cycle": cycler(color=SERIES),
    "axes.facecolor": "white",
    "axes.edgecolor": GUIDE,
    "axes.labelcolor": EXACT,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": False,
    "axes.titlesize": 10,
    "axes.titlelocation": "left",
    "axes.formatter.limits": (-4, 6),
    "xtick.color": GUIDE,
    "ytick.color": GUIDE,
    "xtick.labelcolor": DATA,
    "ytick.labelcolor": DATA,
    "xtick.labelsize": 8.5,
    "ytick.labelsize": 8.5,
    "lines.linewidth": 1.5,
    "legend.frameon": False,
    "svg.hashsalt": "truepost",  # The same figure gives the same file.
}


def figure_style() -> AbstractContextManager[None]:
    """Draw and save figures inside this."""
    return mpl.rc_context(RC)


def tint(colour: str, strength: float) -> str:
    """Mix a colour with white. Unlike a transparent one, it looks the same over anything."""
    red, green, blue = 1 - strength * (1 - np.array(to_rgb(colour)))
    return to_hex((red, green, blue))


EPISTEMIC_FILL = tint(EPISTEMIC, 0.55)
ALEATORIC_FILL = tint(ALEATORIC, 0.35)
SAMPLED_FILL = tint(SAMPLED, 0.45)
BEYOND_FILL = tint(GUIDE, 0.15)


def literal(text: object, most: int = 40) -> str:
    """Make a label of a user's text: in lines of `most` letters, never read as mathematics."""
    shown = "".join(letter if letter.isprintable() else " " for letter in str(text))
    if len(shown) > (longest := max(_MOST_LINES * most, 40)):  # It would crowd out the plot.
        shown = f"{shown[: longest // 2]}…{shown[len(shown) - (longest - 1) // 2 :]}"
    # A line ends after a space or an underscore if it can.
    lines = re.findall(rf".{{1,{most}}}(?:$|(?<=[ _]))|.{{{most}}}", shown)
    shown = "\n".join(line.rstrip() for line in lines)
    # A legend leaves out a label that starts with an underscore.
    guard = "\N{ZERO WIDTH SPACE}" if shown.startswith("_") else ""
    return guard + shown.replace("$", r"\$")


def draw_bands(axes: Axes, x: ArrayLike, prediction: Prediction, probability: float = 0.9) -> None:
    """Draw the mean, its interval, and around that the interval of a new observation."""
    x, share = np.asarray(x), f"{probability:.0%}"
    outer, inner = prediction.interval(probability), prediction.interval(probability, noise=False)
    label = f"{share} with noise (aleatoric)"
    axes.fill_between(x, *outer, color=ALEATORIC_FILL, lw=0, label=label)
    axes.fill_between(x, *inner, color=EPISTEMIC_FILL, lw=0, label=f"{share} of mean (epistemic)")
    axes.plot(x, prediction.location, color=EXACT, lw=1.2, label="exact mean")


def draw_split(axes: Axes, x: ArrayLike, prediction: Prediction) -> None:
    """Stack the epistemic variance on the aleatoric, with a gap where it is infinite."""
    x, noise, total = np.asarray(x), prediction.aleatoric_variance, prediction.variance
    axes.fill_between(x, 0, noise, color=ALEATORIC_FILL, lw=0, label="aleatoric")
    axes.fill_between(x, noise, total, color=EPISTEMIC_FILL, lw=0, label="epistemic")
    axes.plot(x, total, color=EPISTEMIC, lw=1)


def draw_data(axes: Axes, x: ArrayLike, y: ArrayLike, **look: Any) -> None:
    """Draw observations, smaller and fainter the more there are, unless `look` says otherwise."""
    count = np.size(x)
    size, alpha = np.interp(np.log10(count + 1), [1, 3], [5, 2.2]), 0.8 if count < 200 else 0.5
    usual: dict[str, Any] = {"color": DATA, "ms": size, "alpha": alpha, "label": "data"}
    axes.plot(x, y, "o", mew=0, zorder=1.9, **usual | look)


def shade_beyond(axes: Axes, low: float, high: float, label: str = "") -> None:
    """Shade the x axis outside [low, high]. Call it once the axis has its limits."""
    left, right = axes.get_xlim()
    for start, stop in ((left, low), (high, right)):
        if start < stop:
            axes.axvspan(start, stop, color=BEYOND_FILL, lw=0, zorder=0, label=label)
            label = ""  # One key serves both ends.
    axes.set_xlim(left, right)
