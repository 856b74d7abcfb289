"""The groups' effects, as the unknowns that the algebra solves for.

A user sees all the effects of each level, in the formula's coding. The unknowns leave out an effect
whose sd is held at 0, and have their slopes centred where the prior has them so. They are numbered
by grouping, then by effect, and then by level.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Self

import numpy as np
from scipy import sparse

from truepost.arrays import Array, Matrix
from truepost.model import Model
from truepost.model.group_effects import GroupEffects
from truepost.model.units import Units
from truepost.posterior.gaussians import Coordinates
from truepost.spec import GroupRows
from truepost.summaries.level_sums import LevelSums


@dataclass(frozen=True, eq=False)
class GroupUnknowns:
    """The unknowns of one grouping, which has this `prior` and q of them in each level.

    `to_user` takes a level's q to its effects, and `places` holds their (q, levels) numbers.
    """

    prior: GroupEffects
    to_user: Array
    places: np.ndarray

    @classmethod
    def of_each(cls, model: Model, units: Units, sums: LevelSums) -> Iterator[Self]:
        start = 0
        for f, (prior, ids) in enumerate(zip(model.groupings, sums.ids, strict=True)):
            places = start + np.arange(len(prior.active) * len(ids)).reshape(-1, len(ids))
            start += places.size
            yield cls(prior, prior.to_user(units, f), places)

    def columns(self, rows: GroupRows) -> Array:
        """Give the (rows, q) values that the unknowns of each row's level multiply."""
        return self.prior.grouping.design(rows) @ self.to_user

    def coordinates(self) -> Coordinates:
        """Make the map from all its unknowns to the user's (levels, effects)."""
        to_user, active, count = self.to_user, self.prior.active, self.places.shape[1]
        dual = np.zeros(to_user.T.shape)
        dual[:, active] = np.linalg.inv(to_user[active])
        by_effect = np.arange(len(to_user) * count).reshape(-1, count).T.ravel()
        matrix, dual = (sparse.kron(m, sparse.eye_array(count), "csr") for m in (to_user, dual))
        return Coordinates(np.zeros(len(by_effect)), matrix[by_effect], dual[:, by_effect])


def group_products(groups: Sequence[GroupUnknowns], sums: LevelSums) -> tuple[Matrix, Matrix]:
    """Give the change from the columns of these `sums` to the unknowns', and those ones' products.

    The sums have a constant column for each level, even where the formula has no intercept there.
    """
    columns = []
    for each in groups:
        columns.append(np.pad(each.to_user, ((1 - each.prior.grouping.has_intercept, 0), (0, 0))))
    change = sums.recoding(columns)
    return change, sums.products(change)


def level_blocks(products: Matrix, places: np.ndarray) -> Array:
    """Each level's own (q, q, levels) cross-products, from its effects' (q, levels) places."""
    return np.array([[products[i][:, j].diagonal() for j in places] for i in places])
