"""Read a column by its convention, name any cell that does not fit, and say what may surprise."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from itertools import compress
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from numpy.typing import NDArray

from truepost.labels import GUARDED, respelt
from truepost.tables import literals
from truepost.tables.cells import ArrowColumn, Cells, as_text, has, is_among, is_text, pc, trimmed
from truepost.tables.conventions.examples import Examples
from truepost.tables.frames import to_series
from truepost.tables.kinds import MAX_LEVELS, Convention, Conventions, Need
from truepost.tables.names import composed, folded, listing
from truepost.wording import counted

BOOLEANS = ("false", "true")
_ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


def to_frame(cells: Cells, conventions: Conventions, real: Sequence[float]) -> pd.DataFrame:
    """Read the columns of a block into a frame that is indexed by line. `codes` explains `real`."""
    values = {}
    for name, how in conventions.items():
        values[name], bad = read(cells.table[name], how)
        if bad.any():
            row = int(bad.argmax())
            raise _refusal(name, cells.table[name][row].as_py().strip(), cells.place(row), how)
    frame = pd.DataFrame(values, index=pd.RangeIndex(len(cells)), copy=False)
    frame.attrs = {"real": real} if real else {}
    return frame.set_axis(pd.Index(cells.lines, name=cells.unit))


def read(column: ArrowColumn, how: Convention) -> tuple[Any, NDArray[np.bool_]]:
    """Give a column's values, and flag the cells that do not fit its convention."""
    none = np.zeros(len(column), dtype=bool)
    if pa.types.is_decimal(column.type):  # Arrow's direct cast misrounds some.
        column = column.cast(pa.string()).cast(pa.float64())
    if not is_text(column):
        return _without_codes(to_series(column), how), none
    if how.kind == "categories" and pa.types.is_dictionary(column.type):
        return _categorical(column, how), none
    text, decimal = as_text(column), how.decimal or "."
    is_bare = how.kind == "numbers" and not how.unit
    if is_bare and (values := literals.plain_numbers(text, decimal)) is not None:
        return _without_codes(values, how), none
    text = _present(text, how)
    if how.kind == "numbers":
        values = literals.read_numbers(text, decimal, how.unit)
    elif how.kind == "dates":
        values = literals.read_dates(text, how.date_order or "dmy")
    elif how.kind == "booleans":
        found = pc.index_in(pc.ascii_lower(text), pa.array(BOOLEANS))
        values = pd.array(np.asarray(found), dtype="boolean")
    else:
        return _rewritten(text, lambda level: composed(literals.as_seen(level))).to_pandas(), none
    return _without_codes(values, how), np.logical_and(pd.isna(values), text.is_valid())


def plainly(column: ArrowColumn, style: Convention | None, is_sheet: bool) -> ArrowColumn:
    """Give a column to copy: as the user sees it, or plain numbers if it has a `style`."""
    if not is_text(column):
        return column
    text = trimmed(as_text(column))
    if style:
        numbers, bad = read(text, style)
        text = pc.if_else(bad, text, pa.array(numbers, from_pandas=True).cast(text.type))
    return _rewritten(text, literals.as_seen) if is_sheet else text


def _rewritten(text: ArrowColumn, rewrite: Callable[[str], str]) -> ArrowColumn:
    """Rewrite each different cell once. Null stays null."""
    distinct = text.unique().drop_null()
    cells = pa.array([rewrite(cell) for cell in distinct.to_pylist()], pa.string())
    return cells.take(pc.index_in(text, distinct))


def _present(text: ArrowColumn, how: Convention) -> ArrowColumn:
    """Trim the cells, take off a spreadsheet's guard, and put null for each missing value."""
    text = trimmed(text)
    if pc.any(pc.starts_with(text, "'")).as_py():
        text = pc.replace_substring_regex(text, GUARDED, r"\1")
    absent = is_among(pc.ascii_lower(text), how.missing)
    if how.levels:
        absent &= ~is_among(text, how.levels)
    return pc.if_else(absent, None, text) if absent.any() else text


def _categorical(column: ArrowColumn, how: Convention) -> pd.Series:
    """Read a stored categorical. Its levels are read as any text is, and keep their order."""
    stored = column.to_pandas().cat
    levels, _ = read(pa.array(stored.categories.tolist(), pa.string()), how)
    codes, distinct = pd.factorize(levels)
    codes = np.append(codes, -1)[stored.codes]
    return pd.Series(pd.Categorical.from_codes(codes, distinct, stored.ordered))


