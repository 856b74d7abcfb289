"""The pieces of a parsed formula. They are all that it can do: nothing else is ever run."""

from collections.abc import Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any

import numpy as np


@dataclass(frozen=True)
class Node:
    """An expression in a formula. Its `label` spells it in the one way that identifies it."""

    label: str
    arguments: tuple["Node", ...] = field(compare=False)

    def walk(self) -> Iterator["Node"]:
        yield self
        for argument in self.arguments:
            yield from argument.walk()

    @property
    def columns(self) -> tuple[str, ...]:
        """The table columns that this reads, in order of appearance."""
        return columns_of([self])


@dataclass(frozen=True)
class ColumnNode(Node):
    name: str


@dataclass(frozen=True)
class Number(Node):
    value: float


@dataclass(frozen=True)
class OperationNode(Node):
    """Arithmetic, a comparison or a function such as log, which works on each row alone."""

    function: np.ufunc = field(compare=False)


@dataclass(frozen=True)
class LevelCode(Node):
    """The `by=g` of a call, which gives each row's position among the levels of a category.

    It is the call's last argument, and its own one argument is a column or C(column).
    """


@dataclass(frozen=True)
class Placed(Node):
    """A call such as C, scale or bs, whose levels, centres or knots come from the data."""

    function: str  # one of `calls.CALLS`
    options: dict[str, Any] = field(compare=False)

    @property
    def by(self) -> LevelCode | None:
        """The last argument, if that is a `by`."""
        return last if isinstance(last := self.arguments[-1], LevelCode) else None

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The arguments other than `by`."""
        return self.arguments[:-1] if self.by else self.arguments


@dataclass(frozen=True)
class LevelMatch(Placed):
    """A test such as `g == "a"`, which gives 0 or 1. It is placed as C(g, reference="a")."""

    negated: bool


type Term = tuple[Node, ...]  # a product of factors; the intercept is ()


@dataclass(frozen=True)
class GroupTerm:
    """Each combination of the ids in the columns `by` has its own weights on these terms."""

    terms: tuple[Term, ...]
    by: tuple[str, ...]
    correlated: bool


@dataclass(frozen=True)
class SeriesTerm:
    """Each combination of the ids in `by` is a series in `time`. A `step` is one that was given."""

    time: ColumnNode
    by: tuple[str, ...]
    step: float | None


def columns_of(nodes: Iterable[Node]) -> tuple[str, ...]:
    """List the table columns that these nodes read, in order of appearance."""
    found = (each for node in nodes for each in node.walk())
    return tuple(dict.fromkeys(each.name for each in found if isinstance(each, ColumnNode)))


def bare_columns(factors: Iterable[Node]) -> tuple[ColumnNode, ...]:
    """List the columns that may be categories by their type: a factor, or the g of `by=g`."""
    found = (
        node.arguments[0] if isinstance(node, LevelCode) else factor
        for factor in factors
        for node in factor.walk()
    )
    return tuple(dict.fromkeys(node for node in found if isinstance(node, ColumnNode)))


def label_of(term: Iterable[Node]) -> str:
    return ":".join(factor.label for factor in term)


def placed_in(nodes: Iterable[Node], functions: Collection[str] = ()) -> list[Placed]:
    """List the distinct calls of these `functions`, or of any, each after those inside it."""
    found = dict.fromkeys(each for node in nodes for each in reversed(list(node.walk())))
    calls = [each for each in found if isinstance(each, Placed)]
    return [call for call in calls if call.function in functions] if functions else calls


@contextmanager
def about(label: str) -> Iterator[None]:
    """Complete an error's clause to a sentence that names the term."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In {label}, {error}.") from None
