"""gp as a kind of term. It is placed last, since its evidence involves every other term."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from truepost.arrays import Array
from truepost.features.contrasts import recoding
from truepost.features.evaluator import Evaluator
from truepost.features.gp.basis import KernelBasis, gp, require_within_reach
from truepost.features.gp.evidence import Sample
from truepost.features.gp.placement import Wish, candidate_rows, place, standardised
from truepost.features.gp.stationary import ORDERS
from truepost.features.interface import Rest, TermBasis, TermKind
from truepost.features.limits import MAX_COLUMNS, require_width
from truepost.features.nodes import ColumnNode, Placed, about
from truepost.spec import LARGEST_VALUE


def _place_together(terms: Sequence[Placed], rest: Rest) -> dict[str, TermBasis]:
    factors, groups = rest.contrasts
    weights, prior_sd, width = rest.weights, rest.prior_sd, len(groups)
    inputs, origins, wishes = zip(*(_read(term, rest.part) for term in terms), strict=True)
    rows = candidate_rows(inputs)
    fewest = sum(_columns_to_reserve(wish, len(rows)) for wish in wishes)
    require_width(width + fewest, "The formula")

    frame, flat = rest.frame.iloc[rows], rest.has_intercept and prior_sd is None
    linear, responses = rest.design(frame), rest.response(frame)
    if any((np.abs(values) > LARGEST_VALUE).any() for values in (linear, responses, *inputs)):
        raise ValueError("The data hold a value beyond 1e100 in size; change its units.")
    if prior_sd is None:
        if factors and len(rows):
            linear = linear @ recoding(factors, np.average(linear, 0, weights[rows]))
        linear = standardised(linear[:, int(flat) :], weights[rows], groups[flat:], centre=flat)
    placements = place(
        Sample(tuple(x[rows] for x in inputs), linear, responses, weights[rows], flat),
        wishes,
        total_weight=float(weights.sum()),
        prior_sd=prior_sd,
        noise_sd=rest.noise_sd,
        room=MAX_COLUMNS - width,
    )
    states: dict[str, TermBasis] = {}
    for term, (kernel, centres), origin in zip(terms, placements, origins, strict=True):
        with about(term):
            states[term.label] = KernelBasis(
                kernel.name,
                tuple(kernel.length_scales.tolist()),
                tuple(origin.tolist()),
                tuple(map(tuple, centres.tolist())),
            )
    return states


def _read(term: Placed, part: Evaluator) -> tuple[Array, Array, Wish]:
    """The term's inputs less their origins, those origins, and what its options fix."""
    table = part.table
    with about(term):
        wish = gp(*term.arguments, **term.options)
        for node in term.arguments:
            if isinstance(node, ColumnNode) and table.kind(node.name) not in ("numbers", "dates"):
                raise ValueError(
                    f"{node.label} holds {table.describe(node.name)}, but a distance needs numbers "
                    f"or dates; if it is a category, add it as a term of its own: + {node.label}"
                )
    x = np.column_stack([part.numbers(node) for node in term.arguments])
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


KIND = TermKind(
    gp,
    KernelBasis,
    refusals={
        "function": "{} cannot stand inside a function; make it a term of its own, and transform "
        "its inputs instead, as in gp(log(x)).",
        "interaction": "{} cannot be part of an interaction; its inputs interact already, so add "
        "the other column to them, as in gp(x, z) or gp(x, g == 'a').",
        "response": "{} cannot be a response; put it on the right of the ~.",
        "noise": "A gp term can only be in the mean; use rbf or bs here.",
    },
    synonyms={"centers": "centres", "length_scales": "length_scale"},
    words=dict.fromkeys(ORDERS, "kernel"),
    usage="columns and then, by name, centres, kernel, length_scale, each at most once, as in "
    "gp(x1, x2, centres=50)",
    place_last=_place_together,
)
