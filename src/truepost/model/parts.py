"""What a part of the model must answer. A part only describes, and it is saved as it stands.

A default prior is measured in units that come from the data. So that an update equals a fit on all
the rows, a part holds none of those, and is handed them each time: `Units` for the algebra, and a
`Sheet` for PyMC. Each works them out in its own way, and so the two routes share no algebra.
"""

from __future__ import annotations

from typing import TYPE_CHECKING, Any, ClassVar, Literal, NamedTuple, Self

import numpy as np
from msgspec import Struct

from truepost.arrays import Array
from truepost.model.equation import EquationContext, EquationLine
from truepost.model.shares import Known, Share
from truepost.spec import WEIGHTS, Rows

if TYPE_CHECKING:
    from truepost.model.sheet import Sheet
    from truepost.model.units import Units


class Span(NamedTuple):
    """A block adds mean + directions @ v to the M weights, where v ~ N(0, sd² I).

    `directions` has a row for each weight, and a column for each of the block's own columns.
    """

    mean: Array
    directions: Array


class ModelPart(Struct, frozen=True, tag=True, tag_field="kind", forbid_unknown_fields=True):
    """The base of every part. In a saved fit, the name of a part's class says which kind it is."""

    def settled(self, units: Units) -> Self:
        """Give the part as it is once the data have made any choice that it leaves to them."""
        return self

    def lines(self, context: EquationContext) -> list[EquationLine]:
        """Write the part's lines of the model's equation, which a report shows."""
        return []

    def needs_spread(self, units: Units) -> str | None:
        """Say what a user can give in place of a prior in units of sd(y), if the part has one.

        The error for a constant response quotes it.
        """
        return None


class WeightPrior(ModelPart, frozen=True):
    """A prior on the weights of some `columns` of the design."""

    columns: tuple[int, ...]

    is_flat: ClassVar[bool] = False
    # Whether its weights mean something only together, so that none is named in a warning.
    is_curve: ClassVar[bool] = False
    # Whether the evidence means anything under it.
    has_evidence: ClassVar[bool] = True
    # The variable of a trace's log_prior that it adds to.
    log_prior_name: ClassVar[str] = WEIGHTS
    # What a user who gave this prior is warned of, should the data disagree with it.
    warns_if: ClassVar[Literal["it dominates", "it conflicts", "never"]] = "never"

    def span(self, units: Units) -> Span:
        """Give the prior's mean and directions. By default the weights are independent, about 0."""
        size = len(units.features.names)
        return Span(np.zeros(size), np.eye(size)[:, self.columns])

    def sd(self, units: Units, output: int, seen: int) -> Share:
        """Give the prior's sd for the response `output`, as a known or a learned share of θ.

        `seen` counts the block's directions that the rows bear on, which sets how heavy a learned
        sd's tail is.
        """
        return Known(np.inf if self.is_flat else 1.0)

    def log_constant(self, units: Units, output: int) -> float:
        """Give the log of the constant density that a flat prior has in the evidence."""
        return 0.0

    def plain(self, sheet: Sheet) -> None:
        """Declare its variable in PyMC, by `Sheet.weights`."""
        raise NotImplementedError


class Noise(ModelPart, frozen=True):
    """The size of the rows' noise. With `se`, their weights came from known standard errors.

    Unless a noise says otherwise, a row has the variance `known_sd`² / its weight.
    """

    se: bool = False

    @property
    def known_sd(self) -> float | None:
        """The sd of a row of weight 1, if nothing about the noise is learned."""
        return None

    @property
    def least_sd(self) -> float:
        """The sd that a row of weight 1 is known to have at least, which may be 0."""
        return 1.0 if self.se else self.known_sd or 0.0

    def needs_spread(self, units: Units) -> str | None:
        return None if self.least_sd else "the noise sd"

    def share(self, units: Units, output: int, unit: float) -> Share:
        """Make its share of θ for one response. `unit` is the usual size of σ under the prior."""
        return Known(self.least_sd)

    def scales_all_rows_alike(self, units: Units) -> bool:
        """Whether θ multiplies every row's noise sd by one and the same factor."""
        return True

    def sigma(self, value: Any) -> Array:
        """Give the sd of a row of weight 1 at each of K points, if θ scales all rows alike.

        `value` is what its share gives at those points.
        """
        return value

    def log_sds(self, value: Any, rows: Rows) -> Array:
        """Give the log of each row's sd at weight 1: (K, rows), or (K, 1) if they are all alike."""
        return np.log(self.sigma(value))[:, None]

    def variances(self, log_sds: Array, weights: Array) -> Array:
        """Give the (K, rows) variances of the noise, from its `log_sds` and the rows' weights."""
        return np.exp(2 * log_sds) / weights

    def at(self, value: Any, rows: Rows) -> Array:
        """Give the (K, rows) variances of these rows' noise, where its share has this `value`."""
        return self.variances(self.log_sds(value, rows), rows.weights)

    def kinds(self, rows: Rows) -> Array:
        """Give each row some numbers, which are equal where rows have the same noise at weight 1.

        The cross-products of such rows are added up once, and not at every θ.
        """
        return rows.design[:, :0]

    def plain(self, sheet: Sheet, weights: Any) -> Any:
        """Write each row's noise sd in PyMC, with any outputs on the first axis."""
        return self.least_sd / weights**0.5
