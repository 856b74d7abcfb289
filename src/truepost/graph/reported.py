"""The values that a posterior reports as Gaussian given θ: the block, and affine maps of it."""

from collections.abc import Iterator, Mapping
from functools import partial

import numpy as np
from scipy import sparse

from truepost.arrays import Array, summing
from truepost.graph import limits
from truepost.graph.block import require_no_vast_matrix
from truepost.graph.evaluation import split
from truepost.graph.expressions import Expression
from truepost.graph.forms import Algebra
from truepost.graph.rules import obstacle_to_affine
from truepost.graph.system import RowMaker, System
from truepost.posterior.gaussians import Gaussians, Piece

# A Deterministic may have this many terms in the levels, or else four for each of its values.
_MOST_TERMS = 1_000_000


def choose_reported(system: System, nodes: int) -> tuple[dict[str, Expression], dict[str, str]]:
    """Choose the Gaussian variables and exact Deterministics, and say why others are left out."""
    model, exact, omitted = system.graph.model, {}, {}
    for each in model.deterministics:
        try:
            if system.size > limits.MOST_SHARED_VALUES:
                require_no_vast_matrix([each])
            value = system.translate(each, each.name)
            if obstacle := obstacle_to_affine([value], frozenset(system.block), "it"):
                omitted[each.name] = obstacle.reason
            else:
                exact[each.name] = value
        except limits.UnsupportedModel as error:
            omitted[each.name] = str(error).rstrip(".")
    with_levels = min(system.size + 2 * len(system.levels), limits.MOST_HELD_MOMENTS // nodes)
    room = max(room_for(nodes), with_levels) - system.size
    for name, value in sorted(exact.items(), key=lambda pair: pair[1].size):
        if value.size > max(room, 20):
            omitted[name] = f"its {value.size:,} values are too many"
        elif len(system.levels) and _has_too_many_terms(value, system):
            omitted[name] = "each of its values depends on too many others"
        else:
            room -= value.size
    block = {name: system.translate.known[model[name]] for name in system.block}
    return block | {name: each for name, each in exact.items() if name not in omitted}, omitted


def room_for(nodes: int) -> int:
    """Count the values that a summary has room for, if each needs its moments at so many nodes."""
    return min(limits.MOST_REPORTED_VALUES, limits.MOST_MOMENTS // nodes)


def _has_too_many_terms(value: Expression, system: System) -> bool:
    """Tell whether a value is too dense, as when thousands of levels are centred on their mean."""
    algebra = Algebra(system.block)
    try:
        columns = algebra.form(value).indices
    except limits.UnsupportedModel:
        return True
    terms = np.count_nonzero(system.level[algebra.positions][columns] >= 0)
    return bool(terms > max(_MOST_TERMS, 4 * value.size))


class Reported:
    """The Gaussians of some named values T(θ)·x + t(θ), given θ."""

    def __init__(self, system: System, values: Mapping[str, Expression]) -> None:
        self.variables = system.graph.variables({name: x.shape for name, x in values.items()})
        self._system, self._algebra = system, Algebra(system.block)
        form = self._algebra.stack(map(self._algebra.form, values.values()))
        self._size, terms, count = form.shape[0], form.tocoo(), max(len(system.levels), 1)
        # A value may have several levels, so T has an entry for each value and each level in it.
        levels = system.level[self._algebra.positions[terms.col]]
        own = levels >= 0
        pairs = terms.row[own].astype(np.int64) * count + levels[own]
        pairs, entry = np.unique(pairs, return_inverse=True)
        self._rows, self._levels = np.divmod(pairs, count)
        shape = len(pairs), form.shape[1]
        self._entries = sparse.csr_array((terms.data[own], (entry, terms.col[own])), shape=shape)
        # Many values are simply shared elements of x, which need no multiplication.
        alone = np.diff(form.indptr)[terms.row] == 1
        plain = alone & ~own & (terms.col < system.size) & (terms.data == 1)
        self._plain, self._places = terms.row[plain], system.column[terms.col[plain]] - 1
        self._mapped = np.setdiff1d(np.arange(self._size), self._plain)
        self._dense = RowMaker(form[self._mapped], self._algebra, system.column)

    def given(self, theta: Array) -> Gaussians:
        """Give the Gaussians at (K, S) values of θ. They are solved only when they are needed."""
        shared, source = len(self._system.shared), partial(self._pieces, theta)
        return Gaussians(len(theta), self._size, shared, source, self._rows, self._levels)

    def _pieces(self, theta: Array, chosen: np.ndarray) -> Iterator[Piece]:
        """Solve at the `chosen` values of θ, a few at a time, and map x to the values.

        Each array of maps has a last axis for [η, 1], where η are the shared values' normals.
        """
        system, theta, by_row = self._system, theta[chosen], summing(self._rows, self._size)
        width = self._dense.width + (2 * self._size + len(self._rows)) * (len(system.shared) + 2)
        for part, heads, solved, _ in system.solved(theta, width):
            with np.errstate(all="ignore"):
                named, shared = split(system.scalars, theta[part]), solved.gaussians()
                coefficients = self._algebra.coefficients(named, len(heads))
                values = np.empty((len(heads), self._size, shared.shape[-1]))
                values[:, self._plain] = shared[:, self._places]
                values[:, self._mapped] = _of_shared(self._dense(coefficients), shared)
                # A level's row says that a·u + B·v + b is a standard normal.
                entries = coefficients @ self._entries.T / heads[:, self._levels, 0]
                levels = _of_shared(heads, shared)
                for k in range(len(heads) if len(self._rows) else 0):
                    values[k] -= by_row @ (entries[k, :, None] * levels[k, self._levels])
            entries *= np.sign(heads[:, self._levels, 0])
            yield Piece(values[..., -1], values[..., :-1], entries)


def _of_shared(rows: Array, shared: Array) -> Array:
    """Give B·v + b, for rows [a | B | b], as maps from [η, 1]. `shared` has those maps for v."""
    maps = rows[..., 1:-1] @ shared
    maps[..., -1] += rows[..., -1]
    return maps
