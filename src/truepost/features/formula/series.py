"""The term ar(time) or ar(time, by=id), which says that the noise is correlated in time."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass
from itertools import groupby

from truepost.features.formula.factors import parse_factor
from truepost.features.formula.tokens import Token
from truepost.features.nodes import ColumnNode, columns_of

USAGE = (
    "ar(time) or ar(time, by=id) stands once in a formula, added to the other terms. It takes a "
    "column of times, and no order, which is always 1. It may take by=, the columns of ids joined "
    "by :, and a positive step=, which is in days for dates."
)


@dataclass(frozen=True)
class SeriesTerm:
    """Each combination of the ids in `by` is a series in `time`. A `step` is one that was given."""

    time: ColumnNode
    by: tuple[str, ...] = ()
    step: float | None = None


def is_series(token: Token) -> bool:
    """Tell whether a factor's token is a call of ar."""
    return [each.text for each in token.inside[:2]] == ["ar", "("]


def parse_series(call: Token, available: Collection[str]) -> SeriesTerm:
    def column(token: Token) -> ColumnNode:
        if token.kind not in ("name", "quoted"):
            raise ValueError(f"Cannot read {call.text}: {USAGE}")
        if not isinstance(node := parse_factor([token], available), ColumnNode):
            raise ValueError(f"Cannot read {call.text}: {USAGE}")
        return node

    time, by, step = None, (), None
    for argument in _arguments(call.inside[2:-1]):
        match argument:
            case [name] if time is None:
                time = column(name)
            case [Token(text="by"), Token(text="="), *ids] if not by and _are_joined(ids):
                by = columns_of(map(column, ids[::2]))
            case [Token(text="step"), Token(text="="), Token("number", text)] if step is None:
                step = float(text)
            case _:
                raise ValueError(f"Cannot read {call.text}: {USAGE}")
    if time is None or time.name in by or not (step is None or 0 < step < float("inf")):
        raise ValueError(f"Cannot read {call.text}: {USAGE}")
    return SeriesTerm(time, by, step)


def _arguments(tokens: Sequence[Token]) -> list[list[Token]]:
    runs = groupby(tokens, lambda token: token.text == ",")
    return [list(run) for is_comma, run in runs if not is_comma]


def _are_joined(ids: Sequence[Token]) -> bool:
    return len(ids) % 2 == 1 and all(sign.text == ":" for sign in ids[1::2])
