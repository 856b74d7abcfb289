"""From a grid to rows c such that each answer is cᵀw.

A term reads few predictors, and is averaged over their values alone. So the work is a sum over the
terms, where the whole grid would be a product over the predictors.
"""

from collections.abc import Collection
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.effects.derivatives import derivative, directions
from truepost.effects.grid import Grid, Points, require_few_values
from truepost.features import Features
from truepost.features.evaluator import Evaluator
from truepost.features.interface import KernelFeatures
from truepost.features.layout import Block
from truepost.features.nodes import Column, Node, columns_of


@dataclass(frozen=True, eq=False)
class Combinations:
    """Answer i is the grid's one result `sides[i]`, or the first of two less the second.

    `unexpressed` is its prior variance, over τ², that the columns of gp terms cannot express.
    """

    sides: NDArray[np.intp]
    matrix: Array
    unexpressed: Array


def combine(
    features: Features,
    grid: Grid,
    within: Collection[str],
    pairs: NDArray[np.intp] | None = None,
    along: str | None = None,
) -> Combinations:
    """The grid's averages, the differences of (any, 2) `pairs` of them, or their slopes `along`.

    Only the terms that read nothing but `within` are evaluated: the others must cancel.
    """
    sides = np.arange(len(grid))[:, None] if pairs is None else pairs
    signs = np.array([1.0, -1.0])[: sides.shape[1]]
    matrix, unexpressed = np.zeros((len(sides), len(features.names))), np.zeros(len(sides))
    within, moves = set(within), along is None
    for block, place in features.layout():
        own = slice(place.start, place.stop)
        names = columns_of(part.factor for part in block.parts)
        if not within.issuperset(names):
            continue
        points = grid.points(names, block.width)
        evaluator = features.evaluator(points.frame, names)
        if (columns := _columns(block, evaluator, grid, along)) is None:
            continue
        averages, cells, moves = points.by_cell(columns).mean(axis=1), points.cell_of[sides], True
        for sign, side in zip(signs, cells.T, strict=True):
            matrix[:, own] += sign * averages[side]
        for call in (part.factor for part in block.parts):
            if isinstance(basis := features.states.get(call.label), KernelFeatures):
                whole = _prior_variances(basis, call, evaluator, points, cells, signs, along)
                unexpressed += np.maximum(whole - np.square(matrix[:, own]).sum(axis=1), 0)
    if not moves:
        raise ValueError(
            f"The mean moves only in steps along {along!r}, so it has no slope: ask for the "
            "contrasts of some values, given in `at`."
        )
    return Combinations(sides, matrix, unexpressed)


def partners(features: Features, name: str) -> set[str]:
    """The predictors that share a term with this one, and itself."""
    return {other for source in set(features.sources) if name in source for other in source}


def is_straight(features: Features, name: str) -> bool:
    """Whether the mean's slope along this number is plainly the same at all its values."""

    def is_line(factor: Node) -> bool:
        state = features.states.get(factor.label)
        affine = state is not None and state.is_line
        return isinstance(factor, Column) or (affine and is_line(factor.arguments[0]))

    each = [[f for f in term if name in f.columns] for term in features.formula.terms]
    return all(len(factors) < 2 and all(map(is_line, factors)) for factors in each)


def _columns(block: Block, evaluator: Evaluator, grid: Grid, along: str | None) -> Array | None:
    """The block's columns at the evaluator's rows, or their slopes if they have any."""
    factors, rows = [part.factor for part in block.parts], evaluator.table.rows

    def undefined(what: str) -> ValueError:
        return ValueError(
            f"{':'.join(factor.label for factor in factors)} has no {what} somewhere among "
            f"{grid.describe(columns_of(factors))}: give other values in `at`."
        )

    try:
        values = {factor: evaluator.factor(factor) for factor in factors}
    except ValueError:
        raise undefined("value") from None
    products = [values]
    if along is not None:  # The product rule.
        slopes = {factor: derivative(evaluator, factor, along) for factor in factors}
        products = [values | {f: d.reshape(rows, -1)} for f, d in slopes.items() if d is not None]
    if not products:
        return None
    total, columns = np.zeros((rows, block.width)), np.empty((rows, block.width))
    for product in products:
        block.fill(columns, product)
        total += columns
    if not np.isfinite(total).all():
        raise undefined("value" if along is None else "finite slope")
    return total


def _prior_variances(
    basis: KernelFeatures,
    call: Node,
    evaluator: Evaluator,
    points: Points,
    cells: NDArray[np.intp],
    signs: Array,
    along: str | None,
) -> Array:
    """Of a gp term's part in each answer, over τ². A part that two sides share cancels."""
    distinct, which = np.unique(cells, axis=0, return_inverse=True)
    weights = np.repeat(signs, points.size) / points.size
    require_few_values(len(distinct) * len(weights) ** 2 * len(call.arguments), call.columns)
    x = points.by_cell(np.column_stack([evaluator.numbers(node) for node in call.arguments]))
    u = None if along is None else points.by_cell(directions(evaluator, call, along))
    each = (
        basis.prior_covariance(np.concatenate(x[at]), None if u is None else np.concatenate(u[at]))
        for at in distinct
    )
    return np.array([weights @ covariance @ weights for covariance in each])[which.ravel()]
