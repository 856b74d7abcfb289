"""Contrasts, as a sparse matrix that weighs a grid's results, with a row for each contrast."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import combinations, product
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from scipy import sparse

from truepost.arrays import Array
from truepost.effects.arguments import predictor_named, require_few_results, value_named
from truepost.effects.grid import Grid
from truepost.spec import LARGEST_VALUE
from truepost.wording import listed


class Contrast(NamedTuple):
    """Weights on one predictor's values. Its `names` are a pair's levels, or the user's one."""

    names: tuple[str, ...]
    weights: Mapping[Any, float]


def contrasted(
    grid: Grid, terms: Sequence[str], against: Any, weights: Any
) -> tuple[sparse.csr_array, list[tuple[Contrast, ...]]]:
    """Contrast the `terms`, which the grid keeps last, at each value of its other columns.

    Each row of the matrix is the product of one `Contrast` for each term, which are listed too.
    """
    if single := [term for term in terms if len(grid.values[term]) < 2]:
        raise ValueError(
            f"A contrast needs two values of {single[0]!r}: give them in `at`, as in "
            f"at={{{single[0]!r}: [1, 2]}}, or ask for the slopes of a number."
        )
    if weights is not None and (against is not None or terms[1:]):
        raise ValueError("`weights` takes one term, and cannot go with `against`.")
    given = [] if weights is None else _weighted(grid, terms[0], weights)
    controls, levels = _controls(grid, terms, against), [grid.spellings(term) for term in terms]
    runs: dict[Any, dict[Any, int]] = defaultdict(dict)
    for i, row in enumerate(grid.results.itertuples(index=False, name=None)):
        runs[row[: -len(terms)]][row[-len(terms) :]] = i

    found, entries, asked = [], [], 0
    for results in runs.values():
        # Where one category is nested in another, a run has only some of the levels.
        present = map(set, zip(*results, strict=True))
        each = [given or _pairs(*own) for own in zip(levels, present, controls, strict=True)]
        require_few_results(asked := asked + math.prod(map(len, each)))
        for parts in (backwards[::-1] for backwards in product(*each[::-1])):
            cells = list(product(*(part.weights for part in parts)))
            if all(cell in results for cell in cells):
                signs = map(math.prod, product(*(part.weights.values() for part in parts)))
                entries += [(len(found), results[c], x) for c, x in zip(cells, signs, strict=True)]
                found.append(parts)
    if not found:
        raise ValueError(
            f"The levels of {listed(terms)} that this contrasts never occur together, since "
            "one category is nested in another: ask for the means, or leave the inner one out."
        )
    *places, values = zip(*entries, strict=True)
    return sparse.csr_array((values, places), shape=(len(found), len(grid.results))), found


def totals_of(weighting: sparse.csr_array) -> Array:
    """Sum each answer's weights. The sum is exactly 0 if it is so but for rounding."""
    totals = weighting.sum(axis=1)
    return np.where(np.abs(totals) > 1e-12 * abs(weighting).sum(axis=1), totals, 0)


def name_of(parts: Sequence[Contrast], sign: str) -> str:
    """Name a product of contrasts, with this `sign` between the two levels of a pair."""
    each = [f" {sign} ".join(part.names) for part in parts]
    return " by ".join(map(_enclosed, each)) if each[1:] else each[0]


def _pairs(levels: Mapping[Any, str], present: set[Any], control: Any) -> list[Contrast]:
    """List every pair of levels, the earlier less the later, or each other level less a control."""
    own = [level for level in levels if level in present]
    if control is None:
        require_few_results(math.comb(len(own), 2))
    pairs = combinations(own, 2) if control is None else ((a, control) for a in own if a != control)
    return [
        Contrast((_enclosed(levels[a]), _enclosed(levels[b])), {a: 1.0, b: -1.0}) for a, b in pairs
    ]


def _controls(grid: Grid, terms: Sequence[str], against: Any) -> list[Any]:
    """Read `against` as a control level for each term, or None."""
    if against is None:
        return [None] * len(terms)
    named = {terms[0]: against}
    if is_by_term := isinstance(against, Mapping):
        named = {predictor_named(grid.state.features, k): level for k, level in against.items()}
    if not set(terms).issuperset(named) or (terms[1:] and not is_by_term):
        raise ValueError(
            f"The terms are {listed(terms)}, and `against` names their controls, as in "
            f"{{{terms[0]!r}: ...}}."
        )
    return [_value(grid, term, named[term]) if term in named else None for term in terms]


def _weighted(grid: Grid, term: str, weights: Any) -> list[Contrast]:
    """Read the user's contrasts, each of which has its weights in level order or by level."""
    if not isinstance(weights, Mapping | pd.DataFrame) or not len(weights):
        raise ValueError("`weights` names each contrast, as in weights={'linear': [-1, 0, 1]}.")
    found, levels = [], grid.values[term]
    for name, own in weights.items():
        if isinstance(own, Mapping | pd.Series):
            pairs = [(_value(grid, term, level), x) for level, x in own.items()]
        else:
            own = list(own) if pd.api.types.is_list_like(own, allow_sets=False) else []
            pairs = list(zip(levels, own, strict=True)) if len(own) == len(levels) else []
        usable = {k: x for k, x in pairs if isinstance(x, Real) and abs(float(x)) <= LARGEST_VALUE}
        if len(usable) < len(pairs) or not any(usable.values()):
            raise ValueError(
                f"{name!r} needs {len(levels)} weights, in the order {grid.describe([term])}, or "
                "else its weights by level, each once. They must be finite numbers, and not all 0."
            )
        found.append(Contrast((str(name),), {k: float(usable[k]) for k in levels if usable.get(k)}))
    return found


def _value(grid: Grid, term: str, given: Any) -> Any:
    if (found := value_named(grid.state.features, term, given)) not in grid.values[term]:
        raise ValueError(f"{given!r:.80} is not among {grid.describe([term])}: add it to `at`.")
    return found


def _enclosed(name: str) -> str:
    return f"({name})" if " - " in name or " / " in name else name
