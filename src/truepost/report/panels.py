"""From axes to an image inside the page.

Each panel is a figure of its own, so that a narrow screen stacks them and does not shrink them.
None goes through pyplot, which leaves the caller's figures and backend alone.
"""

import base64
import io
import re
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import matplotlib.style
from matplotlib.axes import Axes
from matplotlib.backends.backend_svg import RendererSVG
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator
from matplotlib.transforms import Bbox

from truepost.report.page import Panel
from truepost.report.style import figure_style, literal

# In inches, at about the size that the page shows them.
THIRD, HALF, WHOLE = (3.1, 2.0), (4.2, 2.7), (5.6, 3.1)
_USUAL_PLACE = (0.15, 0.18, 0.82, 0.78)
_NARROWEST = 0.35  # The axes keep this share of the width, however long their labels.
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
    return HALF if count in (1, 2, 4) else THIRD


def new_axes(size: tuple[float, float]) -> Axes:
    no_layout: Any = "none"  # matplotlib documents this value, but its type stubs lack it.
    axes = Figure(figsize=size, dpi=_POINTS_PER_INCH, layout=no_layout).add_axes(_USUAL_PLACE)
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_locator(MaxNLocator(round(1.3 * size[0]) + 1, steps=[1, 2, 5, 10]))
    return axes


def list_rows(axes: Axes, labels: Sequence[str]) -> None:
    """Name the rows at 0, 1, 2, … from the top, and make the figure as tall as they need."""
    shown, figure = [literal(label, 22) for label in labels], axes.figure
    assert isinstance(figure, Figure)
    lines = max(label.count("\n") for label in shown) + 1
    figure.set_figheight(0.2 + len(shown) * (0.12 + 0.18 * lines))
    axes.set_yticks(range(len(shown)), shown)
    axes.set_ylim(len(shown) - 0.4, -0.6)


def panel(axes: Axes, title: str, alt: str) -> Panel:
    """An SVG image whose text stays text, and whose size does not grow with its points."""
    figure: Any = axes.figure
    for line in axes.lines:
        line.set_rasterized(len(line.get_xydata()) > _DENSE)  # type: ignore[arg-type]
    buffer = io.StringIO()
    with warnings.catch_warnings():
        # The browser draws the text, with its own fonts.
        warnings.filterwarnings("ignore", "Glyph .* missing|Matplotlib currently does not support")
        inches = _with_room_for_labels(axes)
        figure.savefig(
            buffer, format="svg", dpi=_RASTER_DPI, bbox_inches=inches, metadata={"Date": None}
        )
    svg = re.sub(r' d="[^"]*"', _shorten_path, buffer.getvalue())
    source = "data:image/svg+xml;base64," + base64.b64encode(svg.encode()).decode()
    width, height = (round(_PIXELS_PER_INCH * side) for side in inches.size)
    return Panel(title, alt, source, width, height)


def _with_room_for_labels(axes: Axes) -> Bbox:
    """Narrow the axes to fit their labels, and give a box, in inches, that cuts none of them.

    It is as tall as they need. A layout engine would draw the figure twice for this.
    """
    whole, frame = axes.figure.bbox, axes.bbox.frozen()
    renderer = RendererSVG(whole.width, whole.height, io.StringIO())

    def used() -> Bbox:
        labels = [axis.get_tightbbox(renderer) for axis in (axes.xaxis, axes.yaxis)]
        texts = [text.get_window_extent(renderer) for text in axes.texts if text.get_text()]
        return Bbox.union([axes.bbox, *filter(None, labels), *texts]).padded(_MARGIN)

    box = used()
    left, right = (frame.x0 - box.x0) / whole.width, (box.x1 - frame.x1) / whole.width
    axes.set_position((left, _USUAL_PLACE[1], max(1 - left - right, _NARROWEST), _USUAL_PLACE[3]))
    return Bbox(used().get_points() / _POINTS_PER_INCH)


def _shorten_path(path: re.Match[str]) -> str:
    """Round a path to hundredths of a point, which is finer than any screen."""
    return re.sub(r"(\.\d\d)\d+", r"\1", path[0]).replace(" \n", "")
