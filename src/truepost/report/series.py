"""Where the noise is correlated in time: what that took out of the residuals, and forecasts."""

import numpy as np
from matplotlib.axes import Axes
from matplotlib.ticker import MaxNLocator
from scipy import special

from truepost.arrays import Array
from truepost.report import style
from truepost.report.page import LegendKey, Panel, Plate, Section, number
from truepost.report.panels import HALF, new_axes, panel, size_for
from truepost.report.subject import MOST_POINTS, Output, Subject
from truepost.spec import Rows, SeriesRows
from truepost.verdict.adequacy import residuals
from truepost.verdict.serial import autocorrelations

_MOST_LAGS, _MOST_SERIES = 12, 4
# A forecast goes on for a quarter as many steps as its series has rows, within these limits.
_FEWEST_STEPS, _MOST_STEPS = 4, 40


def series_section(subject: Subject) -> Section:
    """The section for a fit that has an ar term, and its rows."""
    assert subject.rows is not None
    assert subject.rows.series is not None
    plates = _autocorrelation_plate(subject, subject.rows), _forecast_plate(subject, subject.rows)
    return Section("series", "In time", (), tuple(plate for plate in plates if plate.panels))


def _autocorrelation_plate(subject: Subject, rows: Rows) -> Plate:
    assert rows.series is not None
    panels = []
    for output in subject.drawn_outputs:
        alone = output.solution.predict(rows)
        before = (rows.y[:, output.index] - alone.mean) / np.sqrt(alone.aleatoric_variance)
        for when, z in (("before", before), ("after", residuals(output.judged_pit))):
            title = subject.about(output, f"{when} whitening")
            panels.append(_autocorrelation_panel(new_axes(HALF), z, rows.series, title))
    return Plate(
        "The residuals’ autocorrelation",
        "Whitening takes from each residual what the one before it explains. After that the "
        "bars should stay mostly in the grey.",
        tuple(panels),
        (LegendKey("95% of chance, for independent rows", style.BEYOND_FILL),),
        subject.omitted_outputs,
    )


def _autocorrelation_panel(axes: Axes, z: Array, series: SeriesRows, title: str) -> Panel:
    count = int(np.clip(np.bincount(series.codes).max() // 2, 1, _MOST_LAGS))
    (found, pairs), lags = autocorrelations(z, series, count), np.arange(1, count + 1)
    bound = special.ndtri(0.975) / np.sqrt(pairs)
    axes.bar(lags, 2 * bound, 1, -bound, color=style.BEYOND_FILL)
    axes.bar(lags, found, 0.35, color=style.DATA)
    axes.axhline(0, color=style.GUIDE, lw=0.8)
    axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
    axes.set(xlabel="rows apart", ylabel="correlation", ylim=(-1, 1))
    return panel(axes, title, f"Autocorrelation, {title}. Neighbours have {number(found[0], 0.1)}.")


def _forecast_plate(subject: Subject, rows: Rows) -> Plate:
    assert rows.series is not None
    term, sizes = subject.state.features.formula.series, np.bincount(rows.series.codes)
    assert term is not None
    longest = np.argsort(-sizes, kind="stable")[: _MOST_SERIES // len(subject.drawn_outputs)]
    size, panels = size_for(len(longest) * len(subject.drawn_outputs)), []
    for code in np.sort(longest):
        own = rows.series.order[rows.series.codes[rows.series.order] == code][-MOST_POINTS:]
        try:
            future = _future(subject, rows, own)
        except ValueError:  # The formula has no value at later times, as C(year) has none.
            continue
        panels += [
            _forecast_panel(new_axes(size), subject, output, rows[own], future)
            for output in subject.drawn_outputs
        ]
    notes = [f"These are the {len(longest)} longest of {len(sizes):,} series."]
    notes *= len(longest) < len(sizes)
    if set(subject.state.predictors) - {term.time.name}:
        notes.append(f"Every predictor but {term.time.name} stays as in the series’ last row.")
    return Plate(
        "Forecasts",
        "A forecast starts from its series’ last residual, which fades. The orange band adds the "
        "noise that is still to come, and should hold 90% of later observations.",
        tuple(panels),
        (
            LegendKey("mean", style.EXACT, "line"),
            LegendKey("epistemic", style.EPISTEMIC_FILL),
            LegendKey("with aleatoric", style.ALEATORIC_FILL),
            LegendKey("data", style.DATA, "dot"),
        ),
        (*notes, *subject.omitted_outputs),
    )


def _future(subject: Subject, rows: Rows, own: np.ndarray) -> Rows:
    """Repeat the last of one series' rows, which are at the positions `own`, at later times."""
    state, term = subject.state, subject.state.features.formula.series
    assert subject.table is not None
    assert state.model.correlation is not None
    assert term is not None
    last = np.full(np.clip(len(own) // 4, _FEWEST_STEPS, _MOST_STEPS), own[-1])
    table = subject.table.iloc[last].reset_index(drop=True)
    times = state.model.correlation.times_after(float(table[term.time.name].iloc[0]), len(last))
    return state.rows_of(table.assign(**{term.time.name: times}), rows.weights[last])


def _forecast_panel(
    axes: Axes, subject: Subject, output: Output, past: Rows, future: Rows
) -> Panel:
    term = subject.state.features.formula.series
    assert term is not None
    assert past.series is not None
    assert future.series is not None
    forecast, y = output.solution.predict(future), past.y[:, output.index]
    axes.plot(past.series.times, y, color=style.GUIDE, lw=0.6)
    style.draw_data(axes, past.series.times, y)
    style.draw_bands(axes, future.series.times, forecast)
    axes.set(xlabel=style.literal(term.time.name, 34), ylabel=style.literal(output.name, 26))
    if term.time.name in subject.state.dates:
        style.label_dates(axes)
    ids = zip(term.by, past.series.levels[past.series.codes[0]], strict=True)
    title = ", ".join([output.name, *(f"{name} {label}" for name, label in ids)])
    return panel(axes, title, f"A forecast of {title}, which ends at {number(forecast.mean[-1])}.")
