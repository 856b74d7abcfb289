"""One output's regression, solved: its posterior, and linear functions of x under that.

This is what every solver shares. `GaussianSolution` integrates x out by algebra, and
`nonconjugate.SampledSolution` samples it where nothing is Gaussian.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import zip_longest
from typing import NamedTuple, Self

import numpy as np
from scipy import sparse

from truepost.analytic.interpolation import StandIn
from truepost.analytic.kept import NO_ROWS, Kept
from truepost.analytic.loo import LeaveOneOut
from truepost.analytic.prediction import NoiseWithinLimits, under_family
from truepost.analytic.refusals import require_units
from truepost.analytic.scales import Point, Scales
from truepost.analytic.series import Sides
from truepost.analytic.spectrum import Spectrum
from truepost.analytic.unknowns import GroupUnknowns
from truepost.arrays import Array, Matrix, blocks, kinds_of
from truepost.model import Model
from truepost.model.units import Units
from truepost.posterior import Conditional, LinearPrediction, Nodes, Posterior, Variable
from truepost.posterior.gaussians import Coordinates
from truepost.posterior.linear import RowVariances, ScaledVariances, Unseen
from truepost.posterior.posterior import by_name
from truepost.spec import WEIGHTS, Rows
from truepost.summaries.summary import Summary

# A trace of the usual length holds 32 kB for each effect.
MOST_DRAWN_EFFECTS = 20_000


class Integral(NamedTuple):
    """The `conditional` that was integrated, θ's posterior, and the log of the integral."""

    conditional: Conditional
    nodes: Nodes
    log_integral: float | None


