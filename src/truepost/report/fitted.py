"""What the model says along each predictor, and the tables of its estimates."""

from collections import defaultdict
from dataclasses import replace
from itertools import combinations, product

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.effects.combinations import partners
from truepost.effects.results import written
from truepost.effects.tabulated import NUMBERS, estimates, meanings
from truepost.report import style
from truepost.report.axis import MOST_NAMED_LEVELS
from truepost.report.curve import Curve, strongest
from truepost.report.panels import MOST_PANELS, THIRD, WHOLE, Plate, new_axes, size_for
from truepost.report.plot import by_level, draw_levels
from truepost.report.subject import Output, Subject
from truepost.spec import Rows
from truepost.verdict.adequacy import date_of
from truepost.wording import between, number

_MOST_INTERACTIONS = 4
_MOST_VARIANCE_RATIO = 6


def predictions(subject: Subject) -> tuple[Plate, Plate]:
    """Draw the fit along each predictor: in one plate its bands, and in another its variances."""
    names, outputs = subject.state.predictors, subject.drawn_outputs
    bands, variances, most = Plate(), Plate(), MOST_PANELS // len(outputs)
    curves = [curve for output in outputs for curve in strongest(subject, output, names, most)]
    size = size_for(len(curves)) if names else THIRD  # A panel then holds one bar.
    for curve in curves:
        curve.draw(axes := new_axes(WHOLE if len(curves) == 1 and not curve.levels else size))
        title = f"{curve.output.name} by {curve.name}" if names else curve.output.name
        means = between(curve.prediction.location[curve.inside])
        bands.add(axes, title, f"{title}, with 90% bands. The predicted mean lies {means}.")
        _add_variances(variances, curve, size)
    if len(names) > most:
        bands.notes.append(f"Of {len(names)} predictors, these {most} move the prediction most.")
    if any(curve.levels[MOST_NAMED_LEVELS:] for curve in curves):
        bands.notes.append("Levels that are too many to name are sorted by their prediction.")
    if subject.rows is not None:
        variances.notes += [subject.about(each, _average_split(subject, each)) for each in outputs]
    if any(np.isinf(curve.prediction.variance).any() for curve in curves):
        variances.notes.append("Where the variance is infinite it is not drawn: read the bands.")
    return bands, variances


def _add_variances(plate: Plate, curve: Curve, size: tuple[float, float]) -> None:
    """Stack the epistemic variance on the aleatoric, unless it is infinite everywhere."""
    total, noise = curve.prediction.variance, curve.prediction.aleatoric_variance
    if not (finite := np.isfinite(total)).any():
        return
    along = curve.x_axis(axes := new_axes(size))
    along.band(curve.x, noise, total, style.EPISTEMIC_FILL, label="epistemic")
    along.band(curve.x, 0 * noise, noise, style.ALEATORIC_FILL, label="aleatoric")
    curve.shade(axes)
    within = total[finite & curve.inside].max(initial=noise.max())
    top = 1.08 * min(total[finite].max(), _MOST_VARIANCE_RATIO * within)
    axes.set(ylabel="variance", ylim=(0, top))
    share = 1 - noise / total
    title = curve.subject.about(curve.output, f"by {curve.name}" if curve.name else "every row")
    alt = f"Variance, {title}. Its epistemic share is {share.min():.0%} to {share.max():.0%}."
    plate.add(axes, title, alt)


def _average_split(subject: Subject, output: Output) -> str:
    at = subject.drawn_predictions[output.index]
    epistemic, aleatoric = at.epistemic_variance.mean(), at.aleatoric_variance.mean()
    if np.isinf(aleatoric):
        return "The noise may have tails so heavy that it has no variance."
    own = " in their own groups" if subject.model.groupings else ""
    count = subject.row_count
    rows = f"a random {len(at):,} of the {count:,} rows" if len(at) < count else "the rows"
    return (
        f"Averaged over {rows}{own}, "
        f"{1 - aleatoric / (epistemic + aleatoric):.1%} of the variance is epistemic: an sd of "
        f"{number(np.sqrt(epistemic))}, beside {number(np.sqrt(aleatoric))} for the noise."
    )


