"""The nodes of a parsed factor. They are all that a formula can do: nothing else is ever run."""

from collections.abc import Iterable, Iterator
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
        return tuple(
            dict.fromkeys(node.name for node in self.walk() if isinstance(node, ColumnNode))
        )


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

    function: str  # one of `KINDS`
    options: dict[str, Any] = field(compare=False)

    @property
    def inputs(self) -> tuple[Node, ...]:
        """The arguments other than `by`."""
        return tuple(node for node in self.arguments if not isinstance(node, LevelCode))


@dataclass(frozen=True)
class LevelMatch(Placed):
    """A test such as `g == "a"`, which gives 0 or 1. It is placed as C(g, reference="a")."""

    negated: bool


type Term = tuple[Node, ...]  # a product of factors; the intercept is ()


def columns_of(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in nodes for name in node.columns))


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


def placed_in(nodes: Iterable[Node]) -> tuple[Placed, ...]:
    """List the distinct calls at any depth, each after those inside it."""
    found = (each for node in nodes for each in reversed(list(node.walk())))
    return tuple(dict.fromkeys(each for each in found if isinstance(each, Placed)))


@contextmanager
def about(node: Node) -> Iterator[None]:
    """Complete an error's clause to a sentence that names the term."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"In {node.label}, {error}.") from None
