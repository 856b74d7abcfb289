"""The solution under a noise formula: weighted values of γ and τ, each with its exact Gaussian."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np

from truepost.analytic.noise_formula import NoiseFormula, scalars_of
from truepost.analytic.solution import Solution, scale_variables, weight_variable
from truepost.arrays import Array, blocks
from truepost.integrate import Effort, integrate
from truepost.integrate.sampled import GivenDraws, ImportanceSample
from truepost.posterior import Nodes, Posterior
from truepost.posterior.gaussians import Basis, DenseGaussians, InBasis, upper_root
from truepost.posterior.parts import Assembled
from truepost.posterior.scale import Intervals, on_free_values
from truepost.spec import Rows

# Each node holds a covariance, so a wide model keeps fewer.
_MOST_NODES, _FEWEST_NODES, _KEPT_VALUES = 1000, 200, 1_000_000
# Pareto smoothing needs this many.
_FEWEST_DRAWS = 30


@dataclass(frozen=True, eq=False)
class Components:
    """All that predictions need, without the rows.

    At node k, the weights' coordinates in `basis` have the mean `centres[k]` and the covariance
    RRᵀ, where R is the upper triangle `roots[k]`. `limits[k]` holds the least and the greatest
    log σ among the fitted rows.
    """

    scales: GivenDraws | ImportanceSample
    basis: Basis
    centres: Array
    roots: Array
    limits: Array
    log_evidence: float | None = None

    @classmethod
    def by_importance(cls, formula: NoiseFormula, seed: int) -> Self:
        scalars = scalars_of(formula.spec, formula.constant.spectrum.tail_index)
        model = Assembled.on_intervals(scalars, formula.log_density, formula.peaks, formula.given)
        effort = Effort(points=300_000, nodes=_node_count(formula))
        scales, log_evidence = integrate(model, seed, effort=effort)
        assert isinstance(scales, ImportanceSample)
        return cls._at(scales, formula, log_evidence if formula.spec.has_evidence else None)

    @classmethod
    def at_draws(cls, formula: NoiseFormula, draws: Array) -> Self:
        """At evenly spaced ones of a sampler's (draws, S) values of θ."""
        if len(draws) < _FEWEST_DRAWS:
            raise ValueError(
                f"Varying noise needs at least {_FEWEST_DRAWS} draws, not {len(draws)}."
            )
        kept = np.unique(np.linspace(0, len(draws) - 1, _node_count(formula)).astype(int))
        return cls._at(GivenDraws.of(scalars_of(formula.spec), draws[kept]), formula, None)

    @property
    def noise_range(self) -> Array:
        """The posterior medians of the least and the greatest σ among the fitted rows."""
        weights = self.scales.weights
        return np.exp(np.quantile(self.limits, 0.5, 0, weights=weights, method="inverted_cdf"))

    @classmethod
    def _at(
        cls, scales: GivenDraws | ImportanceSample, formula: NoiseFormula, evidence: float | None
    ) -> Self:
        (centres, roots), psi = formula.coordinates_given(scales.nodes), formula.noise_design
        gamma = scales.nodes[:, : psi.shape[1]]
        log_sds = (gamma[part] @ psi.T for part in blocks(len(gamma), len(psi)))
        limits = np.vstack([np.column_stack([each.min(1), each.max(1)]) for each in log_sds])
        basis = formula.constant.spectrum.basis
        return cls(scales, basis, centres, upper_root(roots), limits, evidence)


@dataclass(frozen=True, eq=False)
class VaryingNoise(Solution):
    """A `Conditional` that knows its nodes' Gaussians. Any other θ takes the rows, in `formula`."""

    components: Components
    formula: NoiseFormula | None = None

    @cached_property
    def posterior(self) -> Posterior:
        chart = Intervals(self.components.scales.scalars)
        density = on_free_values(self.log_density, chart.scalars)
        return Posterior(
            variables=(weight_variable(self.spec),),
            conditional=Assembled(chart, density, self._starts, self.given),
            scales=self.components.scales,
            log_evidence=self.components.log_evidence,
            scalars=scale_variables(self.spec),
        )

    def _starts(self) -> Array:
        return Intervals(self.components.scales.scalars).free(self.with_rows().peaks)

    def log_density(self, theta: Array) -> Array:
        return self.with_rows().log_density(theta)

    def given(self, theta: Array) -> InBasis:
        found, kept = [self._positions.get(point.tobytes()) for point in theta], self.components
        if None in found:
            return self.with_rows().given(theta)
        return InBasis(
            kept.basis, DenseGaussians.holding(kept.centres, kept.roots, np.array(found))
        )

    @property
    def typical_log_sds(self) -> Array:
        """The posterior mean of log σ at each fitted row."""
        psi, scales = self.with_rows().noise_design, self.components.scales
        return psi @ scales.expect(scales.nodes[:, : psi.shape[1]])

    def with_rows(self) -> NoiseFormula:
        if self.formula is None:
            raise ValueError(
                "A loaded fit has no rows, which sampling and checking varying noise need: "
                "fit again."
            )
        return self.formula

    def noise_variances(self, rows: Rows) -> "_NoiseVariances":
        assert rows.noise_design is not None
        return _NoiseVariances(self.components, rows.noise_design, rows.weights)

    @cached_property
    def _positions(self) -> dict[bytes, int]:
        return {point.tobytes(): k for k, point in enumerate(self.components.scales.nodes)}


@dataclass(frozen=True, eq=False)
class _NoiseVariances:
    """At each node, no new row is noisier or quieter than every fitted row.

    exp(ψᵀγ) would otherwise grow without limit, and the data say nothing for that.
    """

    components: Components
    noise_design: Array
    row_weights: Array

    def at(self, nodes: np.ndarray, rows: np.ndarray) -> Array:
        psi, limits = self.noise_design[rows], self.components.limits[nodes]
        log_sds = self.components.scales.nodes[nodes, : psi.shape[1]] @ psi.T
        return np.exp(2 * np.clip(log_sds, limits[:, :1], limits[:, 1:])) / self.row_weights[rows]

    def mean(self, over: Nodes) -> Array:
        nodes, rows = np.arange(len(over.weights)), np.arange(len(self.row_weights))
        parts = blocks(len(rows), len(nodes))
        return np.concatenate([over.expect(self.at(nodes, rows[part])) for part in parts])


def _node_count(formula: NoiseFormula) -> int:
    return int(np.clip(_KEPT_VALUES // len(formula.spec.features) ** 2, _FEWEST_NODES, _MOST_NODES))
