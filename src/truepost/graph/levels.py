"""Least squares in which most unknowns are levels: values of which no row touches two.

A row is [a | B | b], for a·u + B·v + b, where u is the row's level, if it has one, and v are the
shared values. Givens rotations merge each level's rows, in pairs, into one. What they leave has no
level, and is solved as any dense problem is. With no levels, that is all there is to do.

A rotation takes from each row in proportion to the other's a, so a light row keeps its digits
beside one that outweighs it by 1e20, whichever comes first. Nothing is squared.
"""

from dataclasses import dataclass

import numpy as np
from scipy import sparse

from truepost.arrays import Array
from truepost.graph.least_squares import Solved, solve


class Merger:
    """The plan for merging rows by their labels, which are 0 to L − 1, or −1 for a row with none.

    In each round, every row in `second` is merged into its partner in `first`. `heads` are the L
    rows that remain.
    """

    def __init__(self, labels: np.ndarray) -> None:
        self.size, self.unlabelled = len(labels), np.flatnonzero(labels < 0)
        self.rounds: list[tuple[np.ndarray, np.ndarray]] = []
        rows = np.argsort(labels, kind="stable")[len(self.unlabelled) :]
        rank = np.arange(len(rows)) - np.searchsorted(labels[rows], labels[rows])
        while len(odd := np.flatnonzero(rank % 2)):
            self.rounds.append((rows[odd - 1], rows[odd]))
            rows, rank = rows[rank % 2 == 0], rank[rank % 2 == 0] // 2
        self.heads = rows

    def rotation(self, column: Array) -> sparse.coo_array:
        """Build the orthogonal matrix that gathers a fixed column of a's into the heads."""
        column, total = column.copy(), sparse.eye_array(self.size, format="csr")
        for first, second in self.rounds:
            cos, sin, column[first] = _givens(column[first], column[second])
            diagonal = np.ones(self.size)
            diagonal[first] = diagonal[second] = cos
            places = np.append(first, second), np.append(second, first)
            across = sparse.csr_array((np.append(sin, -sin), places), shape=total.shape)
            total = (across + sparse.diags_array(diagonal)) @ total
        return sparse.coo_array(total)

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

    def solve(self, problems: Array) -> "SolvedLevels":
        """Merge each level's rows, and solve what is left for the shared values."""
        heads, left = self.merge(problems)
        return SolvedLevels(heads, solve(left))


@dataclass(frozen=True, eq=False)
class SolvedLevels:
    """Each level's (K, L, 1 + D + 1) row, and the solution for the D shared values."""

    heads: Array
    shared: Solved

    @property
    def squares(self) -> Array:
        return self.shared.squares

    @property
    def log_det(self) -> Array:
        return self.shared.log_det + np.log(np.abs(self.heads[..., 0])).sum(axis=1)

    def levels(self, means: Array, roots: Array) -> tuple[Array, Array, Array]:
        """If v = means + roots·η, then u = centres + loadings·η + sds·ε. It returns those three."""
        with np.errstate(all="ignore"):
            inverse = 1 / self.heads[..., 0]
            slopes = self.heads[..., 1:] * -inverse[..., None]
            centres = (slopes[..., :-1] @ means[..., None])[..., 0] + slopes[..., -1]
            return centres, slopes[..., :-1] @ roots, np.abs(inverse)


def _givens(one: Array, other: Array) -> tuple[Array, Array, Array]:
    """Give the cosine and sine that turn (one, other) into (length, 0), and that length."""
    length = np.hypot(one, other)
    empty = length == 0
    return (one + empty) / (length + empty), other / (length + empty), length
