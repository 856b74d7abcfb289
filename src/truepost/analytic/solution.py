"""One output's regression, solved: its posterior, and linear functions of x under that."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from itertools import zip_longest
from typing import NamedTuple, NoReturn

import numpy as np
from scipy import sparse

from truepost.analytic.conditional import ModelConditional, effects_of, group_products
from truepost.analytic.interpolation import StandIn, integrate_roughly, is_worthwhile
from truepost.analytic.kept import Kept, KeptGaussians
from truepost.analytic.refusals import MOST_WORK, require_noise, require_units
from truepost.analytic.scales import Point, Scales
from truepost.analytic.series import CorrelatedNoise, GivenNeighbours, Neighbours, correlated
from truepost.analytic.spectrum import Spectrum
from truepost.arrays import Array, Matrix, blocks, kinds_of
from truepost.integrate import Effort, IntegrationError, integrate
from truepost.model import Model
from truepost.model.parts import Noise
from truepost.model.units import Units
from truepost.posterior import Conditional, LinearPrediction, Nodes, Posterior, Variable
from truepost.posterior.gaussians import Gaussians
from truepost.posterior.linear import RowVariances, ScaledVariances, Unseen
from truepost.posterior.parts import Assembled
from truepost.spec import WEIGHTS, Rows
from truepost.summaries.summary import Summary

# A gross outlier gets an integral of its own if one node's Gaussian takes fewer nanoseconds.
_QUICK_NODE = 1e6
NO_ROWS = (
    "A loaded fit has no rows, which sampling and checking need where the noise varies, is "
    "correlated or is not Gaussian: fit again."
)


class Integral(NamedTuple):
    """The `conditional` that was integrated, θ's posterior, and the log of the integral."""

    conditional: Conditional
    nodes: Nodes
    log_integral: float | None


