"""From a grid to rows c such that each answer is cᵀw.

A term reads few predictors, and is averaged over their values alone. So the work is a sum over the
terms, where the whole grid would be a product over the predictors.
"""

from collections.abc import Collection
from typing import Any

import numpy as np
from scipy import sparse

from truepost.arrays import Array
from truepost.effects.derivatives import derivative, directions
from truepost.effects.grid import Grid, Subgrid, require_few_values
from truepost.features import Features
from truepost.features.evaluator import Evaluator
from truepost.features.nodes import Node, columns_of, label_of


def combine(
    grid: Grid, weighting: sparse.csr_array, along: str | None = None
) -> tuple[Array, Array]:
    """Give the rows c of a `weighting` of the grid's results, or of their slopes `along` a number.

    The second array holds, for each answer and gp term, the share of the curve's prior variance
    that its columns cannot express. Only the terms that read what the grid `needed` are evaluated,
    since the others cancel.
    """
    features, count, moves = grid.state.features, len(weighting.indptr) - 1, along is None
    matrix = np.zeros((count, len(features.names)))
    unexpressed = np.zeros((count, len(features.kernels)))
    for block in features.blocks:
        if not {*grid.needed, along}.issuperset(columns_of(block.factors)):
            continue
        subgrid, evaluator, values = evaluated(grid, block.factors, block.width)
        products, own = [values], matrix[:, block.start : block.columns.stop]
        if along is not None:  # By the product rule, each factor that moves adds one product.
            slopes = {factor: derivative(evaluator, factor, along) for factor in values}
            products = [values | {f: np.c_[d]} for f, d in slopes.items() if d is not None]
        for product in products:
            block.fill(columns := np.empty((len(subgrid.frame), block.width)), product)
            if not np.isfinite(columns).all():
                raise _undefined(grid, block.factors, "value" if along is None else "finite slope")
            own += weighting @ subgrid.average(columns)
            moves = True
        if products and block.columns in features.kernels:
            whole = _prior_variances(block.term[0], evaluator, subgrid, weighting, along)
            left = np.maximum(whole - np.square(own).sum(axis=1), 0)
            unexpressed[:, features.kernels.index(block.columns)] = left
    if not moves:
        raise ValueError(
            f"The mean moves only in steps along {along!r}, so it has no slope: ask for the "
            "contrasts of some values, given in `at`."
        )
    return matrix, unexpressed


def evaluated(
    grid: Grid, factors: Collection[Node], width: int
) -> tuple[Subgrid, Evaluator, dict[Node, Any]]:
    """Lay out the subgrid that some factors read, and give each one's columns at its rows."""
    derived = [factor for factor in factors if factor in grid.derived]
    names = columns_of(factor for factor in factors if factor not in derived)
    subgrid = grid.subgrid([*names, *(factor.label for factor in derived)], width)
    evaluator = grid.state.features.evaluator(subgrid.frame, names)
    try:
        values = {factor: evaluator.factor(factor) for factor in factors if factor not in derived}
    except ValueError:
        raise _undefined(grid, factors, "value") from None
    for factor in derived:  # A category has a column for each level, and a condition has one.
        own, levels = subgrid.frame[[factor.label]].to_numpy(), grid.values[factor.label]
        values[factor] = own == levels if factor.label in evaluator.states else own
    return subgrid, evaluator, values


def partners(features: Features, name: str) -> set[str]:
    """Name the predictors that share a term with this one, itself included."""
    return {other for source in set(features.sources) if name in source for other in source}


def _undefined(grid: Grid, factors: Collection[Node], what: str) -> ValueError:
    where = grid.describe(name for name in columns_of(factors) if name in grid.values)
    return ValueError(
        f"{label_of(factors)} has no {what} somewhere among {where}: give other values in `at`."
    )


def _prior_variances(
    call: Node,
    evaluator: Evaluator,
    subgrid: Subgrid,
    weighting: sparse.csr_array,
    along: str | None,
) -> Array:
    """Find the prior variance of a gp term's part in each answer, over that of its curve."""
    basis: Any = evaluator.states[call.label]
    x = np.column_stack([evaluator.numbers(node) for node in call.arguments])
    u = None if along is None else directions(evaluator, call, along)
    # Answers that weigh the subgrid's averages alike share one variance.
    cells_and_signs = np.column_stack([subgrid.cell_of[weighting.indices], weighting.data])
    each = np.split(cells_and_signs, weighting.indptr[1:-1])
    distinct, ends = {own.tobytes(): own for own in each}, subgrid.weights.indptr.tolist()
    size = max(map(len, each)) * int(np.diff(ends).max())
    require_few_values(len(distinct) * size**2 * len(call.arguments), call.columns)
    variances = {}
    for key, own in distinct.items():
        runs = [np.arange(ends[cell], ends[cell + 1]) for cell in own[:, 0].astype(int)]
        rows = np.concatenate(runs)
        weights = np.repeat(own[:, 1], list(map(len, runs))) * subgrid.weights.data[rows]
        covariance = basis.prior_covariance(x[rows], None if u is None else u[rows])
        variances[key] = weights @ covariance @ weights
    return np.array([variances[own.tobytes()] for own in each])
