"""What the fixed rows allow before any scalar has a value: finding levels, and fewer rows.

Levels are Gaussian values of which no row touches two, as with the intercepts of many groups.
The other values are shared. Both are read from which terms there are, never from their sizes.
"""

import numpy as np
from scipy import sparse

from truepost.arrays import blocks
from truepost.graph.forms import Form, Indices, stack
from truepost.graph.levels import Merger
from truepost.graph.limits import MOST_SHARED_VALUES

# With fewer levels than this, the dense problem is as quick.
FEWEST_LEVELS = 32


class LevelLayout:
    """The positions in x of the `levels` and of the `shared` values.

    For each position, and then for the constant 1, `level` is its level or −1, and `column` is its
    place in a row [a | B | b].
    """

    def __init__(self, size: int, levels: Indices) -> None:
        self.levels, self.shared = levels, np.setdiff1d(np.arange(size), levels)
        self.width = len(self.shared) + 2
        self.level, self.column = np.full(size + 1, -1), np.zeros(size + 1, dtype=int)
        self.level[levels] = np.arange(len(levels))
        self.column[np.append(self.shared, size)] = np.arange(1, self.width)

    def of_keys(self, keys: Indices) -> Indices:
        """Give the level in each of a form's keys, or −1."""
        return self.level[keys % len(self.level)]

    def of_rows(self, form: Form) -> Indices:
        """Give the level that each row touches, or −1."""
        found, own = np.full(len(form), -1), np.flatnonzero(self.of_keys(form.keys) >= 0)
        table = form.matrix[:, own].tocoo()
        found[table.row] = self.of_keys(form.keys[own])[table.col]
        return found


def choose_layout(form: Form, eligible: np.ndarray) -> LevelLayout:
    """Take as levels, of the `eligible` positions, first those that meet the fewest others."""
    size, levels = len(eligible), []
    if eligible.sum() >= FEWEST_LEVELS:
        rows, keys, _ = form.entries()
        places = rows, keys % (size + 1)
        touches = sparse.csc_array((np.ones(len(rows), bool), places), (len(form), size + 1))
        meetings = np.bincount(touches.indices, minlength=len(form)).astype(float) @ touches
        taken = np.zeros(len(form), dtype=bool)
        for position in np.argsort(meetings[:size], kind="stable"):
            own = touches.indices[touches.indptr[position] : touches.indptr[position + 1]]
            if eligible[position] and len(own) and not taken[own].any():
                taken[own] = True
                levels.append(position)
    # Merging fills the shared columns in, which pays only if those are the fewer by far.
    pays = len(levels) >= max(FEWEST_LEVELS, 2 * size / 3) or size > MOST_SHARED_VALUES
    return LevelLayout(size, np.sort(np.array(levels if pays else [], dtype=int)))


def compress(form: Form, sds: Indices, layout: LevelLayout) -> tuple[Form, Indices]:
    """Make fewer rows with the same sum of squares, and the label of each one's sd.

    Rows that share an sd, and have no level, are replaced by their R factor.
    """
    form = _merged(form, sds, layout) if len(layout.levels) else form
    forms, labels, plain = [], [], layout.of_rows(form) < 0
    kept = np.ones(len(form), dtype=bool)
    for sd in np.flatnonzero(np.bincount(sds[plain]) > 16):
        rows = np.flatnonzero(plain & (sds == sd))
        part = form.take(rows)
        width = len(part.keys)
        if len(rows) < 1.5 * width or width > 4000:
            continue
        factor = np.zeros((0, width))
        for some in blocks(len(rows), min(width, 250)):
            factor = np.linalg.qr(np.vstack([factor, part.matrix[some].toarray()]), mode="r")
        forms.append(Form(sparse.csr_array(factor), part.keys))
        labels.append(np.full(len(factor), sd))
        kept[rows] = False
    return stack([form.take(np.flatnonzero(kept)), *forms]), np.concatenate([sds[kept], *labels])


def _merged(form: Form, sds: Indices, layout: LevelLayout) -> Form:
    """Rotate the rows that share an sd, a level and its coefficient, so that one has the level."""
    size, (rows, keys, values) = len(form), form.entries()
    own = layout.of_keys(keys) >= 0
    own &= np.bincount(rows[own], minlength=size)[rows] == 1
    labels, column, key = np.full(size, -1), np.zeros(size), np.zeros(size, dtype=np.int64)
    pairs = sds[rows[own]] * len(form.keys) + np.searchsorted(form.keys, keys[own])
    labels[rows[own]] = np.unique(pairs, return_inverse=True)[1]
    column[rows[own]], key[rows[own]] = values[own], keys[own]

    merger = Merger(labels)
    rotation, heads = merger.rotation(column), merger.heads
    others = Form.of(size, rows[~own], keys[~own], values[~own])
    others = others.mix(size, rotation.row, rotation.col, rotation.data)
    levels = Form.of(size, heads, key[heads], np.ravel(rotation @ column)[heads])
    return stack([others, levels]).mix(size, np.tile(np.arange(size), 2), np.arange(2 * size))
