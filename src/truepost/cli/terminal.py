"""Results go to standard output; progress, notes and errors to standard error."""

from __future__ import annotations

import json
import math
import re
import sys
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import pandas as pd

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
    """Spell the options that Python's message suggests as they are typed in a command."""
    advice = re.sub(r"`(at|by|against|weights)`", r"--\1", advice)
    return re.sub(r'\b(family|trials)="(\w+)"(?:( or )"(\w+)")?', r"--\1 \2\3\4", advice)


def show_json(document: Any) -> None:
    """Print strict JSON at full precision. A table is its rows, and what is not finite is null."""
    text = json.dumps(document, default=lambda table: table.to_dict("records"))
    print(json.dumps(json.loads(text, parse_constant=lambda _: None), indent=2))


def show_table(table: pd.DataFrame, formats: Mapping[str, str], uncertainties: Any = None) -> None:
    """Print a DataFrame's columns, with the first on the left and the others on the right.

    A number takes its column's format. Without one, it is written by `number`, with its row's
    uncertainty. NaN is left blank.
    """

    def cell(value: Any, column: str, uncertainty: float) -> str:
        if not isinstance(value, float):
            return str(value)
        if math.isnan(value):
            return ""
        return format(value, formats[column]) if column in formats else number(value, uncertainty)

    lines = [list(table.columns)]
    uncertainties = [math.nan] * len(table) if uncertainties is None else uncertainties
    for row, uncertainty in zip(table.itertuples(index=False), uncertainties, strict=True):
        lines.append([cell(*each, uncertainty) for each in zip(row, table.columns, strict=True)])
    first, *widths = (max(map(len, column)) for column in zip(*lines, strict=True))
    for name, *cells in lines:
        show("  ".join([name.ljust(first), *map(str.rjust, cells, widths)]).rstrip())


def shortened(table: pd.DataFrame, last: int = 0) -> pd.DataFrame:
    """Leave out the middle of a long DataFrame. Its `last` rows stay, unless they are many."""
    end = len(table) - (last if last <= _MOST_SHOWN else 0)
    if end - _MOST_SHOWN < 2:
        return table
    # A row that the table lacks is all NaN, and so is printed blank.
    rows = [*range(_MOST_SHOWN), -1, *range(end, len(table))]
    short = table.astype(object).reset_index(drop=True).reindex(rows)
    short.iloc[_MOST_SHOWN, 0] = f"({end - _MOST_SHOWN} more: use --json)"
    return short


def number(value: float, uncertainty: float = math.nan) -> str:
    """Write four digits, or as many as it takes to show the first two of the uncertainty."""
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
        yield lambda done, total: None
        return
    columns = ("{task.description}", BarColumn(), TaskProgressColumn(), TimeElapsedColumn())
    with Progress(*columns, console=console, transient=True, redirect_stdout=False) as progress:
        task = progress.add_task(description, total=None)
        yield lambda done, total: progress.update(task, completed=done, total=total)


def _printable(text: str, encoding: str | None) -> str:
    """Escape what would drive the terminal, and what its encoding lacks."""
    text = _CONTROL_CHARACTERS.sub(lambda match: repr(match[0])[1:-1], text)
    return text.encode(encoding or "utf-8", "backslashreplace").decode(encoding or "utf-8")
