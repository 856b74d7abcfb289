"""A regression of another family than the Gaussian, solved: its posterior is a weighted sample."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import NoReturn

import numpy as np

from truepost.analytic.conditional import effects_of
from truepost.analytic.kept import Kept, KeptEffects
from truepost.analytic.series import Neighbours
from truepost.analytic.solution import NO_ROWS, Integral, Solution
from truepost.arrays import Array, spread_out
from truepost.integrate import IntegrationError
from truepost.integrate.importance import MOST_VALUES
from truepost.integrate.sampled import GivenDraws, ImportanceSample
from truepost.model.family import Given
from truepost.nonconjugate.conditional import JointConditional, weights_among
from truepost.nonconjugate.integration import sampled
from truepost.nonconjugate.prediction import FamilyPrediction
from truepost.posterior import LinearPrediction, Posterior, Variable
from truepost.posterior.gaussians import Gaussians, Piece
from truepost.posterior.parts import Assembled
from truepost.posterior.scale import Intervals, Scale
from truepost.spec import Rows

# A node holds no covariance, so there is room for many, unless each holds very many effects.
_FEWEST_NODES, _MOST_NODES, _MOST_EFFECTS = 1000, 4000, 4_000_000
_ROWS_FOR_NOISE = 2000


@dataclass(frozen=True, eq=False)
class SampledSolution(Solution):
    """A `Solution` whose θ holds the scales, then the weights, and then any crossed effects.

    The largest grouping is integrated out. Each node draws that grouping's effects once, when they
    are first asked for. Any `draws` hold the values of all the variables that it `rests_on`.
    """

    @property
    def needs_rows(self) -> bool:
        return True

    @property
    def rests_on(self) -> tuple[Variable, ...]:
        return self.scales.variables + self.variables

    @cached_property
    def conditional(self) -> JointConditional:  # pyright: ignore[reportIncompatibleVariableOverride]
        if (size := self._values_to_sample) > MOST_VALUES:
            raise IntegrationError(f"it takes at most {MOST_VALUES} values, not {size:,}")
        rows = _no_density() if self.units.rows is None else self.units.rows
        return JointConditional.of(self, rows, self._scalars, self._leading)

    @cached_property
    def integral(self) -> Integral:
        chart = Intervals(self._scalars)
        given = partial(weights_among, len(self.scales.scalars), len(self.spectrum.owners))
        at_nodes_only = Assembled(chart, _no_density, _no_density, given)
        if self.kept:
            return Integral(at_nodes_only, self.kept.nodes(chart), None)
        if self.draws is not None:
            return Integral(at_nodes_only, GivenDraws.of(self._scalars, self._given[0]), None)
        return Integral(self.conditional, *sampled(self.conditional, self.seed, self._node_count))

    @cached_property
    def posterior(self) -> Posterior:
        (conditional, nodes, _), (weights, *effects) = self.integral, self.variables
        own = Posterior(
            (weights,), conditional, nodes, self.log_evidence, scalars=self.scales.variables
        )
        if self.kept:
            self._require_whole()
        if effects:  # They are known only at the nodes, so only those can be drawn.
            size = sum(len(each.labels) for each in self.variables)
            known = Gaussians(len(nodes.weights), size, 0, self._all_of_x)
            conditional = self._at_nodes_only(nodes, known)
            if isinstance(nodes, ImportanceSample):
                nodes = replace(nodes, points=nodes.nodes, point_weights=nodes.weights)
            rest = {"conditional": conditional, "scales": nodes, "known": known}
            own = replace(own, whole=replace(own, variables=self.variables, **rest))
        return replace(own, known=own.at_nodes)

    @property
    def log_evidence(self) -> float | None:
        if self.kept:
            return self.kept.log_evidence
        return self.integral.log_integral if self.model.has_evidence else None

    def to_keep(self) -> Kept | None:
        if self.kept:
            return self.kept
        effects = KeptEffects(self._effects.ravel(), self.noise_limits, self.mean_noise)
        return replace(Kept.of(self.integral.nodes, None, self.log_evidence), effects=effects)

    def predict(self, rows: Rows, given: Neighbours | None = None) -> FamilyPrediction:
        family, (matrix, unseen) = self.model.family, self._loadings(rows, self.points)
        if not family.has_scale and (rows.weights % 1 > 0).any():
            raise ValueError("A number of trials must be a whole number.")
        return FamilyPrediction(
            (self.posterior.whole if rows.groups else None) or self.posterior,
            matrix,
            self.noise(rows),
            unseen,
            offset=rows.offset,
            family=family,
            shapes=self.points.shape,
            trials=rows.weights,
        )

    def expected(self, eta: LinearPrediction) -> FamilyPrediction:
        own = {
            "family": self.model.family,
            "shapes": self.points.shape,
            "trials": np.ones(len(eta)),
        }
        return FamilyPrediction(eta.posterior, eta.matrix, eta.noise, eta.unseen, **own)

    @cached_property
    def noise_limits(self) -> Array:
        return self._kept.limits if self._kept else super().noise_limits

    @cached_property
    def mean_noise(self) -> Array:
        """The variance of the Gaussian noise that would tell as much of η, in a typical group.

        Under a t it is the square of the scale.
        """
        if self._kept:
            return self._kept.mean_noise
        if (family := self.model.family).has_scale:
            return super().mean_noise
        assert self.units.rows is not None
        rows = self.units.rows[spread_out(self.summary.rows, _ROWS_FOR_NOISE)]
        eta = rows.design @ self.posterior.mean + rows.offsets
        y, (shapes, at) = family.link.mean(eta, rows.weights), np.unique_inverse(self.points.shape)
        each = (
            family.slopes(y, eta, Given(np.ones(1), k, rows.weights))[1].sum()
            for k in shapes[:, None]
        )
        return rows.weights.sum() / np.fromiter(each, float)[at]

    def _require_whole(self) -> None:
        kept, count = self._kept, len(self.integral.nodes.weights)
        size = count * sum(len(each.labels) for each in self.variables[1:])
        shapes = kept and (kept.values.shape, kept.limits.shape, kept.mean_noise.shape)
        if shapes != ((size,), (count, 2), (count,)):
            raise ValueError("its nodes' effects do not have the size of its model.")

    @cached_property
    @np.errstate(all="ignore")
    def _effects(self) -> Array:
        """The effects of every grouping at each node, as the user has them."""
        theta, sizes = self.integral.nodes.nodes, [len(each.labels) for each in self.variables]
        if self._kept:
            return self._kept.values.reshape(len(theta), sum(sizes[1:]))
        if self.draws is not None:
            return _rounded(self._given[1])
        each, start = [theta[:, :0]], len(self.scales.scalars) + sizes[0]
        for f, (size, own) in enumerate(
            zip(sizes[1:], effects_of(self.model, self.units), strict=True)
        ):
            if f == self._leading:
                found, rng = self.conditional, np.random.default_rng(self.seed)
                x = found.unknowns_of(theta)
                each.append(own.values(found.likelihood.draws(x, self.points, rng)))
            elif f in self._crossed:
                each.append(theta[:, start : (start := start + size)])
            else:
                each.append(np.zeros((len(theta), size)))
        return _rounded(np.hstack(each))

    def _all_of_x(self, positions: np.ndarray) -> Iterator[Piece]:
        return self._held_x.source(positions)

    @cached_property
    def _held_x(self) -> Gaussians:
        x = np.hstack([self.posterior.at_nodes.means, self._effects])
        return weights_among(0, x.shape[1], x)

    @cached_property
    def _given(self) -> tuple[Array, Array]:
        """Evenly spaced ones of the `draws`: their values of θ, and their effects."""
        assert self.draws is not None
        at = np.unique(np.linspace(0, len(self.draws) - 1, self._node_count).astype(int))
        labels = [label for each in self.rests_on for label in each.labels]
        columns = [labels.index(each.name) for each in self._scalars]
        first = len(self.scales.scalars) + len(self.spectrum.owners)
        return self.draws[np.ix_(at, columns)], self.draws[at, first:]

    @cached_property
    def _scalars(self) -> tuple[Scale, ...]:
        crossed = self._crossed if self._values_to_sample <= MOST_VALUES else []
        variables = [self.variables[0], *(self.variables[f + 1] for f in crossed)]
        labels = (label for each in variables for label in each.labels)
        own = (Scale(label, -np.inf, light_tailed=True, is_value=True) for label in labels)
        return *self.scales.scalars, *own

    @cached_property
    def _unknowns(self) -> dict[int, int]:
        """How many effects each grouping has, by its position, if it has any."""
        each = enumerate(zip(self.model.groupings, self.variables[1:], strict=True))
        return {f: len(own.active) * variable.shape[0] for f, (own, variable) in each if own.active}

    @property
    def _leading(self) -> int | None:
        return max(self._unknowns, key=self._unknowns.__getitem__, default=None)

    @property
    def _crossed(self) -> list[int]:
        return [f for f in self._unknowns if f != self._leading]

    @property
    def _values_to_sample(self) -> int:
        crossed = sum(self._unknowns[f] for f in self._crossed)
        return len(self.scales.scalars) + len(self.spectrum.owners) + crossed

    @property
    def _node_count(self) -> int:
        room = _MOST_EFFECTS // max(sum(self._unknowns.values()), 1)
        return int(np.clip(room, _FEWEST_NODES, _MOST_NODES))

    @property
    def _kept(self) -> KeptEffects | None:
        return self.kept and self.kept.effects


def _rounded(effects: Array) -> Array:
    """Keep a thousandth of the least sd or finer, which halves the size of a saved fit."""
    sds = effects.std(axis=0)
    return effects.round(3 - int(np.floor(np.log10(sds[sds > 0].min())))) if sds.any() else effects


def _no_density(*_: object) -> NoReturn:
    raise ValueError(NO_ROWS)
