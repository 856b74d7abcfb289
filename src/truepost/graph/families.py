"""The split of the variance for a likelihood that need not be Gaussian.

Given the parameters, an observation has one of a few known distributions. The mean of its variance
is the aleatoric part, and the variance of its mean is the epistemic part.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pymc as pm
from scipy import special, stats
from scipy.optimize import elementwise

from truepost.arrays import Array, blocks
from truepost.posterior import Nodes, Prediction
from truepost.posterior.mixture import Mixture
from truepost.posterior.parts import DIVERGENT_SHARE
from truepost.posterior.posterior import NEGLIGIBLE

# An interval takes as many nodes as keep the nodes times the rows near the first of these.
_MOST_TERMS, _FEWEST_NODES, _MOST_NODES = 2_000_000, 1024, 65_536
_TRIALS = 256


@dataclass(frozen=True)
class Predictable:
    """A distribution that can be predicted. Its functions take the parameters in PyMC's order."""

    name: str
    mean: Callable[..., Any]
    variance: Callable[..., Any]
    cdf: Callable[..., Any]
    is_possible: Callable[..., Any]
    discrete: bool = True
    has_mean: Callable[..., Any] = lambda *_: True


def _is_chance(p: Array) -> np.ndarray:
    return (p >= 0) & (p <= 1)


NORMAL = Predictable(
    "Normal",
    lambda mu, sd: mu,
    lambda mu, sd: sd**2,
    lambda y, mu, sd: special.ndtr((y - mu) / sd),
    lambda mu, sd: ~np.isnan(mu) & (sd >= 0),
    False,
)
LIKELIHOODS: dict[Any, Predictable] = {
    pm.Normal.rv_type: NORMAL,
    pm.StudentT.rv_type: Predictable(
        "StudentT",
        lambda nu, mu, scale: mu,
        lambda nu, mu, scale: np.where(nu > 2, scale**2 * nu / (nu - 2), np.inf),
        lambda y, nu, mu, scale: special.stdtr(nu, (y - mu) / scale),
        lambda nu, mu, scale: (nu > 0) & ~np.isnan(mu) & (scale >= 0),
        discrete=False,
        has_mean=lambda nu, mu, scale: nu > 1,
    ),
    pm.Bernoulli.rv_type: Predictable(
        "Bernoulli", lambda p: p, lambda p: p * (1 - p), stats.bernoulli.cdf, _is_chance
    ),
    pm.Binomial.rv_type: Predictable(
        "Binomial",
        lambda n, p: n * p,
        lambda n, p: n * p * (1 - p),
        stats.binom.cdf,
        lambda n, p: (n >= 0) & _is_chance(p),
    ),
    pm.Poisson.rv_type: Predictable(
        "Poisson", lambda mu: mu, lambda mu: mu, stats.poisson.cdf, lambda mu: mu >= 0
    ),
    pm.NegativeBinomial.rv_type: Predictable(
        "NegativeBinomial",
        lambda n, p: n * (1 - p) / p,
        lambda n, p: n * (1 - p) / p**2,
        stats.nbinom.cdf,
        lambda n, p: (n >= 0) & _is_chance(p),
    ),
}


