"""The table of one grouping's effects."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from truepost.analytic.solution import Solution


def group_effects(solutions: Sequence[Solution], name: str, interval: float) -> pd.DataFrame:
    """A row for each response, level and term. A level of a:b is its two ids, joined by a colon."""
    first, tables = solutions[0], []
    names, responses = (
        [each.grouping.name for each in first.model.groupings],
        first.model.features.responses,
    )
    if not names or first.summary.levels is None:
        raise ValueError("The formula has no group term, such as (1 | g).")
    if name not in names:
        raise ValueError(f"There are no groups of {name!r}; the formula has {', '.join(names)}.")
    f = names.index(name)
    ids, (labels, terms) = first.summary.levels.ids[f], first.variables[f + 1].coords
    levels = labels if len(ids[0]) > 1 else [level for (level,) in ids]
    for solution, response in zip(solutions, responses, strict=True):
        found = solution.effects(f)
        lower, upper = found.interval(interval, noise=False)
        columns = {
            "level": [level for level in levels for _ in terms],
            "term": terms * len(levels),
            "mean": found.mean,
            "sd": np.sqrt(found.epistemic_variance),
            "lower": lower,
            "upper": upper,
        }
        tables.append(pd.DataFrame(({"response": response} if responses[1:] else {}) | columns))
    return pd.concat(tables, ignore_index=True)
