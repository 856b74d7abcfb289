"""The solution under Gaussian noise, where x is integrated out by algebra and only θ is left."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from truepost.analytic.cautions import conflicts
from truepost.analytic.conditional import ModelConditional
from truepost.analytic.interpolation import integrate_roughly
from truepost.analytic.kept import NO_ROWS, Kept, KeptGaussians, at_nodes_only
from truepost.analytic.loo import LeaveOneOut, leave_one_out
from truepost.analytic.refinement import Typical, anchored, refine
from truepost.analytic.refusals import MOST_WORK, require_noise
from truepost.analytic.scales import Scales
from truepost.analytic.series import CorrelatedNoise, GivenNeighbours, Neighbours, Sides
from truepost.analytic.solution import Integral, Solution, too_many_to_draw
from truepost.arrays import Array
from truepost.integrate import Effort, IntegrationError, find_peak, integrate
from truepost.model import Model
from truepost.posterior import LinearPrediction, Posterior
from truepost.posterior.gaussians import Gaussians
from truepost.posterior.parts import Assembled
from truepost.spec import Rows, SumOverRows
from truepost.summaries.summary import Summary

# A gross outlier gets an integral of its own if one node's Gaussian takes fewer nanoseconds.
_QUICK_NODE = 1e6
# Every draw factorises a matrix of the crossed effects, so that many more would take hours.
MOST_DRAWN_CROSSED = 1500
# A prior whose sd is this many times as large says nothing.
_VAGUE = 1e30
# Beyond this ratio of noise sds, the precision of the weights has too few digits left.
_WIDEST_RATIO = 1e6


@dataclass(frozen=True, eq=False)
class GaussianSolution(Solution):
    """A `Solution` whose nodes each have a Gaussian of x, which its `conditional` works out."""

    @cached_property
    def conditional(self) -> ModelConditional:
        if self.needs_rows and self.units.rows is None:
            raise ValueError(NO_ROWS)
        found = ModelConditional.of(self)
        require_noise(found)
        return found

    @cached_property
    def integral(self) -> Integral:
        if self.kept:
            nodes, batches = self.kept.nodes(self.scales), self._kept_batches
            own = at_nodes_only(self.scales, nodes, batches[0]) if batches else self.conditional
            return Integral(own, nodes, None)
        exact = self.conditional
        if self.draws is None and (found := integrate_roughly(self)):
            return Integral(*found)
        if self.draws is None and self.scales.scalars and exact.work > MOST_WORK:
            raise ValueError(
                "The table is too large for so many scales, or for so loosely known ones. Use "
                "fewer effects or columns, or || for no correlations, or hold some with group_sds. "
                "With ar, round the times so that fewer gaps differ."
            )
        return Integral(exact, *integrate(exact, self.seed, self.draws, keep=self.scales.variances))

    @cached_property
    def typical(self) -> Typical:
        """The weights' Gaussian at the likeliest start, which needs no integral."""
        return Typical.of(self, self.scales.values(self.conditional.starts()[:1])[0])

    @property
    def log_marginal(self) -> float | None:
        found = self.integral.log_integral
        return None if found is None else found + self.conditional.set_aside

    def with_effects(self, weights: Posterior) -> Posterior:
        if self._kept_batches:
            conditional = at_nodes_only(self.scales, weights.scales, self._kept_batches[1])
        else:
            conditional = replace(self.conditional, with_effects=True)
        return replace(weights, variables=self.variables, conditional=conditional)

    def leave_one_out(self, rows: Rows, sides: Sides = "both") -> LeaveOneOut:
        neighbours = Neighbours.among(rows, self.model.correlation, sides)
        return leave_one_out(self, rows, self.predict(rows, neighbours))

    def require_posterior(self, row_name: Callable[[int], str] = str) -> None:
        """Refuse noise whose likeliest sd at one row is a million times that at another."""
        if (rows := self.units.rows) is None or not self.noise_varies or self.model.noise.se:
            return
        peak = find_peak(self.conditional.log_density, self.conditional.starts()[:1])[0]
        variances = rows.weights * self.model.noise.at(self.scales(peak[None]).noise, rows)[0]
        if variances.max() > _WIDEST_RATIO**2 * variances.min():
            raise ValueError(
                f"The noise at {row_name(int(variances.argmin()))} is under a millionth of the "
                "largest, as where the mean fits some rows perfectly: leave those out, give row "
                "weights, or use a simpler noise formula."
            )

    def rough_log_marginal(self) -> float:
        effort = replace(Effort.of(self.conditional), tolerance=1e-4, nodes=50)
        log_integral = integrate(self.conditional, self.seed, effort=effort)[1]
        assert log_integral is not None
        return log_integral + self.conditional.set_aside

    def cautions(self) -> list[str | None]:
        found = conflicts(self, self._with_and_without, _VAGUE)
        return [*found, self.typical.too_narrow(), self.typical.lost_digits()]

    def why_not_to_sample(self) -> str | None:
        if reason := super().why_not_to_sample():
            return reason
        crossed = self.conditional.products.layout.crossed_effects
        what = "effects that cross the largest grouping"
        return too_many_to_draw(what, crossed, MOST_DRAWN_CROSSED) or self.typical.too_narrow()

    def to_keep(self) -> Kept | None:
        if self.kept or not (self.needs_rows or self.posterior.method == "given draws"):
            return self.kept
        kept = Kept.of(self.integral.nodes, self.log_evidence)
        if not self.needs_rows:
            return kept
        own = (self.posterior.whole or self.posterior).at_nodes
        return replace(kept, gaussians=KeptGaussians.of(own, self.noise_limits, self.mean_noise))

    def predict(self, rows: Rows, given: Neighbours | None = None) -> LinearPrediction:
        """Predict rows. Correlated noise is `given` neighbours: by default, the series' ends."""
        alone, correlation = super().predict(rows), self.model.correlation
        if correlation:
            given = given or Neighbours.at_the_ends(rows, correlation)
            noise = CorrelatedNoise(alone.noise, rows, given, correlation, self.points.rho)
            others = [*map(super().predict, given.rows)]
            return GivenNeighbours.of(alone, noise, others, self.output)
        # After a perfect fit, there is only rounding to integrate over.
        if self.needs_rows or self.kept or self.draws is not None or self.noise_is_rounding:
            return alone
        if self.conditional.node_work >= _QUICK_NODE:
            return alone
        return replace(alone, outlier_log_density=partial(self._log_evidence_ratio, rows))

    def complete(
        self, free: Array, leading: Array, rng: np.random.Generator
    ) -> tuple[dict[str, Array], Array]:
        """Draw x for each draw of θ. Any `leading` standard normals are used before fresh ones.

        It gives the draws by name, and their joint log density up to a constant.
        """
        x, density = self.conditional.draws(self.scales(free), leading, rng)
        density += self.scales.log_prior(free) - self.scales.log_jacobian(free)
        return self.by_name(x, self.scales.values(free)), density

    def _log_evidence_ratio(self, rows: Rows, i: int, y: float) -> float | None:
        """The evidence with the new row i over that without it, by an integral of its own."""
        row, scales = rows[[i]], self.scales
        conditional = replace(self.conditional, with_effects=bool(row.groups))

        @np.errstate(all="ignore")
        def normal(free: Array) -> tuple[Array, Array]:
            matrix, unseen = self.loadings(row, point := scales(free))
            means, variances = conditional.given(scales.values(free)).project(matrix)
            variances += sum(each.at(np.arange(len(free)), np.arange(1)) for each in unseen)
            sd = np.sqrt(variances[:, 0] + point.sigma**2 / row.weights)
            return (y - row.offsets - means[:, 0]) / sd, sd

        def with_row(free: Array) -> Array:
            total = conditional.log_density(free)
            if (possible := np.isfinite(total)).any():
                z, sd = normal(free[possible])
                total[possible] -= z**2 / 2 + np.log(np.sqrt(2 * np.pi) * sd)
            return np.where(np.isnan(total), -np.inf, total)

        # Any of the sds may be the one that grows to explain it.
        mode = scales.free(self.integral.nodes.mode[None])
        is_sd = [law.is_sd for law in scales.laws]
        starts = mode + np.log1p(np.abs(normal(mode)[0])) * np.eye(len(is_sd))[is_sd]
        joint = Assembled(conditional.chart, with_row, lambda: starts, work=conditional.node_work)
        try:
            log_integral = integrate(joint, effort=replace(Effort.of(joint), tolerance=1e-6))[1]
        except IntegrationError:
            return None
        return log_integral - self.integral.log_integral  # type: ignore[operator]

    def _with_and_without(self, vague: Scales) -> list[Gaussians]:
        """Give the weights' Gaussian under the user's prior, and then under the `vague` one.

        Both are at the θ that is likeliest under the vague prior. Under the user's, σ would grow
        to absorb the conflict that is being looked for.

        The noise's prior is left out of that peak, so that σ² is the RSS over its freedom.
        """
        both, noise = (self.conditional, replace(self.conditional, scales=vague)), vague.shares[0]

        def log_density(free: Array) -> Array:
            prior = noise.log_prior(free[:, : len(noise.scalars)])
            return np.nan_to_num(both[1].log_density(free) - prior, nan=-np.inf, neginf=-np.inf)

        start = both[1].starts()[:1]
        theta = vague.values(find_peak(log_density, start)[0][None] if start.size else start)
        return [replace(each.given(theta), coordinates=()).held() for each in both]

    @cached_property
    def _kept_batches(self) -> tuple[Gaussians, Gaussians] | None:
        """The Gaussians that were saved, if any were: of the weights, and of all of x."""
        if not (self.kept and self.kept.gaussians):
            return None
        nodes, size = len(self.kept.theta), len(self.model.owners)
        return self.kept.gaussians.batches(nodes, size, self.effect_coordinates)


def solve(
    model: Model, summary: Summary, again: SumOverRows | None = None
) -> tuple[GaussianSolution, ...]:
    """Solve a model that needs no rows. `again` reads them once more, should digits be lost."""
    solutions = GaussianSolution.of_each_output(model, summary)
    refined = again and refine(solutions, again)
    return tuple(map(anchored, solutions, refined)) if refined else solutions