@dataclass(frozen=True, eq=False, repr=False)
class ModelPrediction(Prediction):
    """The prediction of a PyMC model's observed variable, whose `shape` its arrays have.

    At K values of θ, `given` gives a (K, rows) array for each of the distribution's parameters, and
    then the variance that a Gaussian block adds to the mean. Only a Normal's mean has any.
    """

    family: Predictable
    shape: tuple[int, ...]
    scales: Nodes
    given: Callable[[Array], list[Array]]

    @property
    def mean(self) -> Array:
        return self._moments[0].copy()

    @property
    def epistemic_variance(self) -> Array:
        return self._moments[1].copy()

    @property
    def aleatoric_variance(self) -> Array:
        return self._moments[2].copy()

    @np.errstate(all="ignore")
    def impossible_rows(self) -> np.ndarray:
        """The rows whose parameters are out of range somewhere in the bulk of the posterior."""
        uniform = np.random.default_rng(0).uniform(size=(_TRIALS, len(self.scales.names)))
        theta = self.scales.from_uniform(uniform) if self.scales.names else self.scales.mode[None]
        return np.flatnonzero(~self.family.is_possible(*self.given(theta)[:-1]).all(axis=0))

    @cached_property
    @np.errstate(all="ignore")
    def _moments(self) -> Array:
        """The mean and both variances. The sums are about the mode's mean, so no digits cancel."""
        family, sums = self.family, {}
        origin = family.mean(*self.given(self.scales.mode[None])[:-1])[0]
        both = np.array([self.scales.weights, self.scales.far_weights])
        used = np.flatnonzero(both[0] > 0)
        for some in (used[part] for part in blocks(len(used), len(origin))):
            weights, (*parameters, added) = both[:, some], self.given(self.scales.nodes[some])
            offset = family.mean(*parameters) - origin
            noise = family.variance(*parameters)
            terms = {
                "shift": offset,
                "size": abs(offset),
                "squares": offset**2 + added,
                "noise": np.where(np.isinf(noise), 0, noise),
                "infinite noise": np.isinf(noise),
                "no mean": ~np.broadcast_to(family.has_mean(*parameters), offset.shape),
            }
            sums = {name: sums.get(name, 0) + weights @ each for name, each in terms.items()}

        def expected(name: str) -> Array:
            total, far = sums[name]
            return np.where(far > DIVERGENT_SHARE * total, np.inf, total)

        shift, undefined = sums["shift"][0], sums["no mean"][0] > DIVERGENT_SHARE
        diverging = np.inf if family.discrete else np.nan  # Counts have only one tail.
        mean = np.where(np.isinf(expected("size")), diverging, origin + shift)
        epistemic = np.maximum(expected("squares") - shift**2, 0)
        aleatoric = np.where(sums["infinite noise"][0] > 0, np.inf, expected("noise"))
        mean[undefined] = epistemic[undefined] = np.nan
        return np.reshape([mean, epistemic, aleatoric], (3, *self.shape))

    def _bounds(self, tail: float, noise: bool) -> tuple[Array, Array]:
        rows, scales = int(np.prod(self.shape)), self.scales
        count = int(np.clip(_MOST_TERMS // rows, _FEWEST_NODES, _MOST_NODES))
        used = scales.weights > NEGLIGIBLE
        theta, weights = scales.nodes[used], scales.weights[used]
        # A mean that θ fixes would take only the nodes' own values, which may be far apart.
        fixed = not noise and not self.given(scales.mode[None])[-1].all()
        if scales.names and (fixed or len(theta) > count):
            count = 2 ** int(np.log2(count))
            theta = scales.from_uniform(stats.qmc.Sobol(len(scales.names), rng=0).random(count))
            weights = np.full(count, 1 / count)
        family, (*parameters, added) = self.family, self.given(theta)
        if noise and family is not NORMAL:
            lower, upper = (_quantile(family, parameters, weights, p) for p in (tail, 1 - tail))
        else:
            means = family.mean(*parameters)
            variances = added + (family.variance(*parameters) if noise else 0)
            # Where θ alone fixes a row's mean, its mixture is of points.
            levels, spread = [tail, 1 - tail], (variances > 0).all(axis=0)
            lower, upper = np.quantile(means, levels, 0, weights=weights, method="inverted_cdf")
            mixture = Mixture(weights, means, variances)[spread]
            lower[spread], upper[spread] = map(mixture.quantile, levels)
        return lower.reshape(self.shape), upper.reshape(self.shape)


@np.errstate(all="ignore")
def _quantile(family: Predictable, parameters: list[Array], weights: Array, level: float) -> Array:
    """The least value at which each row's mixture of counts or of Student ts reaches `level`."""

    def excess(y: Array, rows: np.ndarray) -> Array:
        below = weights @ family.cdf(y.ravel(), *(each[:, rows.ravel()] for each in parameters))
        return (below - level + 1e-14).reshape(y.shape)

    means, rows = family.mean(*parameters), np.arange(parameters[0].shape[1])
    low, high = np.quantile(means, [0.05, 0.95], axis=0)
    room = np.maximum(
        high - low, np.nan_to_num(np.median(family.variance(*parameters), 0) ** 0.5, posinf=1)
    )
    room = np.maximum(room, 1.0 if family.discrete else 1e-12 * abs(low) + 1e-300)
    bracket = elementwise.bracket_root(excess, low - room, high + room, args=(rows,)).bracket
    # A count's CDF jumps at whole numbers, and a bracket narrower than 1 holds only one of them.
    tolerances = {"xatol": 0.5} if family.discrete else {"xrtol": 1e-12, "fatol": 1e-11}
    found = elementwise.find_root(excess, bracket, args=(rows,), tolerances=tolerances)
    return np.floor(found.bracket[1]) if family.discrete else found.x