@dataclass(frozen=True, eq=False)
class Solution:
    """The posterior of one response, of which nothing is worked out until it is asked for.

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

    @cached_property
    def conditional(self) -> ModelConditional:
        if self.needs_rows and self.units.rows is None:
            _no_rows()
        found = ModelConditional.of(
            self.model, self.units, self.summary, self.spectrum, self.scales, self.output
        )
        require_noise(found)
        return found

    @cached_property
    def integral(self) -> Integral:
        if self.kept and self.kept.gaussians:
            nodes = self.kept.nodes(self.scales)
            return Integral(self._at_nodes_only(nodes, self._kept_batches[0]), nodes, None)
        exact = self.conditional
        if self.kept:
            return Integral(exact, self.kept.nodes(self.scales), None)
        is_costly = self.draws is None and is_worthwhile(exact)
        if is_costly and (
            found := integrate_roughly(exact, self._information, self.seed, self.stand_in)
        ):
            return Integral(*found)
        if self.scales.scalars and exact.work > MOST_WORK and self.draws is None:
            raise ValueError(
                "The table is too large for so many scales, or for so loosely known ones. Use "
                "fewer effects or columns, or || for no correlations, or hold some with group_sds. "
                "With ar, round the times so that fewer gaps differ."
            )
        return Integral(exact, *integrate(exact, self.seed, self.draws, keep=self.scales.variances))

    @cached_property
    def posterior(self) -> Posterior:
        """The posterior of the weights. Its `whole` has the groups' effects too."""
        (conditional, nodes, _), (weights, *effects) = self.integral, self.variables
        own = Posterior(
            (weights,), conditional, nodes, self.log_evidence, scalars=self.scales.variables
        )
        if effects:
            if self.kept and self.kept.gaussians:
                conditional = self._at_nodes_only(nodes, self._kept_batches[1])
            else:
                conditional = replace(self.conditional, with_effects=True)
            own = replace(
                own, whole=replace(own, variables=self.variables, conditional=conditional)
            )
        return replace(own, known=own.at_nodes)

    @cached_property
    def variables(self) -> tuple[Variable, ...]:
        """The variables in which a trace holds x: the weights, and then each grouping's effects."""
        sums = self.summary.levels
        effects = zip(self.model.groupings, sums.ids if sums else (), strict=True)
        weights = Variable(WEIGHTS, (self.model.features.names,), ("feature",))
        return weights, *(each.variable(ids) for each, ids in effects)

    @property
    def log_evidence(self) -> float | None:
        if self.kept:
            return self.kept.log_evidence
        log_integral = self.integral.log_integral
        if log_integral is None or self.noise_is_rounding or not self.model.has_evidence:
            return None
        return log_integral + self.conditional.set_aside

    @property
    def needs_rows(self) -> bool:
        """Whether no summary stands for the rows, so that every θ must read them."""
        return not self.scales.has_summary or bool(self.kept and self.kept.gaussians)

    @property
    def noise_varies(self) -> bool:
        """Whether θ gives some rows a larger share of the noise than others."""
        return not self.scales.has_one_sd

    @property
    def noise_is_rounding(self) -> bool:
        """Whether a learned σ has sunk to the level of rounding, after a perfect fit."""
        return self.scales.learns_noise and self.spectrum.fits_perfectly and not self.model.noise.se

    @property
    def rests_on(self) -> tuple[Variable, ...]:
        """The variables of a trace that its `draws` hold."""
        return self.scales.variables

    @cached_property
    def points(self) -> Point:
        """The values of θ at the nodes, as the algebra takes them."""
        return self.scales.at(self.integral.nodes.nodes)

    def to_keep(self) -> Kept | None:
        """What a saved fit must hold beside the summary, if anything."""
        if self.kept or not (self.needs_rows or self.posterior.method == "given draws"):
            return self.kept
        whole = self.posterior.whole or self.posterior
        gaussians = (
            KeptGaussians.of(whole.at_nodes, self.noise_limits, self.mean_noise)
            if self.needs_rows
            else None
        )
        return Kept.of(self.integral.nodes, gaussians, self.log_evidence)

    def predict(self, rows: Rows, given: Neighbours | None = None) -> LinearPrediction:
        """Predict rows. Those that come without groups are predicted at effects of 0.

        Correlated noise is `given` the residuals of some neighbours: by default the series' ends.
        """
        alone, correlation = self._from_the_terms(rows), self.model.correlation
        if correlation is None:
            return alone
        given = given or Neighbours.at_the_ends(rows, correlation)
        noise = CorrelatedNoise(
            alone.noise, given, self.points.rho, partial(correlated, rows, correlation)
        )
        if not given.rows:
            return replace(alone, noise=noise)
        others = [*map(self._from_the_terms, given.rows)]
        observed = np.array([each.response[:, self.output] for each in given.rows])
        return GivenNeighbours(
            alone.posterior,
            alone.matrix,
            unseen=alone.unseen,
            noise=noise,
            others=others,
            observed=observed,
            offset=rows.offset,
        )

    def _from_the_terms(self, rows: Rows) -> LinearPrediction:
        matrix, unseen = self._loadings(rows, self.points)
        posterior = self.posterior.whole if rows.groups else None
        is_quick = not (self.needs_rows or self.kept) and self.conditional.node_work < _QUICK_NODE
        # After a perfect fit, there is only rounding to integrate over.
        again = is_quick and self.draws is None and not self.noise_is_rounding
        outlier = partial(self._log_evidence_ratio, rows) if again else None
        return LinearPrediction(
            posterior or self.posterior,
            matrix,
            self.noise(rows),
            unseen,
            outlier,
            offset=rows.offset,
        )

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
        return eta

    def effects(self, grouping: int, levels: np.ndarray | None = None) -> LinearPrediction:
        """The posterior of one grouping's effects, by level and then by effect."""
        sizes = [len(variable.labels) for variable in self.variables]
        at = sum(sizes[: grouping + 1]) + np.arange(sizes[grouping + 1])
        at = (
            at if levels is None else at.reshape(self.variables[grouping + 1].shape)[levels].ravel()
        )
        return self.combinations(sparse.csr_array(sparse.eye_array(sum(sizes)))[at])

    def noise(self, rows: Rows) -> RowVariances:
        """The variance of the noise at these rows."""
        if self.needs_rows:
            return _WithinLimits(self.model.noise, self.points, self.noise_limits, rows)
        return ScaledVariances(self.points.sigma**2, 1 / rows.weights)

    @cached_property
    def noise_limits(self) -> Array:
        """At each node, the least and the greatest log σ among the fitted rows."""
        if self.kept and self.kept.gaussians:
            return self.kept.gaussians.limits
        rows, noise = self._kinds_of_rows[0], self.model.noise
        each = (
            noise.log_sds(self.points[part].noise, rows)
            for part in blocks(len(self.points), len(rows))
        )
        return np.vstack([np.column_stack([found.min(1), found.max(1)]) for found in each])

    @cached_property
    def mean_noise(self) -> Array:
        """At each node, the mean over the fitted rows of the noise variance times the weight."""
        if not self.needs_rows:
            return self.points.sigma**2
        if self.kept and self.kept.gaussians:
            return self.kept.gaussians.mean_noise
        rows, counts = self._kinds_of_rows
        noise, every = self.noise(rows), np.arange(len(self.points))
        each = (
            noise.at(every[part], np.arange(len(rows))) for part in blocks(len(every), len(rows))
        )
        return np.concatenate([found @ (counts * rows.weights) for found in each]) / counts.sum()

    @cached_property
    def _kinds_of_rows(self) -> tuple[Rows, np.ndarray]:
        """One fitted row for each size of noise that they have, and how many rows have it."""
        assert self.units.rows is not None
        kinds, examples = kinds_of(self.model.noise.kinds(self.units.rows))
        return self.units.rows[examples], np.bincount(kinds)

    def complete(
        self, free: Array, leading: Array, rng: np.random.Generator
    ) -> tuple[dict[str, Array], Array]:
        """Draw x for each draw of θ. Any `leading` standard normals are used before fresh ones.

        It gives the draws by name, and their joint log density up to a constant.
        """
        conditional, parts, start = self.conditional, [], 0
        unknowns = conditional.products.layout.unknowns
        for found in conditional.factorised(self.scales(free), unknowns):
            white = rng.standard_normal((len(found.point), unknowns))
            white[:, : leading.shape[1]] = leading[start : (start := start + len(white))]
            parts.append(
                (conditional.values(found.draws(white)), conditional.log_joint(found, white))
            )
        x, density = map(np.concatenate, zip(*parts, strict=True))
        density += self.scales.log_prior(free) - self.scales.log_jacobian(free)
        return self.by_name(x, self.scales.values(free)), density

    def theta_of(self, draws: Mapping[str, Array]) -> Array:
        """The (draws, S) values of θ among the variables of a trace."""
        count = len(draws[WEIGHTS])
        each = (draws[variable.name].reshape(count, -1) for variable in self.scales.variables)
        return np.hstack([np.empty((count, 0)), *each])

    def by_name(self, x: Array, theta: Array) -> dict[str, Array]:
        """Split draws of θ, and of x or the weights alone, into the variables of a trace."""
        values, draws, start = np.hstack([x, theta]), {}, 0
        of_x = self.variables if x.shape[1] > len(self.spectrum.owners) else self.variables[:1]
        for variable in of_x + self.scales.variables:
            own = values[:, start : (start := start + len(variable.labels))]
            draws[variable.name] = own.reshape(len(x), *variable.shape)
        return draws

    def curve_sds(self, point: Point) -> Array:
        """Give the prior sd of each gp term's curve at each point, as a (K, gp terms) array."""
        return point.sds[:, [self.model.owners[term.start] for term in self.model.features.kernels]]

    def on(self, summary: Summary) -> "Solution":
        """The solution for other rows, under the prior that these rows set."""
        spectrum = Spectrum.of(self.model, self.units, summary)[self.output]
        scales = Scales.of(self.model, self.units, spectrum, self.output)
        return replace(self, summary=summary, spectrum=spectrum, scales=scales, stand_in=None)

    def _loadings(self, rows: Rows, point: Point) -> tuple[Matrix, tuple[Unseen, ...]]:
        """The rows' means, in terms of x and of columns that no fitted row has touched."""
        unseen, parts = (
            [*self._curves(self.model.unexpressed(rows.design), point, rows.unexpressed_roots)],
            [],
        )
        for f, own in enumerate(rows.groups):
            grouping, (count, width) = self.model.groupings[f], self.variables[f + 1].shape
            columns, known = grouping.grouping.design(own), own.codes < count
            at = (
                np.repeat(np.flatnonzero(known), width),
                (width * own.codes[known, None] + np.arange(width)).ravel(),
            )
            parts.append(sparse.csr_array((columns[known].ravel(), at), (len(rows), count * width)))
            if not known.all():
                loadings = columns @ grouping.to_user(self.units, f) * ~known[:, None]
                unseen.append(Unseen(loadings, point.roots[f], np.where(known, -1, own.codes)))
        if not parts:
            return rows.design, tuple(unseen)
        return sparse.hstack([sparse.csr_array(rows.design), *parts], format="csr"), tuple(unseen)

    def _curves(
        self, unexpressed: Array, point: Point, roots: Sequence[Callable[[], Array]] = ()
    ) -> tuple[Unseen, ...]:
        each = zip_longest(np.sqrt(unexpressed).T, self.curve_sds(point).T, roots)
        return tuple(
            Unseen(own[:, None], sds[:, None, None], None, root) for own, sds, root in each
        )

    def _log_evidence_ratio(self, rows: Rows, i: int, y: float) -> float | None:
        """The evidence with the new row i over that without it, by an integral of its own."""
        row, scales = rows[[i]], self.scales
        conditional = replace(self.conditional, with_effects=bool(row.groups))

        @np.errstate(all="ignore")
        def normal(free: Array) -> tuple[Array, Array]:
            matrix, unseen = self._loadings(row, point := scales(free))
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
        is_sd = (scales.sized(*np.ones((2, 1))) != scales.sized(*np.zeros((2, 1))))[0]
        starts = mode + np.log1p(np.abs(normal(mode)[0])) * np.eye(len(is_sd))[is_sd]
        joint = Assembled(conditional.chart, with_row, lambda: starts, work=conditional.node_work)
        try:
            log_integral = integrate(joint, effort=replace(Effort.of(joint), tolerance=1e-6))[1]
        except IntegrationError:
            return None
        return log_integral - self.integral.log_integral  # type: ignore[operator]

    @cached_property
    def _kept_batches(self) -> tuple[Gaussians, Gaussians]:
        assert self.kept is not None
        assert self.kept.gaussians is not None
        effects, size = effects_of(self.model, self.units), len(self.spectrum.owners)
        unknowns = size + sum(each.matrix.shape[1] for each in effects)
        if not self.kept.gaussians.fits(len(self.kept.theta), size, unknowns):
            raise ValueError("its nodes' Gaussians do not have the size of its model.")
        return self.kept.gaussians.batches(effects)

    def _at_nodes_only(self, nodes: Nodes, gaussians: Gaussians) -> Conditional:
        """A conditional that knows the Gaussians at its nodes. Any other θ would take the rows."""
        positions = {theta.tobytes(): k for k, theta in enumerate(nodes.nodes)}

        return Assembled(self.scales, _no_rows, _no_rows, partial(_looked_up, positions, gaussians))

    @property
    def _information(self) -> tuple[Array, ...]:
        """How much an average level's rows say about each effect of each grouping."""
        diagonal, layout = (
            group_products(self.model, self.units, self.summary)[1].diagonal(),
            self.conditional.products.layout,
        )
        return tuple(diagonal[places - layout.size].mean(axis=1) for places in layout.places)


