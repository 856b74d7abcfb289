"""Numbers as people write them. Each is rewritten plainly and then parsed to the nearest float."""

import re
from collections import Counter
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.tables.cells import Text, flags, matches, pc

# In lower case. Among words only the first set means missing, since "None" or "-" can be a level.
MISSING_WORDS = frozenset(
    {"", "na", "n/a", "nan", "null", "<na>", "\\n", "#n/a", "#nv", "#div/0!", "#value!", "#ref!"}
    | {"#num!", "#name?", "#null!"}
)
MISSING = MISSING_WORDS | {"none", "nil", "missing", "n.a.", "nat", ".", "?", "-", "--", "–", "—"}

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
    """Whether it looks like a number in any style, with or without a unit."""
    return _NUMBER.fullmatch(cell) is not None


def _grammar(decimal: str) -> str:
    # Groups of two before the last three are the Indian way: 1,23,456.
    group, mark = _GROUPERS[decimal], re.escape(decimal)
    whole = rf"[0-9]+|[1-9][0-9]{{0,2}}(?:{group}[0-9]{{3}})+"
    if decimal == ".":
        whole += "|[1-9][0-9]?(?:,[0-9]{2})+,[0-9]{3}"
    return rf"(?:(?:{whole})(?:{mark}[0-9]*)?|{mark}[0-9]+)(?:[eE][-+]?[0-9]+)?"


@dataclass(frozen=True)
class NumberStyle:
    """A column's decimal mark, and the unit or currency sign that its cells may carry."""

    decimal: str = "."
    unit: str = ""

    def read(self, text: Text) -> tuple[Array, NDArray[np.bool_]]:
        """The values, with NaN for null and for what is not a number, and where the latter are."""
        if (values := self.read_plain(text)) is not None:
            return values, np.zeros(len(text), dtype=bool)
        if (wide := matches(text, _FULL_WIDTH)).any():
            text = pc.if_else(wide, pc.utf8_normalize(text, "NFKC"), text)
        signed = _with_leading_sign(self._without_unit(text))
        good = matches(signed, rf"[-+]?(?:{_grammar(self.decimal)}|(?i:inf|infinity))")
        plain = pc.replace_substring_regex(
            pc.if_else(good, signed, None), _GROUPERS[self.decimal], ""
        )
        values = pc.cast(pc.replace_substring(plain, ",", "."), pa.float64())
        return values.to_numpy(zero_copy_only=False), ~good & flags(pc.is_valid(text))

    def read_plain(self, text: Text) -> Array | None:
        """The quick way: the values if every cell is null or bare digits, sign and decimal mark."""
        if self.decimal == ".":
            return plain_numbers(text)
        if flags(pc.match_substring(text, ".")).any():
            return None
        return plain_numbers(pc.replace_substring(text, ",", "."))

    def _without_unit(self, text: Text) -> Text:
        if not self.unit:
            return text
        unit = rf"\Q{self.unit}\E"
        before = rf"^([-+−–(]?){unit}{_GAP}?|" if re.fullmatch(_CURRENCY, self.unit) else "()"
        return pc.replace_substring_regex(
            text, rf"{before}{_GAP}?{unit}([-)]?)$", r"\1\2", max_replacements=1
        )


def plain_numbers(text: Text) -> Array | None:
    """The values, if every cell is null or a number as a program writes it."""
    try:
        pc.cast(text[:100], pa.float64())  # Arrow is slow to fail on a whole column
        return pc.cast(text, pa.float64()).to_numpy(zero_copy_only=False)
    except pa.ArrowInvalid:
        return None


def _with_leading_sign(text: Text) -> Text:
    """Rewrite a typographic minus, and the (3.5) and 3.5- of accountants."""
    if not flags(pc.match_substring_regex(text, "[−–(]|-$")).any():
        return text
    text = pc.replace_substring_regex(text, "[−–]", "-")
    return pc.replace_substring_regex(text, r"^\((.+)\)$|^(.+)-$", r"-\1\2")


def detect_unit(text: Text) -> str:
    """The unit that most cells carry, if there is one."""
    found = (_NUMBER.fullmatch(cell) for cell in text.to_pylist())
    units = Counter((match["before"] or match["after"] or "").strip() for match in found if match)
    return units.most_common(1)[0][0] if units else ""


def detect_decimal(text: Text, unit: str = "") -> tuple[str | None, str | None]:
    """The mark that most cells call for. If none tells, then a cell that could be either way."""
    (point, not_point), (comma, not_comma) = (NumberStyle(mark, unit).read(text) for mark in ".,")
    for_point, for_comma = (not_comma & ~not_point).sum(), (not_point & ~not_comma).sum()
    if for_point or for_comma:
        return "." if for_point >= for_comma else ",", None
    either = (point != comma) & ~np.isnan(point)
    return None, text[int(either.argmax())].as_py() if either.any() else None
