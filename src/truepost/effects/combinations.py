"""From a grid to rows c such that each answer is cᵀw.

A term reads few predictors, and is averaged over their values alone. So the work is a sum over the
terms, where the whole grid would be a product over the predictors.
"""

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.effects.derivatives import derivative, directions
from truepost.effects.grid import Grid, Subgrid, require_few_values
from truepost.effects.weightings import Contrasts
from truepost.features import Features
from truepost.features.evaluator import Evaluator
from truepost.features.gp.basis import KernelBasis
from truepost.features.layout import Block
from truepost.features.nodes import Node, columns_of, label_of


@dataclass(frozen=True, eq=False)
class Combinations:
    """Answer i is a weighted sum of the grid's results `sides[i]`, of which there may be one.

    `unexpressed` holds, for each gp term, the share of the curve's prior variance that its columns
    cannot express.
    """

    sides: NDArray[np.intp]
    matrix: Array
    unexpressed: Array


def combine(
    features: Features,
    grid: Grid,
    within: Collection[str],
    contrasts: Contrasts | None = None,
    along: str | None = None,
) -> Combinations:
    """Find the grid's averages, some `contrasts` of them, or their slopes `along`.

    Only the terms that read nothing but `within` are evaluated: the others must cancel.
    """
    sides = np.arange(len(grid))[:, None] if contrasts is None else contrasts.sides
    signs = np.ones(sides.shape) if contrasts is None else contrasts.signs
    matrix, unexpressed = (
        np.zeros((len(sides), len(features.names))),
        np.zeros((len(sides), len(features.kernels))),
    )
    within, moves = set(within), along is None
    for block in features.blocks:
        own, factors = slice(block.start, block.columns.stop), block.factors
        if not within.issuperset(columns_of(factors)):
            continue
        subgrid, evaluator = _laid_out(features, grid, block)
        if (columns := _columns(block, evaluator, grid, along)) is None:
            continue
        averages, cells, moves = subgrid.weights @ columns, subgrid.cell_of[sides], True
        for sign, side in zip(signs.T, cells.T, strict=True):
            matrix[:, own] += sign[:, None] * averages[side]
        for call in factors:
            if isinstance(basis := features.states.get(call.label), KernelBasis):
                whole = _prior_variances(basis, call, evaluator, subgrid, cells, signs, along)
                left = whole - np.square(matrix[:, own]).sum(axis=1)
                unexpressed[:, features.kernels.index(block.columns)] = np.maximum(left, 0)
    if not moves:
        raise ValueError(
            f"The mean moves only in steps along {along!r}, so it has no slope: ask for the "
            "contrasts of some values, given in `at`."
        )
    return Combinations(sides, matrix, unexpressed)


def average(features: Features, grid: Grid, factor: Node) -> Array:
    """Average one factor's columns, with any reference level's, over a grid of one result."""
    state = features.states.get(factor.label)
    suffixes = state.suffixes(reduced=False) if state else [""]
    block = Block((factor,), {factor: dict(enumerate(suffixes))}, 0, is_local=False)
    subgrid, evaluator = _laid_out(features, grid, block)
    return (subgrid.weights @ _columns(block, evaluator, grid, None))[0]


def partners(features: Features, name: str) -> set[str]:
    """Name the predictors that share a term with this one, itself included."""
    return {other for source in set(features.sources) if name in source for other in source}


def _laid_out(features: Features, grid: Grid, block: Block) -> tuple[Subgrid, Evaluator]:
    """Give the grid of the predictors that a block reads, and an evaluator of its rows."""
    names = columns_of(factor for factor in block.factors if factor not in grid.derived)
    derived = [factor.label for factor in block.factors if factor in grid.derived]
    subgrid = grid.subgrid([*names, *derived], block.width)
    return subgrid, features.evaluator(subgrid.frame, names)


def _columns(block: Block, evaluator: Evaluator, grid: Grid, along: str | None) -> Array | None:
    """Evaluate the block's columns, or their slopes `along` a number if they have any."""
    factors, rows = block.factors, evaluator.table.rows

    def undefined(what: str) -> ValueError:
        return ValueError(
            f"{label_of(factors)} has no {what} somewhere among "
            f"{grid.describe(n for n in columns_of(factors) if n in grid.values)}: give other "
            "values in `at`."
        )

    def value_of(factor: Node) -> NDArray[Any]:
        if factor not in grid.derived:
            return evaluator.factor(factor)
        own = evaluator.table.frame[[factor.label]].to_numpy()
        return own == grid.values[factor.label] if factor.label in evaluator.states else own

    try:
        values = {factor: value_of(factor) for factor in factors}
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
    basis: KernelBasis,
    call: Node,
    evaluator: Evaluator,
    subgrid: Subgrid,
    cells: NDArray[np.intp],
    signs: Array,
    along: str | None,
) -> Array:
    """Find the prior variance of a gp term's part in each answer, over that of its curve."""
    distinct, which = np.unique(np.stack([cells, signs], 1), axis=0, return_inverse=True)
    size = signs.shape[1] * int(np.diff(subgrid.weights.indptr).max())
    require_few_values(len(distinct) * size**2 * len(call.arguments), call.columns)
    x = np.column_stack([evaluator.numbers(node) for node in call.arguments])
    u = None if along is None else directions(evaluator, call, along)
    ends, variances = subgrid.weights.indptr.tolist(), []
    for at, own_signs in distinct:
        runs = [np.arange(ends[cell], ends[cell + 1]) for cell in at.astype(int)]
        rows = np.concatenate(runs)
        weights = np.repeat(own_signs, list(map(len, runs))) * subgrid.weights.data[rows]
        covariance = basis.prior_covariance(x[rows], None if u is None else u[rows])
        variances.append(weights @ covariance @ weights)
    return np.array(variances)[which.ravel()]
