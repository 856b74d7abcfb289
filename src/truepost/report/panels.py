"""From axes to a figure inside the page.

Each panel is an image of its own, so that a narrow screen stacks them and does not shrink them.
None goes through pyplot, which leaves the caller's figures and backend alone.
"""

import base64
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from itertools import product
from typing import Any, NamedTuple

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.collections import PathCollection
from matplotlib.colors import to_hex
from matplotlib.container import BarContainer
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from truepost.report.style import figure_style

type Size = tuple[float, float]

# These are in inches, at about the size that the page shows them.
LOW, THIRD, HALF, WHOLE = (3.1, 1.65), (3.1, 2.0), (4.2, 2.7), (5.6, 3.1)
MOST_PANELS = 12
_USUAL_PLACE = (0.15, 0.18, 0.82, 0.78)
_NARROWEST = 0.35  # The axes keep this share of the width, however long their labels.
_PIXELS_PER_INCH = 110
_RASTER_DPI = 170
_DENSE = 250
_POINTS_PER_INCH, _MARGIN = 72, 3


class Panel(NamedTuple):
    """One small plot. Its title stays outside the image, so that a long one can wrap."""

    title: str
    alt: str
    source: str
    width: int
    height: int


@dataclass
class Plate:
    """A figure: its panels, one legend for them all, and `notes` on what drawing them found.

    The legend's `keys` give a mark and a colour for each label that something was drawn with.
    """

    panels: list[Panel] = field(default_factory=list)
    keys: dict[str, tuple[str, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)

    def grid[Output, Item](
        self, outputs: Sequence[Output], items: Sequence[Item], noun: str, most: int = MOST_PANELS
    ) -> Iterator[tuple[Axes, Output, Item]]:
        """Give new axes for each output and item, up to `most`, and note any items left out."""
        drawn = items[: most // len(outputs)]
        if len(drawn) < len(items):
            self.notes.append(f"The first {len(drawn)} of {len(items):,} {noun} are drawn.")
        for output, item in product(outputs, drawn):
            yield new_axes(size_for(len(outputs) * len(drawn))), output, item

    def add(self, axes: Axes, title: str, alt: str) -> None:
        """Add finished axes, as an SVG image whose size does not grow with its points."""
        for artist, label in zip(*axes.get_legend_handles_labels(), strict=True):
            self.keys.setdefault(label.replace(r"\$", "$"), _key(artist))  # This undoes `literal`.
        for line in axes.lines:
            line.set_rasterized(len(line.get_path()) > _DENSE)
        figure: Any = axes.figure
        buffer, box = io.StringIO(), _with_room_for_labels(axes)
        figure.savefig(
            buffer, format="svg", dpi=_RASTER_DPI, bbox_inches=box, metadata={"Date": None}
        )
        svg = re.sub(r' d="[^"]*"', _shorten_path, buffer.getvalue())
        source = "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
        width, height = (round(_PIXELS_PER_INCH * side) for side in box.size)
        self.panels.append(Panel(title, alt, source, width, height))


@contextmanager
def own_style() -> Iterator[None]:
    """Draw the same page whatever the caller's style, and leave its text to the browser's fonts."""
    browser = matplotlib.style.context(["default", {"svg.fonttype": "none"}])
    with browser, figure_style(), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        yield


def size_for(count: int) -> Size:
    """Give the size of each of `count` panels in one plate."""
    return HALF if count in (1, 2, 4) else THIRD


def new_axes(size: Size = HALF) -> Axes:
    """Make the axes of one panel."""
    no_layout: Any = "none"  # matplotlib documents this value, but its type stubs lack it.
    axes = Figure(figsize=size, dpi=_POINTS_PER_INCH, layout=no_layout).add_axes(_USUAL_PLACE)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(round(1.3 * size[0]) + 1, steps=[1, 2, 5, 10]))
    return axes


def _key(artist: Any) -> tuple[str, str]:
    """Give the mark, which is a class of the style sheet, and the colour of something drawn."""
    if isinstance(artist, Line2D):
        return "dot" if artist.get_linestyle() == "None" else "line", to_hex(artist.get_color())
    colour = (artist[0] if isinstance(artist, BarContainer) else artist).get_facecolor()
    return "dot" if isinstance(artist, PathCollection) else "area", to_hex(colour)


def _with_room_for_labels(axes: Axes) -> Bbox:
    """Narrow the axes to fit their labels, and give a box, in inches, that cuts none of them.

    It is as tall as they need. A layout engine would draw the figure twice for this.
    """
    whole, frame = axes.figure.bbox, axes.bbox.frozen()
    renderer = RendererSVG(whole.width, whole.height, io.StringIO())

    def used() -> Bbox:
        labels = [axis.get_tightbbox(renderer) for axis in (axes.xaxis, axes.yaxis)]
        return Bbox.union([axes.bbox, *filter(None, labels)]).padded(_MARGIN)

    box = used()
    left, right = (frame.x0 - box.x0) / whole.width, (box.x1 - frame.x1) / whole.width
    axes.set_position((left, _USUAL_PLACE[1], max(1 - left - right, _NARROWEST), _USUAL_PLACE[3]))
    return Bbox(used().get_points() / _POINTS_PER_INCH)


def _shorten_path(path: re.Match[str]) -> str:
    """Round a path to hundredths of a point, which is finer than any screen."""
    return re.sub(r"(\.\d\d)\d+", r"\1", path[0]).replace(" \n", "")
