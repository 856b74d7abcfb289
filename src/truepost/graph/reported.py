"""The values that a posterior reports as Gaussian given the scalars: the block, and maps of it."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from truepost.arrays import Array
from truepost.graph.expressions import Expression
from truepost.graph.forms import Algebra, stack
from truepost.graph.limits import MOST_MOMENTS, MOST_REPORTED_VALUES, UnsupportedModel
from truepost.graph.reading import Reading
from truepost.graph.rules import obstacle_to_affine
from truepost.graph.system import Matrix, System
from truepost.posterior.gaussians import DenseGaussians


def choose_reported(
    reading: Reading, system: System, nodes: int
) -> tuple[dict[str, Expression], dict[str, str]]:
    """The Gaussian variables and the exact Deterministics, and why each other one is left out."""
    reported = {name: reading.unknowns[name].value for name in system.block}
    room = min(MOST_REPORTED_VALUES, MOST_MOMENTS // nodes) - system.size
    exact, omitted = {}, {}
    for deterministic in reading.model.deterministics:
        name = str(deterministic.name)
        try:
            exact[name] = reading.translate(deterministic, name)
        except UnsupportedModel as error:
            omitted[name] = str(error).rstrip(".")
    for name in sorted(exact, key=lambda name: exact[name].size):
        if obstacle := obstacle_to_affine([exact[name]], frozenset(system.block), "it"):
            omitted[name] = obstacle.reason
        elif exact[name].size > max(room, 20):
            omitted[name] = f"its {exact[name].size:,} values are too many"
        else:
            room -= exact[name].size
    return reported | {name: each for name, each in exact.items() if name not in omitted}, omitted


class Reported:
    """The `Conditional` of a graph: the reported values T(s)·x + t(s), given the scalars s."""

    def __init__(
        self, system: System, values: list[Expression], nodes: Array | None = None
    ) -> None:
        algebra = Algebra(system.block)
        form = stack([algebra(each) for each in [Expression(np.zeros(0)), *values]])
        # Most values are simply elements of x, which need no multiplication.
        rows, keys, weights = form.entries()
        plain = (np.diff(form.matrix.indptr)[rows] == 1) & (keys < system.size) & (weights == 1)
        self._plain, self._positions = rows[plain], keys[plain]
        self._mapped = np.setdiff1d(np.arange(len(form)), self._plain)
        self._system, self._matrix = system, Matrix(form.take(self._mapped), algebra)
        self._coefficients, width = algebra.evaluator()
        self._size, self._width = len(form), width + 2 * len(form) * algebra.width
        # The moments at the nodes are costly, so every user shares them.
        self._nodes, self._at_nodes = nodes, None if nodes is None else self._given(nodes)

    def log_density(self, scalars: Array) -> Array:
        return self._system.log_density(scalars)

    def given(self, scalars: Array) -> DenseGaussians:
        return (scalars is self._nodes and self._at_nodes) or self._given(scalars)

    def _given(self, scalars: Array) -> DenseGaussians:
        return DenseGaussians(len(scalars), self._size, partial(self._pieces, scalars))

    def _pieces(self, scalars: Array, chosen: np.ndarray) -> Iterator[tuple[Array, Array]]:
        scalars = scalars[chosen]
        for part, solved, _ in self._system.solved(scalars, self._width):
            (mean, root), count = solved.gaussians(), len(solved.squares)
            means, roots = np.empty((count, self._size)), np.empty((count, self._size, len(root.T)))
            means[:, self._plain] = mean[:, self._positions]
            roots[:, self._plain] = root[:, self._positions]
            with np.errstate(all="ignore"):
                maps = self._matrix(self._coefficients(self._system.named(scalars[part]), count))
                means[:, self._mapped] = (maps[..., :-1] @ mean[..., None])[..., 0] + maps[..., -1]
                roots[:, self._mapped] = maps[..., :-1] @ root
            yield means, roots
