"""Does the model fit these data? Residuals, replicated data and LOO-PIT, exact and sampled."""

import numpy as np
import pandas as pd
import xarray as xr
from matplotlib.axes import Axes
from scipy import special

from truepost.arrays import Array
from truepost.posterior import LinearPrediction
from truepost.posterior.mixture import Mixture
from truepost.report import style
from truepost.report.family import family_plate
from truepost.report.page import (
    Answer,
    LegendKey,
    PageRow,
    PageTable,
    Panel,
    Plate,
    Section,
    fixed,
    number,
)
from truepost.report.panels import HALF, new_axes, panel, size_for
from truepost.report.predictor_axis import jittered, label_levels
from truepost.report.subject import Output, Subject, fitted_name, some_rows
from truepost.spec import OBSERVED
from truepost.verdict.adequacy import Covariate, residuals
from truepost.wording import listed

QUESTION = "Does the model fit these data?"
_BINS = 20
_INVISIBLE = 1e-8  # A quadrature node this light moves no line.


def adequacy_answer(subject: Subject) -> Answer:
    if subject.rows is None:
        why = "A loaded or updated fit keeps no rows" if subject.row_count else "There are no rows"
        sentence = f"{why}, so residuals and predictive checks are left out."
        return Answer(QUESTION, "Not judged", "absent", (sentence,))
    judged = [(output, output.adequacy) for output in subject.outputs if output.adequacy]
    names: dict[str, list[str]] = {}
    for output, adequacy in sorted(judged, key=lambda pair: pair[1].fits is not False):
        names.setdefault(adequacy.message, []).append(output.name)
    sentences = tuple(
        f"{listed(these)}: {message}" if len(judged) > 1 else message
        for message, these in names.items()
    )
    details = tuple(
        subject.about(output, finding.sentence)
        for output, adequacy in judged
        for finding in adequacy.findings
        if finding.sentence not in adequacy.message
    )
    results = {adequacy.fits for _, adequacy in judged}
    if False in results and all(each.one_outlier for _, each in judged if each.fits is False):
        return Answer(QUESTION, "An outlier", "unsure", sentences, details, "model")
    if False in results:
        return Answer(QUESTION, "Does not fit", "bad", sentences, details, "model")
    if None in results:
        return Answer(QUESTION, "Cannot say", "unsure", sentences, details, "model")
    return Answer(QUESTION, "No misfit found", "good", sentences, details, "model")


def criticism_section(subject: Subject, predictive: xr.DataTree | None, sampled: bool) -> Section:
    """The section for a fit that has its rows. `predictive` holds the draws' replicated data."""
    paragraphs = [
        "This is a separate question: a sampler can be exactly right about a model that is wrong "
        "for the data. Each row is compared with its prediction from all the other rows. "
        "Where the model does not fit, its bands and intervals should not be taken at their word.",
        "The predictive check and LOO-PIT pool the rows, so they can look right while the noise "
        "changes along a predictor. The residuals show that.",
    ]
    if not subject.model.family.has_scale:
        paragraphs.append(
            "A count takes up a whole step of its prediction’s CDF, so its PIT is drawn evenly "
            "from that step, and its residual is that PIT’s normal score."
        )
    elif sampled and predictive is None:
        paragraphs.append(
            "The draws lack a learned scale or an effect, so no sampled checks are shown."
        )
    chosen = (
        subject.drawn_rows if predictive is None else np.asarray(predictive["observed_data/row"])
    )
    notes = list(subject.omitted_outputs)
    if len(chosen) < subject.row_count:
        notes.append(f"These use {some_rows(len(chosen), subject.row_count)}.")

    family, replicas, pits = subject.model.family, [], []
    predictive = predictive if family.has_scale else None  # A count's PIT is partly random.
    # A series is replicated whole, but a left-out row is predicted from its observed neighbours.
    has_pit = predictive is not None and not subject.model.correlation
    for output in subject.drawn_outputs:
        replicated = pit = None
        if predictive is not None:
            own = predictive.isel(output=output.index, missing_dims="ignore")
            replicated = np.asarray(own["posterior_predictive"][OBSERVED])
            pit = _sampled_pit(own) if has_pit else None
        if family.is_conjugate:
            replicas.append(_replicated_panel(subject, output, chosen, replicated))
        pits.append(_pit_panel(subject, output, chosen, pit))
    exact = LegendKey("exact" if subject.is_exact else "computed", style.EXACT, "line")
    from_draws = [] if predictive is None else [LegendKey("sampled", style.SAMPLED, "line")]
    ranges = (
        [] if predictive is None else [LegendKey("90% of sampled data sets", style.SAMPLED_FILL)]
    )
    sampled_too = f", and the sampled line on the {exact.label} one" if from_draws else ""
    blocks = (
        _residual_plate(subject),
        Plate(
            "Posterior predictive check",
            "The response’s histogram, beside what the model expects for the same rows. The dots "
            f"should lie near the line{sampled_too}.",
            tuple(replicas),
            (LegendKey("data", style.DATA, "dot"), exact, *from_draws, *ranges),
            tuple(notes),
        )
        if replicas
        else family_plate(subject),
        Plate(
            "LOO-PIT",
            "A row’s PIT is the share of its prediction that lies below it, and should be uniform. "
            "The line is the departure from that, and should stay mostly in the grey. A dip and "
            "then a hump mean intervals too wide for most rows; the reverse, too narrow.",
            tuple(pits),
            (
                exact,
                *from_draws * has_pit,
                LegendKey("95% of chance, at each point", style.BEYOND_FILL),
            ),
            (*notes, *(["The sampled line is by importance sampling."] * has_pit)),
        ),
        _scores(subject),
    )
    return Section("model", QUESTION, tuple(paragraphs), blocks)


