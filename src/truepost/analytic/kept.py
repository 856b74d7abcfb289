"""A posterior's nodes, where a saved fit must hold them because no summary can give them again."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from typing import NoReturn, Self

import numpy as np

from truepost.arrays import Array
from truepost.integrate.lattice import Axis, Lattice
from truepost.integrate.sampled import SCORES, GivenDraws, ImportanceSample
from truepost.posterior import Conditional, Nodes
from truepost.posterior.gaussians import Coordinates, Gaussians
from truepost.posterior.parts import Assembled
from truepost.posterior.scale import Chart

NO_ROWS = (
    "A loaded fit has no rows, which sampling and checking need where the noise varies, is "
    "correlated or is not Gaussian: fit again."
)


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
        return Nodes.from_uniform(self, uniform)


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

    def batches(
        self, nodes: int, size: int, effects: tuple[Coordinates, ...]
    ) -> tuple[Gaussians, Gaussians]:
        """The Gaussians of the `size` weights alone, and those of all of x."""
        rows, levels = places = np.array(self.places, dtype=np.intp).reshape(-1, 2).T
        unknowns = size + sum(each.matrix.shape[1] for each in effects)
        require_shapes(self, origin=(size,), matrix=(size, size), dual=(size, size))
        require_shapes(self, means=(nodes, unknowns), entries=(nodes, len(rows)))
        require_shapes(self, roots=(nodes, unknowns, *self.roots.shape[-1:]))
        if ((places < 0) | (places >= unknowns)).any():
            raise ValueError("its nodes' places do not have the size of its model.")
        own = Coordinates(self.origin, self.matrix, self.dual)
        whole = self.means, self.roots, self.entries
        return (
            Gaussians.holding(self.means[:, :size], self.roots[:, :size], coordinates=(own,)),
            Gaussians.holding(*whole, rows=rows, levels=levels, coordinates=(own, *effects)),
        )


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
    def of(cls, nodes: Nodes, log_evidence: float | None) -> Self:
        lattice = importance = None
        if isinstance(nodes, Lattice):
            axes = [(a.centre, a.width, a.reach, a.step, a.first) for a in nodes.axes]
            lattice = KeptLattice(axes, nodes.mass, nodes.error)
        if isinstance(nodes, ImportanceSample):
            known = nodes.weights, nodes.knots, nodes.effective_size, nodes.error, nodes.far_count
            importance = KeptWeights(*known)
        return cls(nodes.nodes, importance, log_evidence=log_evidence, lattice=lattice)

    @property
    def at_nodes(self) -> KeptGaussians | KeptEffects | None:
        """What it took the rows to work out at each node, if that was kept."""
        return self.gaussians or self.effects

    def nodes(self, scales: Chart) -> Nodes:
        count, size = max(len(self.theta), 1), len(scales.scalars)
        require_shapes(self, theta=(count, size))
        if self.at_nodes:
            require_shapes(self.at_nodes, limits=(count, 2), mean_noise=(count,))
        if lattice := self.lattice:
            pairs = zip(scales.scalars, lattice.axes, strict=True)
            axes = tuple(Axis(scale, *fields) for scale, fields in pairs)
            found = lattice.mass.ndim == size and _AtItsNodes.of(axes, lattice.mass, lattice.error)
            if not found or found.nodes.shape != self.theta.shape:
                raise ValueError("its lattice does not fit its nodes.")
            return found
        if (own := self.importance) is None:
            return GivenDraws.of(scales.scalars, self.theta)
        require_shapes(own, weights=(count,), knots=(size, len(SCORES)))
        if not np.isclose(own.weights.sum(), 1):
            raise ValueError("its nodes' weights do not add up to 1.")
        points = {"chart": scales, "points": self.theta, "point_weights": own.weights}
        method = "importance sampling"
        return ImportanceSample(method, scales.scalars, self.theta, **asdict(own), **points)


def require_shapes(saved: object, **shapes: tuple[int, ...]) -> None:
    """Refuse a saved record whose arrays of these names do not have these shapes."""
    for name, shape in shapes.items():
        if np.shape(getattr(saved, name, 0)) != shape:
            raise ValueError(f"its nodes' {name} do not have the size of its model.")


def at_nodes_only(chart: Chart, nodes: Nodes, gaussians: Gaussians) -> Conditional:
    """Make a conditional that knows the Gaussians at its nodes. Any other θ would take the rows."""
    positions = {theta.tobytes(): k for k, theta in enumerate(nodes.nodes)}
    return Assembled(chart, no_rows, no_rows, partial(_looked_up, positions, gaussians))


def no_rows(*_: object) -> NoReturn:
    raise ValueError(NO_ROWS)


def _looked_up(positions: Mapping[bytes, int], gaussians: Gaussians, theta: Array) -> Gaussians:
    found = [positions.get(each.tobytes()) for each in theta]
    return no_rows() if None in found else gaussians.take(np.array(found))
