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

from truepost.analytic.layout import Layout
from truepost.analytic.pooled import Pooled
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
    """`examples` holds one row of each kind, and `neighbours` any row before each of those."""

    noise: Noise
    rows: Pooled
    examples: Rows
    neighbours: Neighbours

    @classmethod
    def of(
        cls, layout: Layout, spectrum: Spectrum, anchor: Array, model: Model, rows: Rows, z: Matrix
    ) -> Self:
        """The `rows` have one response, and `z` holds the columns of their groups."""
        own = spectrum.coordinates
        # What the rows cannot see holds only rounding, which a large prior sd would magnify.
        design = rows.design @ own.matrix * (spectrum.singular_values > 0)
        table = np.column_stack([design, rows.response[:, 0] - rows.design @ own.values(anchor)])
        root_weights = np.sqrt(rows.weights)[:, None]
        table = root_weights * table
        if len(effects := layout.order[: -table.shape[1]] - layout.size):
            table = sparse.hstack([z[:, effects] * root_weights, sparse.csr_array(table)], "csr")

        neighbours, keys = (
            Neighbours.among(rows, model.correlation, "before"),
            model.noise.kinds(rows),
        )
        for before, gaps in zip(neighbours.positions, neighbours.gaps, strict=True):
            keys = np.column_stack([keys, keys[before], gaps])
            # The step from the row before keeps the digits that would cancel as φ nears 1.
            pair = [table - table[before], table[before]]
            table = sparse.vstack(pair, "csr") if sparse.issparse(table) else np.vstack(pair)
        kinds, first = kinds_of(keys)
        pooled = Pooled(table, kinds, layout)
        return cls(layout, anchor, 0.0, model.noise, pooled, rows[first], neighbours[first])

    @property
    def work(self) -> float:
        return self.rows.work + 30 * len(self.examples) * (1 + 2 * len(self.neighbours.gaps))

    @property
    def width(self) -> int:
        return self.rows.width

    def at(self, point: Point) -> Formed:
        variances = self._variances(point, self.examples)
        whitening = np.ones((1, *variances.shape))
        for before in self.neighbours.rows:
            (phi,), left = self.neighbours.weights(point.rho)
            kept = 1 - phi * np.sqrt(variances / self._variances(point, before))
            whitening, variances = np.stack([whitening[0], kept]), variances * left
        entries = self.rows(whitening[:, None] * (whitening / variances))
        return Formed(entries, 0.0, np.log(variances) @ self.rows.counts)

    def _variances(self, point: Point, rows: Rows) -> Array:
        """The (K, rows) variances of rows that have been multiplied by their weights' roots."""
        return rows.weights * self.noise.variances(
            self.noise.log_sds(point.noise, rows), rows.weights
        )
