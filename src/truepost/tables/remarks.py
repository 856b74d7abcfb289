"""What a user could not have taken for granted about how a column was read."""

import re
from collections import defaultdict

import pandas as pd

from truepost.arrays import Array
from truepost.tables.cells import Text, counted, flags, matches, pc
from truepost.tables.conventions import Convention
from truepost.tables.kinds import MAX_LEVELS, Need
from truepost.tables.names import composed, folded, listing
from truepost.tables.numbers import MISSING, NumberStyle

ORDERS = {"dmy": "day first", "mdy": "month first", "ymd": "year first"}


def remarks_on_style(convention: Convention, sample: Text, need: Need, name: str) -> list[str]:
    if convention.kind == "dates":
        order = convention.date_order
        detail = f", {ORDERS[order]} (--date-order)" if order else ""
        return [f"dates, counted in days since 1970-01-01{detail}"]
    if convention.kind != "numbers":
        return []
    style, remarks = convention.style, []
    if style.decimal == ",":
        remarks.append("decimal commas (--decimal)")
    if style.unit:
        remarks.append(f"numbers, read without their {style.unit!r}")
    if need == "anything" and matches(sample, r"0\d+").any():
        remarks.append("numbers, despite leading zeros; write the column in C() if they are codes")
    dated = re.search(r"(?<![a-z])dat(e|um)", name, re.IGNORECASE)
    if dated and matches(sample, r"[2-5]\d{4}(\.\d+)?").any():
        remarks.append("plain numbers; if they are a spreadsheet's dates, save them as dates")
    return remarks


def remarks_on_cells(convention: Convention, spelt: Text, text: Text, need: Need) -> list[str]:
    """`text` is `spelt` with null for each missing value."""
    remarks = []
    if spellings := sorted(filter(None, spelt.filter(pc.is_null(text)).unique().to_pylist())):
        remarks.append(f"{listing(spellings)} read as missing (--missing)")
    if convention.kind == "numbers":
        remarks += _on_numbers(convention.style, text)
    elif convention.kind == "text" and need != "text":
        remarks += _on_levels(text, need)
    return remarks


def remarks_on_merging(spelt: Text, values: Array) -> list[str]:
    """1.1 and 1.10 are one number, though they may be two versions or sections."""
    pairs = pd.DataFrame({"spelt": spelt.to_pandas(), "value": values}).dropna().drop_duplicates()
    shared = pairs.loc[pairs["value"].duplicated(), "value"]
    if shared.empty:
        return []
    spellings = pairs.loc[pairs["value"] == shared.iloc[0], "spelt"].tolist()
    return [f"{listing(spellings)} count as one level"]


def _on_numbers(style: NumberStyle, text: Text) -> list[str]:
    signs = {
        "thousands separators": rf"\d[^\d\{style.decimal}eE]\d\d\d",
        "(1) or 1- read as negative": r"^\(|-$",
    }
    return [
        sign for sign, form in signs.items() if flags(pc.match_substring_regex(text, form)).any()
    ]


def _on_levels(text: Text, need: Need) -> list[str]:
    levels = sorted(set(map(composed, text.unique().drop_null()[: MAX_LEVELS + 1].to_pylist())))
    remarks, spellings = [], defaultdict(list)
    if need == "anything" and len(levels) <= MAX_LEVELS:
        remarks.append(f"a category with {counted(len(levels), 'level')}")
    if doubtful := [level for level in levels if level.lower() in MISSING]:
        remarks.append(f"{listing(doubtful)} read as a level, not as missing (--missing)")
    for level in levels:
        spellings[folded(level)].append(level)
    if alike := next((group for group in spellings.values() if len(group) > 1), None):
        remarks.append(f"{listing(alike)} count as different levels")
    return remarks
