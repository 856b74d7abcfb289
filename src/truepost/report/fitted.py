"""What the model says: the fit with its two bands, the variance split, and the coefficients."""

import numpy as np
from matplotlib.axes import Axes

from truepost.effects.tabulated import NUMBERS, estimates, meanings
from truepost.report import gp, style
from truepost.report.curve import FittedCurve
from truepost.report.effects import effect_plates
from truepost.report.estimates import written
from truepost.report.interactions import interaction_plates
from truepost.report.noise import noise_plate
from truepost.report.page import LegendKey, PageRow, PageTable, Panel, Plate, Section, number
from truepost.report.panels import THIRD, WHOLE, new_axes, panel, size_for
from truepost.report.predictor_axis import MOST_NAMED_LEVELS, draw_band, lay_out
from truepost.report.priors import prior_plates
from truepost.report.slices import DEFAULT_RANGE, Slicer
from truepost.report.subject import Output, Subject, some_rows
from truepost.verdict.adequacy import date_of

_MOST_PANELS = 12
_MOST_LISTED_PREDICTORS = 6
_MOST_VARIANCE_RATIO = 6
_TYPICAL_GROUP = (
    "These figures are for a typical group, whose effects are 0. A real group adds the doubt about "
    "its effects, and a new one their whole variance."
)


def fit_section(subject: Subject, is_checked: bool) -> Section:
    """The section. If the fit `is_checked`, the verdict gives the error of its integral."""
    slicer, outputs = Slicer(subject), subject.drawn_outputs
    most = _MOST_PANELS // len(outputs)
    curves = [
        FittedCurve.of(subject, out, cut) for out in outputs for cut in slicer.slices(out, most)
    ]
    size, beyond = size_for(len(curves)), any(c.cut.name in subject.state.spans for c in curves)
    is_lone_curve = len(curves) == 1 and curves[0].cut.span is not None
    size = size if subject.state.predictors else THIRD  # A panel then holds one bar.
    shade = [LegendKey("beyond the data", style.BEYOND_FILL)] * beyond
    epistemic = LegendKey("epistemic", style.EPISTEMIC_FILL)
    fit = Plate(
        "Predictions",
        "The blue band holds the true mean with 90% probability: it is what the model does not "
        "know."
        + " The orange band adds the noise, and should hold 90% of new observations."
        * subject.shows_noise,
        tuple(_fit_panel(new_axes(WHOLE if is_lone_curve else size), each) for each in curves),
        (
            LegendKey("exact mean" if subject.is_exact else "mean", style.EXACT, "line"),
            epistemic,
            *[LegendKey("with aleatoric", style.ALEATORIC_FILL)] * subject.shows_noise,
            *[LegendKey("data", style.DATA, "dot")] * (subject.rows is not None),
            *shade,
        ),
        (*_fit_notes(subject, slicer, most), *subject.omissions),
    )
    notes = [_average_split(subject, output) for output in outputs if subject.rows is not None]
    finite = [each for each in curves if np.isfinite(each.prediction.variance).any()]
    if finite and any(np.isinf(output.posterior.sd).any() for output in subject.outputs):
        notes += ["Where the epistemic variance is infinite it is not drawn: read the bands above."]
    split = Plate(
        "What more data would remove",
        "The height is a prediction’s variance. More data would remove the blue, epistemic part; "
        "the orange, aleatoric part is noise, and would stay."
        if finite
        else "The predictions have no finite variance to split, so read the bands above.",
        tuple(_split_panel(new_axes(size), each) for each in finite),
        (epistemic, LegendKey("aleatoric", style.ALEATORIC_FILL), *shade),
        tuple(notes),
    )
    others = (noise_plate(subject, slicer), *effect_plates(subject), *prior_plates(subject))
    plates = (fit, *interaction_plates(slicer), split, *(plate for plate in others if plate.panels))
    tables = (_coefficients(subject, is_checked), gp.length_scales(subject))
    opening = (_TYPICAL_GROUP,) * bool(subject.model.groupings)
    return Section("fit", "The fit", opening, (*plates, *(each for each in tables if each.rows)))


def _fit_panel(axes: Axes, curve: FittedCurve) -> Panel:
    curve.draw(axes)
    title = " by ".join(filter(None, [curve.output.name, curve.cut.name]))
    means = curve.prediction.location[curve.cut.inside]
    alt = (
        f"{title}, with 90% bands. The predicted mean lies between {number(means.min())} and "
        f"{number(means.max())}."
    )
    return panel(axes, title, alt)


def _split_panel(axes: Axes, curve: FittedCurve) -> Panel:
    subject, output, cut, at = curve
    total, noise = at.variance, at.aleatoric_variance
    finite = np.isfinite(total)
    draw_band(axes, cut, 0 * noise, noise, style.ALEATORIC_FILL)
    draw_band(axes, cut, noise, total, style.EPISTEMIC_FILL)
    lay_out(axes, subject, cut)
    within = total[finite & cut.inside].max(initial=noise.max())
    axes.set_ylim(0, 1.08 * min(total[finite].max(), _MOST_VARIANCE_RATIO * within))
    axes.set_ylabel("variance")
    share = 1 - noise / total
    title = subject.about(output, f"by {cut.name}" if cut.name else "every row")
    alt = f"Variance, {title}. Its epistemic share is {share.min():.0%} to {share.max():.0%}."
    return panel(axes, title, alt)


