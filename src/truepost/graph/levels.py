"""Least squares in which most unknowns are levels: values of which no row touches two.

Such are the intercepts of many groups, and the other values are shared. Both are read from which
terms there are, never from their sizes.

A row is [a | B | b], for a·u + B·v + b, where u is the row's level, if it has one, and v are the
shared values. Givens rotations merge each level's rows, in pairs, into one. What they leave has no
level, and is solved as any dense problem is. With no levels, that is all there is to do.

A rotation takes from each row in proportion to the other's a, so a light row keeps its digits
beside one that outweighs it by 1e20, whichever comes first. Nothing is squared.
"""

import numpy as np
from scipy import sparse

from truepost.arrays import Array, blocks, summing
from truepost.graph.forms import Form, Indices
from truepost.graph.limits import MOST_SHARED_VALUES

# With fewer levels than this, the dense problem is as quick.
FEWEST_LEVELS = 32


class Merger:
    """The plan for merging rows by their labels, which are 0 to L − 1, or −1 for a row with none.

    In each round, every row in `second` is merged into its partner in `first`. `heads` are the L
    rows that remain.
    """

    def __init__(self, labels: Indices) -> None:
        self.labels, self.unlabelled = labels, np.flatnonzero(labels < 0)
        self.rounds: list[tuple[Indices, Indices]] = []
        rows = np.argsort(labels, kind="stable")[len(self.unlabelled) :]
        rank = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
        while len(odd := np.flatnonzero(rank % 2)):
            self.rounds.append((rows[odd - 1], rows[odd]))
            rows, rank = rows[rank % 2 == 0], rank[rank % 2 == 0] // 2
        self.heads = rows

    def merge(self, problems: Array) -> tuple[Array, Array]:
        """Merge (K, rows, 1 + D + 1) problems in place. Give the L heads, and the [B | b] left."""
        if not len(self.heads):
            return problems[:, :0], problems[..., 1:]
        left = [problems[:, self.unlabelled, 1:]]
        for first, second in self.rounds:
            one, other = problems.take(first, axis=1), problems.take(second, axis=1)
            cos, sin, _ = _givens(one[..., :1], other[..., :1])
            problems[:, first] = cos * one + sin * other
            left.append((cos * other - sin * one)[..., 1:])
        return problems.take(self.heads, axis=1), np.concatenate(left, axis=1)


def choose_levels(form: Form, positions: Indices, eligible: np.ndarray) -> Indices:
    """Take as levels, of the `eligible` positions in x, first those that meet the fewest others.

    `positions` has the position of each of the form's columns.
    """
    size, count, levels = len(eligible), form.shape[0], []
    if eligible.sum() >= FEWEST_LEVELS:
        terms = form.tocoo()
        places = terms.row, positions[terms.col]
        touches = sparse.csc_array((np.ones(terms.nnz, bool), places), (count, size + 1))
        meetings = np.bincount(touches.indices, minlength=count).astype(float) @ touches
        taken = np.zeros(count, dtype=bool)
        for position in np.argsort(meetings[:size], kind="stable"):
            own = touches.indices[touches.indptr[position] : touches.indptr[position + 1]]
            if eligible[position] and len(own) and not taken[own].any():
                taken[own] = True
                levels.append(position)
    # Merging fills the shared columns in, which pays only if those are the fewer by far.
    pays = len(levels) >= max(FEWEST_LEVELS, 2 * size / 3) or size > MOST_SHARED_VALUES
    return np.sort(np.array(levels if pays else [], dtype=int))


def level_of_rows(form: Form, level_of_column: Indices) -> Indices:
    """Give the level that each row touches, or −1."""
    found, own = np.full(form.shape[0], -1), np.flatnonzero(level_of_column >= 0)
    terms = form[:, own].tocoo()
    found[terms.row] = level_of_column[own[terms.col]]
    return found


def compress(form: Form, sds: Indices, level_of_column: Indices) -> tuple[Form, Indices]:
    """Make fewer rows with the same sum of squares at every θ, and the label of each one's sd.

    Rows that share an sd, and have no level, are replaced by their R factor.
    """
    form = _merged(form, sds, level_of_column >= 0) if (level_of_column >= 0).any() else form
    forms, labels, plain = [], [], level_of_rows(form, level_of_column) < 0
    kept = np.ones(len(sds), dtype=bool)
    for sd in np.flatnonzero(np.bincount(sds[plain]) > 16):
        part = form[rows := np.flatnonzero(plain & (sds == sd))]
        used = np.flatnonzero(np.bincount(part.indices))
        if len(rows) < 1.5 * len(used) or len(used) > 4000:
            continue
        factor = np.zeros((0, len(used)))
        for some in blocks(len(rows), min(len(used), 250)):
            factor = np.linalg.qr(np.vstack([factor, part[some][:, used].toarray()]), mode="r")
        forms.append(sparse.csr_array(factor) @ summing(used, form.shape[1]).T)
        labels.append(np.full(len(factor), sd))
        kept[rows] = False
    return sparse.vstack([form[kept], *forms], format="csr"), np.concatenate([sds[kept], *labels])


def _merged(form: Form, sds: Indices, is_level: np.ndarray) -> Form:
    """Rotate the rows that share an sd and a level's column, so that only one has the level."""
    size, terms = len(sds), form.tocoo()
    own = is_level[terms.col]
    own &= np.bincount(terms.row[own], minlength=size)[terms.row] == 1
    rows, labels, column = terms.row[own], np.full(size, -1), np.zeros(size)
    labels[rows] = np.unique(sds[rows] * len(is_level) + terms.col[own], return_inverse=True)[1]
    column[rows], merger = terms.data[own], Merger(labels)
    for first, second in merger.rounds:
        cos, sin, column[first] = _givens(column[first], column[second])
        diagonal = np.ones(size)
        diagonal[first] = diagonal[second] = cos
        places = np.append(first, second), np.append(second, first)
        across = sparse.csr_array((np.append(sin, -sin), places), shape=(size, size))
        form = (across + sparse.diags_array(diagonal)) @ form
    labels[merger.heads] = -1  # In the other labelled rows, what is left of the level is rounding.
    form.data[is_level[form.indices] & np.repeat(labels >= 0, np.diff(form.indptr))] = 0
    form.eliminate_zeros()
    return form


def _givens(one: Array, other: Array) -> tuple[Array, Array, Array]:
    """Give the cosine and sine that turn (one, other) into (length, 0), and that length."""
    length = np.hypot(one, other)
    empty = length == 0
    return (one + empty) / (length + empty), other / (length + empty), length
