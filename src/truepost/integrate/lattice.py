"""The joint distribution of a few scalars, tabulated on an evenly spaced lattice.

The density is smooth and dies away at the lattice's edges. Sums over such a lattice converge
exponentially, and so does the sinc series through its values, which gives densities and CDFs
between the nodes (Stenger, Numerical Methods Based on Sinc and Analytic Functions, 1993). Adding
up the nodes below a cut would be wrong in the second digit.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from truepost.arrays import Array, blocks
from truepost.posterior.parts import Method, expectation
from truepost.posterior.posterior import GRAINY, Posterior
from truepost.posterior.scale import Scale

# Where a marginal density has fallen this far below its peak, the far tail begins.
_FAR_TAIL = np.exp(-30.0)


@dataclass(frozen=True)
class Axis:
    """Lattice index i stands at the free value centre + reach·sinh(i·step / reach).

    Nodes are `step` apart within `reach` of the centre, and spread out beyond it, so that a long
    tail costs few of them. The table starts at index `first`. `width` is the peak's own sd.
    """

    scale: Scale
    centre: float
    width: float
    reach: float
    step: float
    first: int = 0

    def free(self, index: Array) -> Array:
        return self.centre + self.reach * np.sinh(index * self.step / self.reach)

    def spacing(self, index: Array) -> Array:
        return self.step * np.cosh(index * self.step / self.reach)

    def value(self, index: Array) -> Array:
        return self.scale.constrain(self.free(index))

    def index(self, free: Array) -> Array:
        return self.reach / self.step * np.arcsinh((free - self.centre) / self.reach)


@dataclass(frozen=True, eq=False)
class Lattice:
    """The `Nodes` of a quadrature. With no axes it is one certain node.

    `mass` sums to 1 and has one dimension for each axis. Every second node along each axis is
    enough for sums, and `error` is the relative change in them from leaving the others out.
    Interpolation needs them all.
    """

    axes: tuple[Axis, ...]
    mass: Array
    error: float

    @property
    def method(self) -> Method:
        return "quadrature" if self.axes else "closed form"

    @property
    def effective_size(self) -> float:
        return np.inf

    @property
    def scalars(self) -> tuple[Scale, ...]:
        return tuple(axis.scale for axis in self.axes)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(axis.scale.name for axis in self.axes)

    @property
    def mode(self) -> Array:
        """The most probable values, (S,), judged by the density of their free (log) values."""
        return np.array([axis.value(np.zeros(())) for axis in self.axes])

    @property
    def nodes(self) -> Array:
        return self._rule[0]

    @property
    def weights(self) -> Array:
        return self._rule[1]

    @property
    def far_weights(self) -> Array:
        """The weights of nodes in the far tail of a scale that may be heavy-tailed, else 0."""
        return self._rule[2]

    def expect(self, values: Array) -> Array:
        """Average a (K, ...) function of the nodes. A mean that does not exist is ±inf or NaN."""
        return expectation(self.weights, self.far_weights, values)

    def graininess(self, means: Array, variances: Array, halvings: int = 0) -> Array:
        """Estimate the (S, P) errors that each axis's step leaves in the CDFs of P mixtures.

        Where the (K, P) means move by more than an sd from node to node, the CDF is a staircase.
        The error is that of the trapezoid rule on a Gaussian, after halving the step so often.
        """
        if not self.axes:
            return means[:0]
        number = np.full(np.add(self.mass.shape, 2), -1)
        number[tuple(self._cells.T)] = np.arange(len(self._cells))
        errors = np.zeros((len(self.axes), means.shape[1]))
        for i, step in enumerate(2 * np.eye(len(self.axes), dtype=int)):
            following = number[tuple((self._cells + step).T)]
            here = np.flatnonzero((following >= 0) & (self.weights > 1e-12))
            there = following[here]
            moves = np.square((means[there] - means[here]) / 2**halvings)
            with np.errstate(all="ignore"):
                each = np.exp(-(np.pi**2) * (variances[here] + variances[there]) / moves)
            by_step = np.zeros((self.mass.shape[i], means.shape[1]))
            weighted = np.where(moves > 0, each, 0) * self.weights[here, None]
            np.add.at(by_step, self._cells[here, i], weighted)
            errors[i] = by_step.max(axis=0)
        return errors

    def axes_to_refine(self, posterior: Posterior, most_nodes: int) -> list[int]:
        """List the axes to halve, once for every halving, to make the values' CDFs smooth.

        Values that would need more than `most_nodes` for that are left as they are.
        """
        if posterior.smooth.all():
            return []
        gaussians, grainy = posterior.at_nodes, ~posterior.smooth
        moments = gaussians.means[:, grainy], gaussians.variances[:, grainy]
        affordable = int(np.log2(max(most_nodes / np.count_nonzero(self.mass), 1)))
        needed = sum(self.graininess(*moments, n) >= GRAINY for n in range(affordable + 1))
        needed = np.asarray(needed)[:, (moments[1] > 0).all(axis=0)]
        halvings = np.zeros(len(needed), dtype=int)
        for wanted in sorted(needed.T, key=sum):
            if np.maximum(halvings, wanted).sum() <= affordable:
                halvings = np.maximum(halvings, wanted)
        return np.repeat(np.arange(len(halvings)), halvings).tolist()

    def cdf(self, name: str, values: ArrayLike) -> Array:
        """Evaluate the marginal CDF of one scale."""
        i = self.names.index(name)
        table, offset = self._marginal(i), self._offset(i, values)
        parts = [_cumulative(table, offset.flat[part]) for part in blocks(offset.size, len(table))]
        return np.concatenate(parts).reshape(offset.shape)

    def density(self, name: str, values: ArrayLike) -> Array:
        """Evaluate the marginal density of one scale, inside its support."""
        i = self.names.index(name)
        axis, offset = self.axes[i], self._offset(i, values)
        index = offset + axis.first
        stretch = axis.spacing(index) * np.exp(axis.scale.log_jacobian(axis.free(index)))
        return np.maximum(_sinc(offset, self.mass.shape[i]) @ self._marginal(i), 0) / stretch

    def quantile(self, name: str, probabilities: ArrayLike) -> Array:
        """Find the marginal quantiles of one scale."""
        i = self.names.index(name)
        wanted = np.asarray(probabilities, dtype=float)
        tables = np.broadcast_to(self._marginal(i), (wanted.size, self.mass.shape[i]))
        offset = _invert(tables, wanted.ravel()).reshape(wanted.shape)
        return self.axes[i].value(offset + self.axes[i].first)

    def to_uniform(self, theta: Array) -> Array:
        """Turn (D, S) draws into independent uniforms, by each axis's CDF given those before."""
        uniform = np.empty_like(theta)
        for rows in blocks(len(theta), self._table_size):
            offsets = [self._offset(i, column) for i, column in enumerate(theta[rows].T)]
            for i, offset in enumerate(offsets):
                uniform[rows, i] = _cumulative(self._given(offsets[:i]), offset)
        return uniform

    def from_uniform(self, uniform: Array) -> Array:
        """Invert `to_uniform`, which turns uniform numbers into exact draws."""
        values = np.empty_like(uniform)
        for rows in blocks(len(values), self._table_size):
            offsets: list[Array] = []
            for i, wanted in enumerate(uniform[rows].T):
                tables = np.broadcast_to(self._given(offsets), (len(wanted), self.mass.shape[i]))
                offsets.append(_invert(tables, wanted))
                values[rows, i] = self.axes[i].value(offsets[i] + self.axes[i].first)
        return values

    @cached_property
    def _rule(self) -> tuple[Array, Array, Array]:
        cells, mass = self._cells, np.atleast_1d(self.mass[tuple(self._cells.T)])
        nodes, far = np.empty(cells.shape), np.zeros(len(cells), dtype=bool)
        for i, axis in enumerate(self.axes):
            nodes[:, i] = axis.value(cells[:, i] + float(axis.first))
            if not axis.scale.light_tailed:
                marginal = self._marginal(i)
                far |= marginal[cells[:, i]] < _FAR_TAIL * marginal.max()
        return nodes, mass / mass.sum(), far * mass / mass.sum()

    @cached_property
    def _cells(self) -> np.ndarray:
        cells = np.argwhere(self.mass > 0)
        firsts = np.array([axis.first for axis in self.axes], dtype=int)
        return cells[((cells + firsts) % 2 == 0).all(axis=1)]

    @property
    def _table_size(self) -> int:
        """The largest temporary that conditioning needs for one draw."""
        return max(int(np.prod(self.mass.shape[1:])), *self.mass.shape, 1)

    def _marginal(self, i: int) -> Array:
        return self.mass.sum(axis=tuple(j for j in range(self.mass.ndim) if j != i))

    def _offset(self, i: int, values: ArrayLike) -> Array:
        """Find where values lie in the table, in steps from its start."""
        axis = self.axes[i]
        index = axis.index(axis.scale.free(np.asarray(values, dtype=float)))
        return np.clip(index - axis.first, -1, self.mass.shape[i])

    def _given(self, offsets: list[Array]) -> Array:
        """Interpolate the next axis's unnormalised table, at D positions on the axes before it."""
        table = self.mass.sum(axis=tuple(range(len(offsets) + 1, self.mass.ndim)))
        for i, offset in enumerate(offsets):
            sinc = _sinc(offset, self.mass.shape[i])
            table = np.einsum("dn,dn...->d...", sinc, table) if i else np.tensordot(sinc, table, 1)
        return table


