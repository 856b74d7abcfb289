"""With groups: their effects, how far pooling moved each one, and the variance by source."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import Any

import numpy as np
from matplotlib.axes import Axes

from truepost.analytic.pooling import Pooling
from truepost.arrays import Array, spread_out
from truepost.report import style
from truepost.report.page import LegendKey, Panel, Plate, Section, number
from truepost.report.panels import HALF, list_rows, new_axes, panel, size_for
from truepost.report.predictor_axis import MOST_NAMED_LEVELS, as_bars, label_levels
from truepost.report.subject import Output, Subject
from truepost.spec import Grouping
from truepost.wording import counted

_MOST_PANELS = 9
_MOST_LEVELS = 150
_MOST_DOTS = 500
# A line through two close rows can be any steep, and would squeeze the other levels together. So
# an axis reaches at most this many times as far as nine levels in ten.
_MOST_REACH = 4


@dataclass(frozen=True, eq=False)
class _Effect:
    """One effect of one grouping. `bounds` holds the ends of the `drawn` levels' intervals."""

    title: str
    grouping: Grouping
    levels: tuple[str, ...]
    means: Array
    unpooled: Array
    weights: Array
    drawn: np.ndarray
    bounds: Array


def groups_section(subject: Subject) -> Section:
    groupings, outputs = subject.model.groupings, subject.drawn_outputs
    free = [(f, j) for f, each in enumerate(groupings) for j in each.active]
    most = _MOST_PANELS // len(outputs)
    effects = [each for output in outputs for each in _effects(subject, output, free[:most])]
    left_out = [f"The first {most} of {len(free)} effects are drawn."] * (len(free) > most)
    left_out += subject.omitted_outputs
    sizes = " and ".join(
        f"{counted(variable.shape[0], 'level')} of {each.grouping.name}"
        for each, variable in zip(groupings, outputs[0].solution.variables[1:], strict=True)
    )
    opening = (
        f"There are {sizes}. An effect is a level’s departure from the ordinary coefficients, in "
        "the same units."
    )
    blocks = (_effects_plate(effects, left_out),) if effects else ()
    if subject.model.family.is_conjugate:  # These set the effects beside Gaussian noise.
        blocks += (_shrinkage_plate(effects, left_out, subject),) if effects else ()
        blocks += (_variance_plate(subject),)
    return Section("groups", "The groups", (opening,), blocks)


def _effects(
    subject: Subject, output: Output, wanted: Sequence[tuple[int, int]]
) -> Iterator[_Effect]:
    """The `wanted` effects, each given by its grouping's position and then by its own."""
    solution, pooling = output.solution, Pooling(output.solution)
    for f, pairs in groupby(wanted, key=lambda pair: pair[0]):
        grouping, means, unpooled = (
            subject.model.groupings[f].grouping,
            pooling.means(f),
            pooling.unpooled(f),
        )
        drawn = {j: _evenly_by_rank(means[:, j]) for _, j in pairs}
        # One prediction serves all of a grouping's panels, since it is costly with crossed ones.
        levels = np.unique(np.hstack([*drawn.values()]))
        bounds = np.reshape(solution.effects(f, levels).interval(noise=False), (2, len(levels), -1))
        for j, own in drawn.items():
            kind = "intercept" if j < grouping.has_intercept else f"slope of {grouping.effects[j]}"
            yield _Effect(
                subject.about(output, f"{kind} by {grouping.name}"),
                grouping,
                solution.variables[f + 1].coords[0],
                means[:, j],
                unpooled[:, j],
                pooling.weights(f),
                own,
                bounds[:, np.searchsorted(levels, own), j],
            )


def _evenly_by_rank(means: Array) -> np.ndarray:
    ranks = np.linspace(0, len(means) - 1, min(len(means), _MOST_LEVELS)).round().astype(int)
    return np.argsort(means, kind="stable")[ranks]


def _effects_plate(effects: Sequence[_Effect], left_out: list[str]) -> Plate:
    notes = list(left_out)
    if any(each.grouping.has_intercept and each.grouping.effects[1:] for each in effects):
        notes.append("Beside a slope, an intercept is the effect where that slope’s column is 0.")
    if any(len(each.drawn) < len(each.means) for each in effects):
        notes.append(
            f"Of more than {_MOST_LEVELS} levels, that many are drawn, evenly by rank from the "
            "lowest to the highest. group_effects gives them all."
        )
    return Plate(
        "Effects",
        "Each level’s effect with its 90% interval, in order. The intervals count the doubt about "
        "the sds and about the ordinary coefficients, which the levels share: two that overlap can "
        "still clearly differ.",
        tuple(_effects_panel(new_axes(size_for(len(effects))), each) for each in effects),
        (LegendKey("mean", style.EXACT, "dot"), LegendKey("90%", style.EPISTEMIC_FILL)),
        tuple(notes),
    )


def _effects_panel(axes: Axes, effect: _Effect) -> Panel:
    labels, places = effect.levels, np.arange(len(effect.drawn))
    names, means = [labels[level] for level in effect.drawn], effect.means[effect.drawn]
    label_levels(axes, list(names), effect.grouping.name)
    if len(names) < len(labels):
        axes.set_xlabel(f"{len(labels):,} levels of {style.literal(effect.grouping.name, 22)}")
    x, low, high = as_bars(*effect.bounds)
    axes.fill_between(x, low, high, color=style.EPISTEMIC_FILL, lw=0)
    axes.axhline(0, color=style.GUIDE, lw=0.8)
    size = 3.5 if len(names) <= MOST_NAMED_LEVELS else 2
    axes.plot(places, means, "o", color=style.EXACT, ms=size, mew=0)
    axes.set_ylabel("effect")
    alt = (
        f"The {effect.title}, with 90% intervals. It runs from {number(means[0])} at {names[0]} "
        f"to {number(means[-1])} at {names[-1]}."
    )
    return panel(axes, effect.title, alt)


