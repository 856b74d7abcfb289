"""Assemble a report: hand a fit, its draws and their verdict to `report` as plain values.

matplotlib and ArviZ's plots are imported only when a page is drawn.
"""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any
from weakref import WeakKeyDictionary

import numpy as np
import xarray as xr

from truepost.io.files import replacing
from truepost.mcmc.predictive import labelled, predictive_groups
from truepost.posterior import Variable
from truepost.report.jobs import ALONE, Jobs
from truepost.report.subject import Model, Output, some_rows, spread_out
from truepost.spec import OBSERVED
from truepost.tables.frames import row_name
from truepost.verdict import Verdict, check
from truepost.verdict.adequacy import Adequacy, Covariate, judge_adequacy
from truepost.verdict.draws import Draws

if TYPE_CHECKING:
    from truepost.regression.fitting import Fit
    from truepost.report.page import Page
    from truepost.verdict.matching import Match
    from truepost.verdict.scored import Reference

_LEVERAGE_ROWS = 5000
# This many rows show any misfit that matters, and the time to judge them grows with their number.
_MOST_JUDGED_ROWS = 100_000

# The terminal and the report both ask.
_judgements: WeakKeyDictionary[Fit, Mapping[str, Adequacy]] = WeakKeyDictionary()


class Draft:
    """A fit's report. With a helper among its `jobs`, drawing begins before there are draws."""

    def __init__(self, fit: Fit, jobs: Jobs = ALONE) -> None:
        from truepost.report.compose import begin_fit_section

        self._fit, self._model, self._jobs = fit, _model(fit), jobs
        self._begun = begin_fit_section(self._model, jobs)

    def write(self, path: Path, trace: xr.DataTree | None, verdict: Verdict | None) -> None:
        from truepost.report.compose import fit_page
        from truepost.report.sampler import Sampled

        fit, sampled = self._fit, None
        if trace is not None:
            verdict = verdict or check(trace, fit.posterior)
            sampled = Sampled(trace, fit.posterior, verdict, _predictive(fit, trace), _minor(fit))
        _write(path, fit_page(self._model, sampled, self._jobs, self._begun))


def write_report(path: Path, fit: Fit, trace: xr.DataTree | None, verdict: Verdict | None) -> None:
    """Write one self-contained HTML file. A trace that comes without its verdict is checked."""
    Draft(fit).write(path, trace, verdict)


def write_check_report(
    path: Path, trace: Any, reference: Reference | Match, verdict: Verdict, title: str
) -> None:
    """Write the sampler's parts alone, for any draws and reference that `check` takes.

    Where the two have been matched already, the `Match` may stand for the reference.
    """
    from truepost.report.compose import check_page
    from truepost.report.sampler import Sampled

    _write(path, check_page(title, Sampled(trace, reference, verdict)))


def adequacy_of(fit: Fit) -> Mapping[str, Adequacy] | None:
    """Whether the model fits the data, by response. None for a fit without its rows."""
    if fit.table is None or fit.rows is None:
        return None
    if fit not in _judgements:
        _judgements[fit] = {
            response: _judge(fit, index) for index, response in enumerate(fit.features.responses)
        }
    return _judgements[fit]


def judged_rows(fit: Fit) -> np.ndarray:
    """The positions among `fit.rows` on which `adequacy_of` rests."""
    return spread_out(0 if fit.rows is None else len(fit.rows), _MOST_JUDGED_ROWS)


def _judge(fit: Fit, output: int) -> Adequacy:
    assert fit.table is not None
    assert fit.rows is not None
    assert fit.leave_one_out is not None
    solution, features, chosen = fit.solutions[output], fit.features, judged_rows(fit)
    if solution.noise_is_rounding:
        return Adequacy(None, "The fit is perfect, so it leaves no noise to judge.")
    table, rows = fit.table.iloc[chosen], fit.rows[chosen]
    covariates = [
        *(
            Covariate(name, table[name].to_numpy(float), dates=name in features.dates)
            for name in features.numeric_columns
        ),
        *(Covariate(name, table[name].to_numpy(), categorical=True) for name in features.levels),
        *([Covariate("the row weight", rows.weights)] if fit.state.weighted else []),
        Covariate("the fitted value", rows.design @ solution.posterior.mean, from_response=True),
    ]
    some = rows[spread_out(len(rows), _LEVERAGE_ROWS)]
    noise = solution.predict(some.design, some.weights).aleatoric_variance
    leverages = np.minimum(solution.posterior.variance_of(some.design) / noise, 1)
    judged = judge_adequacy(
        fit.leave_one_out[features.responses[output]].pit[chosen],
        covariates,
        parameters=leverages.sum() * len(rows) / max(len(some), 1),
        row_name=partial(row_name, table),
    )
    if len(rows) == fit.state.summary.rows:
        return judged
    basis = some_rows(len(rows), fit.state.summary.rows)
    return replace(judged, message=f"{judged.message} This was judged on {basis}.")


def _model(fit: Fit) -> Model:
    adequacy, loo, outputs = adequacy_of(fit), fit.leave_one_out, []
    for index, (name, posterior) in enumerate(fit.posteriors.items()):
        outputs.append(
            Output(
                name=name,
                index=index,
                posterior=posterior,
                predict=fit.solutions[index].predict,
                adequacy=adequacy[name] if adequacy else None,
                pit=loo[name].pit if loo else None,
                loo_log_density=loo[name].total if loo else None,
            )
        )
    return Model(
        features=fit.features,
        spec=fit.state.spec,
        outputs=tuple(outputs),
        ranges=fit.state.ranges,
        row_count=fit.state.summary.rows,
        weighted=fit.state.weighted,
        table=fit.table if fit.state.summary.rows else None,
        rows=fit.rows if fit.state.summary.rows else None,
        warnings=fit.warnings,
        why_not_to_sample=fit.why_not_to_sample,
    )


def _minor(fit: Fit) -> dict[str, str]:
    """Short names for the gp terms' weights, by the check's labels, which hold the whole term."""
    names = {}
    for response, posterior in fit.posteriors.items():
        prefix, labels = f"{response}: " * (len(fit.posteriors) > 1), posterior.labels
        for count, j in enumerate(np.flatnonzero(fit.state.spec.is_kernel), start=1):
            names[prefix + labels[j]] = f"{prefix}kernel weight {count}"
    return names


def _predictive(fit: Fit, trace: xr.DataTree) -> xr.DataTree | None:
    """The draws with truepost's own predictive groups, or None without the rows or the scales."""
    if fit.rows is None or not len(fit.rows):
        return None
    if isinstance(trace, xr.DataTree) and "observed_data" in trace:
        observed = trace["observed_data"]
        if observed.attrs.get("rows_in_fit") == len(fit.rows) and OBSERVED in observed:
            return trace
    draws, spec = Draws.of(trace), fit.state.spec
    if not all(name in draws for name in spec.learned_scales):
        return None
    several = len(spec.responses) > 1
    outputs = (spec.responses,) if several else ()
    weights = fit.solutions[0].posterior.variables[0]
    arrays = {}
    for variable in (weights, *map(Variable, spec.learned_scales)):
        whole = Variable(variable.name, variable.coords + outputs)
        values = draws.values(whole)
        arrays[variable.name] = values.reshape(values.shape[:2] + whole.shape)
    posterior = labelled(spec, arrays)
    groups = predictive_groups(spec, fit.rows, posterior, np.random.default_rng(0))
    return xr.DataTree.from_dict({"posterior": posterior, **groups})


def _write(path: Path, page: Page) -> None:
    with replacing(Path(path)) as temporary:
        temporary.write_text(page.html(), encoding="utf-8")
