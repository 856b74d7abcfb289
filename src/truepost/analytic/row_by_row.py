"""The cross-products where the noise has no summary, so that each θ whitens the rows anew.

Whitening divides a row r by its noise sd s. Under correlated noise it also takes away what the row
before explains, which has the correlation φ = ρ^gap with it:

    whitened = (r/s − φ r′/s′) / √(1 − φ²)

Rows with the same s, s′ and gap are of one kind, and their products are added up once. So with
evenly spaced times and one sd, the cost of a θ does not grow with the rows.
"""

from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from truepost.analytic.by_kind import SumByKind
from truepost.analytic.layout import Layout
from truepost.analytic.products import Formed, Products
from truepost.analytic.scales import Point
from truepost.analytic.series import Neighbours
from truepost.analytic.spectrum import Spectrum
from truepost.arrays import Array, Matrix, kinds_of
from truepost.model import Model
from truepost.model.parts import Noise
from truepost.spec import Rows


@dataclass(frozen=True, eq=False)
class RowByRow(Products):
    """`by_kind` holds the rows' products, added up by kind.

    `examples` holds one row of each kind, and `neighbours` any row before each of those. They have
    one side under correlated noise and otherwise none, so a loop over them runs at most once.
    """

    noise: Noise
    by_kind: SumByKind
    examples: Rows
    neighbours: Neighbours

    @classmethod
    def of(
        cls, layout: Layout, spectrum: Spectrum, guess: Array, model: Model, rows: Rows, z: Matrix
    ) -> Self:
        """The `rows` have one response, and `z` holds the columns of their groups."""
        neighbours = Neighbours.among(rows, model.correlation, "before")
        own = model.noise.kinds(rows)
        kinds, first = kinds_of(np.hstack([own, *own[neighbours.positions], neighbours.gaps.T]))

        table = _ordinary_columns(spectrum, guess, rows, neighbours)
        if len(effects := layout.order[: -table.shape[1]] - layout.size):
            z = sparse.csr_array(z[:, effects] * np.sqrt(rows.weights)[:, None])
            for before in neighbours.positions:
                z = sparse.vstack([z - z[before], z[before]])
            table = sparse.hstack([z, sparse.csr_array(table)], "csr")
        by_kind = SumByKind(table, kinds, layout)
        return cls(layout, guess, 0.0, model.noise, by_kind, rows[first], neighbours[first])

    @property
    def work(self) -> float:
        return self.by_kind.work + 30 * len(self.examples) * (1 + 2 * len(self.neighbours.gaps))

    @property
    def width(self) -> int:
        return self.by_kind.width

    def at(self, point: Point) -> Formed:
        """Whiten each kind of row at each θ, and add up the products.

        A row with a neighbour is stored as r − r′ and r′, so the module's formula becomes

            whitened = (1·(r − r′) + (1 − φ s/s′)·r′) / √(s² (1 − φ²))

        `factors` holds the multipliers of the stored rows, and `variances` what is under the root.
        """
        variances = self._variances(point, self.examples)
        factors = np.ones((1, *variances.shape))
        for before in self.neighbours.rows:
            (phi,), left = self.neighbours.coefficients(point.rho)  # left is 1 − φ²
            of_before = 1 - phi * np.sqrt(variances / self._variances(point, before))
            factors, variances = np.stack([factors[0], of_before]), variances * left
        entries = self.by_kind(factors[:, None] * (factors / variances))
        return Formed(entries, 0.0, np.log(variances) @ self.by_kind.counts)

    def _variances(self, point: Point, rows: Rows) -> Array:
        """The (K, rows) variances of rows that have been multiplied by their weights' roots."""
        return rows.weights * self.noise.at(point.noise, rows)


def _ordinary_columns(
    spectrum: Spectrum, guess: Array, rows: Rows, neighbours: Neighbours
) -> Array:
    """The weighted rows of the weights' coordinates, and of y less the fit at the `guess`.

    With neighbours, each row is its step from the one before, and those follow below. A step keeps
    the digits that would cancel as φ nears 1.
    """
    own = spectrum.coordinates
    # What the rows cannot see holds only rounding, which a large prior sd would magnify.
    change = np.column_stack([own.matrix * (spectrum.singular_values > 0), -own.values(guess)])
    table = np.empty((1 + len(neighbours.gaps), len(rows), change.shape[1]))
    np.matmul(rows.design, change, out=table[0])
    table[0, :, -1] += rows.response[:, 0]
    if rows.weighted:
        table[0] *= np.sqrt(rows.weights)[:, None]
    for before in neighbours.positions:
        table[0].take(before, axis=0, out=table[1], mode="clip")  # This mode needs no buffer.
        table[0] -= table[1]
    return table.reshape(-1, change.shape[1])
