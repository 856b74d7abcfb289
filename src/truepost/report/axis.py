"""Draw along a horizontal axis in one way, whether it holds numbers, dates or levels."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from matplotlib.axes import Axes
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter

from truepost.arrays import Array
from truepost.posterior import LinearPrediction
from truepost.report import style

MOST_NAMED_LEVELS = 24
# Matplotlib has no dates before the year 1, which is about 719,000 days before 1970.
_MOST_DAYS = 600_000


@dataclass(frozen=True)
class XAxis:
    """Axes whose x holds numbers or, if there are any, `levels`.

    A level's bar has a `width`, and a `shift` from its tick, so that several can stand abreast.
    """

    axes: Axes
    levels: Sequence[Any] = ()
    width: float = 0.7
    shift: float = 0.0

    @classmethod
    def of_numbers(cls, axes: Axes, name: str, values: Array, are_dates: bool) -> Self:
        """Label an axis that will hold these numbers. Dates are given as days since 1970."""
        axes.set_xlabel(style.literal(name, 34))
        if are_dates and np.abs(values).max() < _MOST_DAYS:
            locator = AutoDateLocator(minticks=3, maxticks=6)
            axes.xaxis.set(major_locator=locator, major_formatter=ConciseDateFormatter(locator))
        return cls(axes)

    @classmethod
    def of_levels(cls, axes: Axes, name: str, levels: Sequence[Any]) -> Self:
        """Label an axis with its levels, or with their number if they are too many to name."""
        count, room = len(levels), 9 * axes.figure.bbox.width / axes.figure.dpi
        axes.set_xlim(-0.6 - (count == 1), count - 0.4 + (count == 1))
        if count > MOST_NAMED_LEVELS:
            axes.set(xticks=[], xlabel=f"{count} levels of {style.literal(name, 22)}")
            return cls(axes, levels)
        upright = max(len(str(level)) for level in levels) * count > room and count > 2
        # An upright label has room for a second line only among few.
        letters = (16 if count <= 5 else 40) if upright else max(int(room / count), 1)
        labels = [style.literal(level, letters) for level in levels]
        axes.set_xticks(range(count), labels, rotation=90 * upright, size=8.5 if count < 16 else 7)
        axes.set_xlabel(style.literal(name, 34))
        return cls(axes, levels)

    def band(self, x: Any, low: Array, high: Array, colour: str, **look: Any) -> None:
        """Fill between two heights: as one band, or as a bar at each level."""
        x, low, high = self._outline(x, low, high)
        self.axes.fill_between(x, low, high, color=colour, lw=0, **look)

    def line(self, x: Any, y: Array, label: str, colour: str = style.EXACT) -> None:
        """Draw a height: as one line, or across each level's bar."""
        line = self._outline(x, y)
        self.axes.plot(*line, color=colour, lw=1.4, solid_capstyle="butt", label=label)

    def points(self, x: Any, y: Array, **look: Any) -> None:
        """Draw observations. Those at a level are spread sideways, to tell them apart."""
        if self.levels:
            # Multiples of the golden ratio fill the width evenly. Seeded noise can echo the data.
            spread = np.arange(len(x)) * (1 + np.sqrt(5)) / 2 % 1 - 0.5
            x = self._places(x) + 0.7 * self.width * spread
        style.draw_data(self.axes, x, y, **look)

    def prediction(self, x: Any, at: LinearPrediction, probability: float, noise: bool) -> Array:
        """Draw a mean, its interval and perhaps a new observation's. Give the outermost bounds."""
        share, inner = f"{probability:.0%}", at.interval(probability, noise=False)
        outer = at.interval(probability) if noise else inner
        if noise:
            self.band(x, *outer, style.ALEATORIC_FILL, label=f"{share} with noise (aleatoric)")
        self.band(x, *inner, style.EPISTEMIC_FILL, label=f"{share} of mean (epistemic)")
        self.line(x, at.location, "exact mean" if at.posterior.is_exact else "mean")
        return np.array(outer)

    def _places(self, x: Any) -> Array:
        places = {level: place for place, level in enumerate(self.levels)}
        return np.array([places.get(level, np.nan) for level in x]) + self.shift

    def _outline(self, x: Any, *heights: Array) -> tuple[Array, ...]:
        """Trace each level's bar, with a gap after it. This is far quicker than a patch each."""
        if not self.levels:
            return x, *heights
        edges = np.add.outer(self._places(x), [-self.width / 2, self.width / 2, np.nan])
        return edges.ravel(), *(np.repeat(each, 3) for each in heights)


def list_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Name the rows at 0, 1, 2, … from the top, and make the figure as tall as they need."""
    shown = [style.literal(label, 22) for label in labels]
    lines = max(label.count("\n") for label in shown) + 1
    axes.figure.set(figheight=0.2 + len(shown) * (0.12 + 0.18 * lines))
    axes.set_yticks(range(len(shown)), shown)
    axes.set_ylim(len(shown) - 0.4, -0.6)
