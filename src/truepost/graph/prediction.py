"""The prediction of a model's observed variable, whose likelihood need not be Gaussian.

Given the parameters, an observation has one of a few known distributions. The mean of its variance
is the aleatoric part, and the variance of its mean is the epistemic part.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
import pymc as pm
from scipy import special, stats
from scipy.optimize import elementwise

from truepost.arrays import Array, blocks
from truepost.graph.distributions import name_of
from truepost.graph.evaluation import Program, split
from truepost.graph.expressions import Expression
from truepost.graph.limits import UnsupportedModel
from truepost.graph.new_data import NewData
from truepost.graph.rules import obstacle_to_affine
from truepost.graph.system import Reported, System
from truepost.posterior import Nodes, Posterior, Prediction
from truepost.posterior.mixture import Mixture
from truepost.posterior.parts import DIVERGENT_SHARE
from truepost.posterior.posterior import NEGLIGIBLE
from truepost.wording import listed

_MOST_ROWS = 20_000
# An interval takes as many nodes as keep the nodes times the rows near the first of these.
_MOST_TERMS, _FEWEST_NODES, _MOST_NODES = 2_000_000, 1024, 65_536
# The parameters must be in range at this many draws.
_TRIALS = 256


class ObservedFamily(NamedTuple):
    """A distribution that can be predicted. Its functions take the parameters in PyMC's order.

    `moments` gives the mean and the sd, which is negative or NaN where a parameter is out of range.
    """

    moments: Callable[..., Any]
    cdf: Callable[..., Any]
    discrete: bool = True
    lacks_mean: Callable[..., Any] = lambda *_: False


_LIKELIHOODS: dict[Any, ObservedFamily] = {
    pm.Normal: ObservedFamily(lambda mu, sd: (mu, sd), stats.norm.cdf, discrete=False),
    pm.StudentT: ObservedFamily(
        lambda nu, mu, scale: (mu, scale * np.sqrt(nu / np.maximum(nu - 2, 0))),
        lambda y, nu, mu, scale: special.stdtr(nu, (y - mu) / scale),
        discrete=False,
        lacks_mean=lambda nu, mu, scale: nu <= 1,
    ),
    pm.Bernoulli: ObservedFamily(lambda p: (p, (p * (1 - p)) ** 0.5), stats.bernoulli.cdf),
    pm.Binomial: ObservedFamily(
        lambda n, p: (n * p, n**0.5 * (p * (1 - p)) ** 0.5), stats.binom.cdf
    ),
    pm.Poisson: ObservedFamily(lambda mu: (mu, mu**0.5), stats.poisson.cdf),
    pm.NegativeBinomial: ObservedFamily(
        lambda n, p: (n * (1 - p) / p, n**0.5 * (1 - p) ** 0.5 / p), stats.nbinom.cdf
    ),
}


def predict(posterior: Posterior, system: System, name: str, data: Mapping[str, Any]) -> Prediction:
    """Predict the observed variable `name` at new `data`, or say why that cannot be done."""
    observed = {rv.name: rv for rv in system.graph.observed}
    if name not in observed and f"{name}_observed" in observed:
        raise UnsupportedModel(
            f"{name} has missing values, so PyMC has split it in two and it cannot be "
            "predicted. Build the model without those rows."
        )
    if (rv := observed.get(name)) is None:
        raise ValueError(
            f"{name} is not one of the model's observed variables: {listed(observed)}."
        )
    family = next(
        (x for kind, x in _LIKELIHOODS.items() if kind.rv_type is type(rv.owner.op)), None
    )
    if family is None:
        raise UnsupportedModel(
            f"{name} is {name_of(rv)}, and only these observations can be predicted: "
            f"{listed(each.__name__ for each in _LIKELIHOODS)}."
        )
    reader = NewData(system.graph, rv, posterior.draws(1, seed=0))
    unknowns = {each: system.translate.known[each] for each in system.graph.unknowns}
    parameters = reader.parameters(reader.read(data), unknowns)
    shape = np.broadcast_shapes((1,), *(each.shape for each in parameters))
    if not 0 < (rows := np.prod(shape)) <= _MOST_ROWS:
        raise ValueError(f"Predict from 1 to {_MOST_ROWS:,} values at a time, not {rows:,}.")
    block = frozenset(system.block)
    if obstacle := obstacle_to_affine(parameters, block, f"the new mean of {name}"):
        raise UnsupportedModel(f"{name} cannot be predicted here: {obstacle.reason}.")

    scales = posterior.scales if parameters[0].depends & block else posterior.finest_scales
    prediction = ModelPrediction(family, shape, scales, _given(system, parameters, shape))
    if len(impossible := prediction.impossible_rows()):
        raise ValueError(
            f"These data can put the {name_of(rv)} parameters of {name} out of range, in "
            f"{len(impossible):,} of {rows:,} rows, first at position {impossible[0]}. Check "
            "the data, or use a link that keeps the parameters in range."
        )
    return prediction


def _given(system: System, parameters: list[Expression], shape: tuple[int, ...]) -> Any:
    """Make a prediction's `given`. Only a Normal's mean, which comes first, can use the block."""
    mean = parameters[0] if parameters[0].depends & system.block.keys() else None
    reported = Reported(system, [mean]) if mean else None
    program = Program(parameters[1:] if mean else parameters)

    def flat(values: Array) -> Array:
        padded = np.expand_dims(values, tuple(range(1, 2 + len(shape) - values.ndim)))
        return np.broadcast_to(padded, (len(values), *shape)).reshape(len(values), -1).astype(float)

    def given(theta: Array) -> list[Array]:
        values, added = program(split(system.scalars, theta), len(theta)), np.zeros(len(theta))
        if mean and reported:
            found = reported.given(theta)
            means, added = (x.reshape(-1, *mean.shape) for x in (found.means, found.variances))
            values = [means, *values]
        return [*map(flat, values), flat(added)]

    return given


@dataclass(frozen=True, eq=False, repr=False)
class ModelPrediction(Prediction):
    """The prediction of a PyMC model's observed variable, whose `shape` its arrays have.

    At K values of θ, `given` gives a (K, rows) array for each of the distribution's parameters, and
    then the variance that a Gaussian block adds to the mean.
    """

    family: ObservedFamily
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
        """Find the rows whose parameters are out of range somewhere in the posterior's bulk."""
        uniform = np.random.default_rng(0).uniform(size=(_TRIALS, len(self.scales.names)))
        theta = self.scales.from_uniform(uniform) if self.scales.names else self.scales.mode[None]
        means, sds = self.family.moments(*self.given(theta)[:-1])
        return np.flatnonzero((np.isnan(means) | ~(sds >= 0)).any(axis=0))

    @cached_property
    @np.errstate(all="ignore")
    def _moments(self) -> Array:
        """The mean and both variances. The sums are about the mode's mean, so no digits cancel."""
        family, sums = self.family, {}
        origin = family.moments(*self.given(self.scales.mode[None])[:-1])[0][0]
        both = np.array([self.scales.weights, self.scales.far_weights])
        used = np.flatnonzero(both[0] > 0)
        for some in (used[part] for part in blocks(len(used), len(origin))):
            *parameters, added = self.given(self.scales.nodes[some])
            means, sds = family.moments(*parameters)
            terms = {
                "shift": (offsets := means - origin),
                "size": abs(offsets),
                "squares": offsets**2 + added,
                "noise": np.nan_to_num(sds**2, posinf=np.inf),
                "no mean": np.broadcast_to(family.lacks_mean(*parameters), means.shape),
            }
            sums = {name: sums.get(name, 0) + both[:, some] @ x for name, x in terms.items()}

        def expected(name: str) -> Array:
            total, far = sums[name]
            return np.where(far > DIVERGENT_SHARE * total, np.inf, total)

        shift, undefined = sums["shift"][0], sums["no mean"][0] > DIVERGENT_SHARE
        diverging = np.inf if family.discrete else np.nan  # Counts have only one tail.
        mean = np.where(np.isinf(expected("size")), diverging, origin + shift)
        epistemic = np.maximum(expected("squares") - shift**2, 0)
        mean[undefined] = epistemic[undefined] = np.nan
        return np.reshape([mean, epistemic, expected("noise")], (3, *self.shape))

    @np.errstate(all="ignore")
    def _bounds(self, tail: float, noise: bool) -> tuple[Array, Array]:
        family, scales, used = self.family, self.scales, self.scales.weights > NEGLIGIBLE
        count = np.clip(_MOST_TERMS // np.prod(self.shape), _FEWEST_NODES, _MOST_NODES)
        theta, weights = scales.nodes[used], scales.weights[used]
        # A mean that θ fixes would take only the nodes' own values, which may be far apart.
        fixed = not noise and not self.given(scales.mode[None])[-1].all()
        if scales.names and (fixed or len(theta) > count):
            uniform = stats.qmc.Sobol(len(scales.names), rng=0).random_base2(int(np.log2(count)))
            theta, weights = scales.from_uniform(uniform), np.full(len(uniform), 1 / len(uniform))
        *parameters, added = self.given(theta)
        if noise and family is not _LIKELIHOODS[pm.Normal]:
            lower, upper = (_quantile(family, parameters, weights, p) for p in (tail, 1 - tail))
        else:
            means, sds = family.moments(*parameters)
            variances = added + sds**2 if noise else added
            # Where θ alone fixes a row's mean, its mixture is of points.
            mixture = Mixture(weights, means, np.where((variances > 0).all(axis=0), variances, 0))
            lower, upper = mixture.quantile(tail), mixture.quantile(1 - tail)
        return lower.reshape(self.shape), upper.reshape(self.shape)


def _quantile(
    family: ObservedFamily, parameters: list[Array], weights: Array, level: float
) -> Array:
    """The least value at which each row's mixture of counts or of Student ts reaches `level`."""

    def excess(y: Array, rows: np.ndarray) -> Array:
        below = weights @ family.cdf(y.ravel(), *(each[:, rows.ravel()] for each in parameters))
        return (below - level + 1e-14).reshape(y.shape)

    (means, sds), rows = family.moments(*parameters), np.arange(parameters[0].shape[1])
    low, high = np.quantile(means, [0.05, 0.95], axis=0)
    room = np.maximum(high - low, np.nan_to_num(np.median(sds, axis=0), posinf=1))
    room = np.maximum(room, 1.0 if family.discrete else 1e-12 * abs(low) + 1e-300)
    bracket = elementwise.bracket_root(excess, low - room, high + room, args=(rows,)).bracket
    # A count's CDF jumps at whole numbers, and a bracket narrower than 1 holds only one of them.
    tolerances = {"xatol": 0.5} if family.discrete else {"xrtol": 1e-12, "fatol": 1e-11}
    found = elementwise.find_root(excess, bracket, args=(rows,), tolerances=tolerances)
    return np.floor(found.bracket[1]) if family.discrete else found.x
