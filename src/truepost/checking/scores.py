"""The verdict of the score identities, if the model's density is one that they fit.

They come from integrating by parts, which needs a density that has no jump and dies away at its
edges. PyMC's own densities are full of switches that a transform puts out of reach, so the graph
cannot tell. The density is searched instead, along lines through the draws.
"""

import numpy as np

from truepost.arrays import Array, spread_out
from truepost.graph.guards import require_proper
from truepost.graph.limits import UnsupportedModel
from truepost.graph.reading import ModelGraph
from truepost.graph.space import Space
from truepost.posterior import Variable
from truepost.verdict import Verdict
from truepost.verdict.draws import Draws
from truepost.verdict.judge import judge_scores
from truepost.verdict.matching import Matched, find
from truepost.wording import listed

_LINES, _PIECES, _HALVINGS = 200, 4, 30
# A jump in the density by less than this share of that at a draw could not move a test.
_SMALLEST_JUMP = 1e-3


def by_score(graph: ModelGraph, draws: Draws, false_alarm_rate: float) -> tuple[Verdict, Matched]:
    """Judge draws by the log density's gradient in the unconstrained coordinates, or refuse to."""
    space = Space(graph, keep_edges=True)
    elements, matched = find(draws, space.variables)
    if lacking := listed(x.name for x in space.variables if set(x.labels) - elements.keys()):
        raise UnsupportedModel(
            f"The score identities need draws of all the free variables, and these lack {lacking}."
        )
    theta = np.stack([elements[scale.name] for scale in space.scalars], axis=-1)
    free = space.free(np.concatenate(theta))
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
    free, slopes = (each.reshape(*theta.shape[:2], -1) for each in (free, slopes))
    verdict = judge_scores(space.labels, free, slopes, draws.divergences, false_alarm_rate)
    return verdict, matched.holding([Variable(scale.name) for scale in space.scalars], elements)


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
