"""The weights in coordinates where the regression falls apart into problems of one weight each.

Write a block's weights as mean + T·v, so that v has the prior N(0, s²I), and take the SVD
R·T = U diag(d) Vᵀ of the summary. In u = Vᵀv, with z the response rotated by Uᵀ,

    ‖y − Φw‖² = residual + Σⱼ (zⱼ − dⱼuⱼ)²

and the prior is unchanged. Each uⱼ then has precision λⱼ = dⱼ²/σ² + 1/s² and mean dⱼzⱼ / (σ²λⱼ).
This is Σ⁻¹ = αI + βΦᵀΦ and μ = βΣΦᵀy (Bishop 3.53, 3.54) at O(M) for each σ and s.

Weights with a flat prior are first regressed out of the others, as centring does an intercept. So
they and the largest block are diagonal together. Any other blocks keep columns that are not.
"""

from dataclasses import dataclass, replace
from typing import NamedTuple, Self

import numpy as np
from scipy import linalg

from truepost.analytic.refusals import require_settled
from truepost.arrays import Array
from truepost.model import Model
from truepost.model.units import Units
from truepost.posterior.gaussians import Coordinates
from truepost.summaries.factorise import svd
from truepost.summaries.summary import Summary


@dataclass(frozen=True, eq=False)
class Spectrum:
    """One response's regression in the coordinates u, of which the `flat` ones come first.

    Coordinate j belongs to the prior `owners[j]`. The columns of the first `diagonal` coordinates
    are diag(d), and `others` holds the rest. They have as many rows as the `projections` z.
    `with_groups` holds the groups' cross-products with all those columns and with y.

    A perfect fit would drive a learned σ to 0. So there the `residual`, and the `noise_unit` of σ's
    prior, are set at the level of rounding, which stops it.
    """

    coordinates: Coordinates
    owners: np.ndarray
    singular_values: Array
    others: Array
    projections: Array
    residual: float
    with_groups: Array | None
    flat: int
    rank: int
    fits_perfectly: bool
    noise_unit: float

    @property
    def diagonal(self) -> int:
        return len(self.owners) - self.others.shape[1]

    @property
    def columns(self) -> Array:
        """All the coordinates' columns, as one matrix."""
        leading = np.eye(len(self.others), self.diagonal) * self.singular_values[: self.diagonal]
        return np.hstack([leading, self.others])

    @classmethod
    def of(cls, model: Model, units: Units, summary: Summary) -> tuple[Self, ...]:
        """Make one for each output. The `units` may come from more rows than the `summary` has."""
        data = units if summary is units.summary else replace(units, summary=summary)
        # A flat intercept takes up the columns' means, so it is set aside and the others are
        # centred. `aside` counts such columns: 1 or 0.
        size, aside = len(model.features.names), int(model.has_flat_intercept)
        whole = data.least_squares(range(aside, size), centred=bool(aside))
        rounding, rank = data.rounding(bool(aside)), min(aside + len(whole.matrix), summary.rows)
        if rank < size:
            require_settled(model, data)
        table = np.pad(np.hstack([whole.matrix, whole.targets]), ((aside, 0), (aside, 0)))
        table[:aside, :aside] = np.sqrt(summary.total_weight)

        # `turn` rotates the rows so that the flat columns are a triangle in the first few. The rows
        # below hold what those columns cannot explain, which is all that the other priors meet.
        flat = np.flatnonzero(model.is_flat)
        turn, triangle = np.linalg.qr(table[:, flat], mode="complete")
        design, response = np.hsplit(turn.T @ table, [size])
        blocks = _Blocks.of(model, units, design[len(flat) :], rounding[:size])
        response = response - (design @ blocks.mean)[:, None]

        top = slice(len(flat))
        basis = _Basis.of(blocks, flat, triangle[top], design[top], response[top])
        values = np.append(np.abs(np.diag(triangle)), blocks.values)
        with_groups = basis.products_with_groups(summary, aside, values > 0)
        origins, matrix, dual = basis.uncentred(summary.means) if aside else basis

        rows = ((len(flat), max(blocks.diagonal - len(blocks.turn), 0)), (0, 0))
        projections = np.pad(blocks.turn.T @ response[len(flat) :], rows)
        floors, is_left = np.square(rounding[size:]), summary.rows > rank
        perfect = (whole.residuals <= floors) & is_left
        return tuple(
            cls(
                coordinates=Coordinates(origins[k], matrix, dual),
                owners=np.append(model.owners[flat], blocks.owners),
                singular_values=values,
                others=np.pad(blocks.others, rows),
                projections=projections[:, k],
                residual=float(max(whole.residuals[k], floors[k])) if is_left else 0.0,
                with_groups=with_groups[k],
                flat=len(flat),
                rank=rank,
                fits_perfectly=bool(perfect[k]),
                noise_unit=float(rounding[size + k] if perfect[k] else units.noise_unit[k]),
            )
            for k in range(len(origins))
        )


