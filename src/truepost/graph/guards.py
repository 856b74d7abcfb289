"""Refuse what would be a wrong answer, though its integral converges.

The posterior may be improper, or beyond double precision. Or else a distribution or an operation
may not mean what the rules assume, which a comparison with PyMC's own numbers reveals.
"""

from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import numpy as np

from truepost.arrays import EPSILON, Array, spread_out
from truepost.graph.evaluation import split
from truepost.graph.limits import NoPosterior, UnsupportedModel
from truepost.graph.space import Space
from truepost.graph.system import System
from truepost.integrate.modes import along, climb, laplace_root
from truepost.posterior import Posterior
from truepost.posterior.scale import Chart, LogDensity
from truepost.wording import listed

# Two distances from the mode, in logs, between which every tail must still be falling.
_FAR = np.array([30.0, 60.0])
# Values whose exponentials are 1, two that are huge, and one that is past the range of a float.
_LOGS = np.array([0.0, 100, 300, 1500])
# Two distances, in sds, at which a ridge is sought.
_JUMPS = np.array([1e2, 1e4])
# A direction that is this many times as wide as every axis is flat.
_FLAT = 1e8
_MOST_IN_A_RIDGE = 50
# The quantiles of the scalars at which PyMC is asked, with a row for each point.
_LEVELS = np.array([[0.5, 0.4, 0.6], [0.1, 0.8, 0.3], [0.9, 0.2, 0.85]])
# PyMC keeps some of a density's constants in single precision.
_SINGLE = 1e-6
# A jump is sought on so many lines, each first cut into so many pieces on either side of its draw.
_LINES, _PIECES, _HALVINGS = 200, 4, 30
# A jump in the density by less than this share of that at a draw could not move a test.
_SMALLEST_JUMP = 1e-3


def require_solvable(system: System, chart: Chart, peaks: Array) -> None:
    """Refuse a block that is flat in some direction, or that fits perfectly at the first peak.

    A direction must be flat at an arbitrary point too, since one point alone may mislead.
    """
    theta = chart.values(np.vstack([np.full(peaks.shape[1], 0.3), peaks[:1]]))
    if system.size and not system.graph.normalised:
        problems, rest = system.whitened(theta)
        flat = [_flat_variables(system, rows) for rows in problems[np.isfinite(rest)]]
        if flat and all(flat):
            raise _undetermined(flat[-1])
    require_above_rounding(system, theta[1:])


def require_above_rounding(system: System, theta: Array) -> None:
    """Refuse a perfect fit, which drives a noise sd towards 0 until only rounding stops it."""
    if EPSILON * np.abs(system.whitened(theta)[0][..., -1]).max(initial=0) > 1e-2:
        raise NoPosterior(
            "The model fits the data to within rounding, so its posterior is improper or "
            "beyond double precision: fix the noise sd, or subtract any large offset."
        )


def require_proper(space: Space, density: LogDensity, at: Array, widths: Array) -> None:
    """Refuse an improper posterior, by looking along the axes of flat priors and Potentials.

    Values that have no integral given the others have none at all, so `at` may be any point.
    """
    axes = np.flatnonzero(space.flat | (space.bounded & bool(space.graph.model.potentials)))
    names = {i: space.names[i] for i in axes.tolist()}
    require_falling_tails(density, at, widths, space.bounded, names)
    if 0 < len(axes := np.flatnonzero(space.flat & ~space.bounded)) <= _MOST_IN_A_RIDGE:
        held = partial(_with_others_held, density, at, axes)
        _require_no_ridge(held, at[axes], np.array(space.names)[axes])


def require_falling_tails(
    density: LogDensity, centre: Array, widths: Array, bounded: np.ndarray, names: Mapping[int, str]
) -> None:
    """Refuse a plateau, as from p(τ) ∝ 1/τ on an sd, which can lie too low for an integral.

    It looks along the axes that have `names`. One that is `bounded` is a log or a logit.
    """
    for i, name in names.items():
        on_axis = partial(_with_others_held, density, centre, i)
        if any(_levels_off(on_axis, centre[i], widths[i], side, bounded[i]) for side in (-1, 1)):
            raise NoPosterior(
                f"The posterior of {name} does not die away, so it is improper: give it a "
                "proper prior."
            )


