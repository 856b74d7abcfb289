"""Assemble a report: hand a fit, its draws and their verdict to `report` as plain values.

matplotlib and ArviZ's plots are imported only when a page is drawn.
"""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np
import xarray as xr

from truepost.frames import row_name
from truepost.io.files import replacing
from truepost.mcmc.predictive import labelled, predictive_groups
from truepost.posterior import Variable
from truepost.report.subject import Model, Output, spread_out
from truepost.spec import OBSERVED
from truepost.verdict import Verdict, check
from truepost.verdict.adequacy import Adequacy, Covariate, judge_adequacy
from truepost.verdict.draws import Draws

if TYPE_CHECKING:
    from truepost.regression import Fit
    from truepost.report.page import Page
    from truepost.verdict.evidence import Reference

_LEVERAGE_ROWS = 5000


def write_report(path: Path, fit: Fit, trace: xr.DataTree | None, verdict: Verdict | None) -> None:
    """Write one self-contained HTML file. A trace that comes without its verdict is checked."""
    from truepost.report.compose import fit_page
    from truepost.report.sampler import Sampled

    sampled = None
    if trace is not None:
        verdict = verdict or check(trace, fit.posterior)
        sampled = Sampled(trace, fit.posterior, verdict, _predictive(fit, trace))
    _write(path, fit_page(_model(fit), sampled))


def write_check_report(
    path: Path, trace: Any, reference: Reference, verdict: Verdict, title: str
) -> None:
    """Write the sampler's parts alone, for any draws and reference that `check` takes."""
    from truepost.report.compose import check_page
    from truepost.report.sampler import Sampled

    _write(path, check_page(title, Sampled(trace, reference, verdict)))


def adequacy_of(fit: Fit) -> Mapping[str, Adequacy] | None:
    """Whether the model fits the data, by response. None for a fit without its rows."""
    if fit.table is None or fit.rows is None or fit.leave_one_out is None:
        return None
    table, rows, features = fit.table, fit.rows, fit.features
    covariates = [
        *(
            Covariate(name, table[name].to_numpy(float), dates=name in features.dates)
            for name in features.numeric_columns
        ),
        *(Covariate(name, table[name].to_numpy(), categorical=True) for name in features.levels),
        *([Covariate("the row weight", rows.weights)] if fit.state.weighted else []),
    ]
    some = rows[spread_out(len(rows), _LEVERAGE_ROWS)]
    judged = {}
    for response, solution in zip(features.responses, fit.solutions, strict=True):
        if solution.noise_is_rounding:
            judged[response] = Adequacy(None, "The fit is perfect, so it leaves no noise to judge.")
            continue
        at = solution.predict(some.design, some.weights)
        leverages = np.minimum(at.epistemic_variance / at.aleatoric_variance, 1)
        parameters = leverages.sum() * len(rows) / max(len(some), 1)
        fitted = rows.design @ solution.posterior.mean
        judged[response] = judge_adequacy(
            fit.leave_one_out[response].pit,
            [*covariates, Covariate("the fitted value", fitted, from_response=True)],
            parameters,
            row_name=partial(row_name, table),
        )
    return judged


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
