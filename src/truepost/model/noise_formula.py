"""Noise whose log sd is linear in features of its own: log σᵢ = ψᵢᵀγ.

At the mean row, σ has the prior of constant noise, so the formula `~ 1` is the usual model.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from scipy import linalg

from truepost.arrays import Array
from truepost.features.contrasts import recoding
from truepost.model.equation import AND, RECODED, EquationContext, EquationLine
from truepost.model.parts import Noise
from truepost.model.shares import Share
from truepost.model.sheet import LOG_JACOBIAN, Sheet, effects_of, triangular
from truepost.model.units import Columns, Units
from truepost.posterior import Variable
from truepost.posterior.scale import Scale
from truepost.spec import NOISE_FEATURE, NOISE_WEIGHTS, Rows
from truepost.summaries.factorise import lower_root
from truepost.wording import listed

# The prior sd of the change in log σ over the range of a column of Ψ. So 95% of the prior lets one
# column change σ by up to a factor of 19. Scaling by the column's sd instead would let a rare
# level's noise be almost anything.
NOISE_PRIOR_SD = 1.5
# The search for other modes begins this many prior sds from constant noise.
_TILT = 2.0


class NoiseFormula(Noise, frozen=True):
    """A row has the variance σᵢ² / its weight or, with `se`, its squared error plus σᵢ²."""

    def share(self, units: Units, output: int, unit: float) -> Share:
        features, psi = (
            units.noise_features,
            None if units.rows is None else units.rows.noise_design,
        )
        assert features is not None
        if psi is None:  # A loaded fit has its nodes, and needs no prior.
            size = len(features.names) - 1
            return LogLinear(features.names, unit, np.zeros(size), np.eye(size), self.se)
        unit = units.heterogeneity[-1][output] if self.se else unit
        return LogLinear(features.names, unit, psi[:, 1:].mean(0), _root(features, psi), self.se)

    def scales_all_rows_alike(self, units: Units) -> bool:
        return (
            not self.se and units.noise_features is not None and not units.noise_features.names[1:]
        )

    def sigma(self, value: Array) -> Array:
        return np.exp(value[:, 0])

    def log_sds(self, value: Array, rows: Rows) -> Array:
        return value if rows.noise_design is None else value @ rows.noise_design.T

    def variances(self, log_sds: Array, weights: Array) -> Array:
        return 1 / weights + np.exp(2 * log_sds) if self.se else super().variances(log_sds, weights)

    def kinds(self, rows: Rows) -> Array:
        return np.column_stack([rows.noise_design, rows.weights * self.se])  # type: ignore[arg-type]

    def lines(self, context: EquationContext) -> list[EquationLine]:
        features = context.noise_features
        assert features is not None
        variance = "se² + σ²" if self.se else context.noise_variance
        noise = f"ε ~ N(0, {variance}){AND}log σ = ψᵀγ"
        prior = f"σ̄ ~ {'h' if self.se else context.noise_unit} × Exponential(1)"
        gloss = "σ̄ is σ at the mean of ψ" + "; h is the usual spread between rows" * self.se
        if features.names[1:]:
            is_recoded = bool(features.contrasts[0])
            prior += f"{AND}{'δ' if is_recoded else 'γ'}ⱼ ~ N(0, {NOISE_PRIOR_SD:g}² / rⱼ²)"
            gloss += f"; δ is γ {RECODED}" * is_recoded + "; rⱼ is column j’s range"
        return [
            EquationLine((noise,), f"Gaussian noise; ψ holds {listed(features.names, 4)}"),
            EquationLine((prior,), gloss),
        ]

    def plain(self, sheet: Sheet, weights: Any) -> Any:
        import pymc as pm
        import pytensor.tensor as pt

        features, psi = sheet.noise_features, sheet.rows.noise_design
        assert features is not None
        assert psi is not None
        unit = sheet.each(sheet.heterogeneity[-1] if self.se else sheet.noise_unit)
        typical = pm.Exponential("typical_noise_sd", scale=unit, dims=sheet.outputs)
        gamma: Any = pt.shape_padright(pt.log(typical))
        if features.names[1:]:
            sheet.model.add_coord("noise_slope", features.names[1:])
            chol, dims = _plain_root(features, psi), (*(sheet.outputs or ()), "noise_slope")
            slopes = pm.MvNormal("noise_slopes", mu=np.zeros(len(chol)), chol=chol, dims=dims)
            at_zero = gamma - pt.shape_padright(pt.dot(slopes, psi[:, 1:].mean(axis=0)))
            gamma = pt.concatenate([at_zero, slopes], axis=-1)
        sheet.model.add_coord(NOISE_FEATURE, features.names)
        sheet.report(NOISE_WEIGHTS, gamma, NOISE_FEATURE)
        sheet.inverses.append(
            lambda draws: {
                "typical_noise_sd": np.exp(draws[NOISE_WEIGHTS] @ psi.mean(axis=0)),
                "noise_slopes": draws[NOISE_WEIGHTS][..., 1:],
                LOG_JACOBIAN: draws[NOISE_WEIGHTS] @ psi.mean(axis=0),
            }
        )
        design: Any = pm.Data("noise_design", psi, dims=("row", NOISE_FEATURE))
        sds: Any = pt.exp(pt.dot(gamma, design.T))
        return pt.sqrt(1 / weights + sds**2) if self.se else sds / pt.sqrt(weights)


@dataclass(frozen=True, eq=False)
class LogLinear(Share):
    """The weights γ of a noise formula, as a share of θ.

    Its coordinates are log σ at the mean row, which is `centre`, and then the whitened slopes. That
    σ is Exponential with the mean `unit`, and `root` is a lower-triangular root of the slopes'
    prior covariance. `on_top` says whether the variance adds to known standard errors.
    """

    features: tuple[str, ...]
    unit: float
    centre: Array
    root: Array
    on_top: bool

    def __call__(self, free: Array) -> Array:
        return free @ self._matrix.T

    @property
    def scalars(self) -> tuple[Scale, ...]:
        labels = self.variables[0].labels
        return tuple(Scale(label, lower=-np.inf, light_tailed=True) for label in labels)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (Variable(NOISE_WEIGHTS, (self.features,), (NOISE_FEATURE,)),)

    @property
    def is_separable(self) -> bool:
        return len(self.features) == 1 and not self.on_top

    @property
    def tilts(self) -> Array:
        """Steps that each make some rows quiet, since the mean may suit only those rows."""
        steps = np.eye(len(self.features))
        return _TILT * np.vstack([-steps[1:], 1 - steps[:1]])[: len(steps) * (len(steps) > 1)]

    def values(self, free: Array) -> Array:
        return self(free)

    def free(self, theta: Array) -> Array:
        slopes = linalg.solve_triangular(self.root, theta[:, 1:].T, lower=True, check_finite=False)
        return np.column_stack([theta[:, 0] + theta[:, 1:] @ self.centre, slopes.T])

    def log_prior(self, free: Array) -> Array:
        log_size, slopes = free[:, 0] - np.log(self.unit), free[:, 1:]
        return log_size - np.exp(log_size) - (np.square(slopes) + np.log(2 * np.pi)).sum(axis=1) / 2

    def log_jacobian(self, free: Array) -> Array:
        return np.full(len(free), np.log(np.diag(self.root)).sum())

    def start(self, log_sizes: Array) -> Array:
        return np.outer(np.log(self.unit) + log_sizes, np.eye(len(self.features))[0])

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        typical = np.log(self.unit * rng.standard_exponential(count))
        return np.column_stack([typical, rng.standard_normal((count, len(self.root)))])

    @cached_property
    def _matrix(self) -> Array:
        matrix = np.pad(self.root, (1, 0))
        matrix[0] = np.append(1.0, -self.centre @ self.root)
        return matrix


def _root(features: Columns, psi: Array) -> Array:
    """Give a root of the prior covariance of the slopes of log σ.

    Each recoded column's range sets its prior sd. In contrasts, two levels lie √2 apart.
    """
    factors, groups = features.contrasts
    matrix, groups = recoding(factors, psi.mean(axis=0)), np.array(groups)
    ranges = np.append(1.0, np.ptp(psi @ matrix[:, 1:], axis=0))
    for factor in (factor for factor in factors if factor.is_category):
        ranges[factor.columns] = np.sqrt(2) * ranges[factor.margins, None]
    ranges, varies = np.array([ranges[groups == g].max() for g in groups]), np.ptp(psi, axis=0) > 0
    for j, name in enumerate(features.names[1:], start=1):
        if not (ranges[j] and varies[groups == groups[j]].any()):
            raise ValueError(f"In the noise formula: {name} is the same in every row; remove it.")
    return lower_root((matrix * (NOISE_PRIOR_SD / ranges))[1:, 1:])


def _plain_root(features: Columns, psi: Array) -> Array:
    """Work out the prior of `_root` again for the plain model, with none of the algebra's code."""
    factors, groups = features.contrasts
    effects, groups = effects_of(factors, psi.mean(axis=0)), np.array(groups)
    ranges = np.ptp(psi @ effects, axis=0)
    ranges[0] = 1
    for factor in (factor for factor in factors if factor.is_category):
        ranges[factor.columns.T] = 2**0.5 * ranges[factor.margins]
    sds = np.array([NOISE_PRIOR_SD / ranges[groups == group].max() for group in groups[1:]])
    return triangular(effects[1:, 1:] * sds)