def require_no_jump(space: Space, draws: Array, heights: Array) -> None:
    """Refuse a density that jumps near some draws, at which its logs are `heights`.

    PyMC's densities are full of switches that a transform puts out of reach, so the graph cannot
    tell. Lines from one draw through another are searched instead, by halving their roughest parts.
    """
    chosen = np.random.default_rng(0).permutation(spread_out(len(draws), _LINES))
    draws, heights = draws[chosen], heights[chosen]
    direction = draws - np.roll(draws, 1, axis=0)

    def at(positions: Array) -> Array:
        """Stack (…, lines) positions along the lines with the log density and its slope there."""
        points = draws + positions[..., None] * direction
        height, slope = space.with_gradient(points.reshape(-1, draws.shape[1]))
        along = (slope.reshape(points.shape) * direction).sum(axis=-1)
        return np.array([positions, height.reshape(positions.shape), along])

    lines = np.arange(len(draws))
    stops = at(np.linspace(-1, 1, 2 * _PIECES + 1)[:, None] + 0 * heights)
    for _ in range(_HALVINGS):
        worst = _unexplained(stops, heights).argmax(axis=0)
        low, high = stops[:, worst, lines], stops[:, worst + 1, lines]
        stops = np.stack([low, at((low[0] + high[0]) / 2), high], axis=1)
    if (_unexplained(stops, heights) > _SMALLEST_JUMP + 1e-12 * np.abs(heights)).any():
        raise UnsupportedModel(
            "The model's density has a jump or a hard edge, as from a switch or a bound with no "
            "transform, so the score identities do not hold."
        )


def confirm(system: System, posterior: Posterior) -> None:
    """Require the density and the values at three draws to be those that PyMC itself works out."""
    graph, rng = system.graph, np.random.default_rng(0)
    shapes = {variable.name: variable.shape for variable in posterior.variables}
    outputs = [graph.log_density, *(graph.model[name] for name in shapes)]
    evaluate = graph.function(outputs, graph.shapes, "FAST_COMPILE")  # Compiling would not pay.
    for theta in posterior.scales.from_uniform(_LEVELS[:, : len(posterior.scales.names)])[:, None]:
        (_, _, solved, (rest,)), gaussians = next(system.solved(theta)), posterior.given(theta)
        white = rng.standard_normal((1, gaussians.normals))
        (values,), squares = gaussians.colour(white), solved.squares[0]
        derived = rest - (squares + np.square(white).sum()) / 2
        drawn = split(shapes, values) | split(system.scalars, theta[0])
        (own,) = evaluate(np.hstack([drawn[name].ravel() for name in graph.shapes])[None])

        x = np.hstack([*(drawn[name].ravel()[: len(at)] for name, at in system.block.items()), 1])
        rounding = _rounding(system, theta, np.abs(x)) * np.sqrt(squares + len(x))
        if not abs(derived - own[0]) <= _SINGLE * (abs(own[0]) + 10 + system.rows) + rounding:
            raise _misread(f"log density is {derived:.10g} where the model's own is {own[0]:.10g}")
        sizes = split(shapes, np.abs(gaussians.means[0]) + np.sqrt(gaussians.variances[0]))
        for name, errors in split(shapes, np.abs(own[1:] - values)).items():
            if (errors > _SINGLE * sizes[name].max(initial=0) + 1e-12).any():
                raise _misread(f"values of {name} differ from the model's own")


def _rounding(system: System, theta: Array, sizes: Array) -> float:
    """Bound what rounding does to Ax + b, as where a large offset cancels. `sizes` is [|x|, 1]."""
    rows = np.abs(system.whitened(theta)[0][0])
    of_level = np.append(sizes[system.levels], 0)[system.merger.labels]
    terms = rows[:, 0] * of_level + rows[:, 1:] @ sizes[system.level < 0]
    return 100 * EPSILON * float(np.linalg.norm(terms))


