"""The density of θ and x together, where x holds the weights and any crossed groupings' effects.

In the prior, x = D(θ)·z for a standard normal z. Were the log likelihood the quadratic
gᵀx − xᵀHx / 2, then z would be Gaussian given θ, with the precision LLᵀ = DᵀHD + I, and

    z = L⁻ᵀ (L⁻¹Dᵀg + v)

would make v standard normal. The density is integrated in θ and v. That is only a change of
coordinates, so it is exact whatever H and g are, and it leaves no funnel however small an sd is.
"""

from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np

from truepost.analytic.scales import Point, Scales
from truepost.analytic.solution import Solution
from truepost.arrays import Array, blocks
from truepost.integrate import IntegrationError, find_peak
from truepost.nonconjugate.likelihood import Leading, Likelihood
from truepost.posterior.gaussians import Coordinates, Gaussians, coordinates_of, values_of
from truepost.posterior.scale import Scale
from truepost.spec import Rows
from truepost.summaries.level_sums import by_level

# The numbers of quadrature points to try for each effect, and the most for one level.
_COUNTS, _MOST_POINTS = (3, 5, 8, 11, 15, 22, 32, 48, 72), 250
# The error, in posterior sds, that the quadrature should stay under, and the points that judge it.
_AIMED_ERROR, _JUDGING_POINTS = 0.004, 16
_MOST_STEPS = 100
# No coordinate of θ has any mass this far from its start, and the algebra would overflow there.
_FURTHEST = 100.0