def _residual_plate(subject: Subject) -> Plate:
    assert subject.rows is not None
    wanted = []
    for output in subject.drawn_outputs:
        findings = output.adequacy.findings if output.adequacy else ()
        named = dict.fromkeys(f.along for f in findings if f.along and not f.along.from_response)
        fitted = Covariate(fitted_name(subject.state), subject.rows.design @ output.posterior.mean)
        if not np.ptp(fitted.values):
            fitted = Covariate("the rows’ order", np.arange(1.0, len(subject.rows) + 1))
        wanted += [(output, covariate) for covariate in (*named, fitted)]
    whitened = ["Each is whitened first."] * bool(subject.model.correlation)
    size = size_for(len(wanted))
    return Plate(
        "Leave-one-out residuals",
        "Each row’s distance from its prediction, in sds. The points should form an even band, "
        "with 90% of them between the dashed lines, and no curve and no funnel.",
        tuple(_residual_panel(new_axes(size), subject, *each) for each in wanted),
        notes=(*whitened, *subject.omissions),
    )


def _residual_panel(axes: Axes, subject: Subject, output: Output, along: Covariate) -> Panel:
    x, z = along.values[subject.drawn_rows], residuals(output.judged_pit[subject.drawn_rows])
    axes.set(xlabel=style.literal(along.name, 34), ylabel="residual (sds)")
    if along.categorical:
        levels = list(pd.unique(along.values))
        label_levels(axes, levels, along.name)
        x = jittered(x, levels)
    limit = special.ndtri(0.95)
    for height, dashes in ((-limit, "--"), (0, "-"), (limit, "--")):
        axes.axhline(height, color=style.GUIDE, lw=0.8, ls=dashes, zorder=1)
    style.draw_data(axes, x, z)
    if along.dates:
        style.label_dates(axes)
    title = subject.about(output, f"by {along.name}")
    return panel(
        axes, title, f"Residuals, {title}. {_coverage(output.judged_pit)} lie within the lines."
    )


def _replicated_panel(
    subject: Subject, output: Output, chosen: np.ndarray, replicated: Array | None
) -> Panel:
    assert subject.rows is not None
    rows = subject.rows[chosen]
    y, usual = rows.y[:, output.index], np.array_equal(chosen, subject.drawn_rows)
    at = subject.drawn_predictions[output.index] if usual else output.solution.predict(rows)
    reach = 2.5 * np.sqrt(np.median(at.aleatoric_variance))
    low, high = min(y.min(), at.mean.min() - reach), max(y.max(), at.mean.max() + reach)
    edges = np.linspace(low, high, int(np.clip(2 * np.sqrt(len(y)), 6, _BINS)) + 1)
    centres, axes = (edges[:-1] + edges[1:]) / 2, new_axes(HALF)
    if replicated is not None:
        below = np.array([(replicated <= edge).sum(axis=-1).ravel() for edge in edges])
        counts = np.diff(below, axis=0)
        band = np.quantile(counts, [0.05, 0.95], axis=1)
        axes.fill_between(centres, *band, color=style.SAMPLED_FILL, lw=0, alpha=0.6)
        axes.plot(centres, counts.mean(axis=1), color=style.SAMPLED, lw=3.2)
    axes.plot(centres, _expected_counts(at, edges), color=style.EXACT, lw=1.1)
    axes.plot(
        centres, np.histogram(y, edges)[0], "o", color=style.DATA, ms=4.5, mew=0, clip_on=False
    )
    axes.set(xlabel=style.literal(output.name, 34), ylabel="rows in each bin", ylim=(0, None))
    return panel(axes, output.name, f"Observed and expected counts of {output.name}, by bin.")


