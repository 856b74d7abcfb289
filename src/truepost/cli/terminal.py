"""Results go to standard output; progress, notes and errors to standard error."""

import json
import math
import re
import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

_MOST_SHOWN = 40
_CONTROL_CHARACTERS = re.compile(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]")


def show(text: str = "") -> None:
    print(_printable(text, sys.stdout.encoding))


def note(text: str) -> None:
    print(_printable(text, sys.stderr.encoding), file=sys.stderr)


def warn(text: str) -> None:
    note(f"Warning: {with_flags(text)}")


def complain(text: str) -> None:
    note(f"Error: {with_flags(text)}")


def with_flags(advice: str) -> str:
    """Spell a family that Python's message suggests as it is typed in a command."""
    return re.sub(r'\b(family|trials)="(\w+)"(?:( or )"(\w+)")?', r"--\1 \2\3\4", advice)


def show_json(document: Any) -> None:
    """Strict JSON at full precision: a number that is not finite becomes null."""
    print(json.dumps(json.loads(json.dumps(document), parse_constant=lambda _: None), indent=2))


def show_table(header: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
    """Put names on the left and numbers on the right. A row may leave out its last cells."""
    rows = [[*row, *[""] * (len(header) - len(row))] for row in rows]
    widths = [max(len(row[i]) for row in (header, *rows)) for i in range(len(header))]
    for name, *cells in (header, *rows):
        numbers = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
        show("  ".join([name.ljust(widths[0]), *numbers]).rstrip())


def shortened(rows: list[list[str]], last: int = 0) -> list[list[str]]:
    """Leave out the middle of a long table. Its `last` rows stay, unless they are many."""
    last = last if last <= _MOST_SHOWN else 0
    if (hidden := len(rows) - last - _MOST_SHOWN) < 2:
        return rows
    return [*rows[:_MOST_SHOWN], [f"({hidden} more: use --json)"], *rows[len(rows) - last :]]


def number(value: float, uncertainty: float = math.nan) -> str:
    """Write four digits, or as many as it takes to show the first two of the uncertainty."""
    if math.isnan(value):
        return ""
    digits = 4
    if 0 < uncertainty < abs(value) < math.inf:
        digits = min(max(digits, 2 + math.ceil(math.log10(abs(value) / uncertainty))), 15)
    return f"{value:.0f}" if 10**digits <= abs(value) < 1e9 else f"{value:.{digits}g}"


@contextmanager
def progress_bar(description: str) -> Iterator[Callable[[int, int], None]]:
    """Yield a function of the steps done and in all. Off a terminal, print one line instead."""
    from rich.console import Console
    from rich.progress import BarColumn, Progress, TaskProgressColumn, TimeElapsedColumn

    console = Console(stderr=True)
    if not console.is_terminal:
        note(f"{description}...")
    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(
        *columns,
        console=console,
        transient=True,
        redirect_stdout=False,
        disable=not console.is_terminal,
    ) as progress:
        task = progress.add_task(description, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)


def _printable(text: str, encoding: str | None) -> str:
    """Escape what would drive the terminal, and what its encoding lacks."""
    text = _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")
