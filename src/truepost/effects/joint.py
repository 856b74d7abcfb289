"""Does a whole term matter? Its contrasts are judged together, as by emmeans' `joint_tests`.

The contrasts z = Lw have a posterior mean m and covariance Σ. The ellipsoid about m that just
reaches 0 is (z − m)ᵀΣ⁻¹(z − m) = mᵀΣ⁻¹m, and the tail probability is the posterior's mass outside
it. For one Gaussian that is a chi-square tail.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from functools import cache, partial
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from scipy import linalg, special

from truepost.analytic.solution import Solution
from truepost.analytic.state import State
from truepost.arrays import Array, blocks
from truepost.effects.answers import At
from truepost.effects.combinations import combine, evaluated, partners
from truepost.effects.grid import Grid
from truepost.effects.results import with_notes
from truepost.effects.weightings import contrasted
from truepost.features import Features
from truepost.features.census import crossed_by
from truepost.features.interface import TermBasis
from truepost.features.nodes import Node, Term, columns_of, label_of
from truepost.posterior.gaussians import Gaussians

if TYPE_CHECKING:
    from truepost.regression import Fit

# The mass outside the ellipsoid is averaged over about this many rays, from all the nodes.
_RAYS = 40_000
# A direction whose length is below this share of the greatest is rounding.
_ROUNDING = 1e-12
# A contrast that leans this little on what no row touches is determined by the rows.
_DETERMINED = 1e-7
# A smaller tail would underflow to 0.
_LEAST_TAIL = 1e-300


def terms(fit: Fit, at: At = None) -> pd.DataFrame:
    """Say whether each whole term matters, by the contrasts of emmeans' `joint_tests`.

    `tail_probability` is the posterior's mass outside the ellipsoid about their mean that just
    reaches 0. It is small where the term is clearly not 0.

    Args:
        at: Where to hold the predictors that a term interacts with, as in `means`.

    >>> import truepost
    >>> rows = {"g": ["a", "a", "b", "b"], "y": [0, 2, 3, 5]}
    >>> truepost.fit("y ~ g", rows, prior_precision=0, noise_sd=1).terms().round(4)
      term  df  tail_probability
    0    g   1            0.0027
    """
    state, features, shared, rows = fit.state, fit.features, _shared_categories(fit.features), []
    crossed = {name for term in features.formula.terms if term[1:] for name in columns_of(term)}
    grid = Grid.of(state, [], at, crossed.union(*(partners(features, g) for g in shared.values())))
    averages, untouched = cache(partial(_average, grid)), _untouched(state)
    contrasts = {
        label_of(term): _between_levels(state, shared[term], at)
        if term in shared
        else _contrasts(features, term, averages)
        for term in filter(None, features.formula.terms)
    }
    notes = ["A small tail_probability is evidence that the term is not 0."]
    for response, solution in fit.by_response.items():
        gaussians, weights = solution.posterior.at_nodes, solution.posterior.scales.weights
        root = gaussians.root(weights, weights)
        least = 1 / len(weights) if solution.posterior.values_are_sampled else _LEAST_TAIL
        for term, matrix in contrasts.items():
            if term in features.smooths:
                matrix = _shapes(solution, matrix, features.smooths[term], root)
            else:
                matrix = _determined(matrix, *untouched)
            white, tail = _whitened(matrix, root), np.nan
            if not len(white):
                notes.append(f"The rows determine no contrast of {term}.")
            elif (tail := max(_mass_outside(gaussians.mapped(white), weights), least)) == least:
                notes.append(f"A tail_probability of {least:.2g} stands for any that is smaller.")
            rows.append((response, term, len(white), tail))
    table = pd.DataFrame(rows, columns=["response", "term", "df", "tail_probability"])
    notes += grid.notes() if grid.needed else ()
    return with_notes(table if fit.solutions[1:] else table.drop(columns="response"), notes)


def _shared_categories(features: Features) -> dict[Term, str]:
    """Find the terms that are a category which another factor reads too, as gp(x, by=g) reads g."""
    return {
        term: name
        for term in features.formula.terms
        for name in crossed_by(term, features.levels)
        if len(term) == 1 and sum(name in each.columns for each in features.formula.factors) > 1
    }


def _between_levels(state: State, name: str, at: Any) -> Array:
    """Contrast a category's means, which hold what the other factors add to its levels."""
    grid = Grid.of(state, [name], at, partners(state.features, name))
    return combine(grid, contrasted(grid, [name], grid.values[name][0], None)[0])[0]


def _contrasts(features: Features, term: Term, averages: Callable[[Node], Array]) -> Array:
    """Stack a term's contrasts as rows of L, with every factor outside them averaged."""
    found: list[Array] = [np.empty((0, len(features.names)))]
    for piece in _pieces(features, term):
        steps = [_steps(features, factor) for factor in piece]
        index = np.indices([len(each) for each in steps]).reshape(len(piece), -1)
        moved = {factor: each[i] for factor, each, i in zip(piece, steps, index, strict=True)}
        found.append(matrix := np.zeros((index.shape[1], len(features.names))))
        for block in (block for block in features.blocks if moved.keys() <= block.factors.keys()):
            held = {factor: averages(factor) for factor in block.factors if factor not in moved}
            block.fill(matrix[:, block.start : block.columns.stop], held | moved)
    return np.vstack(found)


