"""The operations that are known to keep a function affine, and the proof that uses them.

Nothing is learnt by trying values: `clip(w, -5, 5)` looks affine at any point within its bounds.
"""

from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from pytensor import scalar
from pytensor.compile.ops import DeepCopyOp, ViewOp
from pytensor.tensor import basic, extra_ops, math, subtensor
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle
from pytensor.tensor.reshape import JoinDims, SplitDims
from pytensor.tensor.shape import Reshape, SpecifyShape

from truepost.graph.expressions import Expression, core_of, describe, in_order, perform
from truepost.wording import listed

# Each operation is listed with the inputs that it is affine in, if its other inputs are constant.
_ALL, _FIRST = slice(None), slice(1)
# In a move, each element of the result is a copy of an element of one of those inputs.
_MOVES = {
    **dict.fromkeys((ViewOp, DeepCopyOp, scalar.Identity, scalar.Cast), _FIRST),
    **dict.fromkeys((DimShuffle, JoinDims, SplitDims, Reshape, SpecifyShape), _FIRST),
    **dict.fromkeys((basic.Alloc, basic.ExtractDiag, basic.Split, extra_ops.Repeat), _FIRST),
    **dict.fromkeys((subtensor.Subtensor, subtensor.AdvancedSubtensor), _FIRST),
    **dict.fromkeys((basic.Join, basic.MakeVector), _ALL),
    **dict.fromkeys((scalar.Switch, scalar.Second), slice(1, None)),
}
_AFFINE = {
    **_MOVES,
    **dict.fromkeys((scalar.Add, scalar.Sub, scalar.Neg, math.Sum, extra_ops.CumOp), _ALL),
    **dict.fromkeys((scalar.Mul, scalar.TrueDiv, math.Dot), _ALL),
    **dict.fromkeys((subtensor.IncSubtensor, subtensor.AdvancedIncSubtensor), slice(2)),
}


def operands_of(expression: Expression) -> dict[int, Expression]:
    """Give, by place, the inputs that an operation is affine in, or none if it has no rule.

    Only float64 counts, since any other type rounds.
    """
    if not expression.node or np.asarray(expression.sample).dtype != np.float64:
        return {}
    op, inputs = core_of(expression.node.op), list(enumerate(expression.inputs))
    operands = dict(inputs[_AFFINE.get(type(op), slice(0))])
    adds = type(op) is subtensor.AdvancedIncSubtensor and not op.set_instead_of_inc
    is_another_operation = (
        (isinstance(expression.node.op, Blockwise) and type(op) is not math.Dot)
        or (type(op) is extra_ops.CumOp and op.mode != "add")
        or (adds and getattr(op, "ignore_duplicates", False))
    )
    others_vary = any(each.depends for i, each in inputs if i not in operands)
    return {} if is_another_operation or others_vary else operands


def is_move(expression: Expression) -> bool:
    """Tell whether an operation only copies the elements of its operands."""
    op = core_of(expression.node.op) if operands_of(expression) else None
    return type(op) in _MOVES or getattr(op, "set_instead_of_inc", False)


def origins(move: Expression) -> np.ndarray:
    """Find where each element of a move comes from, among those of its operands end to end."""
    values, start = [each.sample for each in move.inputs], 0.0
    for i, operand in operands_of(move).items():
        values[i], start = np.asarray(start + operand.positions), start + operand.size
    return np.ravel(perform(move.node, values)[move.output]).astype(np.int64)


class Obstacle(NamedTuple):
    """Why the proof fails. It can go on if any one of `ways_out` leaves the Gaussian block."""

    reason: str
    ways_out: list[frozenset[str]]


def entering(names: frozenset[str], where: str) -> Obstacle:
    """Make the obstacle of some Gaussian variables that enter where they may not."""
    verb = "enters" if len(names) == 1 else "enter"
    return Obstacle(f"{listed(sorted(names))} {verb} {where}", [names])


def obstacle_to_affine(
    roots: Iterable[Expression], block: frozenset[str], where: str
) -> Obstacle | None:
    """Find what keeps the roots from being affine in the block. None proves that they are."""
    steps = in_order(roots, lambda each: each.node and each.depends & block)
    return next(filter(None, (obstacle_in(each, block, where) for each in steps)), None)


def obstacle_in(step: Expression, block: frozenset[str], where: str = "it") -> Obstacle | None:
    """Find what keeps one operation from being affine in the block, if its inputs are."""
    kind, uses = type(core_of(step.node.op)), [each.depends & block for each in step.inputs]
    divides = kind is scalar.TrueDiv and uses[1]
    if divides or not operands_of(step):
        return entering(
            divides or step.depends & block, f"{where} through {describe(step.node.op)}"
        )
    factors = [each for each in uses if each][:2]
    if kind in (scalar.Mul, math.Dot) and len(factors) == 2:
        first, second = (listed(sorted(each)) for each in factors)
        return Obstacle(f"{where} multiplies {first} by {second}", factors)
    return None
