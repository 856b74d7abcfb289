"""What only a fit with groups gives: its table of effects."""

import numpy as np
import pandas as pd

from truepost.analytic.groups.pooling import Pooling
from truepost.analytic.groups.solution import Grouped
from truepost.analytic.solution import Solution
from truepost.spec import Spec

# A trace of the usual length holds 32 kB for each.
MOST_DRAWN_EFFECTS = 20_000
# Every draw factorises a matrix of these, so that many more would take hours.
MOST_DRAWN_CROSSED = 1500


def effects_table(solution: Solution, name: str, interval: float) -> pd.DataFrame:
    """A row for each level and term. A level of a:b is its two ids, joined by a colon."""
    if not isinstance(solution, Grouped):
        raise ValueError("The formula has no group term, such as (1 | g).")
    names = [grouping.name for grouping in solution.spec.groupings]
    if name not in names:
        raise ValueError(f"There are no groups of {name!r}; the formula has {', '.join(names)}.")
    grouping = solution.spec.groupings[f := names.index(name)]
    pooling = Pooling(solution.posterior, solution.groups)
    found = pooling.effects({f: np.arange(len(grouping.levels))})
    (labels, _), (lower, upper) = grouping.coords.values(), found.interval(interval, noise=False)
    levels = labels if len(grouping.levels[0]) > 1 else [level for (level,) in grouping.levels]
    return pd.DataFrame(
        {
            "level": [level for level in levels for _ in grouping.effects],
            "term": grouping.effects * len(levels),
            "mean": found.mean,
            "sd": np.sqrt(found.epistemic_variance),
            "lower": lower,
            "upper": upper,
        }
    )


def why_not_to_draw_effects(spec: Spec) -> str | None:
    sizes = [len(each.levels) * len(each.effects) for each in spec.groupings]
    counts = {
        "effects of groups": (sum(sizes), MOST_DRAWN_EFFECTS),
        "effects outside the largest grouping": (sum(sizes) - max(sizes), MOST_DRAWN_CROSSED),
    }
    for what, (count, most) in counts.items():
        if count > most:
            return (
                f"A trace can take at most {most:,} {what}, and this fit has {count:,}, so NUTS "
                "is not run. group_effects and a prediction's draws need no trace."
            )
    return None