def _sinc(offset: Array, size: int) -> Array:
    return np.sinc(offset[..., None] - np.arange(size))


def _cumulative(table: Array, offset: Array) -> Array:
    """Find the share of the sinc series through `table` (..., n) that is below `offset` (...)."""
    sine_integral, _ = special.sici(np.pi * (offset[..., None] - np.arange(table.shape[-1])))
    below = (table * (0.5 + sine_integral / np.pi)).sum(axis=-1)
    return np.clip(below / np.maximum(table.sum(axis=-1), np.finfo(float).tiny), 0, 1)


def _invert(tables: Array, probabilities: Array) -> Array:
    """Solve `_cumulative(tables, offset) = probabilities` for D offsets."""
    from scipy.optimize.elementwise import find_root

    # The sum of the nodes up to i is near the CDF at i + 1/2, which brackets the root.
    sums = np.cumsum(tables, axis=1)
    near = (sums < probabilities[:, None] * sums[:, -1:]).sum(axis=1).astype(float)
    result = find_root(
        lambda offset, row: _cumulative(tables[row], offset) - probabilities[row],
        (near - 2, near + 2),
        args=(np.arange(len(tables)),),
        tolerances={"xatol": 1e-10},
    )
    # It fails only beyond the table's accuracy, at probabilities of about 1e-9.
    return np.where(result.success, result.x, near)
