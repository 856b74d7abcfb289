"""The values that a posterior reports as Gaussian given the scalars: the block, and maps of it."""

from collections.abc import Iterator
from functools import partial

import numpy as np
from scipy import sparse

from truepost.arrays import Array, summing
from truepost.graph.evaluation import split
from truepost.graph.expressions import Expression
from truepost.graph.forms import Algebra, stack
from truepost.graph.limits import (
    MOST_HELD_MOMENTS,
    MOST_MOMENTS,
    MOST_REPORTED_VALUES,
    MOST_SHARED_VALUES,
    UnsupportedModel,
)
from truepost.graph.reading import require_no_vast_matrix
from truepost.graph.rules import obstacle_to_affine
from truepost.graph.system import RowMaker, System
from truepost.posterior.gaussians import Gaussians, Piece

# A Deterministic may have this many terms in the levels, or else four for each of its values.
_MOST_TERMS = 1_000_000


def choose_reported(system: System, nodes: int) -> tuple[dict[str, Expression], dict[str, str]]:
    """Choose the Gaussian variables and exact Deterministics, and say why others are left out."""
    reading = system.reading
    reported = {name: reading.unknowns[name].value for name in system.block}
    with_levels = min(system.size + 2 * len(system.layout.levels), MOST_HELD_MOMENTS // nodes)
    room = max(min(MOST_REPORTED_VALUES, MOST_MOMENTS // nodes), with_levels) - system.size
    exact, omitted = {}, {}
    for deterministic in reading.model.deterministics:
        name = str(deterministic.name)
        try:
            if system.size > MOST_SHARED_VALUES:
                require_no_vast_matrix([deterministic])
            exact[name] = reading.translate(deterministic, name)
        except UnsupportedModel as error:
            omitted[name] = str(error).rstrip(".")
    for name in sorted(exact, key=lambda name: exact[name].size):
        if obstacle := obstacle_to_affine([exact[name]], frozenset(system.block), "it"):
            omitted[name] = obstacle.reason
        elif exact[name].size > max(room, 20):
            omitted[name] = f"its {exact[name].size:,} values are too many"
        elif _has_too_many_terms(exact[name], system):
            omitted[name] = "each of its values depends on too many others"
        else:
            room -= exact[name].size
    return reported | {name: each for name, each in exact.items() if name not in omitted}, omitted


def _has_too_many_terms(value: Expression, system: System) -> bool:
    """Tell whether a value is too dense, as when thousands of levels are centred on their mean."""
    if not len(system.layout.levels):
        return False
    try:
        form = Algebra(system.block)(value)
    except UnsupportedModel:
        return True
    terms = np.count_nonzero((system.layout.of_keys(form.keys) >= 0)[form.matrix.indices])
    return bool(terms > max(_MOST_TERMS, 4 * value.size))


class Reported:
    """The Gaussians of the reported values T(s)·x + t(s), given the scalars s."""

    def __init__(self, system: System, values: list[Expression]) -> None:
        algebra, layout = Algebra(system.block), system.layout
        form = stack([algebra(each) for each in values])
        rows, keys, weights = form.entries()
        levels, count = layout.of_keys(keys), max(len(layout.levels), 1)
        own = levels >= 0
        # T has a sparse part, with an entry for each value and each level in it.
        pairs, entry = np.unique(rows[own] * count + levels[own], return_inverse=True)
        self._rows, self._levels = np.divmod(pairs, count)
        terms = weights[own], (entry, keys[own] // algebra.width)
        self._entries = sparse.csr_array(terms, shape=(len(pairs), algebra.count))
        self._by_row = summing(self._rows, len(form))
        # In the rest, most values are simply elements of x, which need no multiplication.
        alone = np.diff(form.matrix.indptr)[rows] == 1
        plain = ~own & alone & (keys < system.size) & (weights == 1)
        self._plain, self._positions = rows[plain], layout.column[keys[plain]] - 1
        self._mapped = np.unique(rows[~own & ~plain])
        self._system, self._matrix = system, RowMaker(form.take(self._mapped), algebra, layout)
        self._coefficients, width = algebra.evaluator()
        self._size, self._width = len(form), width + (2 * len(form) + len(pairs)) * layout.width

    def given(self, scalars: Array) -> Gaussians:
        """Give the Gaussians at (K, S) values of the scalars. They are solved only when needed."""
        shared, source = len(self._system.layout.shared), partial(self._pieces, scalars)
        return Gaussians(len(scalars), self._size, shared, source, self._rows, self._levels)

    def _pieces(self, scalars: Array, chosen: np.ndarray) -> Iterator[Piece]:
        """Solve at the `chosen` values of the scalars, a few at a time, and map x to the values."""
        scalars = scalars[chosen]
        for part, solved, _ in self._system.solved(scalars, self._width):
            (mean, root), count = solved.shared.gaussians(), len(solved.squares)
            centres, loadings, sds = solved.levels(mean, root)
            with np.errstate(all="ignore"):
                coefficients = self._coefficients(split(self._system.scalars, scalars[part]), count)
                entries = coefficients @ self._entries.T
                means = (entries * centres[:, self._levels]) @ self._by_row.T
                roots = np.zeros((count, self._size, mean.shape[1]))
                for k in range(count if len(self._rows) else 0):
                    roots[k] = self._by_row @ (entries[k, :, None] * loadings[k, self._levels])
                means[:, self._plain] = mean[:, self._positions]
                roots[:, self._plain] = root[:, self._positions]
                maps = self._matrix(coefficients)[..., 1:]
                means[:, self._mapped] += (maps[..., :-1] @ mean[..., None])[..., 0] + maps[..., -1]
                roots[:, self._mapped] += maps[..., :-1] @ root
                entries = entries * sds[:, self._levels]
            yield Piece(means, roots, entries)
