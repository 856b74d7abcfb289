"""A posterior: Gaussian given θ, and weighted values of θ.

With no θ to learn it is one Gaussian. Otherwise it is a mixture, with a Gaussian for each node.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from decimal import Decimal
from functools import cached_property
from itertools import product
from math import prod
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd
from scipy import sparse

from truepost.arrays import Array, blocks
from truepost.notebook import as_html
from truepost.posterior.gaussians import Gaussians
from truepost.posterior.mixture import Mixture
from truepost.posterior.parts import DIVERGENT_SHARE, Assembled, Conditional, Method, Nodes
from truepost.posterior.prediction import require_count, tail_of
from truepost.threads import one_blas_thread

if TYPE_CHECKING:
    import xarray as xr

# Nodes lighter than this cannot change a probability, though they can change a moment.
NEGLIGIBLE = 1e-15
# The largest error in a value's CDF at which its quantiles are given.
GRAINY = 2e-5
# A sum below this share of its terms is rounding.
_CANCELLED = 1e-13


@dataclass(frozen=True)
class Variable:
    """A named array, with the labels along each of its dimensions.

    `coords` are text, and name the elements. Where a model names its `dims`, `typed_coords` are
    its own labels: numbers, dates or anything else, and perhaps repeated.
    """

    name: str
    coords: tuple[tuple[str, ...], ...] = ()
    dims: tuple[str | None, ...] = field(default=(), compare=False)
    typed_coords: tuple[Sequence[object], ...] = field(default=(), compare=False, repr=False)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(labels) for labels in self.coords)

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def axes(self) -> list[tuple[str, Sequence[object]]]:
        """The name and the labels of each dimension, as they are in a trace."""
        dims = self.dims or [None] * len(self.coords)
        names = [dim or f"{self.name}_dim_{axis}" for axis, dim in enumerate(dims)]
        return list(zip(names, self.typed_coords or self.coords, strict=True))

    @property
    def labels(self) -> tuple[str, ...]:
        """Its elements in row-major order, named as ArviZ names them."""
        if not self.coords:
            return (self.name,)
        return tuple(f"{self.name}[{', '.join(at)}]" for at in product(*self.coords))


def by_name(variables: Sequence[Variable], values: np.ndarray) -> dict[str, np.ndarray]:
    """Split the last axis of some values among these variables, and give each its own shape."""
    parts = np.split(values, np.cumsum([each.size for each in variables]), axis=-1)
    pairs = zip(variables, parts, strict=False)
    return {each.name: own.reshape(values.shape[:-1] + each.shape) for each, own in pairs}


@dataclass(frozen=True, eq=False)
class Posterior:
    """M values that are jointly Gaussian given θ, whose S values are called the scales.

    The `conditional` gives that Gaussian, and `scales` holds the `Nodes` that stand for θ.

    `variables` names the M values. `probes` are named (M,) combinations, such as predictions, that
    a check should look at too, and `probe_variances` is the variance of theirs that no value
    carries. `log_evidence` is None where the prior is improper, or θ is known only by its draws.

    `scalars` groups the scales into variables, where some are elements of an array. `omitted`
    says why each of a model's other Deterministics is not among the values. `derived` is true
    if it was read from a PyMC model's graph.

    Where the values are only a part of x, as a fit's weights are beside its groups' effects,
    `whole` is the posterior of it all. `known` holds the Gaussians at the nodes, if at hand.

    Under a family other than the Gaussian, the `values_are_sampled`: they are a part of θ, beside
    the scales, and their Gaussians have no variance.
    """

    variables: tuple[Variable, ...]
    conditional: Conditional
    scales: Nodes
    log_evidence: float | None
    probes: Mapping[str, Array] = field(default_factory=dict)
    probe_variances: Mapping[str, float] = field(default_factory=dict)
    scalars: tuple[Variable, ...] = ()
    omitted: Mapping[str, str] = field(default_factory=dict)
    derived: bool = False
    whole: "Posterior | None" = None
    known: Gaussians | None = None

    def __repr__(self) -> str:
        names = ", ".join(each.name for each in self.variables + self.scale_variables)
        return f"<Posterior of {names}: see summary()>"

    def _repr_html_(self) -> str:
        return as_html(self.summary(), f"Posterior, by {self.method}")

    def given(self, theta: Array) -> Gaussians:
        """The values' Gaussians at any (K, S) values of θ, not only at the nodes."""
        return self.conditional.given(theta)

    @cached_property
    def at_nodes(self) -> Gaussians:
        """The values' Gaussians at the nodes, which are kept if there is room."""
        return self.known or self.given(self.scales.nodes).held()

    @property
    def method(self) -> Method:
        return self.scales.method

    @property
    def is_exact(self) -> bool:
        """Whether it is free of Monte Carlo error."""
        return self.scales.effective_size == np.inf

    @property
    def standard_error(self) -> float:
        """The largest error of a mean, in posterior sds."""
        return self.scales.error

    @property
    def log_evidence_error(self) -> float | None:
        """A bound on the standard error of `log_evidence`."""
        return None if self.log_evidence is None else self.standard_error

    @property
    def scale_variables(self) -> tuple[Variable, ...]:
        return self.scalars or tuple(map(Variable, self.scale_names))

    @property
    def scale_names(self) -> tuple[str, ...]:
        """The names in θ but those of any values that are sampled with it, which come last."""
        return tuple(each.name for each in self.scales.scalars if not each.is_value)

    @property
    def values_are_sampled(self) -> bool:
        return any(each.is_value for each in self.scales.scalars)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(label for variable in self.variables for label in variable.labels)

    @property
    def mean(self) -> Array:
        """The posterior mean of each of the M values."""
        return self._mean.copy()

    @property
    def sd(self) -> Array:
        """The posterior sd of each of the M values, which is inf where the variance is infinite."""
        return self._sd.copy()

    @property
    def covariance(self) -> Array:
        """The M-by-M posterior covariance of the values, with ±inf where it diverges."""
        root, far = self._roots
        covariance, tail = root @ root.T, far @ far.T
        infinite = np.diag(tail) > DIVERGENT_SHARE * np.diag(covariance)
        sd = np.sqrt(np.diag(covariance))
        diverges = np.outer(infinite, infinite) & (abs(tail) > DIVERGENT_SHARE * np.outer(sd, sd))
        return np.where(diverges, np.copysign(np.inf, tail), covariance)

    @property
    def map(self) -> Array:
        """The most probable values given the most probable scales.

        The joint mode with a learned prior sd is no use: it lies at τ = 0, w = 0.
        """
        return self.given(self.scales.mode[None]).means[0]

    @cached_property
    def smooth(self) -> np.ndarray:
        """For each value, whether `marginals` gives its quantiles and density, beside its moments.

        It does not for a constant, a function of the scales alone, or what is very nearly one.
        """
        return self._are_smooth(*self._moments)

    def is_smooth(self, matrix: Array) -> np.ndarray:
        """Say whether each of the P combinations in a (P, M) matrix is `smooth`."""
        return self._are_smooth(*self.at_nodes.project(matrix))

    def select(self, labels: Sequence[str]) -> "Posterior":
        """The marginal posterior of some values, each as a variable of its own, and the scales."""
        position = {label: i for i, label in enumerate(self.labels)}
        chosen = np.array([position[label] for label in labels], dtype=int)
        whole, matrix = self.conditional, sparse.csr_array(sparse.eye_array(len(position)))[chosen]

        def given(theta: Array) -> Gaussians:
            return whole.given(theta).mapped(matrix)

        part = Assembled(whole.chart, whole.log_density, whole.starts, given)
        rest = {"probes": {}, "scalars": (), "whole": None, "known": self.at_nodes.mapped(matrix)}
        return replace(self, variables=tuple(map(Variable, labels)), conditional=part, **rest)

    @one_blas_thread()
    def variance_of(self, matrix: Array) -> Array:
        """The variances of the P combinations in a (P, M) matrix, as sums of squares."""
        total, far = (np.square(matrix @ root).sum(axis=1) for root in self._roots)
        if (heavy := far > DIVERGENT_SHARE * total).any():
            # Where the data determine a combination, its loading on a direction that they leave to
            # the prior cancels. A heavy tail would magnify the rounding that is left of it.
            total[heavy], far[heavy] = (_beyond_rounding(matrix[heavy], r) for r in self._roots)
        return np.where(far > DIVERGENT_SHARE * total, np.inf, total)

    def marginals(self, matrix: Array) -> Mixture:
        """Give the distribution of each of the P combinations in a (P, M) matrix."""
        return self._mixture(*self.at_nodes.project(matrix))

    def draws(
        self, size: int | tuple[int, ...], seed: int | np.random.Generator | None = None
    ) -> dict[str, Array]:
        """Draw the values and the scales independently, and give the draws by name.

        Args:
            size: How many to draw. With (chains, draws) they are shaped like a trace.
            seed: An integer or a NumPy generator. By default it is random.

        >>> import truepost
        >>> posterior = truepost.fit("y ~ x", {"x": range(5), "y": [0, 1, 5, 4, 7]}).posterior
        >>> {name: draws.shape for name, draws in posterior.draws(100, seed=0).items()}
        {'w': (100, 2), 'noise_sd': (100,)}
        """
        rng = np.random.default_rng(seed)
        shape = tuple(np.atleast_1d(size))
        count = int(np.prod(shape))
        scales = self.scales.from_uniform(rng.uniform(size=(count, len(self.scales.names))))
        gaussians = self.given(scales) if self.scales.names else self.at_nodes
        values = gaussians.colour(rng.standard_normal((count, gaussians.normals)))
        values = np.hstack([values, scales])
        variables = self.variables + self.scale_variables
        return by_name(variables, values.reshape(*shape, values.shape[1]))

    def to_arviz(
        self, draws: int = 1000, chains: int = 4, seed: int | np.random.Generator | None = None
    ) -> "xr.DataTree":
        """Give independent draws, from no sampler, as the `posterior` group of an ArviZ trace.

        Args:
            draws: How many draws each chain has.
            chains: How many chains the draws are set out in.
            seed: An integer or a NumPy generator. By default it is random.

        >>> import truepost
        >>> posterior = truepost.fit("y ~ 1", {"y": [1, 2, 6]}, noise_sd=1).posterior
        >>> posterior.to_arviz(draws=100, seed=0)["posterior"]["w"].dims
        ('chain', 'draw', 'feature')
        """
        import xarray as xr

        found = self.draws((require_count("chains", chains), require_count("draws", draws)), seed)
        first, arrays = [("chain", np.arange(chains)), ("draw", np.arange(draws))], {}
        for each in self.variables + self.scale_variables:
            own = [(dim, pd.Series(list(labels)).to_numpy()) for dim, labels in each.axes]
            arrays[each.name] = xr.DataArray(found[each.name], first + own)
        posterior = xr.Dataset(arrays, attrs={"inference_library": "truepost"})
        return xr.DataTree.from_dict({"posterior": posterior})

    @one_blas_thread()
    def summary(self, interval: float = 0.9) -> pd.DataFrame:
        """Tabulate the mean, sd, median and central interval of every value and scale.

        A moment that is infinite is inf, and a mean that does not exist is NaN. So are the
        quantiles of a value that is not `smooth`, unless it is constant or follows one scale.

        Args:
            interval: The probability inside the interval. Its ends are named by their percentages:
                q5 and q95, or q2.5 and q97.5 for 0.95.

        >>> import truepost
        >>> truepost.fit("y ~ 1", {"y": [1, 2, 4, 5]}, noise_sd=2).posterior.summary().round(2)
                      mean   sd    q5  median   q95
        w[Intercept]   3.0  1.0  1.36     3.0  4.64
        """
        levels, (means, variances) = _levels(interval), self._moments
        quantiles = self._quantiles_of_functions(np.array(list(levels.values())))
        is_mixture = np.isnan(quantiles[:, 0]) if self.values_are_sampled else self.smooth
        smooth = np.flatnonzero(is_mixture)
        for some in (smooth[part] for part in blocks(len(smooth), len(means))):
            marginals = self._mixture(means[:, some], variances[:, some])
            quantiles[some] = np.column_stack([*map(marginals.quantile, levels.values())])
        mean = self.mean
        if (heavy := np.isinf(self._sd)).any():
            means, variances = means[:, heavy], variances[:, heavy]
            exists = np.isfinite(self.scales.expect(np.sqrt(variances)))
            mean[heavy] = np.where(exists, self.scales.expect(means), np.nan)
        rows = np.column_stack([mean, self._sd, quantiles])
        for name in self.scale_names:
            quantiles = self.scales.quantile(name, list(levels.values()))
            rows = np.vstack([rows, np.append(self.scale_moments(name), quantiles)])
        index = [*self.labels, *self.scale_names]
        return pd.DataFrame(rows, index=index, columns=["mean", "sd", *levels])

    @property
    def finest_scales(self) -> Nodes:
        """The nodes for functions of θ alone, which may be more, since they need no Gaussians."""
        return self.scales

    def scale_moments(self, name: str) -> tuple[float, float]:
        """The mean and sd of one scale, either of which can be infinite."""
        scales, i = self.finest_scales, self.scales.names.index(name)
        values, tail_index = scales.nodes[:, i], scales.scalars[i].tail_index
        if not np.ptp(values):
            return float(values[0]), 0.0
        variance = scales.expect((values - scales.weights @ values) ** 2)
        mean = float(scales.expect(values)) if tail_index > 1 else np.inf
        return mean, float(np.sqrt(variance)) if tail_index > 2 else np.inf

    def _quantiles_of_functions(self, levels: Array) -> Array:
        """Give the (M, levels) quantiles of values that only rise, or only fall, with one scale.

        Those of any other value are NaN.
        """
        quantiles = np.full((len(self._mean), len(levels)), np.nan)
        if self.values_are_sampled:
            for j, label in enumerate(self.labels):
                if label in self.scales.names:
                    quantiles[j] = self.scales.quantile(label, levels)
            return quantiles
        means, variances = self._moments
        if not (certain := (variances == 0).all(axis=0)).any():
            return quantiles
        constant = certain & (np.ptp(means, axis=0) == 0)
        quantiles[constant] = means[0, constant, None]
        for i, name in enumerate(self.scales.names):
            order = np.argsort(self.scales.nodes[:, i])
            steps, tied = np.diff(means[order], axis=0), np.diff(self.scales.nodes[order, i]) == 0
            follows = certain & ~constant & (steps[tied] == 0).all(axis=0)
            for sign, at in ((1, levels), (-1, 1 - levels)):
                if (chosen := follows & (sign * steps >= 0).all(axis=0)).any():
                    points = np.tile(self.scales.mode, (len(levels), 1))
                    points[:, i] = self.scales.quantile(name, at)
                    quantiles[chosen] = self.given(points).means.T[chosen]
        return quantiles

    def _are_smooth(self, means: Array, variances: Array) -> np.ndarray:
        parts = blocks(means.shape[1], len(means))
        errors = [self.scales.graininess(means[:, some], variances[:, some]) for some in parts]
        return (np.hstack(errors) < GRAINY).all(axis=0) & (variances > 0).all(axis=0)

    def _mixture(self, means: Array, variances: Array) -> Mixture:
        keep = self.scales.weights > NEGLIGIBLE
        return Mixture(self.scales.weights[keep], means[keep], variances[keep])

    @cached_property
    def _moments(self) -> tuple[Array, Array]:
        return self.at_nodes.means, self.at_nodes.variances

    @cached_property
    def _sd(self) -> Array:
        weights, far = self.scales.weights, self.scales.far_weights
        total = self.at_nodes.spread(weights, weights)
        tail = self.at_nodes.spread(far, weights) if far.any() else 0
        return np.sqrt(np.where(tail > DIVERGENT_SHARE * total, np.inf, total))

    @cached_property
    def _mean(self) -> Array:
        return self.at_nodes.mean(self.scales.weights)

    @cached_property
    def _roots(self) -> tuple[Array, Array]:
        """Square roots of the covariance, and of the part of it that the far tail adds."""
        weights, far = self.scales.weights, self.scales.far_weights
        root = self.at_nodes.root(weights, weights)
        return root, self.at_nodes.root(far, weights) if far.any() else root[:, :0]


def _levels(interval: float) -> dict[str, float]:
    tail_of(interval)
    # In decimals, so that 0.9 leaves exactly 5% on each side.
    tail = (1 - Decimal(str(float(interval)))) / 2
    lower, upper = (f"q{(100 * level).normalize():f}" for level in (tail, 1 - tail))
    return {lower: float(tail), "median": 0.5, upper: float(1 - tail)}


def _beyond_rounding(matrix: Array, root: Array) -> Array:
    """Each row's sum of squares in `matrix @ root`, without the elements that cancel."""
    loadings, terms = matrix @ root, np.abs(matrix) @ np.abs(root)
    return np.square(loadings).sum(axis=1, where=np.abs(loadings) > _CANCELLED * terms)
