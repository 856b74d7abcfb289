"""Which models have no posterior that can be worked out, and what to tell their user."""

from __future__ import annotations

from typing import TYPE_CHECKING

import numpy as np

from truepost.model import Model
from truepost.model.units import Units
from truepost.wording import listed

if TYPE_CHECKING:
    from truepost.analytic.conditional import ModelConditional
    from truepost.analytic.layout import Layout

# Every value of θ factorises a matrix of the effects that cannot be eliminated level by level.
MOST_CROSSED = 5000
MOST_EFFECTS = 10  # for each level of one grouping
# One θ that takes more nanoseconds than this cannot be integrated over in minutes.
MOST_WORK = 2e7
# Squares end near 1e±308. A power of ten up to this leaves room for many rows and heavy tails.
_LARGEST_POWER = 135
# Cross-products have too few digits for noise below this share of what least squares leaves.
_LEAST_NOISE = 1e-5
# They also have too few for a group sd that is held at more than this many times the noise.
_LARGEST_HELD = 1e6


class UndeterminedError(ValueError):
    """These rows do not determine a posterior, though more of them might."""


def require_units(model: Model, units: Units) -> None:
    """Refuse data that cannot set the scale of a default prior, or tell groups from noise."""
    summary, responses = units.summary, model.features.responses
    _require_separable(model, units)
    parts = model.noise, *model.priors
    if wanted := [advice for part in parts if (advice := part.needs_spread(units))]:
        advice = "give " + " and ".join(dict.fromkeys(wanted))
        if summary.rows < 2:
            raise UndeterminedError(f"Scales cannot be learned from fewer than two rows: {advice}.")
        for k in np.flatnonzero(units.response_sd == 0):
            raise UndeterminedError(f"{responses[k]} is constant, so it sets no scale: {advice}.")
    # A weight's sd goes as the noise over its column, and its variance must fit in a float.
    noises = [units.known_noise] if units.known_noise else units.noise_unit[units.noise_unit > 0]
    powers = np.log10(noises)[:, None] + np.log10(np.diag(units.scaled(contrasts=False)))
    is_given = np.array([prior.warns_if != "never" for prior in model.weight_priors])[model.owners]
    powers = np.where(is_given, np.minimum(powers, 0), powers)  # A given prior bounds it above.
    for output, j in np.argwhere(np.abs(powers) > _LARGEST_POWER):
        raise ValueError(
            f"The weight of {model.features.names[j]} would have an sd near "
            f"1e{powers[output, j]:.0f}, which cannot be squared: rescale that column or the "
            "response."
        )


def require_settled(model: Model, units: Units) -> None:
    """Refuse weights with a flat prior that the rows do not determine."""
    flat, rows = np.flatnonzero(model.is_flat).tolist(), units.summary.rows
    if rows < len(flat):
        cause = f"{rows} rows cannot determine {len(flat)} weights"
        cause += f" ({listed(model.features.names[j] for j in flat)})"
    elif not (cause := dependence(model, units, flat)):
        return
    raise UndeterminedError(
        f"Under a flat prior there is no single answer, because {cause}: drop a term, or use a "
        "proper prior, such as a mean and an sd."
    )


def dependence(model: Model, units: Units, columns: list[int]) -> str:
    """A clause that names those of these columns that depend on the others, or "" if none do."""
    centred = model.features.has_intercept and 0 in columns[:1]
    columns = columns[centred:]
    dependent = units.least_squares(columns, centred).dependent
    names = [model.features.names[columns[j]] for j in dependent]
    if len(names) == 1:
        return f"the column {names[0]} is constant"
    return f"the columns {listed(names)} are constant or collinear" if names else ""


def require_room(model: Model, layout: Layout) -> None:
    """Refuse, before any work is done, a problem that is too large."""
    names = listed(model.groupings[f].grouping.name for f in layout.crossed)
    crossed = f"effects that cross the largest grouping (here of {names})"
    counts = {
        crossed: (layout.crossed_effects, MOST_CROSSED),
        "effects for each level": (max(map(len, layout.places), default=0), MOST_EFFECTS),
    }
    for what, (count, most) in counts.items():
        if count > most:
            raise ValueError(
                f"A model may have at most {most:,} {what}, and this has {count:,}: use fewer "
                "terms, or a part of the groups."
            )


def require_digits(model: Model, units: Units, layout: Layout) -> None:
    """Refuse held sds so large that their prior would be lost in the cross-products' rounding.

    The grouping that leads is eliminated without cancellation, and so has no such limit.
    """
    noise = (model.noise.known_sd or units.noise_unit.min()) * np.sqrt(units.summary.rows)
    for f, each in enumerate(model.groupings):
        size = each.largest_held(units, f) * np.sqrt(units.summary.total_weight)
        if size > _LARGEST_HELD * noise > 0 and not (layout.lead and layout.lead.grouping == f):
            raise ValueError(
                f"The group_sds of {each.grouping.name} are over a million times the noise, which "
                "leaves too few digits: give smaller ones, or make it an ordinary category."
            )


def require_noise(conditional: ModelConditional) -> None:
    """Refuse a learned σ that sinks below what cross-products of groups or of rows can resolve."""
    scales, layout = conditional.scales, conditional.products.layout
    if not scales.learns_noise or (layout.first and not layout.crossed):
        return
    if not conditional.spectrum.fits_perfectly:
        if layout.unknowns == layout.size:
            return
        noise = conditional.quiet + np.log([3 * _LEAST_NOISE, 6 * _LEAST_NOISE, 0.7])
        quiet, louder, usual = conditional.log_density(scales.sized(noise, np.full(3, -0.7)))
        if not quiet > max(louder + 0.5 + np.log(0.5), usual):
            return
    raise ValueError(
        "The model fits the data almost perfectly, so there is no noise to learn. If each group "
        "repeats one value, fit one row for each; else give the noise sd."
    )


def _require_separable(model: Model, units: Units) -> None:
    rows, sums = units.summary.rows, units.summary.levels
    for each, ids in zip(model.groupings, sums.ids if sums else (), strict=True):
        name = each.grouping.name
        if not ids:
            raise UndeterminedError(f"There are no rows to take the groups of {name} from.")
        if len(ids) < 2:
            raise UndeterminedError(
                f"{name} has only one level, which cannot show how groups differ: remove its term."
            )
        for block in each.blocks if model.noise.known_sd is None else ():
            if len(ids) * len(block) >= rows and set(each.sds(block)) - each.held.keys():
                raise UndeterminedError(
                    f"{name} has {len(ids) * len(block):,} effects for {rows:,} rows, so they "
                    "cannot be told from the noise: remove or shorten its term, or give the noise, "
                    "as known standard errors (se) or a noise sd."
                )
