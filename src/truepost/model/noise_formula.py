"""Noise whose log sd is linear in features of its own: log σᵢ = ψᵢᵀγ.

At the mean row, σ has the prior of constant noise, so the formula `~ 1` is the usual model.
"""

from typing import Any, cast

import numpy as np
from scipy import linalg

from truepost.arrays import Array, lower_root
from truepost.features.contrasts import recoding
from truepost.model.equation import AND, EquationContext, EquationLine, in_contrasts
from truepost.model.parts import Noise
from truepost.model.shares import Law, Share, exponential
from truepost.model.sheet import NamedDraws, Sheet, effects_of, triangular
from truepost.model.units import Columns, Units
from truepost.posterior import Variable
from truepost.posterior.scale import Scale
from truepost.spec import NOISE_FEATURE, NOISE_WEIGHTS, Rows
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
        features = cast(Columns, units.noise_features)
        psi = None if units.rows is None else units.rows.noise_design
        if psi is None:  # A loaded fit has its nodes, and needs no prior.
            size = len(features.names) - 1
            return LogLinear(features.names, unit, np.zeros(size), np.eye(size), self.se)
        unit = units.heterogeneity[-1][output] if self.se else unit
        return LogLinear(features.names, unit, psi[:, 1:].mean(0), _root(features, psi), self.se)

    def scales_all_rows_alike(self, units: Units) -> bool:
        return not self.se and len(cast(Columns, units.noise_features).names) == 1

    def sigma(self, value: Array) -> Array:
        return np.exp(value[:, 0])

    def log_sds(self, value: Array, rows: Rows) -> Array:
        return value if rows.noise_design is None else value @ rows.noise_design.T

    def variances(self, log_sds: Array, weights: Array) -> Array:
        return 1 / weights + np.exp(2 * log_sds) if self.se else super().variances(log_sds, weights)

    def kinds(self, rows: Rows) -> Array:
        return np.column_stack([rows.noise_design, rows.weights * self.se])  # type: ignore[arg-type]

    def lines(self, context: EquationContext) -> list[EquationLine]:
        features = cast(Columns, context.noise_features)
        variance, unit = context.noise_variance, context.noise_unit
        gloss = "σ̄ is σ at the mean of ψ"
        if self.se:
            variance, unit, gloss = "se² + σ²", "h", f"{gloss}; h is the usual spread between rows"
        noise, prior = f"ε ~ N(0, {variance}){AND}log σ = ψᵀγ", f"σ̄ ~ {unit} × Exponential(1)"
        if features.names[1:]:
            slope, recoding = in_contrasts("γ", "δ", features.contrasts[0])
            prior += f"{AND}{slope}ⱼ ~ N(0, {NOISE_PRIOR_SD:g}² / rⱼ²)"
            gloss += f"{recoding}; rⱼ is column j’s range"
        first = EquationLine((noise,), f"Gaussian noise; ψ holds {listed(features.names, 4)}")
        return [first, EquationLine((prior,), gloss)]

    def plain(self, sheet: Sheet, weights: Any) -> Any:
        import pymc as pm

        features, psi = cast(Columns, sheet.noise_features), cast(Array, sheet.rows.noise_design)
        unit = sheet.heterogeneity[-1] if self.se else sheet.noise_unit
        typical = sheet.scalar(pm.Exponential, "typical_noise_sd", scale=unit)
        gamma: Any = pm.math.log(typical[..., None])
        if features.names[1:]:
            chol, dims = _plain_root(features, psi), sheet.dims("noise_slope", features.names[1:])
            slopes: Any = pm.MvNormal("noise_slopes", mu=np.zeros(len(chol)), chol=chol, dims=dims)
            at_zero = gamma - slopes.dot(psi[:, 1:].mean(axis=0))[..., None]
            gamma = pm.math.concatenate([at_zero, slopes], axis=-1)
        sheet.report(NOISE_WEIGHTS, gamma, sheet.dims(NOISE_FEATURE, features.names)[-1])

        def inverse(draws: NamedDraws) -> tuple[NamedDraws, Array]:
            log_sd, slopes = draws[NOISE_WEIGHTS] @ psi.mean(axis=0), draws[NOISE_WEIGHTS][..., 1:]
            return {"typical_noise_sd": np.exp(log_sd), "noise_slopes": slopes}, log_sd

        sheet.inverses.append(inverse)
        design: Any = pm.Data("noise_design", psi, dims=("row", NOISE_FEATURE))
        sds: Any = pm.math.exp(gamma.dot(design.T))
        return (1 / weights + sds**2) ** 0.5 if self.se else sds / weights**0.5


class LogLinear(Share):
    """The weights γ of a noise formula's columns `names`, as a share of θ.

    Its coordinates are log σ at the mean row, which is `centre`, and then the whitened slopes. That
    σ is Exponential with the mean `unit`, and `root` is a lower-triangular root of the slopes'
    prior covariance. With `se`, the variance adds to known standard errors.
    """

    def __init__(
        self, names: tuple[str, ...], unit: float, centre: Array, root: Array, se: bool
    ) -> None:
        self._variable = Variable(NOISE_WEIGHTS, (names,), (NOISE_FEATURE,))
        labels = self._variable.labels
        self.scalars = tuple(Scale(label, lower=-np.inf, light_tailed=True) for label in labels)
        self.laws = (exponential(unit), *(Law() for _ in centre))
        self._centre, self._root, self._se = centre, root, se
        self._matrix = np.pad(root, (1, 0))
        self._matrix[0] = np.append(1.0, -centre @ root)

    def __call__(self, free: Array) -> Array:
        return free @ self._matrix.T

    def values(self, free: Array) -> Array:
        return self(free)

    @property
    def variables(self) -> tuple[Variable, ...]:
        return (self._variable,)

    @property
    def is_separable(self) -> bool:
        return len(self.scalars) == 1 and not self._se

    @property
    def tilts(self) -> Array:
        """Steps that each make some rows quiet, since the mean may suit only those rows."""
        steps = np.eye(len(self.scalars))
        return _TILT * np.vstack([-steps[1:], 1 - steps[:1]]) if len(steps) > 1 else steps[:0]

    def free(self, theta: Array) -> Array:
        slopes = linalg.solve_triangular(self._root, theta[:, 1:].T, lower=True, check_finite=False)
        return np.column_stack([theta[:, 0] + theta[:, 1:] @ self._centre, slopes.T])

    def log_jacobian(self, free: Array) -> Array:
        return np.full(len(free), np.log(np.diag(self._root)).sum())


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
