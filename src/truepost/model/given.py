"""The priors that a user gives: flat, isotropic, any Gaussian, and Normals by name."""

import numpy as np

from truepost.arrays import Array
from truepost.model.equation import AND, EquationContext, EquationLine
from truepost.model.parts import Span, WeightPrior
from truepost.model.shares import Known, Share
from truepost.model.sheet import Sheet
from truepost.model.units import Units
from truepost.wording import counted

_MOST_LINES = 6


class Flat(WeightPrior, frozen=True):
    """A flat prior: the constant density that N(0, α⁻¹I) tends to as α goes to 0."""

    is_flat = True
    has_evidence = False

    def lines(self, context: EquationContext) -> list[EquationLine]:
        return [EquationLine(("p(w) ∝ 1",), f"a flat prior on {context.weights(self.columns)}")]

    def plain(self, sheet: Sheet) -> None:
        import pymc as pm

        sheet.weights(pm.Flat, "flat_weights", self.columns)


class Isotropic(WeightPrior, frozen=True):
    """The prior N(0, α⁻¹I) (Bishop 3.52), on the columns as they are. α is the `precision`."""

    precision: float

    warns_if = "it dominates"

    def sd(self, units: Units, output: int, seen: int) -> Share:
        return Known(self.precision**-0.5)

    def lines(self, context: EquationContext) -> list[EquationLine]:
        gloss = f"a prior sd of {self.precision**-0.5:.4g} on {context.weights(self.columns)}"
        return [EquationLine((f"w ~ N(0, α⁻¹I){AND}α = {self.precision:.6g}",), gloss)]

    def plain(self, sheet: Sheet) -> None:
        import pymc as pm

        sheet.weights(pm.Normal, "w_by_output", self.columns, mu=0, tau=self.precision)


class AnyGaussian(WeightPrior, frozen=True):
    """The prior N(mean, covariance), on the columns as they are."""

    mean: Array
    covariance: Array

    warns_if = "it dominates"

    def span(self, units: Units) -> Span:
        own = super().span(units).directions
        return Span(own @ self.mean, own @ np.linalg.cholesky(self.covariance))

    def lines(self, context: EquationContext) -> list[EquationLine]:
        gloss = f"a prior with a given mean and covariance, on {context.weights(self.columns)}"
        return [EquationLine(("w ~ N(m₀, S₀)",), gloss)]

    def plain(self, sheet: Sheet) -> None:
        import pymc as pm

        sheet.weights(pm.MvNormal, "w_by_output", self.columns, mu=self.mean, cov=self.covariance)


class ByName(WeightPrior, frozen=True):
    """An independent N(mean, sd²) for each of some weights that the user named."""

    means: Array
    sds: Array

    log_prior_name = "named_weights"
    warns_if = "it conflicts"

    def span(self, units: Units) -> Span:
        own = super().span(units).directions
        return Span(own @ self.means, own * self.sds)

    def lines(self, context: EquationContext) -> list[EquationLine]:
        lines, more = [], len(self.columns) - _MOST_LINES
        for j in self.columns[:_MOST_LINES]:
            pieces = "weight of ", context.features.names[j], f" ~ {self.symbols(j)}"
            lines.append(EquationLine(pieces, "a prior by name"))
        if more > 0:
            lines.append(EquationLine(("…",), f"and {counted(more, 'more prior')} by name"))
        return lines

    def symbols(self, column: int) -> str:
        """Write one weight's prior as text, such as N(0, 2²)."""
        at = self.columns.index(column)
        return f"N({self.means[at]:.6g}, {self.sds[at]:.6g}²)".replace("-", "\N{MINUS SIGN}")

    def plain(self, sheet: Sheet) -> None:
        import pymc as pm

        sheet.weights(pm.Normal, self.log_prior_name, self.columns, mu=self.means, sigma=self.sds)
