"""The quantities that a check looks at: their draws, their normal scores and their tests."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

import numpy as np
import pandas as pd
from scipy import special

from truepost.arrays import Array
from truepost.posterior import Posterior
from truepost.verdict import batteries

# The scales' CDFs are good to about this, which is a score of 6.
_SMALLEST_PROBABILITY = 1e-9


@dataclass(frozen=True, eq=False)
class Scored:
    """Draws that are ready to be judged. Every array is (chain, draw, quantity).

    `values` belong to the quantities that `roles` names, each as a parameter, a scale or a
    prediction. `tests` has their tests, with `on_nodes` true where one rests on the nodes of
    the posterior, and so shares any error that those have.

    The joint distribution is tested by normal scores. Those in `whitened` should be independent,
    and those in `projected` need not be. `posteriors` has what the draws are judged by, under the
    prefix of its labels. `unvisited` is the largest share of the mass in a mode with no draw.
    """

    roles: pd.Series
    values: Array
    tests: pd.DataFrame
    whitened: Array
    projected: Array
    posteriors: Mapping[str, Posterior] = field(default_factory=dict)
    unvisited: float = 0.0

    def all_tests(self) -> pd.DataFrame:
        """Give the tests of each quantity, and then those of the joint distribution."""
        scores = np.dstack([self.whitened, self.projected])
        names = [f"direction {i + 1}" for i in range(scores.shape[-1])]
        size = self.whitened.shape[-1]
        joint = []
        if names:
            each = batteries.marginal_scores(names, scores)
            joint.append(each.assign(on_nodes=each["quantity"].isin(names[size:])))
        if size:
            joint.append(batteries.joint_scores(names[:size], self.whitened).assign(on_nodes=False))
        joint = [table.assign(family="joint") for table in joint]
        return pd.concat([self.tests, *joint], ignore_index=True)


def normal_scores(uniform: Array) -> Array:
    """Turn uniform values into standard normal ones."""
    return special.ndtri(np.clip(uniform, _SMALLEST_PROBABILITY, 1 - _SMALLEST_PROBABILITY))


def one_at_a_time(
    roles: Mapping[str, str],
    values: Array,
    scores: Array,
    raw: pd.DataFrame,
    has_cdf: np.ndarray | bool = True,
    on_nodes: bool = True,
) -> Scored:
    """Test each quantity's scores, beside the `raw` tests in the user's own units.

    The scores of a quantity that has no known CDF serve for its ESS, but not for a test.
    """
    marginal = batteries.marginal_scores(list(roles), scores)
    marginal["z"] = marginal["z"].where(np.resize(has_cdf, len(marginal)))
    marginal = marginal.assign(family="marginal", on_nodes=on_nodes)
    tests, none = pd.concat([raw.assign(family="raw", on_nodes=True), marginal]), scores[..., :0]
    return Scored(pd.Series(roles), values, tests, none, none)


def join(parts: Sequence[Scored]) -> Scored:
    """Put the quantities of several parts side by side."""
    if len({part.values.shape[:2] for part in parts}) > 1:
        raise ValueError("Every variable must have the same numbers of chains and draws.")
    return Scored(
        roles=pd.concat([part.roles for part in parts]),
        values=np.dstack([part.values for part in parts]),
        tests=pd.concat([part.tests for part in parts]),
        whitened=np.dstack([part.whitened for part in parts]),
        projected=np.dstack([part.projected for part in parts]),
        posteriors={prefix: each for part in parts for prefix, each in part.posteriors.items()},
        unvisited=max(part.unvisited for part in parts),
    )
