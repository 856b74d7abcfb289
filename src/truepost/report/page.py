"""The parts of a page, and their HTML. Every string here is text: the template escapes them all."""

import math
from dataclasses import dataclass
from typing import Literal

from jinja2 import Environment, PackageLoader, StrictUndefined

from truepost.model.equation import EquationLine

type Tone = Literal["good", "bad", "unsure", "absent"]

_OPEN_ROWS = 30
_ROWS_BEFORE_FOLD = 12
_MOST_ROWS = 1000


@dataclass(frozen=True)
class Panel:
    """One small plot. Its title stays outside the image, so that a long one can wrap."""

    title: str
    alt: str
    source: str
    width: int
    height: int


@dataclass(frozen=True)
class LegendKey:
    label: str
    colour: str
    mark: Literal["area", "line", "dot"] = "area"


@dataclass(frozen=True)
class Plate:
    """A figure: panels that flow to the page's width, and a line on how to read them."""

    title: str
    reading: str
    panels: tuple[Panel, ...]
    keys: tuple[LegendKey, ...] = ()
    notes: tuple[str, ...] = ()


@dataclass(frozen=True)
class PageRow:
    """Where a table is too long to show whole, the rows of most `interest` stay in view."""

    cells: tuple[str, ...]
    flagged: bool = False
    interest: float = 0.0


@dataclass(frozen=True)
class PageTable:
    """The first `text_columns` hold text. `ranking` describes the rows that stay in view."""

    title: str
    reading: str
    columns: tuple[str, ...]
    rows: tuple[PageRow, ...]
    text_columns: int = 1
    ranking: str = "that come first"

    @property
    def in_view(self) -> list[PageRow]:
        return self._best(_OPEN_ROWS if len(self.rows) <= _OPEN_ROWS else _ROWS_BEFORE_FOLD)

    @property
    def folded(self) -> list[PageRow]:
        return [] if len(self.rows) <= _OPEN_ROWS else self._best(_MOST_ROWS)

    def _best(self, count: int) -> list[PageRow]:
        rows = self.rows
        order = sorted(range(len(rows)), key=lambda i: (not rows[i].flagged, -rows[i].interest))
        return [rows[i] for i in sorted(order[:count])]


@dataclass(frozen=True)
class Section:
    anchor: str
    title: str
    paragraphs: tuple[str, ...]
    blocks: tuple[Plate | PageTable, ...] = ()


@dataclass(frozen=True)
class Answer:
    """One of the questions at the top of the page, with a link to the section behind it."""

    question: str
    word: str
    tone: Tone
    sentences: tuple[str, ...]
    details: tuple[str, ...] = ()
    anchor: str | None = None


@dataclass(frozen=True)
class Page:
    title: str
    subtitle: str
    answers: tuple[Answer, ...]
    sections: tuple[Section, ...]
    provenance: tuple[tuple[str, str], ...]
    equation: tuple[EquationLine, ...] = ()
    warnings: tuple[str, ...] = ()
    notes: tuple[str, ...] = ()

    def html(self) -> str:
        environment = Environment(
            loader=PackageLoader("truepost.report"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        environment.tests["table"] = lambda block: isinstance(block, PageTable)
        return environment.get_template("page.html").render(page=self)


def number(value: float | None, resolution: float = math.nan) -> str:
    """Write a number down to the second digit of `resolution`, or else to four digits."""
    if value is None or math.isnan(value):
        return "–"
    if math.isinf(value) or value == 0:
        return {math.inf: "∞", -math.inf: "−∞", 0: "0"}[value]
    size, digits = math.floor(math.log10(abs(value))), 4
    if 0 < resolution < math.inf:
        digits = min(max(size - math.floor(math.log10(resolution)) + 2, 2), 16)
    if -5 < size < max(9, digits):
        return fixed(value, max(digits - size - 1, 0))
    return f"{value:.{digits - 1}e}".replace("-", "−")


def fixed(value: float, decimals: int) -> str:
    return f"{value:z,.{decimals}f}".replace("-", "−") if math.isfinite(value) else number(value)


def subscript(number: int) -> str:
    return str(number).translate(str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉"))
