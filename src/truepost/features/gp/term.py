"""The kind of term gp. It is placed last, since its evidence involves the whole model."""

import itertools
from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.features.categories import Levels
from truepost.features.contrasts import recoding
from truepost.features.evaluator import Evaluator
from truepost.features.gp.basis import KernelBasis, KernelBasisByLevel, gp, require_within_reach
from truepost.features.gp.evidence import RandomColumns, SearchRows
from truepost.features.gp.placement import Wish, candidate_rows, place, standardised
from truepost.features.gp.stationary import ORDERS
from truepost.features.interface import Rest, TermBasis, TermKind
from truepost.features.limits import MAX_COLUMNS, MAX_CURVES, require_width
from truepost.features.nodes import ColumnNode, Node, Placed, about, columns_of
from truepost.spec import LARGEST_VALUE


def _place_together(terms: Sequence[Placed], rest: Rest) -> dict[str, TermBasis]:
    """Choose the kernels and centres of all the gp terms, given the `rest` of the model."""
    part = rest.features.evaluator(rest.frame, columns_of(terms))
    inputs, levels, origins, wishes = zip(*(_read(term, part) for term in terms), strict=True)
    effects = _group_effects(rest)
    rows, width = candidate_rows(inputs, effects), len(rest.features.names)
    fewest = sum(_columns_to_reserve(wish, len(rows)) for wish in wishes)
    require_width(width + fewest, "The formula")
    placements = place(
        _search_rows(rest, rows, inputs, levels, effects),
        wishes,
        is_whole=len(rows) == len(rest.frame),
        total_weight=float(rest.weights.sum()),
        prior_sd=rest.prior_sd,
        # Known standard errors are all of the noise, unless a formula adds to them.
        noise_sd=0.0 if rest.se and not rest.noise_features else rest.noise_sd,
        room=MAX_COLUMNS - width,
    )
    states: dict[str, TermBasis] = {}
    for term, (kernel, centres), origin in zip(terms, placements, origins, strict=True):
        with about(term):
            states[term.label] = (KernelBasisByLevel if "by" in term.options else KernelBasis)(
                kernel.name,
                tuple(kernel.length_scales.tolist()),
                tuple(origin.tolist()),
                tuple(map(tuple, centres.tolist())),
            )
    return states


def _group_effects(rest: Rest) -> list[RandomColumns]:
    """List each effect of each grouping, as a column of mean square 1.

    The search takes the effects as independent. They are nearest to that if a slope that may be
    correlated with the intercept is centred.
    """
    effects = []
    groupings = (each.grouping for each in rest.features.groups)
    for grouping, rows in zip(groupings, rest.features.group_rows(rest.frame), strict=True):
        _require_moderate(rows.slopes)
        columns = grouping.design(rows)
        centred = grouping.terms[0][1:] if grouping.has_intercept else ()
        for j in range(columns.shape[1]):
            column = standardised(columns[:, [j]], rest.weights, [j], centre=j in centred)
            effects.append(RandomColumns(column, rows.codes))
    return effects


def _search_rows(
    rest: Rest,
    rows: NDArray[np.intp],
    inputs: Sequence[Array],
    levels: Sequence[Array],
    effects: Sequence[RandomColumns],
) -> SearchRows:
    """Gather what each part of the model reads from these rows, scaled as its prior sees it."""
    frame, weights, features = rest.frame.iloc[rows], rest.weights[rows], rest.features
    (factors, groups), smooths = features.contrasts, features.smooths.values()
    design, responses = features.design(frame), features.explained(frame, weights)
    noise = rest.noise_features.design(frame) if rest.noise_features else design[:, :0]
    _require_moderate(design, responses, noise, *inputs)
    flat = features.has_intercept and rest.prior_sd is None
    if rest.prior_sd is None:
        if factors and len(rows):
            design = design @ recoding(factors, np.average(design, 0, weights))
        design = standardised(design, weights, groups, centre=flat)
    known = 1 / weights if rest.se else np.zeros(len(rows))
    one_code = np.zeros(len(rows), np.intp)
    return SearchRows(
        inputs=tuple(x[rows] for x in inputs),
        levels=tuple(codes[rows] for codes in levels),
        smooths=tuple(RandomColumns(design[:, own], one_code) for own in smooths),
        group_effects=tuple(each[rows] for each in effects),
        linear=np.delete(design, [*range(flat), *itertools.chain(*smooths)], axis=1),
        noise_columns=standardised(noise, weights, range(noise.shape[1]), centre=True),
        known_variances=np.outer(known, np.ones(responses.shape[1])),
        responses=responses,
        weights=weights,
        flat_intercept=flat,
        series=None if (series := _series(rest)) is None else series[rows],
    )


