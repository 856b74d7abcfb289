"""The report of a fit with varying noise: the usual parts, and a figure of the noise."""

from dataclasses import replace
from pathlib import Path

import numpy as np
import xarray as xr
from matplotlib.axes import Axes
from scipy import stats

from truepost.io.files import replacing
from truepost.report import sampler, style
from truepost.report.compose import provenance
from truepost.report.criticism import adequacy_answer, criticism_section
from truepost.report.diagnostics import diagnostics
from truepost.report.equation import equation
from truepost.report.fitted import fit_section, jittered, label_levels
from truepost.report.jobs import results
from truepost.report.page import (
    Answer,
    Key,
    Line,
    Page,
    Panel,
    Plate,
    Row,
    Section,
    Table,
    counted,
    number,
)
from truepost.report.panels import in_own_style, new_axes, panel, size_for
from truepost.report.quantities import Quantity
from truepost.report.sampler import Sampled, density_panel, sampler_answer, sampler_section
from truepost.report.slices import Slice, Slicer
from truepost.report.subject import Model
from truepost.varying.problem import NOISE_PRIOR_SD
from truepost.varying.result import VaryingFit
from truepost.varying.view import as_model, with_mean
from truepost.verdict import Verdict, check
from truepost.verdict.conditional import given_each_draw
from truepost.verdict.draws import Draws
from truepost.verdict.matching import match

_MOST_PANELS = 12


def write_report(
    path: Path, fit: VaryingFit, trace: xr.DataTree | None, verdict: Verdict | None
) -> None:
    model, sampled = as_model(fit), None
    sections = [in_own_style(_fit_section, fit, model)]
    why = "A loaded fit keeps no rows, which the check needs. It was checked when it was made."
    answer = Answer(sampler.QUESTION, "Not checked here", "absent", (why,))
    if trace is not None:
        # No draw has an exact marginal, so the usual section is given none to draw.
        sampled = Sampled(trace, {}, verdict or check(trace, fit.posterior))
        sections.append(in_own_style(_sampler_section, fit, sampled))
        answer = sampler_answer(sampled.verdict)
    if model.rows is not None:
        sections.append(in_own_style(_criticism_section, model))
    page = Page(
        title=fit.features.formula.text,
        subtitle=f"Bayesian linear regression on {counted(model.row_count, 'row')}, with "
        f"{counted(len(fit.features.names), 'coefficient')} and the noise {fit.noise_formula}",
        answers=(answer, adequacy_answer(model)),
        equation=_equation(fit, model),
        warnings=fit.warnings,
        notes=fit.features.notes,
        sections=tuple(sections),
        provenance=provenance(sampled),
    )
    with replacing(path) as temporary:
        temporary.write_text(page.html(), encoding="utf-8")


def _equation(fit: VaryingFit, model: Model) -> tuple[Line, ...]:
    mean, _, *prior = equation(model)
    variance = "σ² / row weight" if model.weighted else "σ²"
    unit = "sd(y) √(mean row weight)" if model.weighted else "sd(y)"
    noise = Line(
        (f"ε ~ N(0, {variance}),\N{EM SPACE}log σ = ψᵀγ",),
        f"Gaussian noise; ψ holds the features of {fit.noise_formula}",
    )
    noise_prior = Line(
        (f"σ̄ ~ {unit} × Exponential(1),\N{EM SPACE}γⱼ ~ N(0, {NOISE_PRIOR_SD:g}² / rⱼ²)",),
        "σ̄ is σ at the mean of ψ; rⱼ is column j’s range",
    )
    return (mean, noise, *prior, noise_prior)


def _fit_section(fit: VaryingFit, model: Model) -> Section:
    section = fit_section(model)
    bands, split = (block for block in section.blocks if isinstance(block, Plate))
    notes = bands.notes
    if len(model.features.formula.predictor_columns) > 1 and model.rows is not None:
        notes += ("A point keeps its own row’s noise, which can differ from the band’s.",)
    blocks = (_not_exact(replace(bands, notes=notes)), split, _noise_plate(fit, model))
    shown = (*(block for block in blocks if block.panels), _coefficients(fit))
    return replace(section, blocks=shown)


