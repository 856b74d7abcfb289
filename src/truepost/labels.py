"""Pair labelled input (an index, columns, dims, coords) with what is expected. Start with `align`.

`spelling` alone says when two labels are the same, whether they name rows, levels or groups.
"""

import re
from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from datetime import date, timedelta
from typing import Any

import numpy as np
import pandas as pd

from truepost.wording import listed

# The labels along one axis, or None if it has none.
type Labels = pd.Index | Sequence[Any] | None

_MOST_SHOWN = 5
_MOMENT = re.compile(r"\d{4}-\d\d-\d\d[T ]\d\d:\d\d.*")
_WHOLE = re.compile(r"(-?\d+)\.0+")
# The ' that is written before a cell so that a spreadsheet does not run it as a formula.
GUARDED = r"^'(\s*[-+=@])"


def align(
    values: Any,
    expected: Sequence[Labels],
    what: str,
    against: str,
    *,
    labels: Sequence[Labels] | None = None,
    is_trace: bool = False,
) -> Any:
    """Put each leading axis of `values` in the order of its `expected` labels.

    Labels that match in another order are reordered, and any others are an error, in which `what`
    and `against` name the two sides. Identical labels may repeat. An axis with no labels on either
    side goes by position, and its length is the caller's to check.

    The default labels, 0 to n − 1, count as none, unless the other side's are a permutation of
    them. Then they align, except in a trace, where ArviZ may have made them up.

    `labels` stand in for those that `values` carries.

    >>> align(pd.Series({"b": 2, "a": 1}), [["a", "b"]], "the prior", "the weights").tolist()
    [1, 2]
    """
    carried = labels_of(values) if labels is None else labels
    for axis, (given, wanted) in enumerate(zip(carried, expected, strict=False)):
        if given is None or wanted is None:
            continue
        order = _order(_index(given), _index(wanted), what, against, is_trace)
        if order is not None:
            is_pandas = isinstance(values, pd.Series | pd.DataFrame)
            values = (values if is_pandas else np.asarray(values)).take(order, axis=axis)  # type: ignore[arg-type]
    return values


def align_covariance(values: Any, expected: Labels, what: str, against: str) -> Any:
    """Align a covariance. Labels on either its rows or its columns serve for both."""
    labels = labels_of(values)
    if len(labels) == 2 and any(each is None or is_default(each) for each in labels):
        labels = (leading_labels(labels),) * 2
    return align(values, (expected, expected), what, against, labels=labels)


def labels_of(values: Any) -> tuple[pd.Index | None, ...]:
    """Give the labels along each axis of a pandas, xarray, Polars or Arrow value, or else ()."""
    if isinstance(values, pd.Series | pd.DataFrame):
        return tuple(values.axes)
    if hasattr(values, "dims") and hasattr(values, "indexes"):
        return tuple(values.indexes.get(dim) for dim in values.dims)
    if hasattr(values, "__arrow_c_stream__") and hasattr(values, "columns"):
        return None, pd.Index(getattr(values, "column_names", None) or values.columns)
    return ()


def labels_along(values: Any, axis: int = 0) -> pd.Index | None:
    """Give the labels along one axis, or None if it has none."""
    labels = labels_of(values)
    return labels[axis] if axis < len(labels) else None


def leading_labels(candidates: Iterable[pd.Index | None]) -> pd.Index | None:
    """Choose the labels that peers, such as a dict's columns, all follow: the first real ones."""
    present = [each for each in candidates if each is not None]
    if present and is_default(present[0]):
        named = (each for each in present if not is_counting(each))
        return next(named, present[0])
    return next(iter(present), None)


def order_of_dims(dims: Sequence[Hashable], expected: Sequence[Hashable]) -> list[int]:
    """Give the transposition that puts each known dim in its place, and the rest in order."""
    if not len(set(dims)) == len(dims) == len(expected) == len(set(expected)):
        return list(range(len(dims)))
    others = (axis for axis, dim in enumerate(dims) if dim not in expected)
    return [dims.index(dim) if dim in dims else next(others) for dim in expected]


def is_default(labels: pd.Index) -> bool:
    """Tell whether the labels are 0 to n − 1 in order, as those of unlabelled values are."""
    return labels.dtype.kind in "iu" and labels.equals(pd.RangeIndex(len(labels)))


def is_counting(labels: pd.Index) -> bool:
    """Tell whether the labels are 0 to n − 1, in any order."""
    whole = _as_whole(labels)
    return whole.dtype.kind in "iu" and is_default(whole.sort_values())


