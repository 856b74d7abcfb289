"""From axes to an image inside the page.

Each panel is a figure of its own, so that a narrow screen stacks them and does not shrink them.
None goes through pyplot, which leaves the caller's figures and backend alone.
"""

import base64
import io
import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from truepost.report.page import Panel
from truepost.report.style import figure_style

# In inches, at about the size that the page shows them.
THIRD, HALF, WHOLE = (3.1, 2.0), (4.2, 2.7), (5.6, 3.1)
_USUAL_PLACE = (0.15, 0.18, 0.82, 0.78)
_PIXELS_PER_INCH = 110
_RASTER_DPI = 170
_DENSE = 250
_POINTS_PER_INCH, _MARGIN = 72, 3


@contextmanager
def own_style() -> Iterator[None]:
    """The same page whatever style the caller has set, with its text left to the browser."""
    with matplotlib.style.context(["default", {"svg.fonttype": "none"}]), figure_style():
        yield


def size_for(count: int) -> tuple[float, float]:
    """The size of each of `count` panels in one plate."""
    return {1: WHOLE, 2: HALF, 4: HALF}.get(count, THIRD)


def new_axes(size: tuple[float, float]) -> Axes:
    no_layout: Any = "none"  # matplotlib documents this value, but its type stubs lack it.
    axes = Figure(figsize=size, dpi=_POINTS_PER_INCH, layout=no_layout).add_axes(_USUAL_PLACE)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(round(1.3 * size[0]) + 1, steps=[1, 2, 5, 10]))
    return axes


def panel(axes: Axes, title: str, alt: str) -> Panel:
    """An SVG image whose text stays text, and whose size does not grow with its points."""
    figure: Any = axes.figure
    for line in axes.lines:
        line.set_rasterized(len(line.get_xydata()) > _DENSE)  # type: ignore[arg-type]
    buffer = io.StringIO()
    with warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        _make_room_for_labels(axes)
        figure.savefig(buffer, format="svg", dpi=_RASTER_DPI, metadata={"Date": None})
    svg = re.sub(r' d="[^"]*"', _shorten_path, buffer.getvalue())
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
    width, height = (round(_PIXELS_PER_INCH * side) for side in figure.get_size_inches())
    return Panel(title, alt, source, width, height)


def _make_room_for_labels(axes: Axes) -> None:
    """Shrink the axes to fit their labels. A layout engine would draw the figure twice for it."""
    whole, frame = axes.figure.bbox, axes.bbox.frozen()
    renderer = RendererSVG(whole.width, whole.height, io.StringIO())
    labels = [
        axis.get_tightbbox(renderer, for_layout_only=True) for axis in (axes.xaxis, axes.yaxis)
    ]
    texts = [
        text.get_window_extent(renderer) for text in (axes.title, *axes.texts) if text.get_text()
    ]
    used: Any = Bbox.union([frame, *filter(None, labels), *texts])
    low, high = frame.min - used.min + _MARGIN, whole.max - (used.max - frame.max) - _MARGIN
    axes.set_position(Bbox([low / whole.max, high / whole.max]))


def _shorten_path(path: re.Match[str]) -> str:
    """Round a path to hundredths of a point, which is finer than any screen."""
    return re.sub(r"(\.\d\d)\d+", r"\1", path[0]).replace(" \n", "")
