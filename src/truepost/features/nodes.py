"""The parts of a parsed factor. They are all that a formula can do: nothing else is ever run."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from truepost.tables.kinds import Level


@dataclass(frozen=True)
class Node:
    """`label` spells the expression in one standard way, and so identifies it."""

    label: str
    arguments: tuple["Node", ...] = field(compare=False)

    def walk(self) -> Iterator["Node"]:
        yield self
        for argument in self.arguments:
            yield from argument.walk()

    @property
    def columns(self) -> tuple[str, ...]:
        """The table columns that this reads, in order of appearance."""
        return tuple(dict.fromkeys(node.name for node in self.walk() if isinstance(node, Column)))


@dataclass(frozen=True)
class Column(Node):
    name: str


@dataclass(frozen=True)
class Number(Node):
    value: float


@dataclass(frozen=True)
class Operation(Node):
    """Arithmetic, a comparison or a function such as log: row by row, with no state."""

    function: np.ufunc = field(compare=False)


@dataclass(frozen=True)
class Match(Node):
    """`g == "a"` or `g != "a"`, as 0 or 1."""

    level: Level
    negated: bool


@dataclass(frozen=True)
class Placed(Node):
    """A call such as C, scale or bs, whose levels, centres or knots come from the data."""

    function: str
    options: dict[str, Any] = field(compare=False)


def gp_calls(nodes: Iterable[Node]) -> tuple[Placed, ...]:
    return tuple(node for node in nodes if isinstance(node, Placed) and node.function == "gp")