def _noise_plate(fit: VaryingFit, model: Model) -> Plate:
    log_sd = np.pad(fit.noise.draws.mean(axis=0), (len(fit.features.names), 0))
    by_noise = replace(model.outputs[0], posterior=with_mean(fit.posterior, log_sd))
    names = fit.noise_features.formula.predictor_columns
    cuts = [cut for cut in Slicer(model).slices(by_noise, _MOST_PANELS) if cut.name in names]
    points = [] if model.rows is None else [Key("size of a residual", style.DATA, "dot")]
    beyond = [Key("beyond the data", style.BEYOND_FILL)] * any(cut.span for cut in cuts)
    notes = ["Beyond the data, the noise is held at its value at their edge."] * bool(beyond)
    if len(names) > 1:
        notes.append("The other predictors stay as above, and each residual is scaled to match.")
    if model.weighted:
        notes.append("This is the noise of a row of weight 1.")
    return Plate(
        "The noise",
        "The noise sd, with its 90% interval."
        + " About two points in three should lie under the line, all along it." * bool(points),
        tuple(_noise_panel(new_axes(size_for(len(cuts))), fit, model, cut) for cut in cuts),
        (Key("median", style.EXACT, "line"), Key("90%", style.ALEATORIC_FILL), *points, *beyond),
        (*notes, *model.omissions),
    )


def _noise_panel(axes: Axes, fit: VaryingFit, model: Model, cut: Slice) -> Panel:
    size = len(fit.features.names)

    def quantiles(design: np.ndarray) -> np.ndarray:
        return np.quantile(fit.noise.sds(design[:, size:]), [0.05, 0.5, 0.95], axis=0)

    (low, median, high), x = quantiles(cut.design), cut.row_values
    if cut.span is None:
        label_levels(axes, list(cut.values), cut.name)
        places = np.arange(len(cut.values))
        axes.bar(places, high - low, 0.7, low, color=style.ALEATORIC_FILL)
        axes.hlines(median, places - 0.35, places + 0.35, color=style.EXACT, lw=1.2)
        x = None if x is None else jittered(x, list(cut.values))
    else:
        values = cut.values.astype(float)
        axes.fill_between(values, low, high, color=style.ALEATORIC_FILL, lw=0)
        axes.plot(values, median, color=style.EXACT, lw=1.2)
        axes.set(xlim=(values.min(), values.max()), xlabel=style.literal(cut.name, 34))
        style.shade_beyond(axes, *cut.span)
        if cut.name in model.features.dates:
            style.label_dates(axes)
    if model.rows is not None and cut.row_design is not None and x is not None:
        rows = model.rows[model.drawn_rows]
        residuals = rows.response[:, 0] - rows.design[:, :size] @ fit.posterior.mean
        scale = np.sqrt(rows.weights) * quantiles(cut.row_design)[1] / quantiles(rows.design)[1]
        style.draw_data(axes, x, np.abs(residuals) * scale)
    axes.set(ylabel="noise sd", ylim=(0, None))
    title = f"by {cut.name}"
    alt = (
        f"The noise sd {title}. It lies between {number(median.min())} and {number(median.max())}."
    )
    return panel(axes, title, alt)


def _coefficients(fit: VaryingFit) -> Table:
    rows = []
    for prefix, table in zip(("", "log σ: ", ""), fit.summaries(), strict=True):
        for name, values in zip(table.index, table.to_numpy(), strict=True):
            width = (values[-1] - values[2]) / 3.3  # An sd, for a Gaussian.
            cells = (prefix + name, *(number(value, width / 3) for value in values))
            rows.append(Row(cells, interest=abs(values[3]) / (width or 1)))
    dates = bool(fit.features.dates or fit.noise_features.dates)
    return Table(
        "Coefficients",
        f"From {len(fit.scales):,} draws of the noise, with the weights exact given each, in the "
        "units of the data. Each value lies between its 5% and 95% points with 90% probability."
        + " A date counts in days since 1970-01-01."
        * dates,
        ("", "mean", "sd", "5%", "median", "95%"),
        tuple(rows),
        ranking="that are most clearly not zero",
    )


