"""Draws of the groups' effects, each judged by its exact Gaussian given the draw's own θ.

There may be thousands, and each draw takes a factorisation. So where that is costly, only evenly
spaced draws are judged. Their tests are kept apart from the weights', which say how well the chains
mixed and how small an error would be seen.
"""

import numpy as np
import pandas as pd

from truepost.arrays import Array, blocks
from truepost.posterior import Posterior
from truepost.verdict.statistics import compare_means
from truepost.verdict.values import require_finite

# The draws that are judged take about this many nanoseconds, but a chain keeps at least so many.
_WORK, _FEWEST_DRAWS = 3e9, 25
# Working out an effect's ESS takes about this many nanoseconds for each draw.
_WORK_OF_A_VALUE = 1500


def effect_tests(whole: Posterior, x: Array, theta: Array, prefix: str) -> pd.DataFrame:
    """Test (chain, draw, values) draws of all of x, beside the (chain, draw, S) draws of θ."""
    chains, length, size = x.shape
    affordable = _WORK / (whole.conditional.node_work + _WORK_OF_A_VALUE * size) / chains
    step = max(1, length // max(int(affordable), _FEWEST_DRAWS))
    x, theta, first = x[:, ::step], theta[:, ::step], len(whole.variables[0].labels)
    shape, flat, parts = (*x.shape[:2], -1), np.concatenate(x), []
    for some in blocks(len(flat), whole.at_nodes.width):
        with np.errstate(all="ignore"):
            given = whole.given(np.concatenate(theta)[some]).held()
            offsets, sds = flat[some] - given.means, np.sqrt(given.variances)
            # An effect that is switched off is exactly 0, and any other value is far out.
            scores = np.where(sds > 0, offsets / sds, 1e6 * np.sign(offsets))
            parts.append((scores[:, first:], sds[:, first:], given.whiten(flat[some])))
    scores, sds, white = (require_finite(np.concatenate(each)) for each in zip(*parts, strict=True))
    judged = sds.any(axis=0) | scores.any(axis=0)
    labels = np.array([prefix + label for label in whole.labels[first:]])[judged].tolist()
    scores, count, joint = scores[:, judged].reshape(shape), len(flat), white.shape[1]
    squares = np.square(scores - scores.mean(axis=(0, 1))) * count / (count - 1)
    norms = np.square(white).mean(axis=1).reshape(shape)
    each = [
        compare_means(labels, "centre", scores, 0.0, 1.0, 0.0, count),
        compare_means(labels, "spread", squares, 1.0, 2.0, np.sqrt(8), count),
    ]
    norm = compare_means(["all"], "squared norm", norms, 1.0, 2 / joint, np.sqrt(8 / joint), count)
    return pd.concat([pd.concat(each).assign(family="effects"), norm.assign(family="joint")])
