"""The solution of a regression with groups, and which such models have one."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from truepost.analytic.constant_noise import ConstantNoise, UndeterminedError, solve
from truepost.analytic.groups.conditional import GivenScales, integrate_scales
from truepost.analytic.groups.effects import Effects
from truepost.analytic.groups.equations import Equations
from truepost.analytic.groups.prediction import GroupPrediction
from truepost.analytic.groups.scales import GroupScales
from truepost.analytic.groups.summary import GroupSummary
from truepost.analytic.solution import Solution, weight_variable
from truepost.analytic.summary import Summary
from truepost.arrays import Array, blocks
from truepost.integrate import IntegrationError
from truepost.integrate.importance import MOST_VALUES
from truepost.posterior import LinearPrediction, Nodes, Posterior
from truepost.posterior.linear import Product
from truepost.spec import WEIGHTS, Rows, Spec

# Every value of θ factorises a matrix of all the effects outside the largest grouping, and these.
MOST_CROSSED, MOST_COLUMNS = 5000, 300
MOST_EFFECTS = 10  # of one level
# Of sd(y). Cross-products have too few digits for less noise than this.
_LEAST_NOISE = 1e-5
# The search for modes starts with the sds at these shares of their priors' means, and σ at these.
_STARTS = ((0.5, 0.7), (0.05, 1.0), (1.0, 0.05))


@dataclass(frozen=True, eq=False)
class Grouped(Solution):
    """`pooled` is the solution for the same rows without their groups."""

    groups: GroupSummary
    pooled: ConstantNoise
    conditional: GivenScales
    nodes: Nodes
    log_evidence: float

    @cached_property
    def posterior(self) -> Posterior:
        evidence = self.log_evidence if self.spec.has_evidence else None
        return Posterior((weight_variable(self.spec),), self.conditional, self.nodes, evidence)

    def noise_variances(self, rows: Rows) -> Product:
        return Product(self.conditional.points(self.nodes.nodes).noise_sd ** 2, 1 / rows.weights)

    def predict(self, rows: Rows) -> LinearPrediction:
        """Rows that come without groups are predicted at effects of 0."""
        if not rows.groups:
            return super().predict(rows)
        pairs = zip(self.spec.groupings, rows.groups, strict=True)
        effects = tuple(grouping.design(own) for grouping, own in pairs)
        return GroupPrediction(
            self.posterior,
            rows.design,
            self.noise_variances(rows),
            self.unexpressed_variances(rows),
            equations=self.conditional.equations,
            scales=self.conditional.scales,
            codes=tuple(own.codes for own in rows.groups),
            effects=effects,
        )

    def complete(
        self, free: Array, leading: Array, rng: np.random.Generator
    ) -> tuple[dict[str, Array], Array]:
        """Draws of everything, by name, from draws of θ in the chart's coordinates.

        Any `leading` standard normals are used before fresh ones. It also gives each draw's log
        density, as that of θ, w and the standardised effects, up to a constant.
        """
        equations, scales, spec = self.conditional.equations, self.conditional.scales, self.spec
        points, parts = scales.points(free), []
        for part in blocks(len(free), 4 * equations.width + equations.unknowns):
            effects = Effects.at(equations, points[part])
            white = rng.standard_normal((len(effects.points), equations.unknowns))
            white[:, : leading.shape[1]] = leading[part]
            weights, each = effects.draws(white)
            parts.append((effects.log_density(white), weights, *each))
        density, weights, *each = map(np.concatenate, zip(*parts, strict=True))
        draws = {WEIGHTS: equations.spectrum.basis.values(weights)}
        draws |= dict(zip(spec.learned_scales, scales.values(free).T, strict=True))
        for grouping, coding, own in zip(spec.groupings, scales.to_user, each, strict=True):
            draws[grouping.variable] = (coding @ own).mT
        return draws, density + scales.log_prior(free, of_values=True)


def solve_groups(summary: Summary, groups: GroupSummary, spec: Spec) -> Grouped:
    """The same summaries always give the same solution."""
    _require_size(spec)
    _require_separable(spec, summary.rows)
    (pooled,) = solve(summary, replace(spec, groupings=()))
    spectrum = pooled.spectrum
    has_unit = spectrum.response_sd or (spec.se and not spec.unweighted_unit)
    if not has_unit and any(grouping.learned for grouping in spec.groupings):
        raise UndeterminedError(
            f"{spec.responses[0]} is constant, so it sets no scale: give group_sds."
        )
    if pooled.noise_is_rounding:
        raise _no_noise()
    pooled.require_mild_priors()
    scales = GroupScales.of(spec, spectrum, groups)
    equations = Equations.of(groups, scales, pooled.given(pooled.starts[:1]).centres[0])
    exact = GivenScales(equations, scales, equations)
    starts = np.array(
        [
            scales.start(spec.noise_sd or noise_share * noise_sd, prior_sd, share)
            for noise_sd, prior_sd in zip(
                *pooled.noise_and_prior_sd(pooled.starts[:2]), strict=True
            )
            for share, noise_share in _STARTS
        ]
    )
    if spec.noise_sd is None:
        _require_noise(exact, starts[0], float(pooled.starts[0, 0]))
    try:
        conditional, nodes, log_evidence = integrate_scales(exact, starts)
    except IntegrationError as error:
        raise ValueError(
            f"The groups' sds could not be integrated ({error}). Use fewer "
            "effects, or || for no correlations, or hold some of them with group_sds."
        ) from None
    if not np.isfinite(log_evidence):
        raise ValueError("The group_sds are over a million times the noise: give smaller ones.")
    return Grouped(spec, groups, pooled, conditional, nodes, log_evidence)


def _require_size(spec: Spec) -> None:
    sizes = {each.name: len(each.levels) * len(each.effects) for each in spec.groupings}
    largest = max(sizes, key=sizes.__getitem__)
    counts = {
        f"effects outside the largest grouping, {largest}": (
            sum(sizes.values()) - sizes[largest],
            MOST_CROSSED,
        ),
        "ordinary columns": (len(spec.features), MOST_COLUMNS),
        "effects for each level": (max(len(each.effects) for each in spec.groupings), MOST_EFFECTS),
        "learned sds and correlations": (len(spec.learned_scales), MOST_VALUES),
    }
    for what, (count, most) in counts.items():
        if count > most:
            raise ValueError(
                f"With groups, a model may have at most {most:,} {what}, and this has {count:,}: "
                "use fewer terms, or a part of the groups."
            )


def _require_separable(spec: Spec, rows: int) -> None:
    for grouping in spec.groupings:
        name, levels = grouping.name, len(grouping.levels)
        if not levels:
            raise UndeterminedError(f"There are no rows to take the groups of {name} from.")
        if levels < 2:
            raise UndeterminedError(
                f"{name} has only one level, which cannot show how groups differ: remove its term."
            )
        for block in grouping.blocks if spec.noise_sd is None else ():
            if levels * len(block) >= rows and set(grouping.sds(block)) - grouping.held.keys():
                raise UndeterminedError(
                    f"{name} has {levels * len(block):,} effects for {rows:,} rows, so they cannot "
                    "be told from the noise: remove or shorten its term, or give the noise, as "
                    "known standard errors (se) or a noise sd."
                )


def _require_noise(exact: GivenScales, start: Array, pooled_sd: float) -> None:
    """Refuse where the density is high, and still rising, at the least σ that can be resolved."""
    scales = exact.scales
    theta = np.repeat(scales.values(start[None]), 3, axis=0)
    theta[:2, 0] = pooled_sd * _LEAST_NOISE * np.array([3.0, 6.0])
    quiet, louder, usual = exact.of_theta(theta)
    if quiet > max(louder + 0.5, usual):
        raise _no_noise()


def _no_noise() -> ValueError:
    return ValueError(
        "The terms and the groups fit the data almost perfectly, so there is no noise to learn. If "
        "each group repeats one value, fit one row for each; else give the noise sd."
    )
