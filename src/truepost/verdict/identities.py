"""Tests that need no reference posterior, only the gradient g of its log density.

By parts, right draws have E[g] = 0 and E[(θ − c) gᵀ] = −I for any fixed c (Stein's identities).
They hold within each mode too, so they cannot see one that was missed. Arrays are
(chain, draw, coordinate), in unconstrained space.
"""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.verdict.statistics import (
    TOGETHER,
    Evidence,
    RightMoments,
    compare,
    count_of,
    directions,
)

# Up to this many, every pair is tested. Beyond it, random directions stand in.
_MOST_CROSSED, _PROJECTIONS = 20, 100
# A covariance is worth whitening by if it rests on so many draws for each coordinate.
_DRAWS_A_COORDINATE = 10


def identity_tests(labels: Sequence[str], free: Array, slopes: Array) -> Evidence:
    """Test the identities for each coordinate, for all at once, and for pairs or projections."""
    evidence = Evidence(values=dict(zip(labels, np.moveaxis(free, -1, 0), strict=True)))
    position, pull = _standardised(free, slopes, whiten=False)
    evidence.add("marginal", _each_coordinate(labels, position, pull))
    if (size := len(labels)) == 1:
        return evidence
    if count_of(free) / 2 > _DRAWS_A_COORDINATE * size:
        position, pull = _standardised(free, slopes, whiten=True)
    evidence.add("other", _test(TOGETHER, "spread", (position * pull).mean(-1, keepdims=True), 1))
    if size > _MOST_CROSSED:
        mixing = directions(_PROJECTIONS, size).T
        evidence.add("joint", _each_coordinate(TOGETHER, position @ mixing, pull @ mixing))
        return evidence
    nearest = [f"the direction nearest {label}" for label in labels]
    evidence.add("joint", _each_coordinate(nearest, position, pull))
    for i, label in enumerate(labels):
        pairs = [f"{label} × {other}" for j, other in enumerate(labels) if j != i]
        products = position[..., [i]] * np.delete(pull, i, axis=-1)
        evidence.add("joint", _test(pairs, "cross-product", products, 0))
    return evidence


def _each_coordinate(labels: Sequence[str], position: Array, pull: Array) -> pd.DataFrame:
    """For a Gaussian, the `centre` is a shift in sds, and the `spread` a ratio of variances."""
    tests = _test(labels, "centre", pull, 0), _test(labels, "spread", position * pull, 1)
    return pd.concat(tests, ignore_index=True)


@np.errstate(all="ignore")
def _test(subjects: Sequence[str], statistic: str, series: Array, mean: float) -> pd.DataFrame:
    """Do as `compare` does, where the series' variance and skewness must be estimated too.

    A sample that lacks its rare large values has too small a variance as well. That skews the error
    twice as much as the series is, the other way, and moves it a little (Hall, 1992).
    """
    offsets, variance = series - series.mean(axis=(0, 1)), series.var(axis=(0, 1))
    skewness, kurtosis = ((offsets**n).mean(axis=(0, 1)) / variance ** (n / 2) for n in (3, 4))
    table = compare(subjects, statistic, series, RightMoments(float(mean), variance, -2 * skewness))
    # A heavy tail leaves the variance to a few draws, so it has less freedom (Satterthwaite).
    freedom = np.minimum(table["freedom"], np.maximum(2 * table["ess"] / (kurtosis - 1), 1))
    return table.assign(freedom=freedom)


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
