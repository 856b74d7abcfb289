"""The operations that are known to keep a function affine, and the proof that uses them.

Nothing is learnt by trying values: `clip(w, -5, 5)` looks affine at any point within its bounds.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from enum import Enum, auto
from typing import Any

import numpy as np
from pytensor import scalar
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, extra_ops, math, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, SpecifyShape

from truepost.graph.expressions import Expression, describe, in_order, perform


class Operation(Enum):
    """The kinds of operation that can keep a function affine."""

    MOVE = auto()  # Each element of the result is a copy of an element of an input.
    ADD = auto()
    SUBTRACT = auto()
    NEGATE = auto()
    SUM = auto()
    ACCUMULATE = auto()
    INCREMENT = auto()
    MULTIPLY = auto()
    DIVIDE = auto()
    DOT = auto()


@dataclass(frozen=True)
class AffineRule:
    """How an operation is affine in the inputs at the `operands`, if the others are constant."""

    kind: Operation
    operands: tuple[int, ...]


_ELEMENTWISE = {
    scalar.Add: Operation.ADD,
    scalar.Sub: Operation.SUBTRACT,
    scalar.Neg: Operation.NEGATE,
    scalar.Mul: Operation.MULTIPLY,
    scalar.TrueDiv: Operation.DIVIDE,
    scalar.Identity: Operation.MOVE,
    scalar.Cast: Operation.MOVE,
    scalar.Second: Operation.MOVE,
}
_MOVES_OF_THE_FIRST_INPUT = (
    ViewOp,
    DeepCopyOp,
    DimShuffle,
    basic.Alloc,
    basic.ExtractDiag,
    basic.Split,
    extra_ops.Repeat,
    JoinDims,
    SplitDims,
    Reshape,
    SpecifyShape,
    subtensor.Subtensor,
    subtensor.AdvancedSubtensor,
)


def rule_of(expression: Expression) -> AffineRule | None:
    """Give an operation's rule, if it has one. Only float64 counts, since any other type rounds."""
    if expression.node is None or np.asarray(expression.sample).dtype != np.float64:
        return None
    rule = _listed(expression)
    varying = {i for i, each in enumerate(expression.inputs) if each.depends}
    return rule if rule and varying <= set(rule.operands) else None


def _listed(expression: Expression) -> AffineRule | None:
    op, inputs = expression.op, expression.inputs
    every, kind = tuple(range(len(inputs))), type(op)
    if kind is Elemwise:
        if type(op.scalar_op) is scalar.Switch:
            return AffineRule(Operation.MOVE, (1, 2))
        listed = _ELEMENTWISE.get(type(op.scalar_op))
        return AffineRule(listed, every) if listed else None
    if kind in _MOVES_OF_THE_FIRST_INPUT:
        return AffineRule(Operation.MOVE, (0,))
    if issubclass(kind, CheckAndRaise) and all(each.sample for each in inputs[1:]):
        return AffineRule(Operation.MOVE, (0,))
    if kind in (basic.Join, basic.MakeVector):
        return AffineRule(Operation.MOVE, every)
    if kind in (subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor):
        if op.set_instead_of_inc:
            return AffineRule(Operation.MOVE, (0, 1))
        if not getattr(op, "ignore_duplicates", False):
            return AffineRule(Operation.INCREMENT, (0, 1))
    if kind is math.Sum:
        return AffineRule(Operation.SUM, (0,))
    if kind is extra_ops.CumOp and op.mode == "add":
        return AffineRule(Operation.ACCUMULATE, (0,))
    if type(op.core_op if kind is Blockwise else op) is math.Dot:
        return AffineRule(Operation.DOT, every)
    return None


def origins(expression: Expression, rule: AffineRule) -> np.ndarray:
    """Find where each element of a move comes from, among those of its operands end to end."""
    values, start = [each.sample for each in expression.inputs], 0.0
    for i in rule.operands:
        operand = expression.inputs[i]
        values[i] = np.arange(start, start := start + operand.size).reshape(operand.shape)
    node: Any = expression.node
    return np.ravel(perform(node, values)[expression.output]).astype(np.int64)


@dataclass(frozen=True)
class Obstacle:
    """Why the proof fails. It can go on if any one of `ways_out` leaves the Gaussian block."""

    reason: str
    ways_out: tuple[frozenset[str], ...]


def obstacle_to_affine(
    roots: Iterable[Expression], block: frozenset[str], where: str
) -> Obstacle | None:
    """Find what keeps the roots from being affine in the block. None proves that they are."""
    for expression in in_order(roots):
        if expression.node is None or not expression.depends & block:
            continue
        rule, operation = rule_of(expression), describe(expression.op)
        uses = [each.depends & block for each in expression.inputs]
        if rule is None or (rule.kind is Operation.DIVIDE and uses[1]):
            used = uses[1] if rule else expression.depends & block
            return Obstacle(f"{_enters(used)} {where} through {operation}", (used,))
        factors = [each for each in uses if each]
        if rule.kind in (Operation.MULTIPLY, Operation.DOT) and len(factors) > 1:
            first, second = factors[:2]
            product = f"{in_words(first)} is multiplied by {in_words(second)}"
            return Obstacle(f"{product} ({operation}) in {where}", (first, second))
    return None


def obstacle_to_fixed(root: Expression, block: frozenset[str], where: str) -> Obstacle | None:
    """Find the block's variables in the root. None proves that it depends on none of them."""
    used = root.depends & block
    return Obstacle(f"{_enters(used)} {where}", (used,)) if used else None


def _enters(names: frozenset[str]) -> str:
    return f"{in_words(names)} {'enters' if len(names) == 1 else 'enter'}"


def in_words(names: Iterable[str]) -> str:
    """Write some variables' names as in "a, b and c", or else "none"."""
    *first, last = sorted(names) or ["none"]
    if len(first) > 5:
        first, last = first[:5], f"{len(first) - 4} more"
    return f"{', '.join(first)} and {last}" if first else last