def _series(rest: Rest) -> Array | None:
    """Give each row's time, in usual gaps, and the code of its series, if the noise is correlated.

    A curve could pass only for a positive correlation, so the search knows no other.
    """
    series = rest.features.series_rows(rest.frame)
    if series is None or (rest.noise_corr is not None and rest.noise_corr <= 0):
        return None
    gaps = (series.times - series.times[series.before])[series.before >= 0]
    if not len(gaps):
        return None
    steps = (series.times - series.times.min()) / np.median(gaps)
    return np.column_stack([steps, series.codes.astype(float)])


def _require_moderate(*arrays: Array) -> None:
    if any((np.abs(each) > LARGEST_VALUE).any() for each in arrays):
        raise ValueError("The data hold a value beyond 1e100 in size; change its units.")


def _read(term: Placed, part: Evaluator) -> tuple[Array, Array, Array, Wish]:
    """Read the term's inputs less their origins, its levels, the origins of both, and its wish."""
    table = part.table
    with about(term):
        wish = gp(*term.inputs, **term.options)
        if by := term.options.get("by"):
            wish = replace(wish, curves=_curves(by.arguments[0], part))
        for node in term.inputs:
            if isinstance(node, ColumnNode) and table.kind(node.name) not in ("numbers", "dates"):
                raise ValueError(
                    f"{node.label} holds {table.describe(node.name)}, but a distance needs numbers "
                    f"or dates; for a curve for each level write by={node.label}, and for a shift "
                    f"of one curve add the term + {node.label}"
                )
    points = np.column_stack([part.numbers(node) for node in term.arguments])
    x, levels = np.hsplit(points, [len(term.inputs)])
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
        elif (constant := _is_constant_on_each_curve(x, levels)).any():
            raise ValueError(
                f"{term.inputs[constant.argmax()].label} has only one value"
                f"{' in each level' if by else ''}, which tells nothing of its length scale; "
                "remove it, or give length_scale="
            )
    wish = wish if listed is None else replace(wish, centres=listed - origins)
    return x - origins, levels, np.pad(origins, (0, levels.shape[1])), wish


def _curves(category: Node, part: Evaluator) -> Array:
    """List the codes of the levels of `by`, as a column."""
    levels, name = part.states.get(category.label), category.label
    if not isinstance(levels, Levels):
        raise ValueError(
            f"by needs a category, but {name} holds {part.table.kind(category.columns[0])}; write "
            f"by=C({name}) for a curve for each value, or make {name} an input for a curve that "
            "changes smoothly with it"
        )
    if len(levels.values) > MAX_CURVES:
        raise ValueError(
            f"{len(levels.values):,} levels are more than the limit of {MAX_CURVES} curves; merge "
            "some, or let them vary about one curve, as in gp(x) + (bs(x, df=4) || g)"
        )
    return np.arange(len(levels.values), dtype=float)[:, None]


def _is_constant_on_each_curve(x: Array, levels: Array) -> NDArray[np.bool_]:
    _, first, curve = np.unique(levels.sum(axis=1), return_index=True, return_inverse=True)
    return (x == x[first[curve]]).all(axis=0)


def _columns_to_reserve(wish: Wish, rows: int) -> int:
    if isinstance(wish.centres, np.ndarray):
        return len(wish.centres) * len(wish.curves)
    return min((wish.centres or 1) * len(wish.curves), rows)


KIND = TermKind(
    gp,
    KernelBasis,
    refusals={
        "function": "{} cannot stand inside a function; make it a term of its own, and transform "
        "its inputs instead, as in gp(log(x)).",
        "interaction": "{} cannot be part of an interaction; write gp(x, by=g) for a curve for "
        "each level of a category, or gp(x, z) for a surface over two numbers.",
        "response": "{} cannot be a response; put it on the right of the ~.",
        "noise": "A gp term can only be in the mean; use rbf or bs here.",
    },
    variants={"by": KernelBasisByLevel},
    synonyms={"centers": "centres", "length_scales": "length_scale"},
    words=dict.fromkeys(ORDERS, "kernel"),
    usage="columns and then, by name, centres, kernel, length_scale and by, each at most once, "
    "as in gp(x1, x2, centres=50)",
    place_last=_place_together,
)
