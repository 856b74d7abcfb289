"""Integrate over up to about 50 values by importance sampling.

Points come from a Student t around each mode, by way of a scrambled Sobol sequence, and each is
weighted by the posterior's density over the proposal's. Pilot runs fit the proposal first, and add
to it where the posterior is skewed or bent. The errors are those of independent points, which the
even spread of Sobol's only improves on.
"""

from dataclasses import dataclass, replace

import numpy as np
from scipy import linalg, special

from truepost.arrays import Array
from truepost.integrate.modes import Mode, covariance_at, find_modes
from truepost.integrate.sampled import ImportanceSample, quantile_table
from truepost.integrate.thinning import Thinned, thin
from truepost.posterior import Conditional
from truepost.posterior.posterior import NEGLIGIBLE
from truepost.posterior.scale import Chart, LogDensity, unconstrained

MOST_VALUES = 50
# Of a mean of θ, in posterior sds.
AIMED_ERROR, LARGEST_ERROR = 0.01, 0.02
# Above this Pareto k, a few weights dominate and the error cannot be estimated.
LARGEST_K = 0.7
_BATCH, _MOST_BATCHES, _MOST_PILOTS = 8192, 16, 12
# With more values than this, a pilot has too few points to fit one more t.
_MOST_TO_GROW = 20
# A mode that lies this far below the heaviest, in log mass, is left out.
_IRRELEVANT = 15.0


class ImportanceError(ValueError):
    """The importance sample cannot be trusted. The message is a clause that says why."""


def importance_sample(
    of_free: LogDensity,
    chart: Chart,
    conditional: Conditional,
    free_starts: Array,
    steps: Array,
    node_count: int,
    seed: int,
) -> tuple[ImportanceSample, float]:
    """Normalise the density of θ, and return it with the log of its integral.

    `of_free` is its log in the chart's coordinates. The search for modes begins at each of the
    (K, S) `free_starts`. `steps` is a rough square root of their covariance, so that the work is
    done in units of about an sd.
    """
    if len(steps) > MOST_VALUES:
        raise ImportanceError(f"it takes at most {MOST_VALUES} values, not {len(steps)}")
    rng = np.random.default_rng(seed)

    def log_density(z: Array) -> Array:
        return of_free(free_starts[0] + z @ steps.T)

    modes = find_modes(log_density, np.linalg.solve(steps, (free_starts - free_starts[0]).T).T)
    if not modes:
        raise ImportanceError("the density is zero or undefined wherever it was tried")
    proposal = _fitted(log_density, modes, rng)
    z, log_weights, size = _sample(log_density, proposal, rng)
    free, weights = free_starts[0] + z @ steps.T, special.softmax(log_weights)
    if (thinned := thin(z, free, weights, node_count, rng)) is None:
        raise ImportanceError(f"{node_count} nodes cannot stand for so irregular a posterior")
    points = chart.values(free)
    mode = chart.values(free_starts[:1] + steps @ modes[0].at)
    sample = ImportanceSample(
        scalars=chart.scalars,
        chart=chart,
        nodes=np.vstack([mode, points[thinned.chosen]]),
        weights=np.append(NEGLIGIBLE, thinned.weights),  # The mode is there only to be asked for.
        knots=quantile_table(unconstrained(chart.scalars, points), weights),
        points=points,
        point_weights=weights,
        effective_size=size,
        error=_largest_error(conditional, points, thinned, size),
    )
    log_mean = np.logaddexp.reduce(log_weights) - np.log(len(z))
    return sample, float(log_mean + np.linalg.slogdet(steps)[1])


def pareto_smoothed(log_weights: Array) -> tuple[Array, float]:
    """Normalised log weights with a smoothed tail, and its shape k (Vehtari et al., 2024)."""
    from arviz_stats.base import array_stats

    try:
        with np.errstate(all="ignore"):
            smoothed, k = array_stats.psislw(-log_weights)
    except ValueError:  # A chain that stuck can leave a tail of equal weights.
        return special.log_softmax(log_weights), np.inf
    return smoothed, float(k)


