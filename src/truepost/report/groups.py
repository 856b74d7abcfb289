"""With groups: their effects, how far pooling moved each one, and the variance by source."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes

from truepost.analytic.pooling import Pooling
from truepost.analytic.solution import Solution
from truepost.arrays import Array, spread_out
from truepost.report import style
from truepost.report.axis import MOST_NAMED_LEVELS, XAxis, list_rows
from truepost.report.panels import Plate, new_axes
from truepost.report.subject import Subject
from truepost.wording import between, counted, number

_MOST_PANELS, _MOST_LEVELS, _MOST_DOTS = 9, 150, 500
# A line through two close rows can be any steep, and would squeeze the other levels together. So
# an axis reaches at most this many times as far as nine levels in ten.
_MOST_REACH = 4


def effects(subject: Subject) -> Plate:
    """Draw the levels' effects in order, each with its interval."""
    plate = Plate()
    for axes, title, solution, f, j in _each_effect(plate, subject):
        names, means, (low, high) = ranked_effects(solution, f, j)
        name, count = subject.fit.grouping_names[f], solution.variables[f + 1].shape[0]
        along = XAxis.of_levels(axes, name, names)
        along.band(names, low, high, style.EPISTEMIC_FILL, label="90%")
        axes.axhline(0, color=style.GUIDE, lw=0.8)
        size = 3.5 if count <= MOST_NAMED_LEVELS else 2
        axes.plot(means, "o", color=style.EXACT, ms=size, mew=0, label="mean")
        axes.set_ylabel("effect")
        if len(names) < count:
            axes.set_xlabel(f"{count:,} levels of {style.literal(name, 22)}")
            plate.notes.append(
                f"Of {count:,} levels of {name}, {len(names)} are drawn, evenly by rank from the "
                "lowest to the highest. group_effects gives them all."
            )
        ends = f"from {number(means[0])} at {names[0]} to {number(means[-1])} at {names[-1]}"
        plate.add(axes, title, f"The {title}, with 90% intervals. It runs {ends}.")
    return plate


def ranked_effects(solution: Solution, f: int, j: int) -> tuple[list[str], Array, Array]:
    """Give the levels to draw for effect j of grouping f, with their means and 90% intervals."""
    every, labels = Pooling(solution).means(f), solution.variables[f + 1].coords[0]
    ranks = np.linspace(0, len(every) - 1, min(len(every), _MOST_LEVELS)).round().astype(int)
    levels = np.argsort(every[:, j], kind="stable")[ranks]
    own = solution.combinations(solution.effects(f, levels).matrix[j :: every.shape[1]])
    return [labels[k] for k in levels], every[levels, j], np.array(own.interval(noise=False))


def shrinkage(subject: Subject) -> Plate:
    """Draw each level's effect against what its own rows say."""
    plate = Plate()
    for axes, title, solution, f, j in _each_effect(plate, subject):
        pooling, name = Pooling(solution), subject.fit.grouping_names[f]
        own, means = pooling.unpooled(f)[:, j], pooling.means(f)[:, j]
        levels = np.flatnonzero(~np.isnan(own))
        if missing := len(own) - len(levels):
            some = counted(missing, "level")
            plate.notes.append(f"For {some} of {name}, the rows give no own answer.")
        if len(levels) > _MOST_DOTS:
            plate.notes.append(f"A random {_MOST_DOTS} levels of {name} are drawn.")
        if not len(levels := levels[spread_out(len(levels), _MOST_DOTS)]):
            continue
        sizes = np.abs(own[levels])
        near = sizes <= max(_MOST_REACH * np.quantile(sizes, 0.9), 2 * np.abs(means).max())
        if far := int(np.sum(~near)):
            plate.notes.append(f"For the {title}, {counted(far, 'level')} would lie off the axis.")
        own, means, weights = (each[levels[near]] for each in (own, means, pooling.weights(f)))
        _draw_shrinkage(axes, own, means, weights)
        ranges = f"Own answers lie {between(own)}, and effects {between(means)}."
        plate.add(axes, title, f"Shrinkage of the {title}. {ranges}")
    return plate


def _draw_shrinkage(axes: Axes, own: Array, means: Array, weights: Array) -> None:
    ends, few = [min(own.min(), 0), max(own.max(), 0)], len(own) <= 2 * MOST_NAMED_LEVELS
    areas = (24 if few else 14) * (0.15 + 0.85 * weights / weights.max())
    dots = axes.scatter(own, means, areas, style.EPISTEMIC, lw=0, zorder=3, rasterized=not few)
    dots.set(alpha=1 if few else 0.6, label="a level, larger with more data")
    axes.plot(ends, ends, color=style.EXACT, lw=0.8, label="no pooling")
    axes.axhline(0, color=style.GUIDE, lw=0.8, label="complete pooling")
    if few:
        axes.vlines(own, own, means, color=style.EPISTEMIC_FILL, lw=0.8)
    axes.set(xlabel="from its own rows alone", ylabel="effect")


def _each_effect(plate: Plate, subject: Subject) -> Iterator[tuple[Axes, str, Solution, int, int]]:
    """Give a panel's axes, title and solution for each effect j of a grouping f that is not 0."""
    groupings = subject.model.groupings
    free = [(f, j) for f, each in enumerate(groupings) for j in each.active]
    for axes, output, (f, j) in plate.grid(subject.drawn_outputs, free, "effects", _MOST_PANELS):
        grouping = groupings[f].grouping
        kind = "intercept" if j < grouping.has_intercept else f"slope of {grouping.effects[j]}"
        yield axes, subject.about(output, f"{kind} by {grouping.name}"), output.solution, f, j


def variance(subject: Subject) -> Plate:
    """Draw the share of the variance that comes from the terms, each grouping and the noise."""
    state, groupings, plate = subject.state, subject.fit.grouping_names, Plate()
    noise = "standard errors and noise" if state.noise else "standard errors"
    sources = [
        ("ordinary terms", style.GUIDE, ""),
        *((name, style.EPISTEMIC_FILL, "epistemic for a new level") for name in groupings),
        (noise if state.se else "noise", style.ALEATORIC_FILL, "aleatoric"),
    ]
    # An intercept alone has no variance.
    first = int(state.features.has_intercept and len(state.features.names) == 1)
    names, colours, keys = zip(*sources[first:], strict=True)
    for output in subject.drawn_outputs:
        variances = Pooling(output.solution).variances()[:, first:]
        shares = 100 * variances / variances.sum(axis=1, keepdims=True)
        axes, places, means = new_axes(), np.arange(len(names)), shares.mean(axis=0)
        axes.barh(places, means, 0.6, color=colours, label=list(keys))
        ends = np.quantile(shares, [0.05, 0.95], axis=0)
        axes.plot(ends, np.array([places, places]), color=style.EXACT, lw=1.2, label="90%")
        list_rows(axes, names)
        axes.set(xlabel="% of the variance", xlim=(0, 100))
        each = ", ".join(f"{name} {mean:.0f}%" for name, mean in zip(names, means, strict=True))
        plate.add(axes, output.name, f"Shares of the variance: {each}.")
    return plate
