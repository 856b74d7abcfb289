"""Evaluate expressions at many points at once, as quadrature needs."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import reduce
from typing import Any

import numpy as np
from pytensor.raise_op import CheckAndRaise
from pytensor.scan.op import Scan
from pytensor.tensor import basic, elemwise, linalg, math

from truepost.graph.expressions import Expression, core_of, describe, in_order, perform
from truepost.graph.limits import UnsupportedModel
from truepost.graph.rules import is_move, operands_of, origins

# BLAS does about this many of a matrix's operations for the price of any other one.
_MATRIX_SPEEDUP = 20
_REDUCTIONS: dict[type, Any] = {math.Sum: np.sum, math.All: np.all, math.Any: np.any}


class Program:
    """Evaluates expressions at K values of the free variables, each given as (K, ...).

    At one point it holds `width` numbers, and takes roughly `work` arithmetic operations.
    """

    def __init__(self, roots: Sequence[Expression]) -> None:
        self.roots, self._order = roots, in_order(roots)
        self._origins = {each: origins(each) for each in self._order if is_move(each)}
        self.width = sum(each.size for each in self._order if each.depends)
        self.work = sum(_work(each) for each in self._order if each.node)

    @np.errstate(all="ignore")
    def __call__(self, variables: Mapping[str, np.ndarray], count: int) -> list[np.ndarray]:
        values: dict[Expression, Any] = {}
        for each in self._order:
            if each.node:
                values[each] = self._step(each, [values[i] for i in each.inputs], count)
            else:
                values[each] = variables[min(each.depends)] if each.depends else each.sample
        return [np.broadcast_to(values[root], (count, *root.shape)) for root in self.roots]

    def _step(self, expression: Expression, values: list[Any], count: int) -> np.ndarray:
        """Do one operation at all the points at once if there is a way, or else at each in turn.

        The values that depend on a variable have a leading axis for the points, as the result has.
        """
        op, shape = expression.node.op, (count, *expression.shape)
        if isinstance(op, elemwise.Elemwise) and len(expression.node.outputs) == 1:
            return perform(expression.node, values)[0]
        if isinstance(op, elemwise.DimShuffle):
            return values[0].transpose(0, *(i + 1 for i in (*op.shuffle, *op.drop))).reshape(shape)
        if isinstance(op, elemwise.CAReduce) and type(op) in _REDUCTIONS:
            axes = range(values[0].ndim - 1) if op.axis is None else op.axis
            return _REDUCTIONS[type(op)](values[0], tuple(axis + 1 for axis in axes))
        if isinstance(op, basic.MakeVector):
            return np.stack(np.broadcast_arrays(*values), axis=1).astype(op.dtype)
        if isinstance(op, CheckAndRaise):
            passed = np.reshape(reduce(np.logical_and, values[1:]), (-1, *[1] * (len(shape) - 1)))
            return np.where(passed, values[0], np.nan)
        if expression in self._origins:
            operands = operands_of(expression).items()
            parts = [np.broadcast_to(values[i], (count, *x.shape)) for i, x in operands]
            flat = np.hstack([x.reshape(count, np.prod(x.shape[1:], dtype=int)) for x in parts])
            return flat[:, self._origins[expression]].reshape(shape).astype(float, copy=False)
        if type(core_of(op)) is math.Dot:
            return values[0] @ values[1]
        if type(core_of(op)) is linalg.Cholesky and core_of(op).lower:
            with suppress(np.linalg.LinAlgError):  # One bad matrix fails them all.
                return np.linalg.cholesky(values[0])
        return _one_by_one(expression, values, count)


def split(shapes: Mapping[Any, tuple[int, ...]], table: Any) -> dict[Any, Any]:
    """Cut the last axis of an array or tensor into variables of these `shapes`, from its start."""
    named, start = {}, 0
    for name, shape in shapes.items():
        part = table[..., start : (start := start + int(np.prod(shape)))]
        named[name] = part.reshape((*[part.shape[i] for i in range(part.ndim - 1)], *shape))
    return named


def _one_by_one(expression: Expression, values: list[Any], count: int) -> np.ndarray:
    """Perform any operation at each point. The result is NaN where a matrix is singular."""
    node = expression.node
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


def _work(expression: Expression) -> float:
    """Estimate the arithmetic operations that one expression takes, given its inputs."""
    op, inputs = core_of(expression.node.op), expression.inputs
    size = max(each.size for each in (expression, *inputs))
    if isinstance(op, Scan):  # Its first input is the number of steps.
        return len(op.fgraph.apply_nodes) * max(size, 10 * int(np.max(inputs[0].sample)))
    if type(op) is math.Dot:
        return expression.size * inputs[0].shape[-1] / _MATRIX_SPEEDUP + size
    if type(op).__module__.startswith("pytensor.tensor.linalg") and expression.shape:
        return size * (1 + expression.shape[-1] / _MATRIX_SPEEDUP)
    return size