@dataclass(frozen=True, eq=False)
class _Proposal:
    """A mixture of C Student t's, with (C, S) centres and (C, S, S) shapes."""

    shares: Array
    centres: Array
    shapes: Array

    @property
    def freedom(self) -> float:
        """Any t outlasts an exponential tail. In many dimensions a heavy one wastes its points."""
        return 4 + self.centres.shape[1] / 2

    def draw(self, count: int, rng: np.random.Generator) -> Array:
        from scipy.stats import qmc

        uniform = qmc.Sobol(self.centres.shape[1] + 2, bits=52, rng=rng).random(count)
        which = np.searchsorted(np.cumsum(self.shares)[:-1], uniform[:, -1])
        stretch = np.sqrt(self.freedom / special.chdtri(self.freedom, uniform[:, :1]))
        points = stretch * special.ndtri(uniform[:, 1:-1])
        for c, root in enumerate(np.linalg.cholesky(self.shapes)):
            points[which == c] = self.centres[c] + points[which == c] @ root.T
        return points

    def log_terms(self, points: Array) -> Array:
        """The log of each t's part in the density, (C, points)."""
        (size, freedom), terms = (points.shape[1], self.freedom), []
        constant = special.gammaln((freedom + size) / 2) - special.gammaln(freedom / 2)
        constant -= size / 2 * np.log(np.pi * freedom)
        # SciPy's multivariate_t would refuse a shape whose sds differ by a factor of 1e5.
        for centre, root in zip(self.centres, np.linalg.cholesky(self.shapes), strict=True):
            white = linalg.solve_triangular(root, (points - centre).T, lower=True)
            falls = (freedom + size) / 2 * np.log1p(np.square(white).sum(axis=0) / freedom)
            terms.append(constant - np.log(np.diag(root)).sum() - falls)
        return np.log(self.shares)[:, None] + terms

    def weighted(
        self, log_density: LogDensity, count: int, rng: np.random.Generator
    ) -> tuple[Array, Array]:
        """New points, and their log weights."""
        points = self.draw(count, rng)
        return points, log_density(points) - np.logaddexp.reduce(self.log_terms(points))

    def grown(self, points: Array, log_weights: Array) -> "_Proposal":
        """With one more t, where it falls furthest short (Raftery and Bao, 2010)."""
        worst = points[[log_weights.argmax()]]
        nearest = self.shapes[[self.log_terms(worst).argmax()]]
        shares = np.append(0.8 * self.shares, 0.2)
        return _Proposal(
            shares, np.vstack([self.centres, worst]), np.vstack([self.shapes, nearest])
        )

    def refitted(self, points: Array, log_weights: Array) -> "_Proposal":
        """Each t moves to the moments of its own points, as far as their number warrants."""
        weights = special.softmax(log_weights)
        weights = np.minimum(weights, 1 / np.sqrt(len(weights)))  # (Ionides, 2008)
        owned = weights * special.softmax(self.log_terms(points), axis=0)
        centres, shapes = self.centres.copy(), self.shapes.copy()
        for c, own in enumerate(owned + np.finfo(float).tiny):
            size = _kish_size(own := own / own.sum())
            trust, offsets = size / (size + 4 * points.shape[1]), points - own @ points
            centres[c] += trust * (own @ points - centres[c])
            shapes[c] += trust * ((offsets.T * own) @ offsets - shapes[c])
        return replace(self, shares=_shares(owned.sum(axis=1)), centres=centres, shapes=shapes)


def _fitted(log_density: LogDensity, modes: list[Mode], rng: np.random.Generator) -> _Proposal:
    """Of the Laplace approximation and its refits, the proposal that wastes the fewest points."""
    size = len(modes[0].at)
    modes = [mode for mode in modes if mode.log_mass > modes[0].log_mass - _IRRELEVANT]
    best = proposal = _Proposal(
        _shares(special.softmax([mode.log_mass for mode in modes])),
        np.array([mode.at for mode in modes]),
        np.array([covariance_at(log_density, mode) for mode in modes]),
    )
    count, best_share, idle = _BATCH // (4 if size <= 4 else 1), 0.0, 0
    for pilot in range(_MOST_PILOTS):
        points, log_weights = proposal.weighted(log_density, count, rng)
        share = _effective_size(points, special.softmax(log_weights)) / count
        idle = 0 if share > 1.1 * best_share else idle + 1
        if share > best_share:
            best, best_share = proposal, share
        if best_share > 0.6 or (best_share > 0.15 and idle >= 2):
            break
        if pilot and size <= _MOST_TO_GROW:
            proposal = proposal.grown(points, log_weights)
        proposal = proposal.refitted(points, log_weights)
    return best


def _sample(
    log_density: LogDensity, proposal: _Proposal, rng: np.random.Generator
) -> tuple[Array, Array, float]:
    """Points until the error is small enough, their log weights, and their effective size."""
    points, log_weights, size = np.empty((0, proposal.centres.shape[1])), np.empty(0), 0.0
    for batches in range(1, _MOST_BATCHES + 1):
        more = proposal.weighted(log_density, _BATCH, rng)
        points, log_weights = np.vstack([points, more[0]]), np.append(log_weights, more[1])
        size = _effective_size(points, special.softmax(log_weights))
        hopeless = batches >= 4 and size * _MOST_BATCHES / batches < LARGEST_ERROR**-2 / 2
        if size >= AIMED_ERROR**-2 or hopeless:
            break
    if not size >= LARGEST_ERROR**-2:
        raise ImportanceError(f"its error stayed at {size**-0.5:.2g} sd, above {LARGEST_ERROR}")
    # Weights that are nearly even have no tail for a Pareto distribution to fit.
    if size < len(points) / 4 and not (k := pareto_smoothed(log_weights)[1]) <= LARGEST_K:
        raise ImportanceError(f"its weights have a Pareto k of {k:.2g}, above {LARGEST_K}")
    return points, log_weights, size


@np.errstate(invalid="ignore")
def _effective_size(points: Array, weights: Array) -> float:
    """As many independent draws would give the worst of the means and variances as well."""
    offsets = points - weights @ points
    squares = np.square(np.hstack([offsets, offsets**2 - weights @ offsets**2]))
    return min(_kish_size(weights), float(((weights @ squares) / (weights**2 @ squares)).min()))


def _largest_error(conditional: Conditional, points: Array, thinned: Thinned, size: float) -> float:
    """The means of θ lose nothing by thinning, but those of the Gaussian values can."""
    gaussians, weights = conditional.given(points[thinned.chosen]), thinned.weights
    means = gaussians.means - weights @ gaussians.means
    variances = weights @ means**2 / size + thinned.added_variance(means)
    return float(np.sqrt((variances / gaussians.spread(weights, weights)).max(initial=1 / size)))


def _kish_size(weights: Array) -> float:
    return float(1 / (weights @ weights))


def _shares(masses: Array) -> Array:
    """A light mode gets more than its share, since its mass is only a guess."""
    return 0.8 * masses / masses.sum() + 0.2 / len(masses)