def interactions(subject: Subject) -> dict[str, Plate]:
    """Draw a plate for each category of few levels that shares a term with another predictor."""
    features, outputs, plates = subject.fit.features, subject.drawn_outputs, defaultdict(Plate)
    counts = {name: len(levels) for name, levels in features.levels.items()}
    names = sorted(features.formula.predictor_columns, key=lambda name: counts.get(name, np.inf))
    few = {name for name, count in counts.items() if 1 < count <= len(style.SERIES)}
    pairs = [
        (by, x) for by, x in combinations(names, 2) if by in few and x in partners(features, by)
    ]
    drawn = pairs[: _MOST_INTERACTIONS // len(outputs)]
    for (by, name), output in product(drawn, outputs):
        if len((whole := Curve(subject, output, name, reach=0)).x):
            draw_levels(axes := new_axes(), whole, by_level(whole, by))
            title = f"{output.name} by {name}"
            plates[by].add(axes, title, f"{title}, for each level of {by}.")
            if drawn != pairs:
                plates[by].notes.append(f"The first {len(drawn)} of {len(pairs)} pairs are drawn.")
    return plates


def noise(subject: Subject) -> Plate:
    """Draw the noise sd along each predictor of the noise formula."""
    assert subject.state.noise is not None
    plate, names = Plate(), subject.state.noise.features.formula.predictor_columns
    # A standard error of 0 leaves only the noise that is learned.
    weight = np.inf if subject.state.se else 1.0
    for axes, output, name in plate.grid(subject.drawn_outputs, names, "predictors"):
        if not len((curve := Curve(subject, output, name)).x):
            continue
        along, (low, median, high) = curve.x_axis(axes), _noise_sds(output, curve.path, weight)
        along.band(curve.x, low, high, style.ALEATORIC_FILL, label="90%")
        along.line(curve.x, median, "median")
        if subject.rows is not None:
            (x, moved), rows = curve.moved(), subject.drawn_rows
            scale = _noise_sds(output, moved, weight)[1] / _noise_sds(output, rows, rows.weights)[1]
            along.points(x, np.abs(subject.residuals(output)) * scale, label="size of a residual")
        curve.shade(axes)
        axes.set(ylabel="noise sd", ylim=(0, None))
        title = subject.about(output, f"by {name}")
        plate.add(axes, title, f"The noise sd {title}. It lies {between(median)}.")
    return plate


def _noise_sds(output: Output, rows: Rows, weight: float | Array) -> Array:
    """Give the 5%, 50% and 95% points of the noise sd that rows would have at this weight."""
    rows = replace(rows, weights=np.full(len(rows), weight))
    nodes = output.solution.posterior.scales.weights
    variances = output.solution.noise(rows).at(np.arange(len(nodes)), np.arange(len(rows)))
    levels = [0.05, 0.5, 0.95]
    return np.sqrt(np.quantile(variances, levels, 0, weights=nodes, method="inverted_cdf"))


def typical_value(subject: Subject, name: str) -> str:
    """Write the value at which a predictor is held."""
    value = subject.typical[name]
    if name in subject.state.levels:
        return str(value)
    if name in subject.state.dates:
        return date_of(value)
    return number(value, np.ptp(subject.span(name)) / 2)


def coefficients(subject: Subject) -> tuple[pd.DataFrame, list[str]]:
    """Tabulate the summary, and explain its rows. Scales rank first, then the clearest weights."""
    features = subject.fit.features
    each = {output: estimates(features, output.solution) for output in subject.outputs}
    table = pd.concat(each.values(), ignore_index=True)
    clarity = (table["median"].abs() / (table["upper"] - table["lower"])).fillna(0)
    cells = written(table[NUMBERS]).drop(columns="p_positive")  # A phone has no room for it.
    cells = cells.rename(columns={"lower": "5%", "upper": "95%"})
    cells["name"] = [
        subject.about(output, name) for output in each for name in each[output]["name"]
    ]
    cells["interest"] = clarity.where(table["kind"] == "coefficient", np.inf)
    return cells, meanings(subject.fit)


def length_scales(subject: Subject) -> pd.DataFrame:
    """Tabulate each gp term's length scales, beside the ranges of their inputs."""
    terms, spans, rows = subject.fit.features.length_scales, subject.state.spans, []
    for term, lengths in terms.items():
        for name, length in lengths.items():
            label = f"{term}: {name}" if len(terms) > 1 else name
            rows.append((label, number(length), number(np.ptp(spans.get(name, np.nan))), 0))
    return pd.DataFrame(rows, columns=["name", "length scale", "range of the data", "interest"])
