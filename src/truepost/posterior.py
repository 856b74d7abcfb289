"""An exact posterior: Gaussian given a few scales.

With the scales known it is one Gaussian. With the scales learned it is a weighted set of
Gaussians, one for each quadrature node.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from itertools import product

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.gaussians import Gaussians
from truepost.mixture import Mixture
from truepost.scales import DIVERGENT_SHARE, Scales

# Nodes lighter than this cannot change a probability, though they can change a moment.
_NEGLIGIBLE = 1e-15


@dataclass(frozen=True)
class Variable:
    """A named array, with the labels along each of its dimensions."""

    name: str
    coords: tuple[tuple[str, ...], ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(len(labels) for labels in self.coords)

    @property
    def labels(self) -> tuple[str, ...]:
        """Its elements in row-major order, named as ArviZ names them."""
        if not self.coords:
            return (self.name,)
        return tuple(f"{self.name}[{', '.join(at)}]" for at in product(*self.coords))


@dataclass(frozen=True, eq=False)
class Posterior:
    """M values that are jointly Gaussian given S scales.

    `variables` names the M values. `given` conditions them on any (K, S) values of the scales,
    not only on the nodes. `probes` are named (M,) combinations, such as predictions, that a check
    should look at too. `log_evidence` is None where the prior is improper.
    """

    variables: tuple[Variable, ...]
    scales: Scales
    given: Callable[[Array], Gaussians]
    log_evidence: float | None
    probes: Mapping[str, Array] = field(default_factory=dict)

    @property
    def labels(self) -> tuple[str, ...]:
        return tuple(label for variable in self.variables for label in variable.labels)

    @property
    def mean(self) -> Array:
        """(M,)"""
        return self._mean.copy()

    @property
    def sd(self) -> Array:
        """(M,), and inf where the variance is infinite."""
        return np.sqrt(self.variance_of(np.eye(len(self._mean))))

    @property
    def covariance(self) -> Array:
        """(M, M), and ±inf where it diverges."""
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

    def variance_of(self, matrix: Array) -> Array:
        """The variances of the P combinations in a (P, M) matrix, as sums of squares."""
        total, far = (np.square(matrix @ root).sum(axis=1) for root in self._roots)
        return np.where(far > DIVERGENT_SHARE * total, np.inf, total)

    def marginals(self, matrix: Array, added_variance: Array | float = 0.0) -> Mixture:
        """The distributions of those combinations, plus noise that broadcasts to (K, P)."""
        means, variances = self._gaussians.project(matrix)
        keep = self.scales.weights > _NEGLIGIBLE
        return Mixture(self.scales.weights[keep], means[keep], (variances + added_variance)[keep])

    def draws(
        self, size: int | tuple[int, ...], seed: int | np.random.Generator | None = None
    ) -> dict[str, Array]:
        """Independent draws by name. With `size=(chains, draws)` they are shaped like a trace."""
        rng = np.random.default_rng(seed)
        shape = tuple(np.atleast_1d(size))
        count = int(np.prod(shape))
        scales = self.scales.from_uniform(rng.uniform(size=(count, len(self.scales.axes))))
        gaussians = self.given(scales) if self.scales.axes else self._gaussians
        values = gaussians.colour(rng.standard_normal((count, len(self._mean))))
        draws, start = {}, 0
        for variable in self.variables:
            stop = start + len(variable.labels)
            draws[variable.name] = values[:, start:stop].reshape(shape + variable.shape)
            start = stop
        return draws | {
            name: scales[:, i].reshape(shape) for i, name in enumerate(self.scales.names)
        }

    def summary(self) -> pd.DataFrame:
        """The mean, sd and 5%, 50% and 95% quantiles of every value and scale."""
        levels = {"q5": 0.05, "median": 0.5, "q95": 0.95}
        marginals = self.marginals(np.eye(len(self._mean)))
        rows = np.column_stack([self._mean, self.sd, *map(marginals.quantile, levels.values())])
        for name in self.scales.names:
            quantiles = self.scales.quantile(name, list(levels.values()))
            rows = np.vstack([rows, np.append(self.scale_moments(name), quantiles)])
        index = [*self.labels, *self.scales.names]
        return pd.DataFrame(rows, index=index, columns=["mean", "sd", *levels])

    def scale_moments(self, name: str) -> tuple[float, float]:
        """The mean and sd of one scale, either of which can be infinite."""
        values = self.scales.nodes[:, self.scales.names.index(name)]
        variance = self.scales.expect((values - self.scales.weights @ values) ** 2)
        return float(self.scales.expect(values)), float(np.sqrt(variance))

    @cached_property
    def _gaussians(self) -> Gaussians:
        return self.given(self.scales.nodes)

    @cached_property
    def _mean(self) -> Array:
        return self.scales.weights @ self._gaussians.means

    @cached_property
    def _roots(self) -> tuple[Array, Array]:
        """Square roots of the covariance, and of the part of it that the far tail adds."""
        weights, far = self.scales.weights, self.scales.far_weights
        root = self._gaussians.root(weights, weights)
        return root, self._gaussians.root(far, weights) if far.any() else root[:, :0]


@dataclass(frozen=True, eq=False)
class Posteriors:
    """The independent posteriors of several outputs. As in a trace, the output comes last."""

    outputs: Mapping[str, Posterior]

    def __getitem__(self, output: str) -> Posterior:
        return self.outputs[output]

    @property
    def mean(self) -> Array:
        return np.stack([part.mean for part in self.outputs.values()], axis=-1)

    @property
    def sd(self) -> Array:
        return np.stack([part.sd for part in self.outputs.values()], axis=-1)

    @property
    def covariance(self) -> Array:
        return np.stack([part.covariance for part in self.outputs.values()], axis=-1)

    @property
    def map(self) -> Array:
        return np.stack([part.map for part in self.outputs.values()], axis=-1)

    def draws(
        self, size: int | tuple[int, ...], seed: int | np.random.Generator | None = None
    ) -> dict[str, Array]:
        rng = np.random.default_rng(seed)
        each = [part.draws(size, rng) for part in self.outputs.values()]
        return {name: np.stack([draws[name] for draws in each], axis=-1) for name in each[0]}

    def summary(self) -> pd.DataFrame:
        tables = {output: part.summary() for output, part in self.outputs.items()}
        return pd.concat(tables, names=["output", None])