def _shrinkage_plate(effects: Sequence[_Effect], left_out: list[str], subject: Subject) -> Plate:
    notes, panels = list(left_out), []
    if len(subject.model.groupings) > 1:
        notes.append(
            "The other groupings’ effects are taken out of a level’s rows first, but for those "
            "nested in it."
        )
    if any(len(each.grouping.effects) > 1 for each in effects):
        notes.append(
            "With slopes, a level’s own answer is its least-squares fit. Its effects are pooled "
            "together, so one of them can move away from 0."
        )
    for effect in effects:
        name, known = effect.grouping.name, np.flatnonzero(~np.isnan(effect.unpooled))
        if missing := len(effect.means) - len(known):
            notes.append(f"For {counted(missing, 'level')} of {name}, the rows give no own answer.")
        if len(known) > _MOST_DOTS:
            notes.append(f"A random {_MOST_DOTS} levels of {name} are drawn.")
        if len(known := known[spread_out(len(known), _MOST_DOTS)]):
            sizes = np.abs(effect.unpooled[known])
            reach = max(_MOST_REACH * np.quantile(sizes, 0.9), 2 * np.abs(effect.means).max())
            if far := int(np.sum(sizes > reach)):
                notes.append(
                    f"For the {effect.title}, {counted(far, 'level')} would lie off the axis."
                )
            axes = new_axes(size_for(len(effects)))
            panels.append(_shrinkage_panel(axes, effect, known[sizes <= reach]))
    return Plate(
        "Shrinkage",
        "Each level’s effect, against what its own rows say: their mean, less the ordinary terms. "
        "Pooling moves a level from the diagonal toward 0, and further the less its rows tell.",
        tuple(panels),
        (
            LegendKey("a level, larger with more data", style.EPISTEMIC, "dot"),
            LegendKey("no pooling", style.EXACT, "line"),
            LegendKey("complete pooling", style.GUIDE, "line"),
        ),
        tuple(dict.fromkeys(notes)),
    )


def _shrinkage_panel(axes: Axes, effect: _Effect, levels: np.ndarray) -> Panel:
    own, means, weights = effect.unpooled[levels], effect.means[levels], effect.weights[levels]
    ends, few = [min(own.min(), 0), max(own.max(), 0)], len(levels) <= 2 * MOST_NAMED_LEVELS
    axes.axhline(0, color=style.GUIDE, lw=0.8)
    axes.plot(ends, ends, color=style.EXACT, lw=0.8)
    if few:
        axes.vlines(own, own, means, color=style.EPISTEMIC_FILL, lw=0.8)
    areas = (24 if few else 14) * (0.15 + 0.85 * weights / weights.max())
    look: dict[str, Any] = {"alpha": 1 if few else 0.6, "rasterized": not few}
    axes.scatter(own, means, areas, style.EPISTEMIC, lw=0, zorder=3, **look)
    axes.set(xlabel="from its own rows alone", ylabel="effect")
    alt = (
        f"Shrinkage of the {effect.title}. The levels’ own answers run from {number(own.min())} to "
        f"{number(own.max())}, and their effects from {number(means.min())} to "
        f"{number(means.max())}."
    )
    return panel(axes, effect.title, alt)


def _variance_plate(subject: Subject) -> Plate:
    state, features = subject.state, subject.model.features
    groupings = [each.grouping for each in subject.model.groupings]
    noise = "standard errors" + " and noise" * bool(state.noise) if state.se else "noise"
    # An intercept alone has no variance.
    first = int(features.has_intercept and len(features.names) == 1)
    names = ["ordinary terms", *(each.name for each in groupings), noise][first:]
    colours = [style.GUIDE, *[style.EPISTEMIC_FILL] * len(groupings), style.ALEATORIC_FILL][first:]
    panels = []
    for output in subject.drawn_outputs:
        variances = Pooling(output.solution).variances()[:, first:]
        shares = variances / variances.sum(axis=1, keepdims=True)
        summary = np.vstack([shares.mean(axis=0), np.quantile(shares, [0.05, 0.95], axis=0)])
        panels.append(_shares_panel(output.name, names, colours, summary))
    notes = ["A grouping’s variance counts its slopes, averaged over the rows."] * any(
        len(each.effects) > each.has_intercept for each in groupings
    )
    if state.weighted:
        notes.append(f"Each row counts by its {'1 / se²' if state.se else 'weight'}.")
    return Plate(
        "Variance by source",
        "What makes rows differ, if each comes from new groups. A grouping’s part is epistemic for "
        "a new level, since that level’s own rows would remove it. The noise would stay.",
        tuple(panels),
        (
            LegendKey("epistemic for a new level", style.EPISTEMIC_FILL),
            LegendKey("aleatoric", style.ALEATORIC_FILL),
            LegendKey("90%", style.EXACT, "line"),
        ),
        (*notes, *subject.omitted_outputs),
    )


def _shares_panel(title: str, names: list[str], colours: list[str], summary: Array) -> Panel:
    means, low, high = summary
    axes, places = new_axes(HALF), np.arange(len(names))
    axes.barh(places, 100 * means, 0.6, color=colours)
    axes.hlines(places, 100 * low, 100 * high, color=style.EXACT, lw=1.2)
    list_rows(axes, names)
    axes.set(xlabel="% of the variance", xlim=(0, 100))
    shares = ", ".join(f"{name} {share:.0%}" for name, share in zip(names, means, strict=True))
    return panel(axes, title, f"Shares of the variance: {shares}.")
