"""The default prior on the intercept and on the ordinary columns, those that are in no smooth.

It does not depend on units or offsets, nor on the names and order of a category's levels.
"""

from typing import Self

import numpy as np
from msgspec.structs import replace

from truepost.arrays import lower_root
from truepost.model.equation import AND, EquationContext, EquationLine, in_contrasts
from truepost.model.parts import Span, WeightPrior
from truepost.model.shares import Known, Share, half_cauchy_sd
from truepost.model.sheet import Sheet, triangular
from truepost.model.units import Units
from truepost.spec import LINK_REACH, PRIOR_SD, WEAK_SD
from truepost.summaries.factorise import svd

# Where the rows leave fewer degrees of freedom than this, the weights are shrunk by default.
_FEWEST_LEFT = 2


class Intercept(WeightPrior, frozen=True):
    """A flat intercept. Its density is one over the response's spread, so there is an evidence.

    The spread is sd(y) or, if it `counts_noise` and that is larger, the sd of a known noise.
    """

    counts_noise: bool = True

    is_flat = True

    def log_constant(self, units: Units, output: int) -> float:
        spread = (units.spread if self.counts_noise else units.response_sd)[output]
        return -np.log(spread) if spread else 0.0

    def lines(self, context: EquationContext) -> list[EquationLine]:
        return [EquationLine(("w₀ flat",), "the default prior on the intercept")]

    def plain(self, sheet: Sheet) -> None:
        sheet.centred_intercept()


class Ordinary(WeightPrior, frozen=True):
    """The default prior on the ordinary columns: weak or, with `shrink`, of a learned sd τ.

    The weak prior is N(0, (10 u)²) on orthogonal columns of mean square 1, where u is the spread of
    the response. The other is N(0, τ²) on scaled columns, with τ half-Cauchy in units of sd(y).
    With `contrasts`, those are sum-to-zero contrasts and centred products. Where `shrink` is None,
    the number of rows decides.

    Either is first worked out for all the columns `among`, as if none had a prior by name. The
    block's own columns then keep their marginal.
    """

    among: tuple[int, ...]
    shrink: bool | None = None
    contrasts: bool = True

    def settled(self, units: Units) -> Self:
        if self.shrink is not None:
            return self
        rank = units.features.has_intercept + len(units.least_squares(self.among).matrix)
        return replace(self, shrink=units.summary.rows - rank < _FEWEST_LEFT)

    def needs_spread(self, units: Units) -> str | None:
        return "the prior sd" if self.shrink or not units.known_noise else None

    def span(self, units: Units) -> Span:
        root = units.scaled(self.contrasts)[np.ix_(self.among, self.among)]
        if not self.shrink:
            _, lengths, turn = svd(units.least_squares(self.among).matrix @ root)
            # A direction that no row touches stays as it is.
            root = root @ turn
            root[:, : len(lengths)] *= np.sqrt(units.summary.total_weight) / lengths
        if self.columns != self.among:
            root = lower_root(root[np.isin(self.among, self.columns)])
        directions = np.zeros((len(units.features.names), len(self.columns)))
        directions[list(self.columns)] = root
        return Span(np.zeros(len(directions)), directions)

    def sd(self, units: Units, output: int, seen: int) -> Share:
        if self.shrink:
            return half_cauchy_sd(PRIOR_SD, units.response_sd[output], seen)
        return Known(WEAK_SD * units.reach[output])

    def lines(self, context: EquationContext) -> list[EquationLine]:
        own = context.weights(self.columns)
        if self.columns != self.among:
            own += ", which keep their marginal"
        if not self.shrink:
            reach = LINK_REACH if context.features.has_intercept else 1
            unit = f"u = {reach:g}" if context.has_link else "u is the spread of y"
            gloss = f"a weak prior on {own}; v is w for orthonormal columns; {unit}"
            return [EquationLine((f"vⱼ ~ N(0, ({WEAK_SD:g} u)²)",), gloss)]
        weight, recoding = in_contrasts("w", "v", self.contrasts and context.features.contrasts[0])
        unit = "" if context.has_link else "sd(y) × "
        symbols = f"{weight}ⱼ ~ N(0, τ² / sⱼ²){AND}τ ~ {unit}half‑Cauchy(1)"
        gloss = f"{own} are shrunk by τ (prior_sd), which is learned; sⱼ is column j’s scale"
        return [EquationLine((symbols,), gloss + recoding)]

    def plain(self, sheet: Sheet) -> None:
        import pymc as pm

        root = sheet.scaled(self.contrasts)[np.ix_(self.among, self.among)]
        root = root if self.shrink else sheet.orthogonalised(root, self.among)
        chol = triangular(root[np.isin(self.among, self.columns)])
        if not self.shrink:
            # The weights of collinear columns are too correlated for an MvNormal to keep digits.
            directions = np.eye(len(sheet.features.names))[:, self.columns] @ chol
            sd = WEAK_SD * sheet.reach[..., None]
            sheet.weights(pm.Normal, "orthogonal_weights", self.columns, directions, sigma=sd)
            return
        sd = sheet.scalar(pm.HalfCauchy, PRIOR_SD, beta=sheet.response_sd)[..., None]
        if np.tril(chol, -1).any():
            mean = np.zeros(len(chol))
            sheet.weights(pm.MvNormal, "slopes", self.columns, mu=mean, chol=sd[..., None] * chol)
        elif self.columns:
            sheet.weights(pm.Normal, "slopes", self.columns, sigma=sd * np.diag(chol))
