"""A posterior's nodes, where a saved fit must hold them because no summary can give them again."""

from dataclasses import dataclass
from typing import Self

import numpy as np

from truepost.arrays import Array
from truepost.integrate.lattice import Axis, Lattice
from truepost.integrate.sampled import SCORES, GivenDraws, ImportanceSample
from truepost.posterior import Nodes
from truepost.posterior.gaussians import Coordinates, Gaussians, Piece
from truepost.posterior.scale import Chart


@dataclass(frozen=True, eq=False)
class KeptWeights:
    """What an importance sample has beside its nodes. `knots` are quantiles of each scalar."""

    weights: Array
    knots: Array
    effective_size: float
    error: float
    far_count: int = 0


@dataclass(frozen=True, eq=False)
class KeptLattice:
    """A lattice's `mass` and `error`, and the fields of each `Axis` that follow its scale."""

    axes: list[tuple[float, float, float, float, int]]
    mass: Array
    error: float


class _AtItsNodes(Lattice):
    """A lattice that draws only its own nodes, since x's Gaussian is known nowhere else."""

    def from_uniform(self, uniform: Array) -> Array:
        return self.nodes[np.searchsorted(np.cumsum(self.weights[:-1]), uniform[:, :1].sum(1))]


@dataclass(frozen=True, eq=False)
class KeptGaussians:
    """The Gaussian of x at each node, with the `Solution`'s `noise_limits` and `mean_noise` there.

    `origin`, `matrix` and `dual` are the weights' `Coordinates`. The rest are as in `Gaussians`.
    """

    origin: Array
    matrix: Array
    dual: Array
    means: Array
    roots: Array
    entries: Array
    places: list[tuple[int, int]]
    limits: Array
    mean_noise: Array

    @classmethod
    def of(cls, gaussians: Gaussians, limits: Array, mean_noise: Array) -> Self:
        own, places = gaussians.coordinates[0], zip(gaussians.rows, gaussians.levels, strict=True)
        pairs = [(int(row), int(level)) for row, level in places]
        return cls(own.origin, own.matrix, own.dual, *gaussians.whole(), pairs, limits, mean_noise)

    def batches(self, effects: tuple[Coordinates, ...]) -> tuple[Gaussians, Gaussians]:
        """The Gaussians of the weights alone, and those of all of x."""
        own, size = Coordinates(self.origin, self.matrix, self.dual), len(self.origin)
        rows, levels = np.array(self.places, dtype=np.intp).reshape(-1, 2).T
        whole = Piece(self.means, self.roots, self.entries)
        return (
            Gaussians.holding(self.means[:, :size], self.roots[:, :size], coordinates=(own,)),
            Gaussians.holding(*whole, rows=rows, levels=levels, coordinates=(own, *effects)),
        )

    def fits(self, nodes: int, weights: int, unknowns: int) -> bool:
        """Whether its arrays have the sizes of such a model."""
        found = (
            self.origin,
            self.matrix,
            self.dual,
            self.means,
            self.entries,
            self.limits,
            self.mean_noise,
        )
        square, count = (weights, weights), len(self.places)
        shapes = (weights,), square, square, (nodes, unknowns), (nodes, count), (nodes, 2), (nodes,)
        are_inside = all(0 <= at < unknowns for place in self.places for at in place)
        has_roots = self.roots.ndim == 3 and self.roots.shape[:2] == (nodes, unknowns)
        return tuple(each.shape for each in found) == shapes and are_inside and has_roots


@dataclass(frozen=True, eq=False)
class KeptEffects:
    """The `values` of the groups' effects, node after node, where they are not Gaussian.

    The rest are as in `KeptGaussians`.
    """

    values: Array
    limits: Array
    mean_noise: Array


@dataclass(frozen=True, eq=False)
class Kept:
    """One response's nodes: those of a `lattice`, an `importance` sample, or a sampler's draws.

    Where the noise has no summary, their `gaussians` are kept too, since those take the rows to
    work out. Under another family, the weights are in `theta`, and the `effects` are kept.
    """

    theta: Array
    importance: KeptWeights | None = None
    gaussians: KeptGaussians | None = None
    log_evidence: float | None = None
    lattice: KeptLattice | None = None
    effects: KeptEffects | None = None

    @classmethod
    def of(cls, nodes: Nodes, gaussians: KeptGaussians | None, log_evidence: float | None) -> Self:
        if isinstance(nodes, Lattice):
            axes = [(a.centre, a.width, a.reach, a.step, a.first) for a in nodes.axes]
            lattice = KeptLattice(axes, nodes.mass, nodes.error)
            return cls(nodes.nodes, None, gaussians, log_evidence, lattice)
        if not isinstance(nodes, ImportanceSample):
            return cls(nodes.nodes, None, gaussians)
        known = nodes.weights, nodes.knots, nodes.effective_size, nodes.error, nodes.far_count
        return cls(nodes.nodes, KeptWeights(*known), gaussians, log_evidence)

    def nodes(self, scales: Chart) -> Nodes:
        count, size = len(self.theta), len(scales.scalars)
        if not count or self.theta.shape != (count, size):
            raise ValueError("its nodes do not have the size of its model.")
        if lattice := self.lattice:
            pairs = zip(scales.scalars, lattice.axes, strict=True)
            axes = tuple(Axis(scale, *fields) for scale, fields in pairs)
            found = _AtItsNodes(axes, lattice.mass, lattice.error)
            if lattice.mass.ndim != size or found.nodes.shape != self.theta.shape:
                raise ValueError("its lattice does not fit its nodes.")
            return found
        if (own := self.importance) is None:
            return GivenDraws.of(scales.scalars, self.theta)
        shapes = own.weights.shape, own.knots.shape
        if shapes != ((count,), (size, len(SCORES))) or not np.isclose(own.weights.sum(), 1):
            raise ValueError("its nodes' weights do not add up to 1, or do not fit its nodes.")
        return ImportanceSample(
            scalars=scales.scalars,
            chart=scales,
            nodes=self.theta,
            weights=own.weights,
            knots=own.knots,
            points=self.theta,
            point_weights=own.weights,
            effective_size=own.effective_size,
            error=own.error,
            far_count=own.far_count,
        )
