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
from truepost.model.shares import KnownSd, Share
from truepost.spec import WEIGHTS, Rows

if TYPE_CHECKING:
    from truepost.model.sheet import Sheet
    from truepost.model.units import Units


class Shape(NamedTuple):
    """A block adds mean + directions @ v to the M weights, where v ~ N(0, sd² I).

    `directions` has a row for each weight, and a column for each of the block's own columns.
    """

    mean: Array
    directions: Array


class ModelPart(Struct, frozen=True, tag=True, tag_field="kind", forbid_unknown_fields=True):
    """Any part. In a saved fit, the name of its class says which kind it is."""

    def settled(self, units: Units) -> Self:
        """The part, once the data have made any choice that it leaves to them."""
        return self

    def lines(self, context: EquationContext) -> list[EquationLine]:
        """Its lines of the model's equation, which a report shows."""
        raise NotImplementedError

    def needs_spread(self, units: Units) -> str | None:
        """If its prior is in units of sd(y), what a user can give in its place."""
        return None


class WeightPrior(ModelPart, frozen=True):
    """A prior on the weights of some `columns` of the design."""

    columns: tuple[int, ...]

    is_flat: ClassVar[bool] = False
    # Whether the evidence means anything under it.
    has_evidence: ClassVar[bool] = True
    # The variable of a trace's log_prior that it adds to.
    log_prior_name: ClassVar[str] = WEIGHTS
    # What a user who gave this prior is warned of, should the data disagree with it.
    warns_if: ClassVar[Literal["it dominates", "it conflicts", "never"]] = "never"

    def shape(self, units: Units) -> Shape:
        """The prior, but for its sd. By default the weights are independent, about 0."""
        size = len(units.features.names)
        return Shape(np.zeros(size), np.eye(size)[:, self.columns])

    def sd(self, units: Units, output: int, seen: int) -> Share:
        """The sd for one response. The rows bear on `seen` directions of the block."""
        return KnownSd(np.inf if self.is_flat else 1.0)

    def log_constant(self, units: Units, output: int) -> float:
        """The log of a flat prior's density."""
        return 0.0

    def plain(self, sheet: Sheet) -> tuple[Any, Array]:
        """Its variable in the PyMC model, and the directions in which that moves the weights."""
        raise NotImplementedError


class Noise(ModelPart, frozen=True):
    """The noise of the rows. With `se`, their weights came from known standard errors."""

    se: bool = False

    @property
    def known_sd(self) -> float | None:
        """The sd of a row of weight 1, if nothing about the noise is learned."""
        return None

    def needs_spread(self, units: Units) -> str | None:
        return "the noise sd" if self.known_sd is None and not self.se else None

    def share(self, units: Units, output: int, unit: float) -> Share:
        """Its share of θ for one response. `unit` is the usual size of σ under the prior."""
        raise NotImplementedError

    def has_summary(self, units: Units) -> bool:
        """Whether θ only scales all the rows' noise alike, so that a summary stands for them."""
        return True

    def sigma(self, value: Any) -> Array:
        """Where it has a summary, the (K,) sds of a row of weight 1, from its share's value."""
        return value

    def log_sds(self, value: Any, rows: Rows) -> Array:
        """The log of each row's sd at weight 1: (K, rows), or (K, 1) if they are all the same."""
        return np.log(self.sigma(value))[:, None]

    def variances(self, log_sds: Array, weights: Array) -> Array:
        """The (K, rows) variances of the noise."""
        return np.exp(2 * log_sds) / weights

    def kinds(self, rows: Rows) -> Array:
        """A line for each row. Rows with the same line have the same variance times weight."""
        return rows.design[:, :0]

    def plain(self, sheet: Sheet, weights: Any) -> Any:
        """The sd of each row in the PyMC model, with any outputs first."""
        raise NotImplementedError
