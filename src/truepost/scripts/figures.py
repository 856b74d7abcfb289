"""What a script's figure needs beyond the report's style."""

import io
from pathlib import Path

import numpy as np
from matplotlib import pyplot as plt
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from PIL import Image

from truepost.arrays import Array
from truepost.report.style import SAMPLED


def save_figure(figure: Figure, path: Path) -> None:
    """Write a PNG with a palette, which is a third of the size, and close the figure."""
    rendered = io.BytesIO()
    figure.savefig(rendered, format="png", dpi=130)
    plt.close(figure)
    # Median cut would spend the palette on the shades of white.
    image = Image.open(rendered).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    image.save(path, optimize=True)
    print(f"Wrote {path}")


def shared_legend(figure: Figure, columns: int = 5) -> None:
    """One legend under all the panels, with each label once."""
    entries = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)


def draw_sampled_interval(axes: Axes, x: Array, draws: Array, probability: float = 0.9) -> None:
    """Mark the central interval of (draw, x) values from NUTS, to lie over an exact band."""
    lower, upper = np.quantile(draws, [(1 - probability) / 2, (1 + probability) / 2], axis=0)
    axes.plot([*x, *x], [*lower, *upper], "x", color=SAMPLED, ms=4, mew=1.1, label="NUTS")