class _Blocks(NamedTuple):
    """The proper priors, the largest first, each along its own singular vectors.

    `turn` rotates the rows so that the first block, of `diagonal` columns, is diagonal.
    """

    mean: Array
    directions: Array
    owners: np.ndarray
    values: Array
    turn: Array
    diagonal: int
    others: Array

    @classmethod
    def of(cls, model: Model, units: Units, design: Array, rounding: Array) -> "_Blocks":
        proper = [(k, p) for k, p in enumerate(model.weight_priors) if p.columns and not p.is_flat]
        proper.sort(key=lambda each: -len(each[1].columns))
        size, turn = design.shape[1], np.eye(len(design))
        mean, directions, owners, values = np.zeros(size), [np.empty((size, 0))], [], []
        for position, (owner, prior) in enumerate(proper):
            span, is_latent = prior.span(units), model.is_latent[list(prior.columns)]
            left, lengths, right = svd(design @ span.directions, is_latent)
            lengths = np.pad(lengths, (0, len(right) - len(lengths)))
            turned = span.directions @ right
            if len(proper) > 1:  # The rank of all the columns says nothing of this block's.
                lengths[lengths <= np.linalg.norm(rounding[:, None] * turned, axis=0)] = 0
            mean = mean + span.mean
            if position == 0:  # Only the largest block is made diagonal.
                turn = left
            directions.append(turned)
            owners += [owner] * len(right)
            values += lengths.tolist()
        diagonal, whole = len(proper[0][1].columns) if proper else 0, np.hstack(directions)
        others = turn.T @ (design @ whole[:, diagonal:]) * (np.array(values[diagonal:]) > 0)
        return cls(mean, whole, np.array(owners, int), np.array(values), turn, diagonal, others)


class _Basis(NamedTuple):
    """Each output's weights are its row of the `origins` + `matrix` @ u.

    `dual` is the inverse of that matrix. Each change of coordinates is made to both, since
    inverting the end result would lose digits.
    """

    origins: Array
    matrix: Array
    dual: Array

    @classmethod
    def of(
        cls, blocks: _Blocks, flat: np.ndarray, triangle: Array, design: Array, response: Array
    ) -> Self:
        """Let the `flat` weights follow the others, and stay at their least squares given those.

        The arrays hold the first few rows, in which the flat columns are the `triangle`.
        """
        size, count, lengths = design.shape[1], len(flat), np.diag(triangle)
        matrix = np.hstack([np.eye(size)[:, flat], blocks.directions])
        dual, explained = np.linalg.inv(matrix.T).T, design @ matrix
        dual[:count] = explained @ dual / lengths[:, None]
        # `follow` holds the flat weights for a unit of each coordinate, and then for each response.
        targets = np.hstack([np.diag(lengths), -explained[:, count:], response])
        follow = linalg.solve_triangular(triangle, targets)
        matrix[flat, :count] = 0
        matrix[flat] += follow[:, :size]
        origins = np.tile(blocks.mean, (response.shape[1], 1))
        origins[:, flat] += follow[:, size:].T
        return cls(origins, matrix, dual)

    def products_with_groups(
        self, summary: Summary, aside: int, is_seen: np.ndarray
    ) -> list[Array | None]:
        """For each output, give any groups' cross-products with u's columns and with y."""
        if summary.levels is None:
            return [None] * len(self.origins)
        sums, size = summary.with_groups(bool(aside)), len(self.matrix)
        sums[:, :aside] = summary.levels.ordinary[:, :aside]
        shared = sums[:, :size] @ self.matrix * is_seen
        of_y = sums[:, size:].T - self.origins @ sums[:, :size].T
        return [np.column_stack([shared, each]) for each in of_y]

    def uncentred(self, means: Array) -> Self:
        """Go back, in place, from the height at the row of the `means` to the intercept."""
        centre, levels = np.split(means, [len(self.matrix)])
        self.origins[:, 0] += levels - self.origins[:, 1:] @ centre[1:]
        self.matrix[0] -= centre[1:] @ self.matrix[1:]
        self.dual[:, 1:] += np.outer(self.dual[:, 0], centre[1:])
        return self
