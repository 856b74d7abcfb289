"""The groups' effects as one would write them in PyMC: standard normals, scaled and correlated."""

from collections.abc import Mapping, Sequence
from functools import partial
from itertools import combinations
from typing import Any

import numpy as np
import pymc as pm
import pytensor.tensor as pt

from truepost.arrays import Array
from truepost.spec import DISTANT_STUDY, LKJ_SHAPE, VAGUE_STUDY, Grouping, GroupRows, Rows, Spec


def group_effects(
    model: pm.Model, grouping: Grouping, own: GroupRows, rows: Rows, spec: Spec
) -> Any:
    """Add a grouping's variables to the model, and give its part in each row's mean."""
    level, term = grouping.coords
    model.add_coords({**grouping.coords})
    columns = grouping.design(own)
    centres, spreads = _moments(grouping, columns, rows.weights)
    unit = _sd(rows.response, rows.weights)[0]
    if spec.se:
        unit = rows.response.std() if spec.unweighted_unit else unit_of_studies(own, rows)

    root = pt.zeros((len(grouping.effects),) * 2)
    for block in map(list, grouping.blocks):
        chol = _covariance_root(grouping, block, unit / spreads[block], centres[block])
        root = root[np.ix_(block, block)].set(chol)
    z: Any = pm.Normal(_standard(grouping), dims=(level, term))
    effects: Any = pm.Deterministic(grouping.variable, z @ root.T, dims=(level, term))

    index = pm.Data(f"{level}_of_row", own.codes, dims="row")
    return (effects[index] * pm.Data(f"{term}_of_row", columns, dims=("row", term))).sum(axis=1)


def unit_of_studies(own: GroupRows, rows: Rows) -> float:
    """The unit of a grouping's sds, where each row's standard error is known."""
    y, (_, study) = rows.response[:, 0], np.unique(own.codes, return_inverse=True)
    y = y - np.average(y, weights=rows.weights)
    variances = 1 / np.bincount(study, rows.weights)
    means = np.bincount(study, rows.weights * y) * variances
    median = partial(np.quantile, q=0.5, method="higher")
    typical = median(variances[variances <= VAGUE_STUDY**2 * median(variances)])
    least = max(typical, *(means**2 - DISTANT_STUDY**2 * variances))
    between = np.cov(means, aweights=(least / np.maximum(variances, least)) ** 2)
    within = np.average((y - means[study]) ** 2, weights=rows.weights)
    return float(np.sqrt(typical + between + within))


def _covariance_root(grouping: Grouping, block: list[int], means: Array, centres: Array) -> Any:
    names, centred = _sd_names(grouping, block), _is_shifted(grouping, block)
    sds: Any = pt.stack(
        [
            grouping.held[name] if name in grouping.held else pm.Exponential(name, scale=mean)
            for name, mean in zip(names, means, strict=True)
        ]
    )
    if (omega := grouping.held_correlations(block)) is not None:
        return sds[:, None] * np.linalg.cholesky(omega)
    root = sds[:, None] * pm.LKJCorr(_cholesky(grouping, block), n=len(block), eta=LKJ_SHAPE)
    if centred:  # From the intercept at the mean row to the one where the slopes' columns are 0.
        root = root[0].inc(-centres[1:] @ root[1:])
    covariance = root @ root.T
    sd: Any = pt.sqrt(pt.diagonal(covariance))
    if centred:
        pm.Deterministic(grouping.sds(block)[0], sd[0])
    pairs = combinations(range(len(block)), 2)
    for name, (i, j) in zip(grouping.correlations(block), pairs, strict=True):
        pm.Deterministic(name, covariance[i, j] / (sd[i] * sd[j]))
    return root


def free_values(
    grouping: Grouping, own: GroupRows, rows: Rows, draws: Mapping[str, Array]
) -> tuple[dict[str, Array], Array]:
    """The model's own variables at some draws of the effects, sds and correlations.

    The log Jacobian takes its density to that of the reported scales and the standard normals.
    """
    centres, _ = _moments(grouping, grouping.design(own), rows.weights)
    effects = draws[grouping.variable]
    count, z = len(effects), np.zeros_like(effects)
    known = {name: np.full(count, value) for name, value in grouping.held.items()} | dict(draws)
    values, jacobian = {_standard(grouping): z}, np.zeros(count)
    for block in map(list, grouping.blocks):
        size, centring = len(block), np.eye(len(block))
        centring[0, 1:] = centres[block[1:]] * _is_shifted(grouping, block)
        reported = np.column_stack([known[name] for name in grouping.sds(block)])
        omega, pairs = np.tile(np.eye(size), (count, 1, 1)), combinations(range(size), 2)
        for name, (i, j) in zip(grouping.correlations(block), pairs, strict=True):
            omega[:, i, j] = omega[:, j, i] = known[name]
        root = np.linalg.cholesky(
            centring @ (omega * reported[:, None] * reported[..., None]) @ centring.T
        )
        z[..., block] = np.linalg.solve(root, centring @ effects[..., block].mT).mT
        sds = np.linalg.norm(root, axis=2)
        values |= dict(zip(_sd_names(grouping, block), sds.T, strict=True))
        values[_cholesky(grouping, block)] = chol = root / sds[..., None]
        if grouping.held_correlations(block) is None:
            jacobian += size * np.log(reported / sds).sum(axis=1)
            jacobian -= np.log(np.diagonal(chol, 0, 1, 2)) @ np.arange(size)[::-1]
    return values, jacobian


def _is_shifted(grouping: Grouping, block: Sequence[int]) -> bool:
    return len(block) > 1 and grouping.is_centred(block)


def _sd_names(grouping: Grouping, block: Sequence[int]) -> list[str]:
    first, *others = grouping.sds(block)
    return [f"centred_{first}" if _is_shifted(grouping, block) else first, *others]


def _standard(grouping: Grouping) -> str:
    return f"standard_{grouping.variable}"


def _cholesky(grouping: Grouping, block: Sequence[int]) -> str:
    return f"cholesky_{block[0]}_{grouping.variable}".replace(",", ";")


def _moments(grouping: Grouping, columns: Array, weights: Array) -> tuple[Array, Array]:
    """Each column's mean and sd. The intercept's sd counts as 1."""
    sds = _sd(columns, weights)
    sds[: int(grouping.has_intercept)] = 1
    return np.average(columns, axis=0, weights=weights), sds


def _sd(columns: Array, weights: Array) -> Array:
    offsets = columns - np.average(columns, axis=0, weights=weights)
    return np.sqrt(np.average(offsets**2, axis=0, weights=weights))
