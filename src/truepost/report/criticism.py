"""Does the model fit these data? Residuals, replicated data and LOO-PIT, exact and sampled."""

import numpy as np
import pandas as pd
import xarray as xr
from scipy import optimize, special

from truepost.arrays import Array, spread_out
from truepost.posterior import LinearPrediction
from truepost.posterior.mixture import Mixture
from truepost.report import style
from truepost.report.axis import XAxis
from truepost.report.panels import Plate, new_axes, size_for
from truepost.report.subject import Output, Subject
from truepost.spec import OBSERVED
from truepost.verdict.adequacy import Adequacy, Covariate
from truepost.verdict.adequacy import residuals as normal_scores
from truepost.wording import fixed

_BINS, _MOST_COUNT_BINS, _DATA_SETS = 20, 30, 400
_INVISIBLE = 1e-8  # A quadrature node this light moves no line.
_REPLICATED = "90% of replicated data sets"
_DOTS = {"color": style.DATA, "ms": 4.5, "mew": 0, "clip_on": False, "label": "data"}


def card(subject: Subject) -> tuple[str, dict[str, list[str]], list[str]]:
    """Give the verdict's tone, its messages from the worst, and any findings that they omit.

    Each message comes with the names of the responses that it is about, if there are several.
    """
    messages, findings = {}, []
    ranked = sorted(subject.outputs, key=lambda y: _severity(subject.judgement(y)), reverse=True)
    for output in ranked:
        own = subject.judgement(output)
        messages.setdefault(own.message, []).extend([output.name] if ranked[1:] else [])
        unsaid = [each.sentence for each in own.findings if each.sentence not in own.message]
        findings += [subject.about(output, sentence) for sentence in unsaid]
    tone = ["good", "unsure", "unsure", "bad"][_severity(subject.judgement(ranked[0]))]
    return tone, messages, findings


def _severity(adequacy: Adequacy) -> int:
    """Rank no misfit, then too few rows to say, then one outlier, and then a misfit."""
    return {True: 0, None: 1, False: 2 if adequacy.one_outlier else 3}[adequacy.fits]


def residuals(subject: Subject) -> Plate:
    """Draw the judged residuals along whatever a test objected to, and along the fitted value."""
    plate, wanted, limit = Plate(), [], special.ndtri(0.95)
    for output in subject.drawn_outputs:
        judged = subject.judgement(output)
        *named, last = judged.covariates
        if not np.ptp(last.values):
            last = Covariate("the rows’ order", judged.rows + 1.0)
        wanted += [(output, judged.pit[judged.rows], by) for by in (*named, last)]
    for output, pit, by in wanted:
        axes, drawn = new_axes(size_for(len(wanted))), spread_out(len(pit), len(subject.drawn))
        if by.categorical:
            along = XAxis.of_levels(axes, by.name, list(pd.unique(by.values)))
        else:
            along = XAxis.of_numbers(axes, by.name, by.values, by.dates)
        for height, dashes in ((-limit, "--"), (0, "-"), (limit, "--")):
            axes.axhline(height, color=style.GUIDE, lw=0.8, ls=dashes, zorder=1)
        along.points(by.values[drawn], normal_scores(pit[drawn]), label="")
        axes.set_ylabel("residual (sds)")
        title = subject.about(output, f"by {by.name}")
        plate.add(axes, title, f"Residuals, {title}. {_coverage(pit)} lie within the lines.")
    return plate


def histogram(subject: Subject) -> Plate:
    """Draw a Gaussian response's histogram, beside the counts that the model expects."""
    plate = Plate()
    for output in subject.drawn_outputs:
        y, at = subject.drawn_rows.y[:, output.index], subject.drawn_predictions[output.index]
        reach = 2.5 * np.sqrt(np.median(at.aleatoric_variance))
        low, high = min(y.min(), at.mean.min() - reach), max(y.max(), at.mean.max() + reach)
        edges = np.linspace(low, high, int(np.clip(2 * np.sqrt(len(y)), 6, _BINS)) + 1)
        x, axes = (edges[:-1] + edges[1:]) / 2, new_axes()
        if (predictive := _predictive(subject, output)) is not None:
            sets = np.asarray(predictive["posterior_predictive"][OBSERVED])
            counts = np.diff([(sets <= edge).sum(axis=-1).ravel() for edge in edges], axis=0)
            band, label = np.quantile(counts, [0.05, 0.95], axis=1), "90% of sampled data sets"
            axes.fill_between(x, *band, color=style.SAMPLED_FILL, lw=0, alpha=0.6, label=label)
            axes.plot(x, counts.mean(axis=1), color=style.SAMPLED, lw=3.2, label="sampled")
        axes.plot(x, _expected_counts(at, edges), color=style.EXACT, lw=1.1, label=_basis(output))
        axes.plot(x, np.histogram(y, edges)[0], "o", **_DOTS)
        axes.set(xlabel=style.literal(output.name, 34), ylabel="rows in each bin", ylim=(0, None))
        plate.add(axes, output.name, f"Observed and expected counts of {output.name}, by bin.")
    return plate


def _expected_counts(at: LinearPrediction, edges: Array) -> Array:
    """Give each bin's expected count. `cdf` would work out each mixture again at each edge."""

    def below(mixture: Mixture, _: np.ndarray) -> Array:
        seen = mixture.weights > _INVISIBLE
        visible = Mixture(mixture.weights[seen], mixture.means[seen], mixture.variances[seen])
        return visible.cdf(edges[:, None])

    return np.diff(at.from_mixtures(below).sum(axis=1))