@dataclass(frozen=True, eq=False)
class JointConditional:
    """The `Conditional` of a model in which nothing is Gaussian, and also its `Chart`.

    Its `scalars` are the `scales`, and then x as the user has it, to which the `coordinates` lead.
    `owners` gives the prior of each of the weights' coordinates, of which the `flat` ones are
    first, and `crossed` the position and the number of levels of each grouping in x. `slope` and
    `curvature` are g and H. The quadrature takes `count` points for each effect. `peak` holds the
    mode, and a root of the covariance there.
    """

    scalars: tuple[Scale, ...]
    scales: Scales
    likelihood: Likelihood
    coordinates: tuple[Coordinates, ...]
    owners: np.ndarray
    flat: int
    crossed: dict[int, int]
    constant: float
    slope: Array
    curvature: Array
    known_starts: Array
    peak: tuple[Array, Array]
    count: int = 3

    @classmethod
    def of(
        cls, solution: Solution, rows: Rows, scalars: tuple[Scale, ...], leading: int | None
    ) -> Self:
        """Integrate the `leading` grouping out, and shape the coordinates at the peak."""
        model, units, spectrum = solution.model, solution.units, solution.spectrum
        weights, effects = spectrum.coordinates, solution.effect_coordinates
        columns, crossed, lead = [rows.design @ weights.matrix], {}, None
        for f, (each, own) in enumerate(zip(solution.groups, rows.groups, strict=True)):
            if f == leading:
                lead = Leading(f, own.codes, each.columns(own))
            elif each.places.size:
                crossed[f] = len(own.levels)
                columns.append(by_level(own, each.columns(own)).toarray())
        columns, base = np.hstack(columns), rows.design @ weights.origin + rows.offsets
        size, stride = columns.shape[1], 2 * float(units.response_sd[0]) or np.inf
        rough = cls(
            scalars=scalars,
            scales=solution.scales,
            likelihood=Likelihood.of(model, rows, base, columns, lead, stride),
            coordinates=(weights, *(effects[f] for f in crossed)),
            owners=spectrum.owners,
            flat=spectrum.flat,
            crossed=crossed,
            constant=solution.log_flat_density,
            slope=np.zeros(size),
            curvature=np.eye(size),
            known_starts=np.empty(0),
            peak=(np.zeros(size), np.eye(size)),  # It is right if there are no scales.
        )
        # Outliers may be read as noise or as signal, so a scale starts at several sizes.
        sizes = np.array([0, -1.5, -3] if model.family.has_scale else [0.0])
        quiet = np.log(units.unexplained(range(len(spectrum.owners)))[0] / units.response_sd[0])
        starts, x = [], np.zeros(size)
        for free in solution.scales.sized(np.nan_to_num(quiet) + sizes, sizes - 0.5):
            rough, x = rough._shaped_at(free, x)
            starts.append((free, x))
        return rough._starting_at(starts)._at_its_peak(starts)

    @property
    def chart(self) -> Self:
        return self

    @property
    def work(self) -> float:
        lead, (rows, size) = self.likelihood.leading, self.likelihood.columns.shape
        passes = 12 + self.count ** lead.design.shape[1] if lead else 1
        return rows * (size / 2 + 20 * passes) + 3000 + (size**3 if self._varies else 0)

    @property
    def node_work(self) -> float:
        return self.work

    def starts(self) -> Array:
        return self.known_starts

    @np.errstate(all="ignore")
    def log_density(self, free: Array) -> Array:
        own = free[:, : self._size]
        possible = (np.abs(own - self.known_starts[0, : self._size]) < _FURTHEST).all(axis=1)
        total = np.full(len(free), -np.inf)
        if possible.any():
            x, log_prior = self._unknowns(free[possible])
            total[possible] = self.likelihood(x, self.scales(own[possible]), self.count) + log_prior
        return np.where(np.isfinite(total), total, -np.inf)

    def given(self, theta: Array) -> Gaussians:
        return weights_among(self._size, len(self.owners), theta)

    def values(self, free: Array) -> Array:
        x = values_of(self.coordinates, self._unknowns(free)[0])
        return np.hstack([self.scales.values(free[:, : self._size]), x])

    def free(self, theta: Array) -> Array:
        return self._free(self.scales.free(theta), self.unknowns_of(theta))

    def unknowns_of(self, theta: Array) -> Array:
        """Give x, in the likelihood's coordinates, at values of the `scalars`."""
        return coordinates_of(self.coordinates, theta[:, self._size :])

    def worth_keeping(self, free: Array) -> Array:
        """The values whose means a sample's nodes should keep: the variances, and the weights."""
        weights = self._unknowns(free)[0][:, : len(self.owners)]
        return np.hstack([self.scales.variances(free[:, : self._size]), weights])

    def near_its_peak(self) -> Gaussians:
        """Approximate the weights' coordinates by a Gaussian, at the likeliest scales."""
        root, mean, back = self._gaussian(self.scales(self.peak[0][None, : self._size]))
        own = root[:, : len(self.owners)]
        return Gaussians.holding(np.vecdot(own, mean[:, None]), own @ back)

    def finer(self) -> Self:
        """The same density, by a quadrature with twice the points."""
        return replace(self, count=2 * self.count + 1)

    def can_afford(self, count: int) -> bool:
        return count ** len(self.likelihood.start) <= _MOST_POINTS

    def _shaped_at(self, free: Array, x: Array) -> tuple[Self, Array]:
        """Climb from x to its mode at one θ by Newton's method, and take g and H from there."""
        point, found = self.scales(free[None]), self
        for _ in range(_MOST_STEPS):
            slope, curvature, likelihood = found.likelihood.quadratic(x, point)
            slope = slope + curvature @ x
            found = replace(self, likelihood=likelihood, slope=slope, curvature=curvature)
            root, mean, _ = found._gaussian(point)
            step = root[0] @ mean[0] - x
            x = x + step / max(1, np.abs(likelihood.columns @ step).max() / likelihood.stride)
            if step @ curvature @ step < 1e-3:
                break
        return found, x

    def _starting_at(self, starts: list[tuple[Array, Array]]) -> Self:
        return replace(self, known_starts=self._free(*map(np.array, zip(*starts, strict=True))))

    def _at_its_peak(self, starts: list[tuple[Array, Array]]) -> Self:
        """Shape the coordinates at the likeliest θ, and take as many points as it needs there."""
        lead = self.likelihood.leading
        if not (self._size or lead):
            return self
        rough = replace(self, count=7 if len(self.likelihood.start) == 1 else 3)
        peak, root = find_peak(rough.log_density, rough.starts())
        at_peak = peak[: self._size], self._unknowns(peak[None])[0][0]
        starts = [at_peak, *starts] if starts[1:] else [at_peak]
        found = self._shaped_at(*at_peak)[0]._starting_at(starts)
        # The peak's shape is carried over to the new coordinates, and judges the quadrature there.
        white = np.random.default_rng(0).standard_normal((_JUDGING_POINTS, len(peak)))
        near = found.free(self.values(peak + np.vstack([0.01 * np.eye(len(peak)), white]) @ root.T))
        at, steps, near = found.starts()[0], near[: len(peak)], near[len(peak) :]
        found = replace(found, peak=(at, (steps - at).T / 0.01))
        if not lead:
            return found
        heights = (replace(found, count=count).log_density(near) for count in _COUNTS)
        for count, (own, finer) in zip(_COUNTS, pairwise(heights), strict=False):
            if not self.can_afford(count):
                break
            if np.std(own - finer) <= _AIMED_ERROR:
                return replace(found, count=count)
        raise IntegrationError("no quadrature that it can afford is accurate for a level's effects")

    def _unknowns(self, free: Array) -> tuple[Array, Array]:
        """Give x at points of the chart, and the log prior density of those points."""
        x, log_prior = np.empty((len(free), len(self.slope))), np.empty(len(free))
        for some in blocks(len(free), 4 * len(self.slope) ** (1 + self._varies)):
            own, v = np.split(free[some], [self._size], axis=1)
            root, mean, back = self._gaussian(self.scales(own if self._varies else own[:1]))
            z = mean + np.vecdot(back, v[:, None])
            x[some] = np.vecdot(root, z[:, None])
            log_prior[some] = self.scales.log_prior(own) + np.linalg.slogdet(back)[1]
            log_prior[some] -= (np.square(z[:, self.flat :]) + np.log(2 * np.pi)).sum(axis=1) / 2
        return x, log_prior + self.constant

    def _free(self, own: Array, x: Array) -> Array:
        free = np.hstack([own, x])
        for some in blocks(len(free), 4 * len(self.slope) ** 2):
            root, mean, back = self._gaussian(self.scales(own[some]))
            z = np.linalg.solve(root, x[some, :, None])
            free[some, self._size :] = np.linalg.solve(back, z - mean[..., None])[..., 0]
        return free

    def _gaussian(self, point: Point) -> tuple[Array, Array, Array]:
        """Give D, the mean of z and L⁻ᵀ, at each point."""
        size, start = len(self.slope), len(self.owners)
        root, at = np.zeros((len(point), size, size)), np.arange(start)
        root[:, at, at] = np.nan_to_num(point.sds[:, self.owners], posinf=1)
        for f, levels in self.crossed.items():
            own = slice(start, start := start + levels * point.roots[f].shape[1])
            root[:, own, own] = np.kron(point.roots[f], np.eye(levels))
        precision = root.mT @ self.curvature @ root + np.diag(np.arange(size) >= self.flat)
        precision *= 1 + 1e-10 * np.eye(size)  # Rounding must not leave it indefinite.
        back = np.linalg.inv(np.linalg.cholesky(precision)).mT
        return root, (back @ (back.mT @ (self.slope @ root)[..., None]))[..., 0], back

    @property
    def _size(self) -> int:
        return len(self.scales.scalars)

    @property
    def _varies(self) -> bool:
        """Whether θ changes D."""
        priors = self.scales.shares[1 : 1 + len(self.likelihood.model.weight_priors)]
        return bool(self.crossed) or any(share.scalars for share in priors)


def weights_among(first: int, count: int, theta: Array) -> Gaussians:
    """The `given` of weights that are `count` of the values of θ, and so have no variance left."""
    return Gaussians.holding(theta[:, first : first + count], np.empty((len(theta), count, 0)))
