"""Tests that need no reference posterior, only the gradient g of its log density.

By parts, right draws have E[g] = 0 and E[(θ − c) gᵀ] = −I for any fixed c (Stein's identities).
They hold within each mode too, so they cannot see one that was missed. Arrays are
(chain, draw, coordinate), in unconstrained space.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.verdict.batteries import cross_products, directions
from truepost.verdict.statistics import compare_unknown

# Up to this many, every pair is tested. Beyond it, random directions stand in.
_MOST_CROSSED, _PROJECTIONS = 20, 100
# A covariance is worth whitening by if it rests on so many draws for each coordinate.
_DRAWS_A_COORDINATE = 10


def score_tests(labels: Sequence[str], free: Array, slopes: Array) -> pd.DataFrame:
    """Test the identities. For a Gaussian, `centre` is a shift and `spread` a variance ratio."""
    own = _standardised(free, slopes, whiten=False)
    marginal = pd.concat(_each_coordinate(labels, *own), ignore_index=True)
    marginal["family"] = "marginal"
    if len(labels) == 1:
        return marginal
    if free[..., 0].size / 2 > _DRAWS_A_COORDINATE * len(labels):
        own = _standardised(free, slopes, whiten=True)
    joint = pd.concat(_together(labels, *own)).assign(family="joint")
    return pd.concat([marginal, joint], ignore_index=True)


def _each_coordinate(labels: Sequence[str], position: Array, pull: Array) -> list[pd.DataFrame]:
    return [
        compare_unknown(labels, "centre", pull, 0.0),
        compare_unknown(labels, "spread", position * pull, 1.0),
    ]


def _together(labels: Sequence[str], position: Array, pull: Array) -> list[pd.DataFrame]:
    """Test the identities for all the coordinates at once, and for pairs or for projections."""
    size = len(labels)
    tables = [compare_unknown(["all"], "spread", (position * pull).mean(-1, keepdims=True), 1.0)]
    if size > _MOST_CROSSED:
        mixing = directions(_PROJECTIONS, size).T
        names = [f"projection {i + 1}" for i in range(_PROJECTIONS)]
        return tables + _each_coordinate(names, position @ mixing, pull @ mixing)
    tables += _each_coordinate([f"the direction nearest {name}" for name in labels], position, pull)
    for names, products in cross_products(labels, position, pull, np.nonzero(1 - np.eye(size))):
        tables.append(compare_unknown(names, "cross-product", products, 0.0))
    return tables


def _standardised(free: Array, slopes: Array, whiten: bool) -> tuple[Array, Array]:
    """Put θ − c and −g into units of about an sd.

    Each half of the chains takes c and its units from the other half. Its own would bias every test
    a little, which adds up over many coordinates.
    """
    position, pull, middle = np.empty_like(free), np.empty_like(free), free.shape[1] // 2
    halves = slice(middle), slice(middle, None)
    for own, other in (halves, halves[::-1]):
        known = free[:, other].reshape(-1, free.shape[-1])
        centre, sd = known.mean(axis=0), np.where(np.ptp(known, axis=0) > 0, known.std(axis=0), 1)
        position[:, own], pull[:, own] = (free[:, own] - centre) / sd, -slopes[:, own] * sd
        if whiten:
            _, values, vectors = np.linalg.svd((known - centre) / sd / len(known) ** 0.5, False)
            values = np.maximum(values, 1e-12)
            position[:, own] = position[:, own] @ ((vectors.T / values) @ vectors)
            pull[:, own] = pull[:, own] @ ((vectors.T * values) @ vectors)
    return position, pull