def calibration(subject: Subject) -> Plate:
    """Draw how often an event happened, against its fitted probability.

    The curve pools adjacent violators, which needs no bins (Dimitriadis, Gneiting and Jordan 2021).
    """
    name, trials = subject.outputs[0].name, subject.drawn_rows.weights
    x, which = np.unique(subject.drawn_predictions[0].location / trials, return_inverse=True)
    plate, axes, sizes = Plate(), new_axes(), np.bincount(which, trials)
    shares = (np.bincount(which, events) / sizes for events in _data_sets(subject))
    own, *others = (optimize.isotonic_regression(each, weights=sizes).x for each in shares)
    axes.plot(x[[0, -1]], x[[0, -1]], color=style.GUIDE, lw=0.8)
    axes.plot(x, own, "o-", color=style.DATA, lw=1.1, ms=2, label="data")
    band = np.quantile(others, [0.05, 0.95], axis=0)
    axes.fill_between(x, *band, color=style.EPISTEMIC_FILL, lw=0, label=_REPLICATED)
    axes.set(xlabel="fitted probability", ylabel="share of events")
    plate.add(axes, name, f"Calibration of {name}, beside {_REPLICATED}.")
    return plate


def rootogram(subject: Subject) -> Plate:
    """Draw how many rows have each value, on a square-root scale."""
    name, sets = subject.outputs[0].name, _data_sets(subject)
    low, high = np.quantile(sets[0], [0, 1] if len(sets[0]) < 100 else [0.005, 0.995])
    step, are_counts = (high - low) / _BINS or 1.0, not subject.model.family.has_scale
    if are_counts:
        low, step = 0, np.ceil((high + 2) / _MOST_COUNT_BINS)
    bins = int((high - low) // step) + 1 + are_counts
    places = np.clip((sets - low) // step, 0, bins - 1).astype(int)
    own, *others = (np.bincount(each, minlength=bins) for each in places)
    plate, axes, x = Plate(), new_axes(), low + step * np.arange(bins) + (step - are_counts) / 2
    lower, upper = np.quantile(others, [0.05, 0.95], axis=0)
    axes.bar(x, upper - lower, 0.9 * step, lower, color=style.EPISTEMIC_FILL, label=_REPLICATED)
    axes.plot(x, own, "o", **_DOTS)
    axes.set_yscale("function", functions=(lambda y: np.sqrt(np.abs(y)), np.square))
    axes.set(xlabel=style.literal(name, 34), ylabel="rows", ylim=(0, 1.1 * max(*own, *upper)))
    plate.add(axes, name, f"Rootogram of {name}, beside {_REPLICATED}.")
    return plate


def _data_sets(subject: Subject) -> Array:
    """Stack the drawn rows' one response on data sets that are replicated from the posterior."""
    replicated = subject.drawn_predictions[0].draws(_DATA_SETS, seed=0)
    return np.vstack([subject.drawn_rows.y[:, 0], replicated])


def pit(subject: Subject) -> Plate:
    """Draw how far the leave-one-out PIT values are from uniform."""
    plate, grid, loo = Plate(), np.linspace(0, 1, 201), subject.fit.leave_one_out or {}
    for output in subject.drawn_outputs:
        own, predictive = loo[output.name].pit[subject.drawn], _predictive(subject, output)
        lines, known = [(own, style.EXACT, 1.1, _basis(output))], ~np.isnan(own)
        # A series is replicated whole, but a left-out row is predicted from its real neighbours.
        if predictive is not None and not subject.model.correlation:
            lines.insert(0, (_sampled_pit(predictive), style.SAMPLED, 3.2, "sampled"))
        axes, chance = new_axes(), "95% of chance, at each point"
        bound = special.ndtri(0.975) * np.sqrt(grid * (1 - grid) / max(known.sum(), 1))
        axes.fill_between(grid, -bound, bound, color=style.BEYOND_FILL, lw=0, label=chance)
        axes.axhline(0, color=style.GUIDE, lw=0.8)
        if known.any():
            for values, colour, width, label in lines:
                below = np.mean(values[known, None] <= grid, axis=0)
                axes.plot(grid, below - grid, color=colour, lw=width, label=label)
        axes.set(xlabel="PIT", ylabel="share below, minus PIT", xlim=(0, 1))
        plate.add(axes, output.name, f"How far the PIT values of {output.name} are from uniform.")
    return plate


def _basis(output: Output) -> str:
    return "exact" if output.solution.posterior.is_exact else "computed"


def _predictive(subject: Subject, output: Output) -> xr.DataTree | None:
    """Select one output's share of the data that a trace replicates, if there is a trace."""
    return subject.predictive and subject.predictive.isel(
        output=output.index, missing_dims="ignore"
    )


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
    return f"{np.mean(np.abs(known - 0.5) < 0.45):.1%}" if len(known) else "–"


def scores(subject: Subject) -> pd.DataFrame:
    """Tabulate each output's coverage, and the two scores that compare models."""
    fit, rows = subject.fit, []
    for name, loo in (fit.leave_one_out or {}).items():
        evidence = fit.by_response[name].log_evidence
        rows.append((name, _coverage(loo.pit), fixed(loo.total, 1), fixed(evidence, 1)))
    columns = ["name", "coverage", "LOO log density", "log evidence"]
    return pd.DataFrame(rows, columns=columns).assign(interest=0)
