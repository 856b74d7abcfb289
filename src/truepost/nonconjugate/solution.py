"""A regression of another family than the Gaussian, solved: its posterior is a weighted sample."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial

import numpy as np

from truepost.analytic.cautions import conflicts
from truepost.analytic.kept import Kept, KeptEffects, at_nodes_only, no_rows, require_shapes
from truepost.analytic.loo import LeaveOneOut, LeftOut
from truepost.analytic.prediction import FamilyPrediction
from truepost.analytic.scales import Scales
from truepost.analytic.series import Sides
from truepost.analytic.solution import Integral, Solution
from truepost.arrays import Array, spread_out
from truepost.integrate import IntegrationError
from truepost.integrate.importance import MOST_VALUES
from truepost.integrate.sampled import GivenDraws, ImportanceSample
from truepost.model.family import Given
from truepost.nonconjugate.conditional import JointConditional, weights_among
from truepost.nonconjugate.integration import sampled
from truepost.nonconjugate.separation import require_posterior, separation
from truepost.posterior import Posterior, Variable
from truepost.posterior.cubature import Rule
from truepost.posterior.gaussians import Gaussians, Piece
from truepost.posterior.parts import Assembled
from truepost.posterior.scale import Intervals, Scale
from truepost.spec import Rows

# A node holds no covariance, so there is room for many, unless each holds very many effects.
_FEWEST_NODES, _MOST_NODES, _MOST_EFFECTS = 1000, 4000, 4_000_000
_ROWS_FOR_NOISE = 2000
# One of very many rows hardly moves the posterior, so some of the nodes will do to leave it out.
_MOST_TERMS, _FEWEST_TO_LEAVE_OUT = 40_000_000, 400
# A prior this many times as wide says next to nothing, and still keeps separated weights finite.
_VAGUE = 1e8


@dataclass(frozen=True, eq=False)
class SampledSolution(Solution):
    """A `Solution` whose θ holds the scales, then the weights, and then any crossed effects.

    The largest grouping is integrated out. Each node draws that grouping's effects once, when they
    are first asked for. Any `draws` hold the values of all the variables that it `rests_on`.
    """

    @cached_property
    def conditional(self) -> JointConditional:
        if (size := self._values_to_sample) > MOST_VALUES:
            raise IntegrationError(f"it takes at most {MOST_VALUES} values, not {size:,}")
        return JointConditional.of(self, self._rows, self._scalars, self._leading)

    @cached_property
    def integral(self) -> Integral:
        if not self.kept and self.draws is None:
            nodes, log_integral = sampled(self.conditional, self.seed, self._node_count)
            return Integral(self.conditional, nodes, log_integral)
        chart = Intervals(self._scalars)
        if self.kept:
            nodes, effects = self.kept.nodes(chart), sum(v.size for v in self.variables[1:])
            require_shapes(self.kept.effects, values=(len(nodes.weights) * effects,))
        else:
            nodes = GivenDraws.of(self._scalars, self._given[0])
        given = partial(weights_among, len(self.scales.scalars), len(self.model.owners))
        return Integral(Assembled(chart, no_rows, no_rows, given), nodes, None)

    @property
    def rests_on(self) -> tuple[Variable, ...]:
        return self.scales.variables + self.variables

    def with_effects(self, weights: Posterior) -> Posterior:
        """Add the effects, which are known only at the nodes, so that only those can be drawn."""
        nodes, size = weights.scales, sum(each.size for each in self.variables)
        known = Gaussians(len(nodes.weights), size, 0, self._all_of_x).held()
        if isinstance(nodes, ImportanceSample):
            nodes = replace(nodes, points=nodes.nodes, point_weights=nodes.weights)
        rest = {"conditional": at_nodes_only(self.scales, nodes, known), "known": known}
        return replace(weights, variables=self.variables, scales=nodes, **rest)

    def leave_one_out(self, rows: Rows, sides: Sides = "both") -> LeaveOneOut:
        """Take each row out, by dividing the nodes' weights by its likelihood.

        A count's PIT value is drawn evenly from its step of the CDF, so that it is uniform under
        the model (Dunn and Smyth, 1996). What leaving a row out costs its density stands for its
        leverage.
        """
        prediction, family, y = self.predict(rows), self.model.family, rows.y[:, 0]
        rng = np.random.default_rng(self.seed)
        within = np.zeros(len(y)) if family.has_scale else rng.random(len(y))

        @np.errstate(all="ignore")
        def left_out(rule: Rule, some: np.ndarray) -> Array:
            assert isinstance(prediction, FamilyPrediction)
            eta = prediction.at_nodes(rule.nodes, some)[0] + rows.offsets[some]
            given = prediction.given(rule.nodes, some)
            terms = family.log_density(y[some], eta, given)
            cdf = family.cdf(y[some], eta, given) - within[some] * (densities := np.exp(terms))
            found = LeftOut(rule.weights, terms, terms, cdf, np.ones(eta.shape), np.isfinite(terms))
            found = found.smoothed()
            found[2] = np.clip(np.log(rule.weights @ densities) - found[0], 0, 1)
            return found

        weights = self.posterior.scales.weights
        nodes = spread_out(len(weights), max(_MOST_TERMS // len(rows), _FEWEST_TO_LEAVE_OUT))
        every = Rule(nodes, weights[nodes] / weights[nodes].sum())
        log_densities, pit, leverages, pareto_k = every.apply(left_out, np.arange(len(rows)))
        return LeaveOneOut(log_densities, pit, leverages, True, pareto_k)

    def require_posterior(self, row_name: Callable[[int], str] = str) -> None:
        if self.units.rows is not None:
            require_posterior(self, self.units.rows)

    def rough_log_marginal(self) -> float:
        self.require_posterior()
        assert self.log_marginal is not None
        return self.log_marginal

    def cautions(self) -> list[str | None]:
        found = conflicts(self, self._with_and_without, _VAGUE)
        return [*found, separation(self.model, self._rows)]

    def to_keep(self) -> Kept | None:
        if self.kept:
            return self.kept
        effects = KeptEffects(self._effects.ravel(), self.noise_limits, self.mean_noise)
        return replace(Kept.of(self.integral.nodes, self.log_evidence), effects=effects)

    @cached_property
    def mean_noise(self) -> Array:
        """The variance of the Gaussian noise that would tell as much of η, in a typical group.

        Under a t it is the square of the scale.
        """
        if (family := self.model.family).has_scale or self.kept:
            return super().mean_noise
        rows = self._rows[spread_out(self.summary.rows, _ROWS_FOR_NOISE)]
        eta = rows.design @ self.posterior.mean + rows.offsets
        y, (shapes, at) = family.link.mean(eta, rows.weights), np.unique_inverse(self.points.shape)
        each = (Given(np.ones(1), shape, rows.weights) for shape in shapes[:, None])
        information = np.array([family.slopes(y, eta, given)[1].sum() for given in each])
        return rows.weights.sum() / information[at]

    def _with_and_without(self, vague: Scales) -> list[Gaussians]:
        return [each.conditional.near_its_peak() for each in (self, replace(self, scales=vague))]

    @property
    def _rows(self) -> Rows:
        return no_rows() if self.units.rows is None else self.units.rows

    @cached_property
    @np.errstate(all="ignore")
    def _effects(self) -> Array:
        """The effects of every grouping at each node, as the user has them."""
        theta, sizes = self.integral.nodes.nodes, [each.size for each in self.variables[1:]]
        if self.kept and self.kept.effects:
            return self.kept.effects.values.reshape(len(theta), sum(sizes))
        if self.draws is not None:
            return _rounded(self._given[1])
        each = [np.zeros((len(theta), size)) for size in sizes]
        start = len(self.scales.scalars) + len(self.model.owners)
        for f in self._crossed:
            each[f] = theta[:, start : (start := start + sizes[f])]
        if (f := self._leading) is not None:
            x, rng = self.conditional.unknowns_of(theta), np.random.default_rng(self.seed)
            drawn = self.conditional.likelihood.draws(x, self.points, rng)
            each[f] = self.effect_coordinates[f].values(drawn)
        return _rounded(np.hstack([theta[:, :0], *each]))

    def _all_of_x(self, positions: np.ndarray) -> Iterator[Piece]:
        """Give the weights and the effects at some nodes, as Gaussians that have no variance."""
        x = np.hstack([self.posterior.at_nodes.means[positions], self._effects[positions]])
        yield Piece(x, np.empty((*x.shape, 0)), x[:, :0])

    @cached_property
    def _given(self) -> tuple[Array, Array]:
        """Evenly spaced ones of the `draws`: their values of θ, and their effects."""
        assert self.draws is not None
        at = np.unique(np.linspace(0, len(self.draws) - 1, self._node_count).astype(int))
        labels = [label for each in self.rests_on for label in each.labels]
        columns = [labels.index(each.name) for each in self._scalars]
        first = len(self.scales.scalars) + len(self.model.owners)
        return self.draws[np.ix_(at, columns)], self.draws[at, first:]

    @cached_property
    def _scalars(self) -> tuple[Scale, ...]:
        crossed = self._crossed if self._values_to_sample <= MOST_VALUES else []
        variables = [self.variables[0], *(self.variables[f + 1] for f in crossed)]
        labels = (label for each in variables for label in each.labels)
        own = (Scale(label, -np.inf, light_tailed=True, is_value=True) for label in labels)
        return *self.scales.scalars, *own

    @property
    def _sizes(self) -> list[int]:
        """How many unknowns each grouping has."""
        return [each.places.size for each in self.groups]

    @property
    def _leading(self) -> int | None:
        return int(np.argmax(self._sizes)) if any(self._sizes) else None

    @property
    def _crossed(self) -> list[int]:
        return [f for f, size in enumerate(self._sizes) if size and f != self._leading]

    @property
    def _values_to_sample(self) -> int:
        crossed = sum(self._sizes) - max(self._sizes, default=0)
        return len(self.scales.scalars) + len(self.model.owners) + crossed

    @property
    def _node_count(self) -> int:
        return int(np.clip(_MOST_EFFECTS // max(sum(self._sizes), 1), _FEWEST_NODES, _MOST_NODES))


def _rounded(effects: Array) -> Array:
    """Keep a thousandth of the least sd or finer, which halves the size of a saved fit."""
    sds = effects.std(axis=0)
    return effects.round(3 - int(np.floor(np.log10(sds[sds > 0].min())))) if sds.any() else effects