def _average(grid: Grid, factor: Node) -> Array:
    """Average one factor's columns, with any reference level's, over a grid of one result."""
    subgrid, _, values = evaluated(grid, [factor], _width(grid.state.features, factor))
    return subgrid.average(values[factor])


def _pieces(features: Features, term: Term) -> Iterator[list[Node]]:
    """List the sets of factors whose interaction a term adds to the formula.

    A category that keeps all its levels spans a constant too, and so may be left out. So in
    `a / b`, the term a:b adds both b and the interaction of a with b.
    """
    for factors in (block.factors for block in features.blocks if block.term == term):
        choices = [[f, None] if _reference(features, f) in factors[f] else [f] for f in factors]
        yield from ([*filter(None, choice)] for choice in product(*choices) if any(choice))


def _steps(features: Features, factor: Node) -> Array:
    """Give the ways in which a factor's columns can move: singly, or against a reference level."""
    steps, reference = np.eye(_width(features, factor)), _reference(features, factor)
    return steps if reference is None else np.delete(steps - steps[reference], reference, axis=0)


def _width(features: Features, factor: Node) -> int:
    return len(features.states.get(factor.label, TermBasis()).suffixes(reduced=False))


def _reference(features: Features, factor: Node) -> int | None:
    return features.states.get(factor.label, TermBasis()).redundant


def _untouched(state: State) -> tuple[Array, Array]:
    """Give the columns' sizes, and in those units the weights' directions that no row touches."""
    size, summary = len(state.features.names), state.summary
    in_smooths = [j for columns in state.features.smooths.values() for j in columns]
    ordinary = np.delete(np.eye(size), in_smooths, axis=1)
    design = (summary.centred if state.features.has_intercept else summary.raw)[:, :size]
    sizes = np.where((lengths := np.linalg.norm(design, axis=0)) > 0, lengths, 1)
    return sizes, ordinary @ linalg.null_space(design / sizes @ ordinary, _ROUNDING)


def _determined(matrix: Array, sizes: Array, untouched: Array) -> Array:
    """Keep the combinations of these contrasts that the rows determine, as emmeans does."""
    if not (untouched.size and len(matrix)):
        return matrix
    basis = np.linalg.qr((matrix / sizes).T)[0].T
    turn, leanings, _ = np.linalg.svd(basis @ untouched)
    lost = np.count_nonzero(leanings > _DETERMINED)
    return turn.T[lost:] @ basis * sizes if lost else matrix


def _shapes(solution: Solution, matrix: Array, columns: range, root: Array) -> Array:
    """Keep a smooth's leading shapes over the rows, as many as its effective degrees of freedom.

    The prior sets the others, which would only bury those (Wood, 2013).
    """
    curve = solution.summary.centred[:, columns] @ np.linalg.pinv(matrix[:, columns]) @ matrix
    shapes, sds, _ = np.linalg.svd(curve @ root, full_matrices=False)
    noise = solution.posterior.scales.weights @ solution.mean_noise
    return shapes[:, : int(np.ceil(np.minimum(sds**2 / noise, 1).sum()))].T @ curve


def _whitened(matrix: Array, root: Array) -> Array:
    """Recombine contrasts so that their posterior covariance is the identity."""
    if not len(matrix):
        return matrix
    matrix = matrix / np.linalg.norm(matrix @ root, axis=1, keepdims=True)
    axes, sds, _ = np.linalg.svd(matrix @ root, full_matrices=False)
    kept = sds > _ROUNDING * sds[0]
    return (axes[:, kept] / sds[kept]).T @ matrix


@np.errstate(all="ignore")
def _mass_outside(gaussians: Gaussians, weights: Array) -> float:
    """Give a mixture's mass outside the sphere about its mean that reaches 0.

    Along a ray from a Gaussian's own mean, the squared radius is chi-square, so the mass between
    the ray's crossings is exact. Only the rays are sampled, and so a tiny tail keeps its digits.
    """
    size, rng, total = gaussians.size, np.random.default_rng(0), 0.0
    mean, count = gaussians.mean(weights), 1 if size == 1 else _RAYS // len(weights) + 8
    for part in blocks(len(weights), size * (gaussians.normals + 4 * count)):
        means, shared, entries = gaussians.take(np.arange(len(weights))[part]).whole()
        roots = np.zeros((len(means), size, max(gaussians.normals, size)))
        roots[..., : gaussians.shared] = shared
        roots[:, gaussians.rows, gaussians.shared + gaussians.levels] = entries
        rays = rng.standard_normal((len(means), count, size))
        rays = rays / np.linalg.norm(rays, axis=2, keepdims=True) @ np.linalg.qr(roots.mT, "r")
        # At the radius r, on either side, a point is outside where a r² + 2 b r + c > 0.
        offsets = (means - mean)[:, None]
        a, b = np.vecdot(rays, rays), np.vecdot(rays, offsets)
        c = np.vecdot(offsets, offsets) - mean @ mean
        reach = np.sqrt(np.maximum(b**2 - a * c, 0))
        ends = np.array([reach - b, reach + b]) / a
        beyond = special.chdtrc(size, ends**2) / 2
        outside = np.where(a > 0, np.where(ends > 0, beyond, 1 - beyond).sum(axis=0), c > 0)
        total += weights[part] @ outside.mean(axis=1)
    return min(float(total), 1.0)
