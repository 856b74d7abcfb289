"""A model's gradient at a sampler's draws, if its density is one that the score identities fit.

They come from integrating by parts, which needs a density that has no jump and dies away at its
edges. PyMC's own densities are full of switches that a transform puts out of reach, so the graph
cannot tell. The density is searched instead, along lines through the draws.
"""

import numpy as np

from truepost.arrays import Array, spread_out
from truepost.graph.limits import UnsupportedModel
from truepost.graph.propriety import require_proper
from truepost.graph.space import Space

_LINES, _PIECES, _HALVINGS = 200, 4, 30
# A jump in the density by less than this share of that at a draw could not move a test.
_SMALLEST_JUMP = 1e-3


def scores_at(space: Space, theta: Array) -> tuple[Array, Array]:
    """Give the unconstrained coordinates of (K, ...) draws, and the log density's gradient."""
    free = space.free(theta)
    heights, slopes = space.with_gradient(free)
    if not np.isfinite(heights + (free + slopes).sum(axis=1)).all():
        raise ValueError(
            "The model's density or its gradient is not finite at some of the draws. Are they "
            "outside its support, or on its edge?"
        )

    def density(points: Array) -> Array:
        return space.with_gradient(points)[0]

    require_proper(space, density, free[-1], np.maximum(free.std(axis=0), 1e-8))
    chosen = np.random.default_rng(0).permutation(spread_out(len(free), _LINES))
    if _has_a_jump(space, free[chosen], heights[chosen]):
        raise UnsupportedModel(
            "The model's density has a jump or a hard edge, as from a switch or a bound with no "
            "transform, so the score identities do not hold."
        )
    return free, slopes


def _has_a_jump(space: Space, draws: Array, heights: Array) -> bool:
    """Look for a jump on lines from one draw through another, by halving their roughest parts."""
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
    rounding = 1e-12 * np.abs(heights)
    return bool((_unexplained(stops, heights) > _SMALLEST_JUMP + rounding).any())


@np.errstate(all="ignore")
def _unexplained(stops: Array, heights: Array) -> Array:
    """Measure the change between stops that their slopes do not explain.

    It is given as a share of the density at the line's own draw, whose log is in `heights`.
    """
    positions, values, slopes = stops
    explained = np.diff(positions, axis=0) * (slopes[1:] + slopes[:-1]) / 2
    gap = np.nan_to_num(np.abs(np.diff(values, axis=0) - explained), nan=np.inf)
    return -np.expm1(-gap) * np.exp(np.minimum(np.maximum(values[1:], values[:-1]) - heights, 0))
