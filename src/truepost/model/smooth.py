"""The prior on a gp or rbf term, whose sd is learned apart from every other term's."""

import numpy as np

from truepost.arrays import Array
from truepost.model.equation import AND, EquationContext, EquationLine
from truepost.model.parts import Span, WeightPrior
from truepost.model.shares import Share, half_cauchy_sd
from truepost.model.sheet import Sheet
from truepost.model.units import Units
from truepost.spec import storable


class Smooth(WeightPrior, frozen=True):
    """The prior N(0, sd²) on the scaled columns of one `term`, whose sd is half-Cauchy.

    The sd's unit is what the `ordinary` columns leave unexplained, so that a strong linear term
    does not make the curve seem large. Under a log or a logit link the unit is 1. `named` lists
    the model's columns that have a prior by name, which this prior must not move.
    """

    term: str
    ordinary: tuple[int, ...]
    named: tuple[int, ...] = ()

    is_curve = True

    @property
    def name(self) -> str:
        return storable(f"sd({self.term})")

    def needs_spread(self, units: Units) -> str | None:
        return None if units.known_noise else "the prior sd"

    def span(self, units: Units) -> Span:
        directions = self._own(units.scaled(contrasts=True))
        return Span(np.zeros(len(directions)), directions)

    def sd(self, units: Units, output: int, seen: int) -> Share:
        return half_cauchy_sd(self.name, units.unexplained(self.ordinary)[output], seen)

    def lines(self, context: EquationContext) -> list[EquationLine]:
        prior = f" ~ N(0, τ²){AND}τ ~ r × half‑Cauchy(1)"
        unit = "1" if context.has_link else "the sd that the ordinary terms leave"
        gloss = f"the term’s own sd τ is learned; r is {unit}"
        return [EquationLine(("scaled weights of ", self.term, prior), gloss)]

    def plain(self, sheet: Sheet) -> None:
        import pymc as pm

        sd = sheet.scalar(pm.HalfCauchy, self.name, beta=sheet.unexplained(self.ordinary))
        name = storable(f"weights({self.term})")
        directions = self._own(sheet.scaled(contrasts=True))
        sheet.weights(pm.Normal, name, self.columns, directions, sigma=sd[..., None])

    def _own(self, scaled: Array) -> Array:
        """Pick the term's directions, and keep them from moving a weight that has a prior by name.

        In a product, a centred column of the term also moves the weights of its margins.
        """
        directions = scaled[:, self.columns]
        directions[list(self.named)] = 0
        return directions