def _expected_counts(at: LinearPrediction, edges: Array) -> Array:
    """The expected number of rows in each bin. `cdf` would work out each mixture once an edge."""

    def below(mixture: Mixture, _: np.ndarray) -> Array:
        seen = mixture.weights > _INVISIBLE
        visible = Mixture(mixture.weights[seen], mixture.means[seen], mixture.variances[seen])
        return visible.cdf(edges[:, None])

    return np.diff(at.from_mixtures(below).sum(axis=1))


def _pit_panel(
    subject: Subject, output: Output, chosen: np.ndarray, sampled: Array | None
) -> Panel:
    assert output.loo is not None
    exact, grid, axes = output.loo.pit[chosen], np.linspace(0, 1, 201), new_axes(HALF)
    known = ~np.isnan(exact)
    count = max(int(known.sum()), 1)
    bound = special.ndtri(0.975) * np.sqrt(grid * (1 - grid) / count)
    axes.fill_between(grid, -bound, bound, color=style.BEYOND_FILL, lw=0)
    axes.axhline(0, color=style.GUIDE, lw=0.8)
    for pit, colour, width in ((sampled, style.SAMPLED, 3.2), (exact, style.EXACT, 1.1)):
        if pit is not None and known.any():
            below = np.searchsorted(np.sort(pit[known]), grid, side="right") / count
            axes.plot(grid, below - grid, color=colour, lw=width)
    axes.set(xlabel="PIT", ylabel="share below, minus PIT", xlim=(0, 1))
    return panel(axes, output.name, f"How far the PIT values of {output.name} are from uniform.")


def _sampled_pit(predictive: xr.DataTree) -> Array:
    """Weighting a draw by 1 / p(yᵢ | draw) takes row i out of the posterior.

    The weights are truncated at √draws times their mean (Ionides 2008). ArviZ smooths them instead,
    row by row, which takes seconds and draws the same line.
    """
    pointwise = next(name for name in predictive.children if name.startswith("log_likelihood"))
    log_likelihood, replicated = (
        predictive[group][OBSERVED].stack(sample=("chain", "draw"), create_index=False).to_numpy()
        for group in (pointwise, "posterior_predictive")
    )
    weights = np.exp(log_likelihood.min(axis=1, keepdims=True) - log_likelihood)
    weights = np.minimum(weights, np.sqrt(weights.shape[1]) * weights.mean(axis=1, keepdims=True))
    below = replicated <= predictive["observed_data"][OBSERVED].to_numpy()[:, None]
    return np.average(below, axis=1, weights=weights)


def _coverage(pit: Array) -> str:
    known = pit[~np.isnan(pit)]
    return f"{np.mean(np.abs(known - 0.5) < 0.45):.1%}" if len(known) else number(None)


def _scores(subject: Subject) -> PageTable:
    def score(value: float | None) -> str:
        return number(None) if value is None else fixed(value, 1)

    rows = [
        (
            out.name,
            _coverage(out.loo.pit),
            score(out.loo.total),
            score(out.posterior.log_evidence),
        )
        for out in subject.outputs
        if out.loo is not None
    ]
    assert subject.rows is not None
    missing = any(number(None) in row for row in rows)
    dash = " A dash marks a score that these rows or this prior cannot give." * missing
    return PageTable(
        "Scores",
        f"Coverage is the share of {some_rows(len(subject.rows), subject.row_count)} that lie "
        "inside their leave-one-out 90% intervals. The other two are over every row, and compare "
        f"models of the same rows: higher is better.{dash}",
        ("", "coverage", "LOO log density", "log evidence"),
        tuple(map(PageRow, rows)),
    )
