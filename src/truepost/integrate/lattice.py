"""The joint distribution of a few scalars, tabulated on an evenly spaced lattice.

The density is smooth and dies away at the lattice's edges. Sums over such a lattice converge
exponentially, and so does the sinc series through its values, which gives densities and CDFs
between the nodes (Stenger, Numerical Methods Based on Sinc and Analytic Functions, 1993). Adding
up the nodes below a cut would be wrong in the second digit.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from itertools import product
from typing import Self

import numpy as np
from numpy.typing import ArrayLike
from scipy import special

from truepost.arrays import Array, blocks
from truepost.posterior.parts import Nodes
from truepost.posterior.posterior import GRAINY, Posterior
from truepost.posterior.scale import Scale

# Where a marginal density has fallen this far below its peak, the far tail begins.
_FAR_TAIL = np.exp(-30.0)


@dataclass(frozen=True)
class Axis:
    """Lattice index i stands at the free value centre + reach·sinh(i·step / reach).

    Nodes are `step` apart within `reach` of the centre, and spread out beyond it, so that a long
    tail costs few of them. `width` is the peak's own sd. The table starts at index `first`, and an
    offset is a number of steps from there.
    """

    scale: Scale
    centre: float
    width: float
    reach: float
    step: float
    first: int = 0

    def angle(self, offset: np.ndarray) -> Array:
        """Give the argument of the sinh."""
        return (offset + self.first) * self.step / self.reach

    def free(self, offset: np.ndarray) -> Array:
        return self.centre + self.reach * np.sinh(self.angle(offset))

    def spacing(self, offset: np.ndarray) -> Array:
        return self.step * np.cosh(self.angle(offset))

    def value(self, offset: np.ndarray) -> Array:
        return self.scale.constrain(self.free(offset))

    def offset(self, free: Array) -> Array:
        return self.reach / self.step * np.arcsinh((free - self.centre) / self.reach) - self.first


@dataclass(frozen=True, eq=False)
class Lattice(Nodes):
    """The `Nodes` of a quadrature. With no axes it is one certain node.

    `mass` sums to 1 and has one dimension for each axis. Every second cell along each axis is
    enough for sums, and `error` is the relative change in them from leaving the others out.
    Interpolation needs them all. `cells` holds the offsets of those that are kept, and have mass.
    """

    axes: tuple[Axis, ...]
    mass: Array
    cells: np.ndarray

    @classmethod
    def of(cls, axes: tuple[Axis, ...], mass: Array, error: float) -> Self:
        cells = np.argwhere(mass > 0)
        cells = cells[((cells + [axis.first for axis in axes]) % 2 == 0).all(axis=1)]
        nodes, weights = np.empty(cells.shape), np.atleast_1d(mass[tuple(cells.T)])
        for i, axis in enumerate(axes):
            nodes[:, i] = axis.value(cells[:, i])
        method, scalars = "quadrature" if axes else "closed form", tuple(a.scale for a in axes)
        weights = weights / weights.sum()
        return cls(method, scalars, nodes, weights, error, np.inf, axes, mass, cells)

    @property
    def mode(self) -> Array:
        """The most probable values, (S,), judged by the density of their free (log) values."""
        return np.array([axis.scale.constrain(np.array(axis.centre)) for axis in self.axes])

    @cached_property
    def far_weights(self) -> Array:
        """The weights of nodes in the far tail of a scale that may be heavy-tailed, else 0."""
        is_far = np.zeros(len(self.cells), dtype=bool)
        for i, scalar in enumerate(self.scalars):
            if not scalar.light_tailed:
                along = marginal(self.mass, i)
                is_far |= along[self.cells[:, i]] < _FAR_TAIL * along.max()
        return np.where(is_far, self.weights, 0)

    def graininess(self, means: Array, variances: Array, halvings: int = 0) -> Array:
        """Estimate the (S, P) errors that each axis's step leaves in the CDFs of P mixtures.

        Where the (K, P) means move by more than an sd from node to node, the CDF is a staircase.
        The error is that of the trapezoid rule on a Gaussian, after halving the step so often.
        """
        if not self.axes:
            return means[:0]
        number = np.full(np.add(self.mass.shape, 2), -1)
        number[tuple(self.cells.T)] = np.arange(len(self.cells))
        errors = np.zeros((len(self.axes), means.shape[1]))
        for i, step in enumerate(2 * np.eye(len(self.axes), dtype=int)):
            following = number[tuple((self.cells + step).T)]
            here = np.flatnonzero((following >= 0) & (self.weights > 1e-12))
            there = following[here]
            moves = np.square((means[there] - means[here]) / 2**halvings)
            with np.errstate(all="ignore"):
                each = np.exp(-(np.pi**2) * (variances[here] + variances[there]) / moves)
            by_step = np.zeros((self.mass.shape[i], means.shape[1]))
            weighted = np.where(moves > 0, each, 0) * self.weights[here, None]
            np.add.at(by_step, self.cells[here, i], weighted)
            errors[i] = by_step.max(axis=0)
        return errors

    def axes_to_refine(self, posterior: Posterior, most_nodes: int) -> list[int]:
        """List the axes to halve, once for every halving, to make the values' CDFs smooth.

        Values that would need more than `most_nodes` for that are left as they are.
        """
        gaussians = posterior.at_nodes
        if not (grainy := ~posterior.smooth & (gaussians.variances > 0).all(axis=0)).any():
            return []
        moments = gaussians.means[:, grainy], gaussians.variances[:, grainy]
        affordable = int(np.log2(max(most_nodes / np.count_nonzero(self.mass), 1)))
        needed = np.sum([self.graininess(*moments, n) >= GRAINY for n in range(affordable + 1)], 0)
        halvings = np.zeros(len(self.axes), dtype=int)
        for wanted in sorted(needed.T, key=sum):
            if np.maximum(halvings, wanted).sum() <= affordable:
                halvings = np.maximum(halvings, wanted)
        return np.repeat(np.arange(len(halvings)), halvings).tolist()

    def cdf(self, name: str, values: ArrayLike) -> Array:
        i = self.names.index(name)
        table, offset = marginal(self.mass, i), self._offset(i, values)
        parts = [_cumulative(table, offset.flat[part]) for part in blocks(offset.size, len(table))]
        return np.concatenate(parts).reshape(offset.shape)

    def density(self, name: str, values: ArrayLike) -> Array:
        i = self.names.index(name)
        axis, table, offset = self.axes[i], marginal(self.mass, i), self._offset(i, values)
        stretch = axis.spacing(offset) * np.exp(axis.scale.log_jacobian(axis.free(offset)))
        return np.maximum(_sinc(offset, len(table)) @ table, 0) / stretch

    def quantile(self, name: str, probabilities: ArrayLike) -> Array:
        i = self.names.index(name)
        offset = _invert(marginal(self.mass, i), np.ravel(probabilities))
        return self.axes[i].value(offset.reshape(np.shape(probabilities)))

    def to_uniform(self, theta: Array) -> Array:
        """Turn (D, S) draws into independent uniforms, by each axis's CDF given those before."""
        uniform = np.empty_like(theta)
        for rows, i in self._steps(len(theta)):
            table = self._given(theta[rows, :i])
            uniform[rows, i] = _cumulative(table, self._offset(i, theta[rows, i]))
        return uniform

    def from_uniform(self, uniform: Array) -> Array:
        """Invert `to_uniform`, which turns uniform numbers into exact draws."""
        theta = np.empty_like(uniform)
        for rows, i in self._steps(len(theta)):
            offset = _invert(self._given(theta[rows, :i]), uniform[rows, i])
            theta[rows, i] = self.axes[i].value(offset)
        return theta

    def _steps(self, draws: int) -> Iterator[tuple[slice, int]]:
        """Go through the axes in turn, for a few draws at a time."""
        size = max(int(np.prod(self.mass.shape[1:])), *self.mass.shape, 1)
        return product(blocks(draws, size), range(len(self.axes)))

    def _offset(self, i: int, values: ArrayLike) -> Array:
        free = self.scalars[i].free(np.asarray(values, dtype=float))
        return np.clip(self.axes[i].offset(free), -1, self.mass.shape[i])

    def _given(self, before: Array) -> Array:
        """Interpolate the next axis's unnormalised table, at D values of the scales before it."""
        table = self.mass.sum(axis=tuple(range(before.shape[1] + 1, self.mass.ndim)))
        for i, values in enumerate(before.T):
            sinc = _sinc(self._offset(i, values), self.mass.shape[i])
            table = np.einsum("dn,dn...->d...", sinc, table) if i else np.tensordot(sinc, table, 1)
        return table


def marginal(table: Array, i: int) -> Array:
    """Sum a table over every axis but one."""
    return table.sum(axis=tuple(j for j in range(table.ndim) if j != i))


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

    tables = np.broadcast_to(tables, (len(probabilities), tables.shape[-1]))
    # The sum of the nodes up to i is near the CDF at i + 1/2, which brackets the root.
    sums = np.cumsum(tables, axis=1)
    near = (sums < probabilities[:, None] * sums[:, -1:]).sum(axis=1).astype(float)

    def excess(offset: Array, row: np.ndarray) -> Array:
        return _cumulative(tables[row], offset) - probabilities[row]

    rows = (np.arange(len(tables)),)
    result = find_root(excess, (near - 2, near + 2), args=rows, tolerances={"xatol": 1e-10})
    # It fails only beyond the table's accuracy, at probabilities of about 1e-9.
    return np.where(result.success, result.x, near)
