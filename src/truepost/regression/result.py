"""A fit, and everything that can be done with it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np
import pandas as pd

from truepost import effects
from truepost.analytic.cautions import beyond_the_centres, why_not_to_sample
from truepost.analytic.least_squares import MaximumLikelihood, maximum_likelihood
from truepost.analytic.loo import LeaveOneOut, leave_one_out
from truepost.analytic.solution import Solution
from truepost.analytic.state import State
from truepost.features import Features
from truepost.features.ids import require_plainly_new
from truepost.features.rows import as_rows
from truepost.io.saved import write_fit
from truepost.mcmc.run import Progress, Run
from truepost.model import Model
from truepost.notebook import as_html
from truepost.posterior import LinearPrediction, Posterior, Posteriors, Predictions
from truepost.regression.criticism import judge_fit, usual_responses, warnings_of
from truepost.regression.solving import solved
from truepost.regression.summarised import summarise_more
from truepost.spec import PRIOR_SD, Rows, SumOverRows
from truepost.tables.frames import (
    TableLike,
    Weights,
    as_frame,
    chosen_weights,
    complete_rows,
    row_labels,
    row_name,
)
from truepost.tables.kinds import completed
from truepost.tables.parts import Parts

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr
    from matplotlib.axes import Axes

    from truepost.report.subject import Subject
    from truepost.verdict import Verdict
    from truepost.verdict.adequacy import Adequacy

_PROBE_CANDIDATES = 1000


class FitWarning(UserWarning):
    """Something in `Fit.warnings`."""


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """An immutable fit. A loaded or updated one has no `table` and no `rows`, only their summary.

    `table` holds the columns that were read, with days since 1970-01-01 for dates. `given_trace`
    holds the draws that the posterior rests on, if it does, and `run` says how to make others.
    `remarks` are warnings that cannot be worked out from the rest.

    With several responses, `posterior` and `predict` put the outputs on a last axis, and give one
    output's result when indexed by its name.
    """

    state: State
    solutions: tuple[Solution, ...]
    table: pd.DataFrame | None = None
    rows: Rows | None = None
    run: Run | None = None
    given_trace: xr.DataTree | None = None
    remarks: tuple[str, ...] = ()

    @classmethod
    def of(
        cls,
        state: State,
        table: pd.DataFrame | None = None,
        rows: Rows | None = None,
        again: SumOverRows | None = None,
        run: Run | None = None,
        trace: xr.DataTree | None = None,
        remarks: tuple[str, ...] = (),
    ) -> Fit:
        """Solve a state. `again` reads the rows once more, should the summary have lost digits."""
        rows = None if rows is None else state.located(rows)
        state, solutions, trace, more = solved(state, table, rows, again, run or Run.of(0), trace)
        return cls(state, solutions, table, rows, run, trace, remarks + more)

    def __repr__(self) -> str:
        noise = f" with noise {self.noise_formula}" if self.state.noise else ""
        rows, shrunk = self.state.summary.rows, ", with shrunk weights" * self.shrinks
        return f"<Fit {self.features.formula.text}{noise} on {rows} rows{shrunk}>"

    def _repr_html_(self) -> str:
        return as_html(self.posterior.summary(), repr(self)[1:-1], self.warnings)

    @property
    def features(self) -> Features:
        return self.state.features

    @property
    def shrinks(self) -> bool:
        """Whether a learned scale τ shrinks some weight towards 0."""
        priors = zip(self.model.weight_priors, self.solutions[0].scales.shares[1:], strict=False)
        shrunk = [
            list(p.columns) for p, share in priors if PRIOR_SD in [s.name for s in share.scalars]
        ]
        return any(not self.model.is_latent[columns].all() for columns in shrunk)

    @property
    def model(self) -> Model:
        """The parts that the fit is made of."""
        return self.solutions[0].model

    @property
    def noise_features(self) -> Features | None:
        """Of the noise formula, if there is one. It has the mean's response on its left."""
        return self.state.noise and self.state.noise.features

    @property
    def noise_formula(self) -> str | None:
        return self.state.noise and self.state.noise.formula

    @property
    def has_every_row(self) -> bool:
        """False without `rows`, or where they are only a sample of a table too long to hold."""
        return self.rows is not None and len(self.rows) == self.state.summary.rows

    @cached_property
    def posteriors(self) -> Mapping[str, Posterior]:
        """Each output's posterior, by the response's name."""
        return {
            response: self._with_probes(solution)
            for response, solution in zip(self.features.responses, self.solutions, strict=True)
        }

    @property
    def posterior(self) -> Posterior | Posteriors:
        first, *others = self.posteriors.values()
        return Posteriors(self.posteriors) if others else first

    @property
    def log_evidence(self) -> float | None:
        """log p(y), over all the outputs. None for a flat prior, a perfect fit or given draws."""
        each = [solution.posterior.log_evidence for solution in self.solutions]
        return None if None in each else sum(value or 0.0 for value in each)

    @cached_property
    def leave_one_out(self) -> Mapping[str, LeaveOneOut] | None:
        """Each output's leave-one-out results, or None without the rows."""
        if self.rows is None:
            return None
        return {
            response: leave_one_out(self.solutions[k], self.rows)
            for k, response in enumerate(self.features.responses)
        }

    @cached_property
    def adequacy(self) -> Mapping[str, Adequacy] | None:
        """Whether the model fits the data, by response. None without the rows."""
        if self.table is None or self.rows is None or self.leave_one_out is None:
            return None
        return {
            response: judge_fit(self.state, solution, self.table, self.rows, loo, i)
            for i, (solution, (response, loo)) in enumerate(
                zip(self.solutions, self.leave_one_out.items(), strict=True)
            )
        }

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        if self.state.kept and self.rows is None:  # They took the rows, and so were saved.
            return self.remarks
        loo = self.leave_one_out if self.solutions[0].needs_rows else None
        found = [*warnings_of(self.state, self.solutions, self.table, loo), *self.remarks]
        if self.given_trace is not None and self.verdict and self.verdict.exit_status:
            found.append(f"Every result rests on NUTS's draws. {self.verdict.message}")
        return tuple(found)

    @property
    def why_not_to_sample(self) -> str | None:
        return next(filter(None, map(why_not_to_sample, self.solutions)), None)

    @cached_property
    def trace(self) -> xr.DataTree | None:
        """The fit's own draws. Unless they were given, NUTS runs when they are first asked for."""
        if self.given_trace is not None or self.why_not_to_sample:
            return self.given_trace
        return self._sample(self.run or Run.of())

    @cached_property
    def verdict(self) -> Verdict | None:
        """The check of `trace`."""
        from truepost.checking import check

        return None if self.trace is None else check(self.trace, self.posterior)

    @overload
    def predict(
        self,
        data: TableLike | None = None,
        *,
        weights: Weights = None,
        se: Weights = None,
        new_group: bool = False,
        scale: Literal["model"] = "model",
    ) -> LinearPrediction | Predictions: ...

    @overload
    def predict(
        self,
        data: TableLike | None = None,
        *,
        weights: Weights = None,
        se: Weights = None,
        new_group: bool = False,
        scale: Literal["response"],
    ) -> effects.ResponsePrediction: ...

    def predict(
        self,
        data: TableLike | None = None,
        *,
        weights: Weights = None,
        se: Weights = None,
        new_group: bool = False,
        scale: str = "model",
    ) -> Any:
        """Predict every row, in order. A row with a missing predictor gets NaN.

        Without `data` they are the fitted rows, with their own weights and index labels.

        A row's noise is that of its weight: from `weights`, else from the fit's weights column
        where the data have it, else 1. The same goes for `se`, but a row without one has no noise.

        An id that the fit has not seen is a new group. With `new_group`, so is a column of ids that
        the table lacks: all its rows then share one.

        `scale="response"` undoes a log, a square root or a reciprocal, and gives medians.
        """
        if not isinstance(new_group, bool):
            raise ValueError(f"new_group is True or False, not {new_group!r}.")
        if data is None:
            if weights is not None or se is not None or new_group:
                raise ValueError("weights, se and new_group describe new rows: give those as data.")
            rows, labels = self._fitted_rows()
            flag_rows = partial(np.zeros, len(rows), dtype=bool)
        else:
            weights, labels = self._weights(data, weights, se), row_labels(data)
            rows, flag_rows = self.state.to_predict(as_frame(data), weights, new_group)
        known = {"flag_rows": flag_rows, "row_labels": labels}
        parts = [replace(each.predict(rows), **known) for each in self.solutions]
        several = Predictions(dict(zip(self.features.responses, parts, strict=True)))
        return effects.on_scale(self.features, several if parts[1:] else parts[0], scale)

    def means(
        self,
        term: str,
        by: effects.By = None,
        at: effects.At = None,
        interval: float = 0.9,
        scale: effects.ResponseScale = "model",
    ) -> pd.DataFrame:
        """The mean at each level of `term`, by the convention of emmeans."""
        return effects.means(self.state, self.solutions, term, by, at, interval, scale)

    def contrasts(
        self,
        term: str,
        by: effects.By = None,
        at: effects.At = None,
        interval: float = 0.9,
        scale: effects.ResponseScale = "model",
    ) -> pd.DataFrame:
        """The difference of every pair of those means or, undoing a log, their ratio."""
        return effects.contrasts(self.state, self.solutions, term, by, at, interval, scale)

    def slopes(
        self,
        term: str,
        by: effects.By = None,
        at: effects.At = None,
        interval: float = 0.9,
        scale: effects.ResponseScale = "model",
    ) -> pd.DataFrame:
        """The derivative of the mean along the number `term`, in the units of the data."""
        return effects.slopes(self.state, self.solutions, term, by, at, interval, scale)

    def r2(self) -> effects.RSquared:
        """The posterior `mean` and `sd` of the share of the variance that the fit explains."""
        return effects.r_squared(self.state, self.posteriors)

    def plan(
        self,
        candidates: TableLike,
        n: int,
        *,
        weights: Weights = None,
        se: Weights = None,
        new_group: bool = False,
    ) -> pd.DataFrame:
        """The `n` rows to measure next, and what each removes. The options are `predict`'s."""
        predict = partial(self.predict, weights=weights, se=se, new_group=new_group)
        return effects.plan(self.state, predict, candidates, n)

    def plot(
        self,
        predictor: str | None = None,
        *,
        response: str | None = None,
        interval: float = 0.9,
        ax: Axes | None = None,
    ) -> Axes:
        """The data, the mean and the two bands, by default along the strongest predictor."""
        from truepost.report.plot import plot_fit

        return plot_fit(self.as_subject(), predictor, response, interval, ax)

    def group_effects(self, grouping: str, interval: float = 0.9) -> pd.DataFrame:
        """Each level's departures from the ordinary weights, with their central intervals."""
        return effects.group_effects(self.solutions, grouping, interval)

    def update(self, data: TableLike, *, weights: Weights = None, se: Weights = None) -> Fit:
        """A new fit on the earlier rows and these, with the same centres, knots and categories.

        The rows may belong to new groups.
        """
        self.require_updatable()
        state = self.state
        weights = self._weights(data, weights, se, state.weights_column)
        if state.weighted and weights is None:
            name = "se" if state.se else "weights"
            raise ValueError(f"The earlier rows had {name}, so give {name} for these too.")
        found = summarise_more(self.features, data, weights, state.ranges, usual_responses(state))
        if state.summary.levels and found.summary.levels:
            for known, levels in zip(
                state.summary.levels.ids, found.summary.levels.ids, strict=True
            ):
                require_plainly_new(known, levels)
        later = replace(
            state,
            summary=state.summary + found.summary,
            ranges=found.ranges,
            census=state.census and state.census + found.census,
            weighted=weights is not None,
            weights_column=weights if isinstance(weights, str) else state.weights_column,
            dropped_rows=state.dropped_rows + found.dropped_rows,
            refined=None,
            kept=None,
        )
        if isinstance(data, Parts) and state.conventions:
            later = replace(later, conventions=completed(state.conventions, data.conventions))
        result = Fit.of(later)
        for before, after in zip(self.solutions, result.solutions, strict=True):
            if (reason := beyond_the_centres(after)) and not beyond_the_centres(before):
                raise ValueError(f"These rows cannot be added. {reason}")
        return announced(result)

    def require_updatable(self) -> None:
        if self.solutions[0].needs_rows:
            raise ValueError(
                "A fit with varying noise cannot be updated, because new rows change the noise of "
                "the earlier ones, so that no summary can stand in for those: fit again on all the "
                "rows."
            )

    def save(self, path: str | Path) -> None:
        """Write the file `path`, or model.json inside it if it is a folder or has no suffix."""
        kept = tuple(filter(None, (each.to_keep() for each in self.solutions))) or None
        write_fit(replace(self.state, kept=kept), self.warnings if kept else (), path)

    def maximum_likelihood(self) -> MaximumLikelihood:
        """The least-squares fit of the same features, whatever the prior, noise and groups."""
        again = self._own_rows().sum_over if self.has_every_row else None
        return maximum_likelihood(self.state.summary, self.features, again)

    def to_pymc(
        self, data: TableLike | None = None, *, weights: Weights = None, se: Weights = None
    ) -> pm.Model:
        """The plain PyMC model. A loaded or updated fit needs all its rows again as `data`."""
        from truepost.mcmc.plain import plain_model

        state = self.state
        if data is None:
            return plain_model(self.model, self._own_rows())
        weights = self._weights(data, weights, se, state.weights_column)
        columns = list(dict.fromkeys([*self.features.formula.columns, *state.predictors]))
        table, precisions = complete_rows(as_frame(data), columns, weights)
        if len(table) != state.summary.rows:
            raise ValueError(f"The fit has {state.summary.rows} rows, not {len(table)}.")
        rows = state.located(as_rows(self.features, self.features.with_days(table), precisions))
        effects = self.solutions[0].variables[1:]
        for each, own, variable in zip(self.model.groupings, rows.groups, effects, strict=True):
            if len(own.levels) > variable.shape[0]:
                name = each.grouping.name
                raise ValueError(f"These rows have groups of {name} that the fit has not.")
        if noise := state.noise:
            rows = replace(rows, noise_design=noise.design(noise.features.with_days(table)))
        return plain_model(self.model, rows)

    def sample(
        self,
        *,
        seed: int | None = None,
        draws: int = 1000,
        tune: int | None = None,
        chains: int = 4,
        plain: bool = False,
        progress: Progress | None = None,
    ) -> xr.DataTree:
        """Run NUTS on the fast model or, with `plain`, on the model of `to_pymc`.

        `tune` is 1000 by default for the plain model, and 400 for the fast one, which starts out
        whitened. `progress` is called now and then with the steps done and the steps in all.
        """
        return self._sample(Run.of(seed, draws, tune, chains, plain, progress))

    def report(
        self, path: str | Path, trace: xr.DataTree | None = None, verdict: Verdict | None = None
    ) -> None:
        """Write the HTML report. A trace that comes without its verdict is checked here.

        Without a trace, a fit with varying noise shows its own draws.
        """
        from truepost.report import write_report

        if trace is None and (self.given_trace is not None or self.solutions[0].needs_rows):
            trace, verdict = self.trace, self.verdict
        write_report(path, self.as_subject(), trace, verdict)

    def as_subject(self) -> Subject:
        """What a report is about."""
        from truepost.regression.trace import with_predictive_groups
        from truepost.report.subject import Output, Subject

        adequacy, loo = self.adequacy or {}, self.leave_one_out or {}
        outputs = tuple(
            Output(name, k, posterior, self.solutions[k], adequacy.get(name), loo.get(name))
            for k, (name, posterior) in enumerate(self.posteriors.items())
        )
        table, rows = (self.table, self.rows) if self.state.summary.rows else (None, None)
        replicated = partial(with_predictive_groups, self.solutions, rows)
        return Subject(
            self.state, outputs, table, rows, self.warnings, self.why_not_to_sample, replicated
        )

    def _weights(
        self, data: TableLike, weights: Weights, se: Weights, default: Weights = None
    ) -> Weights:
        if (weights if self.state.se else se) is not None:
            had, given = ("se", "weights") if self.state.se else ("no se", "se")
            raise ValueError(f"The fit had {had}, so it cannot take {given} now.")
        return default if weights is None and se is None else chosen_weights(data, weights, se)

    def _sample(self, run: Run) -> xr.DataTree:
        if reason := self.why_not_to_sample:
            raise ValueError(reason)
        from truepost.regression import sampling

        rows = self._own_rows() if run.plain else self.rows
        predictors = None if self.table is None else self.state.numbers_in(self.table)
        return sampling.sample(self.solutions, rows, predictors, run)

    def _fitted_rows(self) -> tuple[Rows, pd.Index]:
        if self.rows is None or self.table is None or not self.has_every_row:
            raise ValueError(
                "A loaded or updated fit has no rows, and a fit of a long table has only a sample: "
                "pass the rows to predict."
            )
        return self.rows, self.table.index

    def _own_rows(self) -> Rows:
        if self.rows is None or not self.has_every_row:
            raise ValueError(
                "A loaded or updated fit has no rows, and a fit of a long table has only a sample, "
                "but the plain model needs them all: pass them to to_pymc."
            )
        return self.rows

    def _with_probes(self, solution: Solution) -> Posterior:
        """Predictions for the check: at the mean row, and at the most extreme rows."""
        mean_row = self.state.summary.means[: len(self.features.names)]
        probes, added = {"prediction at the mean row": mean_row}, {}
        if self.rows is not None and self.table is not None and len(self.rows):
            step = -(-len(self.rows) // _PROBE_CANDIDATES)
            at = solution.predict(replace(self.rows[::step], groups=()))
            for i in (at.mean.argmin(), at.mean.argmax(), at.epistemic_variance.argmax()):
                name = f"prediction at {row_name(self.table, int(i) * step)}"
                probes[name], added[name] = at.matrix[i], float(at.unexpressed_variance[i])
        probes = {name: row for name, row in probes.items() if row.any()}
        return replace(solution.posterior, probes=probes, probe_variances=added)


def announced(result: Fit) -> Fit:
    """Raise its warnings, as from the caller's caller."""
    for message in result.warnings:
        warnings.warn(message, FitWarning, stacklevel=3)
    return result