def _without_codes(values: Any, how: Convention) -> Any:
    """Blank the numbers that mean missing. `--missing -999` holds for -999.0 as well."""
    codes = [float(code) for code in how.missing if re.fullmatch(r"-?\d+(\.\d*)?", code)]
    if not codes or values.dtype.kind not in "fiu":
        return values
    if values.dtype.kind in "iu":  # NaN would make floats of them, which cannot hold a long id.
        return values.convert_dtypes().mask(values.isin(codes))
    # In single precision, -9.99 is another number.
    return np.where(np.isin(values, np.array(codes, values.dtype)), np.nan, values)


def _refusal(name: str, cell: str, place: str, how: Convention, count: int = 1) -> ValueError:
    """Say why this `cell` cannot be read. It is the first of `count` such cells."""
    if how.kind == "booleans":
        expected = "true or false"
    elif how.kind == "dates":
        order = how.date_order
        expected = f"a date with the {_ORDERS[order]}" if order else "a date, such as 2025-01-31"
    elif literals.is_number(cell):
        unit = f"the unit {how.unit!r}" if how.unit else "no unit"
        expected = f"a number with the decimal mark {how.decimal or '.'!r} and {unit}"
    else:
        expected = f"a number (nor are {count - 1:,} more)" if count > 2 else "a number"
    return ValueError(
        f"Column {name!r} has {literals.as_seen(cell)!r:.60} at {place}, which is not {expected}; "
        "correct it, or declare it with --missing. If it is a category and a predictor, use C()."
    )


def review(column: Examples, need: Need, how: Convention) -> Iterator[str]:
    """Try a convention on a column's examples, and say what a user could not take for granted."""
    if bad := list(compress(column.counts, read(column.text, how)[1])):
        count = sum(column.counts[cell] for cell in bad)
        raise _refusal(column.name, bad[0], column.places[bad[0]], how, count)
    text = _present(column.text, how)
    if how.kind == "dates":
        detail = f", {_ORDERS[how.date_order]} (--date-order)" if how.date_order else ""
        yield f"dates, counted in days since 1970-01-01{detail}"
    elif how.kind == "numbers":
        yield from _on_numbers(column.name, text, need, how)
    if spellings := sorted(filter(None, column.text.filter(text.is_null()).to_pylist())):
        yield f"{listing(spellings)} read as missing (--missing)"
    if how.kind in ("text", "categories") and need != "text":
        levels = respelt([composed(cell) for cell in text.drop_null().to_pylist()])
        yield from _on_levels(sorted(set(levels)), need)


def on_unit(name: str, unit: str, fitted: str) -> Iterator[str]:
    """Refuse another unit than the fit's. A bare number passes, unless it may be a percentage."""
    if unit != fitted and ((unit and fitted) or {unit, fitted} & set(literals.PARTS)):
        here, there = (f"the unit {each!r}" if each else "no unit" for each in (unit, fitted))
        raise ValueError(
            f"Column {name!r} has {here}, but had {there} in the fit, and nothing is converted; "
            "write it as it was in the fit."
        )
    if fitted and not unit:
        yield f"taken to be in {fitted!r}, as in the fit"


def _on_numbers(name: str, text: ArrowColumn, need: Need, how: Convention) -> Iterator[str]:
    if how.decimal == "," and has(text, "[.,]").any():
        yield "decimal commas (--decimal)"
    if how.unit:
        yield f"numbers, read without their {how.unit!r}"
    if need == "anything" and has(text, r"^0\d+$").any():
        yield "numbers, despite leading zeros; write the column in C() if they are codes"
    if re.search(r"(?i)(?<![a-z])dat(e|um)", name) and has(text, r"^[2-5]\d{4}(\.\d+)?$").any():
        yield "plain numbers; if they are a spreadsheet's dates, save them as dates"
    if has(text, rf"\d[^\d{how.decimal or '.'}eE]\d\d\d").any():
        yield "thousands separators"
    if has(text, r"^\(|-$").any():
        yield "(1) or 1- read as negative"


def _on_levels(levels: list[str], need: Need) -> Iterator[str]:
    if need == "anything" and len(levels) <= MAX_LEVELS:
        yield f"a category with {counted(len(levels), 'level')}"
    if doubtful := [level for level in levels if level.lower() in literals.MISSING]:
        yield f"{listing(doubtful)} read as a level, not as missing (--missing)"
    groups = defaultdict(list)
    for level in levels:
        # Case, width, stops at the ends and joins between words go. A+ and A- stay apart.
        plain = folded(unicodedata.normalize("NFKC", level)).strip(" .,;:!?*'\"")
        groups[re.sub(r"(?<=[^\W\d])[-_ ]+(?=[^\W\d])", "", plain)].append(level)
    if alike := next((group for group in groups.values() if len(group) > 1), None):
        yield f"{listing(alike)} count as different levels"
