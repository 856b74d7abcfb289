"""Evaluate expressions at many points at once, as quadrature needs."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor import math
from pytensor.tensor.basic import MakeVector
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.linalg import Cholesky

from truepost.graph.expressions import Expression, describe, in_order, perform
from truepost.graph.limits import UnsupportedModel
from truepost.graph.rules import Operation, origins, rule_of

# Inputs that depend on a variable have a leading axis of K, and so has the result.
type Evaluation = Callable[[list[Any]], np.ndarray]

# BLAS does about this many of a matrix's operations for the price of any other one.
_MATRIX_SPEEDUP = 20
_REDUCTIONS: dict[type, Any] = {math.Sum: np.sum, math.All: np.all, math.Any: np.any}


class Program:
    """Evaluates expressions at K values of the free variables, each given as (K, ...)."""

    def __init__(self, roots: Sequence[Expression]) -> None:
        self.roots, self._order = tuple(roots), in_order(roots)
        self._steps = {each: _step(each) for each in self._order if each.node}
        self.width = sum(each.size for each in self._order if each.depends)

    @property
    def work(self) -> float:
        """Roughly how many arithmetic operations one value of the free variables takes."""
        return sum(map(_work, self._steps))

    def __call__(self, variables: Mapping[str, np.ndarray], count: int) -> list[np.ndarray]:
        values: dict[Expression, Any] = {}
        with np.errstate(all="ignore"):
            for each in self._order:
                if each.node:
                    values[each] = self._steps[each]([values[i] for i in each.inputs])
                else:
                    values[each] = variables[min(each.depends)] if each.depends else each.sample
        return [np.broadcast_to(values[root], (count, *root.shape)) for root in self.roots]


def split(shapes: Mapping[str, tuple[int, ...]], table: Any) -> dict[str, Any]:
    """Cut the last axis of an array or tensor into variables of these `shapes`, from its start."""
    named, start = {}, 0
    for name, shape in shapes.items():
        part = table[..., start : (start := start + int(np.prod(shape)))]
        named[name] = part.reshape((*[part.shape[i] for i in range(part.ndim - 1)], *shape))
    return named


def _work(expression: Expression) -> float:
    """Estimate the arithmetic operations that one expression takes, given its inputs."""
    op, inputs = expression.op, expression.inputs
    core = op.core_op if isinstance(op, Blockwise) else op
    size = max(each.size for each in (expression, *inputs))
    if isinstance(op, Scan):  # Its first input is the number of steps.
        return len(op.fgraph.apply_nodes) * max(size, 10 * int(inputs[0].sample))
    if type(core) is math.Dot:
        return expression.size * inputs[0].shape[-1] / _MATRIX_SPEEDUP + size
    if type(core).__module__.startswith("pytensor.tensor.linalg") and expression.shape:
        return size * (1 + expression.shape[-1] / _MATRIX_SPEEDUP)
    return size


def _step(expression: Expression) -> Evaluation:
    """Choose a way to evaluate an operation at K points at once, or else at each in turn."""
    node: Any = expression.node
    op, shape, rule = node.op, expression.shape, rule_of(expression)
    core = op.core_op if isinstance(op, Blockwise) else op
    if isinstance(op, Elemwise) and len(node.outputs) == 1:
        return lambda values: perform(node, values)[0]
    if isinstance(op, DimShuffle):
        moved = [0, *(axis + 1 for axis in (*op.shuffle, *op.drop))]
        return lambda values: values[0].transpose(moved).reshape(len(values[0]), *shape)
    if type(op) in _REDUCTIONS:
        axes = range(len(expression.inputs[0].shape)) if node.op.axis is None else node.op.axis
        return lambda values: _REDUCTIONS[type(op)](values[0], tuple(axis + 1 for axis in axes))
    if isinstance(op, MakeVector):
        return lambda values: np.stack(np.broadcast_arrays(*values), axis=1).astype(op.dtype)
    if isinstance(op, CheckAndRaise):
        return lambda values: np.where(
            np.reshape(reduce(np.logical_and, values[1:]), (-1, *[1] * len(shape))),
            values[0],
            np.nan,
        )
    if rule and rule.kind is Operation.DOT:
        return lambda values: values[0] @ values[1]
    if rule and rule.kind is Operation.MOVE:
        return _gather(expression, rule.operands, origins(expression, rule))
    if type(core) is Cholesky and core.lower:
        return lambda values: _cholesky(expression, values)
    return lambda values: _one_by_one(expression, values)


def _gather(expression: Expression, operands: tuple[int, ...], sources: np.ndarray) -> Evaluation:
    """Evaluate an operation that only moves elements, by indexing its operands with `sources`."""

    def step(values: list[Any]) -> np.ndarray:
        count, inputs = _count(expression, values), expression.inputs
        full = [np.broadcast_to(values[i], (count, *inputs[i].shape)) for i in operands]
        flat = np.hstack(
            [each.reshape(count, inputs[i].size) for i, each in zip(operands, full, strict=True)]
        )
        return flat[:, sources].reshape(count, *expression.shape).astype(float, copy=False)

    return step


def _cholesky(expression: Expression, values: list[Any]) -> np.ndarray:
    with suppress(np.linalg.LinAlgError):  # One bad matrix fails them all.
        return np.linalg.cholesky(values[0])
    return _one_by_one(expression, values)


def _one_by_one(expression: Expression, values: list[Any]) -> np.ndarray:
    """Perform any operation at each point. The result is NaN where a matrix is singular."""
    node: Any = expression.node
    count = _count(expression, values)
    result = np.empty((count, *expression.shape), np.asarray(expression.sample).dtype)
    for k in range(count):
        pairs = zip(values, expression.inputs, strict=True)
        point = [value[k, ...] if each.depends else value for value, each in pairs]
        try:
            one = perform(node, point, often=True)[expression.output]
        except np.linalg.LinAlgError:
            one = np.full(expression.shape, np.nan)
        if np.shape(one) != expression.shape:
            raise UnsupportedModel(f"The shape from {describe(node.op)} depends on a variable.")
        result[k] = one
    return result


def _count(expression: Expression, values: list[Any]) -> int:
    pairs = zip(values, expression.inputs, strict=True)
    return next(len(value) for value, each in pairs if each.depends)
