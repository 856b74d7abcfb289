"""Place a formula's gp terms. They come last, since their evidence involves every other term."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.features.evaluation import Evaluator, about
from truepost.features.gp.basis import KernelBasis, gp, require_within_reach
from truepost.features.gp.evidence import Sample
from truepost.features.gp.placing import Wish, candidate_rows, place, standardised
from truepost.features.limits import MAX_COLUMNS, require_width
from truepost.features.nodes import Column, Placed
from truepost.spec import LARGEST_VALUE

if TYPE_CHECKING:
    from truepost.features.frozen import Features


def place_gp_terms(
    terms: Sequence[Placed],
    others: "Features",
    evaluator: Evaluator,
    frame: pd.DataFrame,
    *,
    weights: Array | None,
    noise_sd: float | None,
    prior_sd: float | None,
) -> Mapping[str, KernelBasis]:
    """`others` are the features of the rest of the formula, and `evaluator` reads `frame`."""
    inputs, origins, wishes = zip(*(_read(term, evaluator) for term in terms), strict=True)
    rows = candidate_rows(inputs)
    fewest = sum(_columns_to_reserve(wish, len(rows)) for wish in wishes)
    require_width(len(others.names) + fewest, "The formula")

    weights = np.ones(len(frame)) if weights is None else weights
    part, flat = frame.iloc[rows], others.has_intercept and prior_sd is None
    linear, responses = others.design(part)[:, int(flat) :], others.response(part)
    if any((np.abs(values) > LARGEST_VALUE).any() for values in (linear, responses, *inputs)):
        raise ValueError("The data hold a value beyond 1e100 in size; change its units.")
    if prior_sd is None:
        linear = standardised(linear, weights[rows], others.scale_groups[int(flat) :], centre=flat)
    placements = place(
        Sample(tuple(x[rows] for x in inputs), linear, responses, weights[rows], flat),
        wishes,
        total_weight=float(weights.sum()),
        prior_sd=prior_sd,
        noise_sd=noise_sd,
        room=MAX_COLUMNS - len(others.names),
    )
    states = {}
    for term, placement, origin in zip(terms, placements, origins, strict=True):
        with about(term):
            states[term.label] = KernelBasis.of(placement, origin)
    return states


def _read(term: Placed, evaluator: Evaluator) -> tuple[Array, Array, Wish]:
    """The term's inputs less their origins, those origins, and what its options fix."""
    table = evaluator.table
    with about(term):
        wish = gp(*term.arguments, **term.options)
        for node in term.arguments:
            if isinstance(node, Column) and table.kind(node.name) not in ("numbers", "dates"):
                raise ValueError(
                    f"{node.label} holds {table.describe(node.name)}, but a distance needs numbers "
                    f"or dates; if it is a category, add it as a term of its own: + {node.label}"
                )
    x = np.column_stack([evaluator.numbers(node) for node in term.arguments])
    listed = wish.centres if isinstance(wish.centres, np.ndarray) else None
    with about(term):
        if not len(x) and (listed is None or wish.kernel is None or wish.length_scales is None):
            raise ValueError(
                "there are no rows to place it from; give centres=[...], kernel= and length_scale="
            )
        known = x if listed is None else listed
        origins = np.quantile(known, 0.5, axis=0, method="lower")
        if wish.length_scales is not None:
            require_within_reach(x - origins, wish.length_scales)
        elif (constant := (x == x[0]).all(axis=0)).any():
            raise ValueError(
                f"{term.arguments[constant.argmax()].label} has only one value, which tells "
                "nothing of its length scale; remove it, or give length_scale="
            )
    return x - origins, origins, wish if listed is None else replace(wish, centres=listed - origins)


def _columns_to_reserve(wish: Wish, rows: int) -> int:
    if isinstance(wish.centres, np.ndarray):
        return len(wish.centres)
    return min(wish.centres or 1, rows)
