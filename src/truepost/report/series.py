"""Where the noise is correlated in time: what that took out of the residuals, and forecasts."""

import numpy as np
from matplotlib.ticker import MaxNLocator
from scipy import special

from truepost.arrays import Array
from truepost.report import style
from truepost.report.axis import XAxis
from truepost.report.panels import Plate, new_axes
from truepost.report.subject import MOST_POINTS, Subject
from truepost.spec import Rows, SeriesRows
from truepost.verdict.adequacy import residuals
from truepost.wording import number

_MOST_LAGS, _MOST_SERIES = 12, 4
# A forecast goes on for a quarter as many steps as its series has rows, within these limits.
_FEWEST_STEPS, _MOST_STEPS = 4, 40


def autocorrelation(subject: Subject, rows: Rows) -> Plate:
    """Draw the autocorrelation of the fitted rows' residuals, before and after whitening."""
    assert rows.series is not None
    count = int(np.clip(np.bincount(rows.series.codes).max() // 2, 1, _MOST_LAGS))
    plate, lags = Plate(), np.arange(1, count + 1)
    for output in subject.drawn_outputs:
        alone, pit = output.solution.predict(rows), subject.judgement(output).pit
        before = (rows.y[:, output.index] - alone.mean) / np.sqrt(alone.aleatoric_variance)
        for when, z in (("before", before), ("after", residuals(pit))):
            (found, pairs), axes = autocorrelations(z, rows.series, count), new_axes()
            bound, chance = special.ndtri(0.975) / np.sqrt(pairs), "95% of chance, if independent"
            axes.bar(lags, 2 * bound, 1, -bound, color=style.BEYOND_FILL, label=chance)
            axes.bar(lags, found, 0.35, color=style.DATA)
            axes.axhline(0, color=style.GUIDE, lw=0.8)
            axes.xaxis.set_major_locator(MaxNLocator(6, integer=True, min_n_ticks=1))
            axes.set(xlabel="rows apart", ylabel="correlation", ylim=(-1, 1))
            title, first = subject.about(output, f"{when} whitening"), number(found[0], 0.1)
            plate.add(axes, title, f"Autocorrelation, {title}. Neighbours have {first}.")
    return plate


def autocorrelations(z: Array, series: SeriesRows, lags: int) -> tuple[Array, Array]:
    """Give the correlation about 0 of residuals that are 1 to `lags` rows apart in one series.

    The second result counts the pairs behind each. A NaN in `z` is in no pair.
    """
    found, other = np.full((2, lags), np.nan), np.arange(len(z))
    for lag in range(lags):
        other = np.where(other < 0, -1, series.before[other])
        pairs = np.array([z, z[other]])[:, (other >= 0) & ~np.isnan(z + z[other])]
        if size := np.square(pairs).sum():
            found[:, lag] = 2 * pairs[0] @ pairs[1] / size, pairs.shape[1]
    return found[0], found[1]


def forecasts(subject: Subject, rows: Rows) -> Plate:
    """Draw the longest series, each with its last row repeated at later times."""
    state, table, series = subject.state, subject.table, rows.series
    term, correlation = state.features.formula.series, state.model.correlation
    if table is None or not (series and term and correlation):
        return Plate()
    plate, time = Plate(), term.time.name
    longest = np.argsort(-np.bincount(series.codes), kind="stable").tolist()
    grid = plate.grid(subject.drawn_outputs, longest, "series, longest first,", _MOST_SERIES)
    for axes, output, code in grid:
        own = series.order[series.codes[series.order] == code][-MOST_POINTS:]
        last = np.full(np.clip(len(own) // 4, _FEWEST_STEPS, _MOST_STEPS), own[-1])
        past, y = series.times[own], rows.y[own, output.index]
        later = correlation.times_after(float(past[-1]), len(last))
        future = table.iloc[last].reset_index(drop=True).assign(**{time: later})
        try:
            forecast = output.solution.predict(state.rows_of(future, rows.weights[last]))
        except ValueError:  # The formula has no value at later times, as C(year) has none.
            continue
        along = XAxis.of_numbers(axes, time, np.append(past, later), time in state.dates)
        along.prediction(later, forecast, 0.9, noise=True)
        axes.plot(past, y, color=style.GUIDE, lw=0.6)
        along.points(past, y)
        axes.set_ylabel(style.literal(output.name, 26))
        ids = zip(term.by, series.levels[code], strict=True)
        title = ", ".join([output.name, *(f"{name} {label}" for name, label in ids)])
        plate.add(axes, title, f"A forecast of {title}, which ends at {number(forecast.mean[-1])}.")
    return plate if plate.panels else Plate(notes=["The formula has no value at later times."])
