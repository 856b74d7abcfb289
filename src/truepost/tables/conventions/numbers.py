"""Numbers as people write them. Each is rewritten plainly and then parsed to the nearest float."""

import re
from collections import Counter

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.tables.cells import ArrowColumn, flags, has, matches, pc

# In lower case. Among words only the first set means missing, since "None" or "-" can be a level.
MISSING_WORDS = frozenset(
    {"", "na", "n/a", "nan", "null", "<na>", "\\n", "#n/a", "#nv", "#div/0!", "#value!", "#ref!"}
    | {"#num!", "#name?", "#null!"}
)
MISSING = MISSING_WORDS | {"none", "nil", "missing", "n.a.", "nat", ".", "?", "-", "--", "–", "—"}

PARTS = ("%", "‰")

_GAP = "[ \xa0\u2009\u202f]"
_CURRENCY = "[$€£¥₹]"
_GROUPERS = {".": "[, \xa0\u2009\u202f'’]", ",": "[. \xa0\u2009\u202f'’]"}
# Letters right after digits are mostly codes, such as 2B, so only the commonest units count.
_UNIT = (
    rf"{_GAP}?(?:{_CURRENCY}|[%‰]|°[CF]?|[mkµ]?g|[mckµ]?m|m[lLs])"
    rf"|{_GAP}[A-Za-zµμΩ℃][A-Za-z/²³]{{0,9}}"
)
_ANY_NUMBER = (
    rf"[-+−–(]?(?P<before>{_CURRENCY}{_GAP}?)?[-−]?[.,]?[0-9](?:[0-9.,'’]|{_GAP}[0-9]{{3}})*"
    rf"(?:[eE][-+−]?[0-9]+)?(?P<after>{_UNIT})?[-)]?"
)
_FULL_WIDTH = "[－＋]?[０-９][０-９．，]*"
_NUMBER = re.compile(f"{_ANY_NUMBER}|{_FULL_WIDTH}")


def is_number(cell: str) -> bool:
    """Tell whether a cell looks like a number in any style, with or without a unit."""
    return _NUMBER.fullmatch(cell) is not None


def _grammar(decimal: str) -> str:
    # Groups of two before the last three are the Indian way: 1,23,456.
    group, mark = _GROUPERS[decimal], re.escape(decimal)
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"
    if decimal == ".":
        whole += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
    return rf"(?:(?:{whole})(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?"


def read_numbers(
    text: ArrowColumn, decimal: str, unit: str = ""
) -> tuple[Array, NDArray[np.bool_]]:
    """Give the values, with NaN for null and for what is not a number, and flag the latter.

    A cell may leave the unit out, unless that is a percentage: beside 30%, 0.1 may well be 10%.
    """
    if unit in PARTS:
        bare = flags(pc.is_valid(text)) & ~has(text, f"{unit}|^0$")
        text = pc.if_else(bare, "?", text)
    if (values := plain_numbers(text, decimal)) is not None:
        return values, np.zeros(len(text), dtype=bool)
    if (wide := matches(text, _FULL_WIDTH)).any():
        text = pc.if_else(wide, pc.utf8_normalize(text, "NFKC"), text)
    signed = _with_leading_sign(_without_unit(text, unit) if unit else text)
    good = matches(signed, rf"[-+]?(?:{_grammar(decimal)}|(?i:inf|infinity))")
    plain = pc.replace_substring_regex(pc.if_else(good, signed, None), _GROUPERS[decimal], "")
    values = pc.cast(pc.replace_substring(plain, ",", "."), pa.float64())
    return values.to_numpy(zero_copy_only=False), ~good & flags(pc.is_valid(text))


def plain_numbers(text: ArrowColumn, decimal: str = ".") -> Array | None:
    """Give the values quickly, if every cell is null or a number as a program writes it."""
    if decimal == ",":
        if flags(pc.match_substring(text, ".")).any():
            return None
        text = pc.replace_substring(text, ",", ".")
    try:
        pc.cast(text[:100], pa.float64())  # Arrow is slow to fail on a whole column
        return pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _without_unit(text: ArrowColumn, unit: str) -> ArrowColumn:
    quoted = rf"\Q{unit}\E"
    before = rf"^([-+−–(]?){quoted}{_GAP}?|" if re.fullmatch(_CURRENCY, unit) else "()"
    pattern = rf"{before}{_GAP}?{quoted}([-)]?)$"
    return pc.replace_substring_regex(text, pattern, r"\1\2", max_replacements=1)


def _with_leading_sign(text: ArrowColumn) -> ArrowColumn:
    """Rewrite a typographic minus, and the (3.5) and 3.5- of accountants."""
    if not has(text, "[−–(]|-$").any():
        return text
    text = pc.replace_substring_regex(text, "[−–]", "-")
    return pc.replace_substring_regex(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")


def detect_unit(text: ArrowColumn, counts: NDArray[np.int64]) -> str:
    """Find the unit that most cells carry, if any. Each of `text` stands for `counts` cells."""
    units: Counter[str] = Counter()
    for cell, count in zip(text.to_pylist(), counts.tolist(), strict=True):
        if match := _NUMBER.fullmatch(cell):
            units[(match["before"] or match["after"] or "").strip()] += count
    return units.most_common(1)[0][0] if units else ""


def detect_decimal(
    text: ArrowColumn, counts: NDArray[np.int64], unit: str
) -> tuple[str | None, str | None]:
    """Give the mark that most cells call for, or else a cell that the two read differently."""
    (point, not_point), (comma, not_comma) = (read_numbers(text, mark, unit) for mark in ".,")
    for_point, for_comma = counts @ (not_comma & ~not_point), counts @ (not_point & ~not_comma)
    if for_point or for_comma:
        return "." if for_point >= for_comma else ",", None
    either = (point != comma) & ~np.isnan(point)
    return None, text[int(either.argmax())].as_py() if either.any() else None
