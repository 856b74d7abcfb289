"""A panel's horizontal axis, where it is a predictor: levels, numbers or dates."""

import numpy as np
from matplotlib.axes import Axes

from truepost.arrays import Array
from truepost.report import style
from truepost.report.slices import Slice
from truepost.report.subject import Subject

MOST_NAMED_LEVELS = 24


def jittered(values: np.ndarray, levels: list[object], width: float = 0.5) -> Array:
    """The places of levels on an axis, spread sideways so that their points can be told apart."""
    places = {level: place for place, level in enumerate(levels)}
    # Multiples of the golden ratio fill the width evenly. Seeded noise can echo simulated data.
    spread = (np.arange(len(values)) * (1 + np.sqrt(5)) / 2 % 1 - 0.5) * width
    return np.array([places.get(value, np.nan) for value in values]) + spread


def label_levels(axes: Axes, levels: list[object], name: str | None) -> None:
    count, room = len(levels), 9 * axes.figure.bbox.width / axes.figure.dpi
    axes.set_xlim(-0.6 - (count == 1), count - 0.4 + (count == 1))
    if count > MOST_NAMED_LEVELS:
        axes.set_xticks([])
        axes.set_xlabel(f"{count} levels of {style.literal(name, 22)}")
        return
    upright = max(len(str(level)) for level in levels) * count > room and count > 2
    # An upright label has room for a second line only among few.
    letters = (16 if count <= 5 else 40) if upright else max(int(room / count), 1)
    labels = [style.literal(level, letters) for level in levels]
    axes.set_xticks(range(count), labels, rotation=90 * upright, size=8.5 if count < 16 else 7)
    axes.set_xlabel(style.literal(name or "", 34))


def lay_out(axes: Axes, subject: Subject, cut: Slice) -> None:
    """Give the axis the slice's levels, or its numbers with a shade beyond the data."""
    if cut.span is None:
        label_levels(axes, list(cut.values), cut.name)
        return
    axes.set(xlim=(cut.values.min(), cut.values.max()), xlabel=style.literal(cut.name, 34))
    style.shade_beyond(axes, *cut.span)
    if cut.name in subject.state.dates:
        style.label_dates(axes)


def draw_band(
    axes: Axes, cut: Slice, low: Array, high: Array, colour: str, label: str = ""
) -> None:
    """Fill between two values along a slice: as a bar for each level, or else as one band."""
    x, low, high = _outline(cut, low, high)
    axes.fill_between(x, low, high, color=colour, lw=0, label=label)


def draw_line(axes: Axes, cut: Slice, values: Array) -> None:
    axes.plot(*_outline(cut, values), color=style.EXACT, lw=1.2, solid_capstyle="butt")


def draw_points(axes: Axes, cut: Slice, y: Array) -> None:
    """Draw a value for each of the rows that were moved onto the slice."""
    assert cut.row_values is not None
    x = jittered(cut.row_values, list(cut.values)) if cut.span is None else cut.row_values
    style.draw_data(axes, x, y)


def as_bars(*heights: Array) -> tuple[Array, ...]:
    """The x and the heights that outline a bar at 0, 1, 2, …. This is far quicker than patches."""
    x = np.add.outer(np.arange(len(heights[0])), [-0.35, 0.35, np.nan])
    return x.ravel(), *(np.repeat(each, 3) for each in heights)


def _outline(cut: Slice, *heights: Array) -> tuple[Array, ...]:
    return as_bars(*heights) if cut.span is None else (cut.values.astype(float), *heights)