def _sampler_section(fit: VaryingFit, sampled: Sampled) -> Section:
    matched, normal = match(Draws.of(sampled.trace), fit.posterior), stats.norm()
    evidence = given_each_draw(matched.draws, matched.posterior)

    def quantities(role: str, series: np.ndarray) -> list[Quantity]:
        return [
            Quantity(label, series[..., i], normal.pdf, normal.ppf)  # type: ignore[attr-defined]
            for i, label in enumerate(evidence.labels)
            if evidence.roles[i] == role
        ]

    scores = quantities("parameter", evidence.scores)
    worst = sorted(scores, key=lambda score: -abs(score.draws.mean()))[:_MOST_PANELS]
    some = f"Of {len(scores)} weights, these have the largest errors."
    densities = Plate(
        "Each weight given its draw’s noise",
        "A weight minus its exact mean given that draw’s noise, over its exact sd. A right "
        "sampler’s histogram follows the standard normal line, give or take a ragged edge.",
        tuple(density_panel(score) for score in scores if score in worst),
        (Key("exact", style.EXACT, "line"), Key("sampled", style.SAMPLED_FILL)),
        (some,) if len(worst) < len(scores) else (),
    )
    weights, noise = (quantities(role, evidence.values) for role in ("parameter", "scale"))
    jobs = diagnostics([*weights, *noise], [*noise, *weights], sampled.group("sample_stats"))
    mixing = [
        replace(block, notes=tuple(map(_noise_first, block.notes)))
        if isinstance(block, Plate)
        else block
        for block in results(jobs)
    ]
    section = sampler_section(sampled, _what_was_sampled(sampled))
    return replace(section, blocks=(*section.blocks, densities, *mixing))


def _noise_first(note: str) -> str:
    """The usual choice of panels does not apply."""
    start, found, _ = note.partition(" quantities, these are")
    return f"{start} quantities, those of the noise come first." if found else note


def _what_was_sampled(sampled: Sampled) -> str:
    match sampled.attrs.get("model"):
        case "fast":
            what = (
                "NUTS sampled the fast model, which has a likelihood term for each row, in "
                "whitened coordinates. At a few draws its log density is the plain model’s, up to "
                f"a constant, to within {sampled.attrs['log_density_gap']:.1g}."
            )
        case "plain":
            what = (
                "NUTS sampled the plain PyMC model, which shares no algebra with the closed form."
            )
        case _:
            what = "These draws come from a model that was written outside truepost."
    return (
        f"{what} Given a draw’s noise the weights are exactly Gaussian, and they are checked "
        "against that, so each sd in the first table is one given the noise. The noise itself has "
        "no exact answer: judge it by the diagnostics further down."
    )


def _criticism_section(model: Model) -> Section:
    section = criticism_section(model, None, False)
    paragraph = (
        "This is a separate question: a sampler can be exactly right about a model that is wrong "
        "for the data. Each row is compared with its prediction from all the other rows, which is "
        "exact in the weights and importance-sampled in the noise. A funnel that is left in the "
        "residuals is one that the noise formula cannot follow."
    )
    blocks = (_not_exact(block) if isinstance(block, Plate) else block for block in section.blocks)
    return replace(section, paragraphs=(paragraph,), blocks=tuple(blocks))


def _not_exact(plate: Plate) -> Plate:
    """What is exact under constant noise here rests on draws."""
    labels = {"exact mean": "mean", "exact": "the model"}
    keys = (replace(key, label=labels.get(key.label, key.label)) for key in plate.keys)
    return replace(plate, keys=tuple(keys))