def spelling(label: Any) -> str:
    """Give one text for a label, in whatever type or form a library or a file has left it.

    A whole number loses the .0 that pandas adds beside a gap, a time is in UTC, and text loses
    the ' that guards it in a spreadsheet.

    >>> spelling(1.0), spelling("1.0"), spelling("'@ann"), spelling("2025-01-31T00:00")
    ('1', '1', '@ann', '2025-01-31')
    """
    if isinstance(label, tuple):
        parts = (repr(str(part)) if isinstance(part, str) else spelling(part) for part in label)
        return f"({', '.join(parts)})"
    if isinstance(label, timedelta | np.timedelta64):
        return str(pd.Timedelta(label))
    text = label.decode(errors="replace") if isinstance(label, bytes) else str(label)
    if isinstance(label, date | np.datetime64) or _MOMENT.fullmatch(text):
        with suppress(ValueError):
            moment = pd.Timestamp(text)
            return str(moment.tz_convert(None) if moment.tz else moment).removesuffix(" 00:00:00")
    if text.startswith("'"):
        text = re.sub(GUARDED, r"\1", text)
    return whole[1] if (whole := _WHOLE.fullmatch(text)) else text


def respelt[T](found: Sequence[T], known: Iterable[T] = ()) -> list[T]:
    """Write each text among the `found` labels as the `known` one of the same `spelling`.

    Texts that are alike and not known all become the shortest of them. Other values stay.

    >>> respelt(["1.0", "2.0", "2", 3], known=["1"])
    ['1', '2', '2', 3]
    """
    old = dict.fromkeys(label for label in known if isinstance(label, str))
    new = sorted(
        {v for v in found if isinstance(v, str) and v not in old}, key=lambda v: (len(v), v)
    )
    chosen: dict[str, Any] = {}
    for label in old if new else ():
        chosen.setdefault(spelling(label), label)
    changes: dict[Any, Any] = {label: chosen.setdefault(spelling(label), label) for label in new}
    return [changes.get(label, label) for label in found]


def _order(
    given: pd.Index, wanted: pd.Index, what: str, against: str, is_trace: bool
) -> np.ndarray | None:
    """Find each `wanted` label in `given`. None means that the values stay as they are."""
    if isinstance(given, pd.MultiIndex):
        given = given.reorder_levels(order_of_dims(given.names, wanted.names))
    # Across types pandas guesses, and would find the number 1 in the interval (0, 2].
    alike = given.dtype == wanted.dtype or {given.dtype.kind, wanted.dtype.kind} <= set("iu")
    if alike and given.equals(wanted):
        return None
    if is_default(given) or is_default(wanted):
        if len(given) != len(wanted) or not (is_counting(given) and is_counting(wanted)):
            return None
        if is_trace and is_default(given) and not is_default(_as_whole(wanted)):
            raise ValueError(
                f"Labels and positions may be confused in {what}: the coordinate counts from 0, "
                f"as a default one does, but the labels of {against} are {_listing(wanted)}. Give "
                "it those labels, in that order."
            )
    if not (alike and (given.dtype.kind in "iufM" or given.dtype == "str")):
        given, wanted = _spelt(given), _spelt(wanted)
        if given.equals(wanted):
            return None
    if given.is_unique and wanted.is_unique and len(given) == len(wanted):
        order = given.get_indexer(wanted)
        if (order >= 0).all():
            return order
    raise ValueError(
        f"The labels of {what} do not match those of {against}: {_mismatch(given, wanted)}. "
        "Correct them, or give a plain array to go by position."
    )


def _mismatch(given: pd.Index, wanted: pd.Index) -> str:
    odd = {"unexpected": given[~given.isin(wanted)], "missing": wanted[~wanted.isin(given)]}
    found = [f"{word} {_listing(labels)}" for word, labels in odd.items() if len(labels)]
    repeated = given[given.duplicated()].append(wanted[wanted.duplicated()]).unique()
    return "; ".join(found) or f"repeated labels ({_listing(repeated)}) must be in the same order"


def _index(labels: pd.Index | Sequence[Any]) -> pd.Index:
    return labels if isinstance(labels, pd.Index) else pd.Index(labels, tupleize_cols=False)


def _spelt(labels: pd.Index) -> pd.Index:
    return pd.Index([spelling(label) for label in labels.to_numpy()], dtype="str")


def _as_whole(labels: pd.Index) -> pd.Index:
    """Convert labels to integers, if they are such in another type and might be 0 to n − 1."""
    if labels.dtype.kind in "iu" or not len(labels) or not spelling(labels[0]).isdecimal():
        return labels
    text = _spelt(labels)
    return text.astype(int) if text.str.fullmatch(r"0|[1-9][0-9]{0,17}").all() else labels


def _listing(labels: pd.Index) -> str:
    return listed(map(spelling, labels), _MOST_SHOWN)
