"""What a user could not have taken for granted about how a column was read."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterator

from truepost.labels import respelt
from truepost.tables.cells import ArrowColumn, has, matches, pc
from truepost.tables.conventions.dates import ORDERS
from truepost.tables.conventions.numbers import MISSING
from truepost.tables.conventions.reading import present
from truepost.tables.kinds import MAX_LEVELS, Convention, Need
from truepost.tables.names import composed, folded, listing
from truepost.wording import counted


def remarks_on(name: str, examples: ArrowColumn, need: Need, how: Convention) -> Iterator[str]:
    """Give the remarks on the column `name`, going by the `examples` of its cells."""
    text = present(examples, how)
    if how.kind == "dates":
        detail = f", {ORDERS[how.date_order]} (--date-order)" if how.date_order else ""
        yield f"dates, counted in days since 1970-01-01{detail}"
    elif how.kind == "numbers":
        yield from _on_numbers(name, text.drop_null(), need, how)
    if spellings := sorted(filter(None, examples.filter(pc.is_null(text)).to_pylist())):
        yield f"{listing(spellings)} read as missing (--missing)"
    if how.kind in ("text", "categories") and need != "text":
        levels = respelt([*map(composed, text.drop_null().to_pylist())])
        yield from _on_levels(sorted(set(levels)), need)


def _on_numbers(name: str, text: ArrowColumn, need: Need, how: Convention) -> Iterator[str]:
    if how.decimal == "," and has(text, "[.,]").any():
        yield "decimal commas (--decimal)"
    if how.unit:
        yield f"numbers, read without their {how.unit!r}"
    if need == "anything" and matches(text, r"0\d+").any():
        yield "numbers, despite leading zeros; write the column in C() if they are codes"
    dated = re.search(r"(?<![a-z])dat(e|um)", name, re.IGNORECASE)
    if dated and matches(text, r"[2-5]\d{4}(\.\d+)?").any():
        yield "plain numbers; if they are a spreadsheet's dates, save them as dates"
    if has(text, rf"\d[^\d\{how.decimal or '.'}eE]\d\d\d").any():
        yield "thousands separators"
    if has(text, r"^\(|-$").any():
        yield "(1) or 1- read as negative"


def _on_levels(levels: list[str], need: Need) -> Iterator[str]:
    if need == "anything" and len(levels) <= MAX_LEVELS:
        yield f"a category with {counted(len(levels), 'level')}"
    if doubtful := [level for level in levels if level.lower() in MISSING]:
        yield f"{listing(doubtful)} read as a level, not as missing (--missing)"
    groups = defaultdict(list)
    for level in levels:
        groups[_bare(level)].append(level)
    if alike := next((group for group in groups.values() if len(group) > 1), None):
        yield f"{listing(alike)} count as different levels"


def _bare(level: str) -> str:
    """Remove case, width, stops at the ends and joins between words. A+ and A- stay apart."""
    plain = folded(unicodedata.normalize("NFKC", level)).strip(" .,;:!?*'\"")
    return re.sub(r"(?<=[^\W\d])[-_ ]+(?=[^\W\d])", "", plain)
