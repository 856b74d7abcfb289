"""Noise with one sd for all the rows, which their weights then divide."""

from typing import Any

import numpy as np

from truepost.arrays import Array
from truepost.model.equation import AND, EquationContext, EquationLine
from truepost.model.parts import Noise
from truepost.model.shares import Learned, Share, exponential
from truepost.model.sheet import Sheet
from truepost.model.units import Units
from truepost.posterior.scale import Scale
from truepost.spec import NOISE_SD


class ConstantNoise(Noise, frozen=True):
    """A row has the variance σ² / its weight. σ is `sd`, or else is Exponential in units of sd(y).

    Known standard errors are the weights 1/se² with σ = 1.
    """

    sd: float | None = None

    @property
    def known_sd(self) -> float | None:
        return self.sd

    def share(self, units: Units, output: int, unit: float) -> Share:
        if self.sd:
            return super().share(units, output, unit)
        return Learned(Scale(NOISE_SD, light_tailed=True), exponential(unit))

    def lines(self, context: EquationContext) -> list[EquationLine]:
        noise = f"ε ~ N(0, {context.noise_variance})"
        if self.se:
            symbols, gloss = "ε ~ N(0, se²)", "of each row’s known standard error"
        elif self.sd is not None:
            symbols, gloss = f"{noise}{AND}σ = {self.sd:.6g}", "of a given sd"
        else:
            symbols = f"{noise}{AND}σ ~ {context.noise_unit} × Exponential(1)"
            gloss = "whose sd σ (noise_sd) is learned"
        return [EquationLine((symbols,), f"Gaussian noise, {gloss}")]

    def plain(self, sheet: Sheet, weights: Any) -> Any:
        import pymc as pm

        sd = self.sd or sheet.scalar(pm.Exponential, NOISE_SD, scale=sheet.noise_unit)[..., None]
        return sd / weights**0.5


class NoNoise(Noise, frozen=True):
    """The noise of a family that has no scale. The default priors take it for an sd of 1."""

    @property
    def known_sd(self) -> float | None:
        return 1.0

    def variances(self, log_sds: Array, weights: Array) -> Array:
        """Give 1 for every row. Its weight is a number of trials, and divides nothing."""
        return np.ones_like(log_sds)