@dataclass(frozen=True, eq=False)
class Solution(ABC):
    """The posterior of one response, of which nothing is worked out until it is asked for.

    The `spectrum` holds the rows' summary in coordinates for the weights, and `scales` says what
    is in θ. From those come the `conditional`, its `integral`, and then the `posterior`.

    θ's posterior is the one that was `kept`, or rests on a sampler's `draws`, or is integrated from
    the `seed`. The priors take their `units` from the `summary`, or from more rows than it has.
    """

    model: Model
    units: Units
    summary: Summary
    output: int
    spectrum: Spectrum
    scales: Scales
    seed: int = 0
    draws: Array | None = None
    kept: Kept | None = None
    stand_in: StandIn | None = None

    @classmethod
    def of_each_output(
        cls, model: Model, summary: Summary, rows: Rows | None = None
    ) -> tuple[Self, ...]:
        """Set up the solutions, or say why the model has none.

        The `rows` are needed only under a noise formula, ar, or a family other than the Gaussian.
        """
        units = model.units(summary, rows)
        model = model.settled(units)
        require_units(model, units)
        return tuple(
            cls(model, units, summary, k, each, Scales.of(model, units, each, k))
            for k, each in enumerate(Spectrum.of(model, units, summary))
        )

    @cached_property
    @abstractmethod
    def conditional(self) -> Conditional:
        """The exact density of θ, and x given θ."""

    @cached_property
    @abstractmethod
    def integral(self) -> Integral:
        """The integral over θ. An `IntegrationError` says that none can be trusted."""

    @property
    def log_marginal(self) -> float | None:
        """The log of p(y), even if the prior is improper. It is None if nothing was integrated."""
        return self.integral.log_integral

    @property
    def needs_rows(self) -> bool:
        """Whether no summary stands for the rows, so that every θ must read them."""
        has_summary = self.scales.has_summary and self.model.family.is_conjugate
        return not has_summary or bool(self.kept and self.kept.at_nodes)

    @property
    def rests_on(self) -> tuple[Variable, ...]:
        """The variables of a trace that its `draws` hold."""
        return self.scales.variables

    @abstractmethod
    def with_effects(self, weights: Posterior) -> Posterior:
        """Widen the posterior of the weights to that of all of x."""

    @abstractmethod
    def leave_one_out(self, rows: Rows, sides: Sides = "both") -> LeaveOneOut:
        """Leave out each of the `rows`, which are the solution's own or a sample of them.

        Correlated noise is given the rows on both `sides`. With "before", it is the whitened rows
        that are left out, whose noise is independent.
        """

    @abstractmethod
    def require_posterior(self, row_name: Callable[[int], str] = str) -> None:
        """Refuse rows that leave no posterior that this solver can work out."""

    @abstractmethod
    def rough_log_marginal(self) -> float:
        """Integrate for `log_marginal` alone, which needs few digits and few nodes."""

    @abstractmethod
    def cautions(self) -> list[str | None]:
        """Give the warnings that depend on the solver."""

    @abstractmethod
    def to_keep(self) -> Kept | None:
        """Give what a saved fit must hold beside the summary, if anything."""

    @cached_property
    def posterior(self) -> Posterior:
        """The posterior of the weights. Its `whole` has the groups' effects too."""
        (conditional, nodes, _), scalars = self.integral, self.scales.variables
        own = Posterior(self.variables[:1], conditional, nodes, self.log_evidence, scalars=scalars)
        whole = self.with_effects(own) if self.model.groupings else None
        return replace(own, whole=whole, known=own.at_nodes)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """The variables in which a trace holds x: the weights, and then each grouping's effects."""
        sums = self.summary.levels
        effects = zip(self.model.groupings, sums.ids if sums else (), strict=True)
        weights = Variable(WEIGHTS, (self.model.features.names,), ("feature",))
        return weights, *(each.variable(ids) for each, ids in effects)

    @cached_property
    def groups(self) -> tuple[GroupUnknowns, ...]:
        """The effects of each grouping, as the algebra has them."""
        sums = self.summary.levels
        return tuple(GroupUnknowns.of_each(self.model, self.units, sums)) if sums else ()

    @cached_property
    def effect_coordinates(self) -> tuple[Coordinates, ...]:
        """For each grouping, the map from its unknowns to the effects that the user has."""
        return tuple(each.coordinates() for each in self.groups)

    @property
    def log_flat_density(self) -> float:
        """The log of the constant density that the flat priors have in the evidence."""
        return sum(each.log_constant(self.units, self.output) for each in self.model.weight_priors)

    @property
    def log_evidence(self) -> float | None:
        if self.kept:
            return self.kept.log_evidence
        return self.log_marginal if self.model.has_evidence and not self.noise_is_rounding else None

    @property
    def noise_varies(self) -> bool:
        """Whether θ gives some rows a larger share of the noise than others."""
        return not self.scales.has_one_sd

    @property
    def noise_is_rounding(self) -> bool:
        """Whether a learned σ has sunk to the level of rounding, after a perfect fit."""
        return self.scales.learns_noise and self.spectrum.fits_perfectly and not self.model.noise.se

    @cached_property
    def points(self) -> Point:
        """The values of θ at the nodes, as the algebra takes them."""
        return self.scales.at(self.integral.nodes.nodes)

    def why_not_to_sample(self) -> str | None:
        """Give the reason why NUTS cannot run, if there is one."""
        if self.needs_rows and self.units.rows is None:
            return NO_ROWS
        count = sum(each.size for each in self.variables[1:])
        return too_many_to_draw("effects of groups", count, MOST_DRAWN_EFFECTS)

    def predict(self, rows: Rows) -> LinearPrediction:
        """Predict rows. Those that come without groups are predicted at effects of 0."""
        matrix, unseen = self.loadings(rows, self.points)
        posterior = (self.posterior.whole if rows.groups else None) or self.posterior
        eta = LinearPrediction(posterior, matrix, self.noise(rows), unseen, offset=rows.offset)
        return under_family(self.model.family, eta, self.points.shape, rows.weights)

    def combinations(self, matrix: Matrix, unexpressed: Array | None = None) -> LinearPrediction:
        """The posterior of `matrix` times the weights or, if it is as wide as that, times all of x.

        `unexpressed` holds the (rows, gp terms) shares of prior variance that x leaves out.
        """
        whole = self.posterior.whole if matrix.shape[1] > len(self.spectrum.owners) else None
        none = ScaledVariances(np.zeros(len(self.points)), np.zeros(matrix.shape[0]))
        unseen = () if unexpressed is None else self._curves(unexpressed, self.points)
        return LinearPrediction(whole or self.posterior, matrix, none, unseen)

    def expected(self, eta: LinearPrediction) -> LinearPrediction:
        """The posterior of the mean of y, for one trial, where the terms add up to `eta`."""
        return under_family(self.model.family, eta, self.points.shape, np.ones(len(eta)))

    def effects(self, grouping: int, levels: np.ndarray | None = None) -> LinearPrediction:
        """The posterior of one grouping's effects, by level and then by effect."""
        size = sum(each.size for each in self.variables)
        places = by_name(self.variables, np.arange(size))[self.variables[grouping + 1].name]
        places = places if levels is None else places[levels]
        return self.combinations(sparse.csr_array(sparse.eye_array(size))[places.ravel()])

    def loadings(self, rows: Rows, point: Point) -> tuple[Matrix, tuple[Unseen, ...]]:
        """The rows' means, in terms of x and of columns that no fitted row has touched."""
        unseen = self._curves(self.model.unexpressed(rows.design), point, rows.unexpressed_roots)
        if not rows.groups:
            return rows.design, unseen
        parts = [sparse.csr_array(rows.design)]
        for f, own in enumerate(rows.groups):
            group, (count, width) = self.groups[f], self.variables[f + 1].shape
            columns, known = group.prior.grouping.design(own), own.codes < count
            places = width * own.codes[known, None] + np.arange(width)
            at = np.repeat(np.flatnonzero(known), width), places.ravel()
            parts.append(sparse.csr_array((columns[known].ravel(), at), (len(rows), count * width)))
            if not known.all():
                loadings = columns @ group.to_user * ~known[:, None]
                unseen += (Unseen(loadings, point.roots[f], np.where(known, -1, own.codes)),)
        return sparse.hstack(parts, format="csr"), unseen

    def noise(self, rows: Rows) -> RowVariances:
        """The variance of the noise at these rows."""
        if self.needs_rows:
            return NoiseWithinLimits(self.model.noise, self.points, self.noise_limits, rows)
        return ScaledVariances(self.points.sigma**2, 1 / rows.weights)

    @cached_property
    def noise_limits(self) -> Array:
        """At each node, the least and the greatest log σ among the fitted rows."""
        if self.kept and self.kept.at_nodes:
            return self.kept.at_nodes.limits
        rows, values = self._kinds_of_rows[0], self.points.noise
        parts = blocks(len(values), len(rows))
        each = (self.model.noise.log_sds(values[part], rows) for part in parts)
        return np.vstack([np.column_stack([found.min(1), found.max(1)]) for found in each])

    @cached_property
    def mean_noise(self) -> Array:
        """At each node, the mean over the fitted rows of the noise variance times the weight."""
        if self.kept and self.kept.at_nodes:
            return self.kept.at_nodes.mean_noise
        if not self.needs_rows:
            return self.points.sigma**2
        rows, counts = self._kinds_of_rows
        parts = blocks(len(self.points), len(rows))
        each = (self.model.noise.at(self.points.noise[part], rows) for part in parts)
        return np.concatenate([found @ (counts * rows.weights) for found in each]) / counts.sum()

    def theta_of(self, draws: Mapping[str, Array]) -> Array:
        """The (draws, S) values of θ among the variables of a trace."""
        count = len(draws[WEIGHTS])
        each = (draws[variable.name].reshape(count, -1) for variable in self.scales.variables)
        return np.hstack([np.empty((count, 0)), *each])

    def by_name(self, x: Array, theta: Array) -> dict[str, Array]:
        """Split draws of θ, and of x or the weights alone, into the variables of a trace."""
        of_x = self.variables if x.shape[1] > len(self.spectrum.owners) else self.variables[:1]
        return by_name(of_x + self.scales.variables, np.hstack([x, theta]))

    def curve_sds(self, point: Point) -> Array:
        """Give the prior sd of each gp term's curve at each point, as a (K, gp terms) array."""
        return point.sds[:, [self.model.owners[term.start] for term in self.model.features.kernels]]

    def on(self, summary: Summary) -> Self:
        """The solution for other rows, under the prior that these rows set."""
        spectrum = Spectrum.of(self.model, self.units, summary)[self.output]
        scales = Scales.of(self.model, self.units, spectrum, self.output)
        return replace(self, summary=summary, spectrum=spectrum, scales=scales, stand_in=None)

    def _curves(
        self, unexpressed: Array, point: Point, roots: Sequence[Callable[[], Array]] = ()
    ) -> tuple[Unseen, ...]:
        """What each gp term leaves out, as one unseen column for each row."""
        loadings, sds = np.sqrt(unexpressed).T[..., None], self.curve_sds(point).T[..., None, None]
        return tuple(Unseen(a, sd, None, root) for a, sd, root in zip_longest(loadings, sds, roots))

    @cached_property
    def _kinds_of_rows(self) -> tuple[Rows, np.ndarray]:
        """One fitted row for each size of noise that they have, and how many rows have it."""
        assert self.units.rows is not None
        kinds, examples = kinds_of(self.model.noise.kinds(self.units.rows))
        return self.units.rows[examples], np.bincount(kinds)


def too_many_to_draw(what: str, count: int, most: int) -> str | None:
    if count <= most:
        return None
    return (
        f"A trace can take at most {most:,} {what}, and this fit has {count:,}, so NUTS is not "
        "run. group_effects and a prediction's draws need no trace."
    )
