"""The priors that a user gives: flat, the lecture's, any Gaussian, and Normals by name."""

from typing import Any

import numpy as np

from truepost.arrays import Array
from truepost.model.parts import Shape, WeightPrior
from truepost.model.shares import KnownSd, Share
from truepost.model.sheet import Sheet
from truepost.model.units import Units


class Flat(WeightPrior, frozen=True):
    """A constant density, which is the limit α → 0."""

    is_flat = True
    has_evidence = False

    def plain(self, sheet: Sheet) -> tuple[Any, Array]:
        import pymc as pm

        return sheet.weights(pm.Flat, "flat_weights", self.columns)


class Isotropic(WeightPrior, frozen=True):
    """The lecture's N(0, α⁻¹I), on the columns as they are. α is the `precision`."""

    precision: float

    warns_if = "it dominates"

    def sd(self, units: Units, output: int, seen: int) -> Share:
        return KnownSd(self.precision**-0.5)

    def plain(self, sheet: Sheet) -> tuple[Any, Array]:
        import pymc as pm

        return sheet.weights(pm.Normal, "w_by_output", self.columns, mu=0, tau=self.precision)


class AnyGaussian(WeightPrior, frozen=True):
    """N(mean, covariance), on the columns as they are."""

    mean: Array
    covariance: Array

    warns_if = "it dominates"

    def shape(self, units: Units) -> Shape:
        own = super().shape(units).directions
        return Shape(own @ self.mean, own @ np.linalg.cholesky(self.covariance))

    def plain(self, sheet: Sheet) -> tuple[Any, Array]:
        import pymc as pm

        given = {"mu": self.mean, "cov": self.covariance}
        return sheet.weights(pm.MvNormal, "w_by_output", self.columns, **given)


class ByName(WeightPrior, frozen=True):
    """An independent N(mean, sd²) for each of some weights that the user named."""

    means: Array
    sds: Array

    log_prior_name = "named_weights"
    warns_if = "it conflicts"

    def shape(self, units: Units) -> Shape:
        own = super().shape(units).directions
        return Shape(own @ self.means, own * self.sds)

    def plain(self, sheet: Sheet) -> tuple[Any, Array]:
        import pymc as pm

        given = {"mu": self.means, "sigma": self.sds}
        return sheet.weights(pm.Normal, self.log_prior_name, self.columns, **given)