def solve(
    model: Model,
    summary: Summary,
    rows: Rows | None = None,
    *,
    seed: int = 0,
    kept: Sequence[Kept] | None = None,
    stand_ins: Sequence[StandIn | None] | None = None,
    kind: type[Solution] = Solution,
) -> tuple[Solution, ...]:
    """One solution for each output, or an error that says why the model has none.

    Only a noise that has no summary needs the `rows`.
    """
    units = model.units(summary, rows)
    model = model.settled(units)
    require_units(model, units)
    return tuple(
        kind(
            model,
            units,
            summary,
            k,
            each,
            Scales.of(model, units, each, k),
            seed,
            kept=kept[k] if kept else None,
            stand_in=stand_ins[k] if stand_ins else None,
        )
        for k, each in enumerate(Spectrum.of(model, units, summary))
    )


@dataclass(frozen=True, eq=False)
class _WithinLimits(RowVariances):
    """The noise of new rows, none of which is noisier or quieter than every fitted row.

    exp(ψᵀγ) would otherwise grow without limit, and the data give no ground for that. `limits`
    holds the least and the greatest log σ at each node.
    """

    noise: Noise
    points: Point
    limits: Array
    rows: Rows

    def at(self, nodes: np.ndarray, rows: np.ndarray) -> Array:
        some, limits = self.rows[rows], self.limits[nodes]
        log_sds = self.noise.log_sds(self.points.noise[nodes], some)
        return self.noise.variances(np.clip(log_sds, limits[:, :1], limits[:, 1:]), some.weights)

    def mean(self, over: Nodes) -> Array:
        nodes, rows = np.arange(len(over.weights)), np.arange(len(self.rows))
        parts = blocks(len(rows), len(nodes))
        return np.concatenate([over.expect(self.at(nodes, rows[part])) for part in parts])


def _looked_up(positions: Mapping[bytes, int], gaussians: Gaussians, theta: Array) -> Gaussians:
    found = [positions.get(each.tobytes()) for each in theta]
    return _no_rows() if None in found else gaussians.take(np.array(found))


def _no_rows(*_: object) -> NoReturn:
    raise ValueError(NO_ROWS)