def _fit_notes(subject: Subject, slicer: Slicer, most: int) -> list[str]:
    notes, typical, state, has_rows = [], slicer.typical, subject.state, subject.rows is not None
    are_moved = has_rows and subject.model.family.has_scale
    if not subject.row_count:
        low, high = DEFAULT_RANGE
        notes.append(f"There are no rows, so this is the prior, drawn from {low:g} to {high:g}.")
    elif subject.rows is None:
        notes.append("A loaded or updated fit keeps no rows, so there are no points to draw.")
    if len(typical) > 1:
        held = slicer.typical_rule
        if len(typical) <= _MOST_LISTED_PREDICTORS:
            shown = [_typical(subject, name, value) for name, value in typical.items()]
            held += f" ({', '.join(map(' = '.join, zip(typical, shown, strict=True)))})"
        moved = " Each point is moved there too, keeping its residual." * are_moved
        notes.append(f"In each panel the other predictors stay at their {held}.{moved}")
        if state.noise and has_rows:
            notes.append("A point keeps its own row’s noise, which can differ from the band’s.")
    if len(typical) > most:
        notes.append(f"Of {len(typical)} predictors, these {most} move the prediction most.")
    if any(len(levels) > MOST_NAMED_LEVELS for levels in state.levels.values()):
        notes.append("Levels that are too many to name are sorted by their prediction.")
    if subject.model.groupings and are_moved:
        notes.append("Each point has its own group’s effects taken out.")
    if state.features.formula.offsets:
        notes.append("The offset is held at 0" + ", and taken out of each point" * has_rows + ".")
    if not subject.model.family.has_scale:
        if has_rows and (len(typical) > 1 or subject.model.groupings):
            notes.append("The points are not moved, so they can stray from a right model’s bands.")
        notes += ["Everything is per trial."] * state.weighted
    elif state.se:
        notes.append(
            f"The noise is that of a standard error of {subject.typical_weight**-0.5:.4g}."
        )
    elif state.weighted:
        notes.append(f"The noise is that of a row of weight {subject.typical_weight:.4g}.")
    if not set(state.features.responses) <= set(state.features.formula.response_columns):
        notes.append("Every result is on the scale of the transformed response.")
    return notes


def _typical(subject: Subject, name: str, value: object) -> str:
    span = subject.state.spans.get(name)
    if span is None or not isinstance(value, float):
        return str(value)
    if name in subject.state.dates:
        return date_of(value)
    return number(value, (span[1] - span[0]) / 2)


def _average_split(subject: Subject, output: Output) -> str:
    at = subject.drawn_predictions[output.index]
    epistemic, aleatoric = at.epistemic_variance.mean(), at.aleatoric_variance.mean()
    if np.isinf(aleatoric):
        return subject.about(output, "The noise may have tails so heavy that it has no variance.")
    share = 1 - aleatoric / (epistemic + aleatoric)
    own = " in their own groups" * bool(subject.model.groupings)
    return subject.about(
        output,
        f"Averaged over {some_rows(len(at), subject.row_count)}{own}, {share:.1%} of the variance "
        f"is epistemic: an sd of {number(np.sqrt(epistemic))}, beside "
        f"{number(np.sqrt(aleatoric))} for the noise.",
    )


def _coefficients(subject: Subject, is_checked: bool) -> PageTable:
    rows, features = [], subject.state.features
    for output in subject.outputs:
        table = estimates(features, output.solution)
        clarity = (table["median"].abs() / (table["upper"] - table["lower"])).fillna(0)
        interests = clarity.where(table["kind"] == "coefficient", np.inf)
        shown = written(table[NUMBERS]).drop(columns="p_positive")  # A phone has no room for it.
        for name, cells, interest in zip(table["name"], shown.to_numpy(), interests, strict=True):
            rows.append(PageRow((subject.about(output, name), *cells), interest=interest))
    posterior, basis = subject.outputs[0].posterior, "The exact posterior"
    if not posterior.is_exact:
        error = f", with an error of {posterior.standard_error:.2g} sd in a mean"
        basis = f"By {posterior.method}{'' if is_checked else error}"
    sentences = [
        f"{basis}.",
        *["Values are in the units of the data."] * subject.model.family.has_scale,
        "Each value lies between its 5% and 95% points with 90% probability.",
        *["A date counts in days since 1970-01-01."] * bool(subject.state.dates),
        *meanings(features, subject.outputs[0].solution),
    ]
    return PageTable(
        "Coefficients",
        " ".join(sentences),
        ("", "mean", "sd", "5%", "median", "95%"),
        tuple(rows),
        ranking="that are scales, or are most clearly not zero",
    )