@np.errstate(over="ignore")
def _flat_variables(system: System, rows: Array) -> list[str]:
    """Name the variables that move along a direction in which these whitened rows do not change."""
    norms = np.linalg.norm(rows[:, 1:-1], axis=0)
    rows[:, 1:-1] /= np.where(norms > 0, norms, 1)
    (heads,), (left,) = system.merger.merge(rows[None])
    square = np.vstack([left[:, :-1], np.zeros((len(norms),) * 2)])
    _, values, directions = np.linalg.svd(np.linalg.qr(square, mode="r"))
    directions = directions[values < 20 * EPSILON * np.sqrt(system.rows + system.size)]
    shared = system.shared[(np.abs(directions) > 1e-6).any(axis=0)]
    follows = (np.abs(directions @ heads[:, 1:-1].T) > 1e-6).any(axis=0)
    return system.owners(np.append(shared, system.levels[follows | (heads[:, 0] == 0)]))


def _levels_off(density: LogDensity, centre: float, width: float, side: int, bounded: bool) -> bool:
    """Tell whether one tail of a density of one value fails to die away."""

    def fall(distances: Array) -> float:
        near, far = density(centre + side * distances)
        return near - far if np.isfinite(far) else np.inf

    first = fall(_FAR * max(width, 1))
    if bounded:
        return first < 1e-3
    # It may have a tail like 1/x. A rise may be another mode.
    if abs(first) < 1e-9 or fall(width * np.exp(_FAR / 2)) - np.ptp(_FAR / 2) < 1e-3:
        return True
    # It may be the log of an sd, which is flat up to where that overflows.
    start, near, far, beyond = density(side * _LOGS)
    known = np.isfinite([start, near, far]).all()
    return bool(known and abs(near - far) < 1e-9 < abs(start - near) and np.isinf(beyond))


def _require_no_ridge(density: LogDensity, start: Array, names: np.ndarray) -> None:
    """Refuse a ridge that runs for ever along no one axis, as collinear predictors leave.

    A climb that begins far along it stays far away, and ends as high as at the top.
    """
    (top,), (height,), (widths,) = climb(density, start[None])
    root = laplace_root(density, top, widths)
    longest = root[:, np.abs(root / widths[:, None]).max(axis=0).argmax()]
    for direction in (longest, -longest, top):
        endless = direction is longest and np.abs(direction / widths).max() > _FLAT
        direction = direction / np.clip(np.abs(direction / widths).max(), 1e-300, 1)
        reach, jumps = np.abs(direction / widths), np.outer(_JUMPS, direction)
        if not endless and reach.any() and np.isfinite(density(top + jumps)).all():
            ends, heights, _ = climb(partial(along, density, top, np.diag(widths)), jumps / widths)
            far = np.abs(ends).max(axis=1) > _JUMPS * reach.max() / 4
            endless = bool(far.all() and (heights > height - 1).all())
        if endless:
            raise _undetermined([*names[reach > 0.05 * reach.max()]])


@np.errstate(all="ignore")
def _unexplained(stops: Array, heights: Array) -> Array:
    """Measure the change between stops that their slopes do not explain.

    It is given as a share of the density at the line's own draw, whose log is in `heights`.
    """
    positions, values, slopes = stops
    explained = np.diff(positions, axis=0) * (slopes[1:] + slopes[:-1]) / 2
    gap = np.nan_to_num(np.abs(np.diff(values, axis=0) - explained), nan=np.inf)
    return -np.expm1(-gap) * np.exp(np.minimum(np.maximum(values[1:], values[:-1]) - heights, 0))


def _with_others_held(density: LogDensity, at: Array, chosen: Any, values: Array) -> Array:
    points = np.tile(at, (len(values), 1))
    points[:, chosen] = values
    return density(points)


def _undetermined(names: Sequence[str]) -> NoPosterior:
    return NoPosterior(
        f"The posterior is improper, because nothing determines {listed(sorted({*names}))} in some "
        "direction: use a proper prior, or drop a collinear term."
    )


def _misread(difference: str) -> UnsupportedModel:
    return UnsupportedModel(
        f"The derived {difference}, so no answer is given: the model is too ill-conditioned, or is "
        "misread."
    )
