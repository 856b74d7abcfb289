"""A fit, and everything that can be done with it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, cast, overload

import numpy as np
import pandas as pd

from truepost import effects
from truepost.analytic.cautions import beyond_the_centres
from truepost.analytic.interpolation import stand_in_of
from truepost.analytic.least_squares import MaximumLikelihood, maximum_likelihood
from truepost.analytic.loo import LeaveOneOut
from truepost.analytic.solution import Solution
from truepost.analytic.state import State
from truepost.features import Features
from truepost.io.saved import write_fit
from truepost.mcmc.run import Progress, Run
from truepost.model import Model
from truepost.notebook import as_html
from truepost.posterior import LinearPrediction, Posterior, Posteriors, Predictions
from truepost.regression.criticism import judge_fit, warnings_of
from truepost.regression.more_rows import rows_again, with_rows
from truepost.regression.probes import with_probes
from truepost.regression.solving import solved
from truepost.spec import FREE, PRIOR_SD, Rows, SumOverRows
from truepost.tables.frames import (
    TableLike,
    Weights,
    as_frame,
    chosen_weights,
    row_labels,
    trials_by_row,
)

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr
    from matplotlib.axes import Axes

    from truepost.report.subject import Subject
    from truepost.verdict import Verdict
    from truepost.verdict.adequacy import Adequacy


class FitWarning(UserWarning):
    """The category under which each of `Fit.warnings` is raised."""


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
        state, solutions, trace, more = solved(state, table, rows, again, run or Run.of(0), trace)
        return cls(state, solutions, table, rows, run, trace, remarks + more)

    def __repr__(self) -> str:
        noise = f" with noise {self.noise_formula}" if self.state.noise else ""
        family = "" if self.model.family.is_conjugate else f", {self.model.family.name},"
        rows, shrunk = self.state.summary.rows, ", with shrunk weights" * self.shrinks
        return f"<Fit {self.features.formula.text}{noise}{family} on {rows} rows{shrunk}>"

    def __str__(self) -> str:
        from truepost.report.estimates import as_text

        return as_text(self.summary(), repr(self)[1:-1], self.warnings)

    def _repr_html_(self) -> str:
        table = self.summary()
        return as_html(table, repr(self)[1:-1], [*table.attrs["notes"], *self.warnings])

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
        """The features of any noise formula, which has the mean's response on its left."""
        return self.state.noise and self.state.noise.features

    @property
    def noise_formula(self) -> str | None:
        return self.state.noise and self.state.noise.formula

    @property
    def has_every_row(self) -> bool:
        """Whether `rows` holds every fitted row, and not none or a sample of a long table."""
        return self.rows is not None and len(self.rows) == self.state.summary.rows

    @cached_property
    def posteriors(self) -> Mapping[str, Posterior]:
        """Each output's posterior, by the response's name."""
        return {
            response: with_probes(solution, self.table, self.rows)
            for response, solution in zip(self.features.responses, self.solutions, strict=True)
        }

    @property
    def posterior(self) -> Posterior | Posteriors:
        """The posterior of the weights and of the learned scales."""
        first, *others = self.posteriors.values()
        return Posteriors(self.posteriors) if others else first

    @property
    def log_evidence(self) -> float | None:
        """This is log p(y), or None under a flat prior, a perfect fit or given draws."""
        each = [solution.posterior.log_evidence for solution in self.solutions]
        return None if None in each else sum(value or 0.0 for value in each)

    @cached_property
    def leave_one_out(self) -> Mapping[str, LeaveOneOut] | None:
        """Each output's leave-one-out results, or None without the rows."""
        if self.rows is None:
            return None
        each = [solution.leave_one_out(self.rows) for solution in self.solutions]
        return dict(zip(self.features.responses, each, strict=True))

    @cached_property
    def adequacy(self) -> Mapping[str, Adequacy] | None:
        """Whether the model fits the data, by response. It is None without the rows."""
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
        """What a user should know before trusting the fit."""
        if self.state.kept and self.rows is None:  # They needed the rows, so they were saved.
            return self.remarks
        loo = self.leave_one_out if self.solutions[0].noise_varies else None
        found = [*warnings_of(self.state, self.solutions, self.table, loo), *self.remarks]
        if self.given_trace is not None and self.verdict and self.verdict.exit_status:
            found.append(f"Every result rests on NUTS's draws. {self.verdict.message}")
        return tuple(found)

    @property
    def why_not_to_sample(self) -> str | None:
        return next(filter(None, (each.why_not_to_sample() for each in self.solutions)), None)

    @cached_property
    def trace(self) -> xr.DataTree | None:
        """The fit's own draws. Unless they were given, NUTS runs when they are first asked for."""
        if self.given_trace is not None or self.why_not_to_sample:
            return self.given_trace
        return self._sample(self.run or Run.of())

    @cached_property
    def verdict(self) -> Verdict | None:
        """The check of `trace` against the posterior, or None if NUTS cannot run."""
        return None if self.trace is None else self.verdict_on(self.trace)

    def verdict_on(self, trace: xr.DataTree) -> Verdict:
        """Check draws against the posterior or, if nothing is known of that, against the model."""
        from truepost.checking import check

        posterior = self.solutions[0].posterior
        if not (posterior.values_are_sampled and posterior.method == "given draws"):
            return check(trace, self.posterior)
        if FREE in trace:
            trace = trace.copy()
            trace["posterior"] = trace[FREE].to_dataset()
        return check(trace, self.to_pymc())

    @overload
    def predict(
        self,
        data: TableLike | None = None,
        *,
        weights: Weights = None,
        se: Weights = None,
        trials: Weights = None,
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
        trials: Weights = None,
        new_group: bool = False,
        scale: Literal["response"],
    ) -> effects.ResponsePrediction: ...

    def predict(
        self,
        data: TableLike | None = None,
        *,
        weights: Weights = None,
        se: Weights = None,
        trials: Weights = None,
        new_group: bool = False,
        scale: str = "model",
    ) -> Any:
        """Predict every row of a table, in order. A row with a missing predictor gets NaN.

        Args:
            data: The new rows. By default they are the fitted rows, with their own weights and
                index labels.
            weights: The rows' precisions, as a column's name or an array. By default they come from
                the fit's weights column where the data have it, and are otherwise 1.
            se: The rows' standard errors, in the same form. A row without one has no such error, so
                its true value is predicted.
            trials: The rows' numbers of trials in a binomial fit, in the same form. Without them or
                their column, one trial is predicted, whose mean is a probability.
            new_group: Whether a column of ids that the table lacks stands for one new group, which
                all its rows share. An id that the fit has not seen is always a new group.
            scale: "response" undoes a log, a square root or a reciprocal, and gives medians.

        >>> import truepost
        >>> rows = {"x": [-1, 0, 1], "y": [0, 1, 5]}
        >>> new = truepost.fit("y ~ x", rows, prior_sd=1, noise_sd=1).predict({"x": [2]})
        >>> new.mean.round(3), new.epistemic_variance.round(3), new.aleatoric_variance
        (array([4.833]), array([1.583]), array([1.]))
        """
        if trials is not None:
            if self.model.family.name != "binomial" or weights is not None:
                raise ValueError("trials is for a binomial fit, and goes in place of weights.")
            weights = trials if data is None else trials_by_row(data, trials)
        if not isinstance(new_group, bool):
            raise ValueError(f"new_group is True or False, not {new_group!r}.")
        if data is None:
            if weights is not None or se is not None or new_group:
                raise ValueError("weights, se and new_group describe new rows: give those as data.")
            rows, labels = self._own_rows("predict"), cast(pd.DataFrame, self.table).index
            flag_rows = partial(np.zeros, len(rows), dtype=bool)
        else:
            weights, labels = self._weights(data, weights, se), row_labels(data)
            rows, flag_rows = self.state.to_predict(as_frame(data), weights, new_group)
        known = {"flag_rows": flag_rows, "row_labels": labels}
        known["new_series"] = self.state.new_series(rows)
        parts = [replace(each.predict(rows), **known) for each in self.solutions]
        several = Predictions(dict(zip(self.features.responses, parts, strict=True)))
        return effects.on_scale(self.features, several if parts[1:] else parts[0], scale)

    def summary(self, interval: float = 0.9) -> pd.DataFrame:
        """Tabulate the coefficients, the learned scales and each grouping's share of the variance.

        A gp, rbf or bs term has one row. `print(fit)` shows this table.

        Args:
            interval: The probability between `lower` and `upper`.

        >>> import truepost
        >>> truepost.fit("y ~ 1", {"y": [1, 2, 4, 5]}, noise_sd=2).summary().round(3)
                   mean   sd  lower  upper  p_positive
        Intercept   3.0  1.0  1.355  4.645       0.999
        """
        return effects.summary(self.features, self.solutions, interval)

    def terms(self, at: effects.At = None) -> pd.DataFrame:
        """Say whether each whole term matters, by the contrasts of emmeans' `joint_tests`.

        `tail_probability` is the posterior's mass outside the ellipsoid about their mean that just
        reaches 0. It is small where the term is clearly not 0.

        Args:
            at: Where to hold the predictors that a term interacts with, as in `means`.

        >>> import truepost
        >>> rows = {"g": ["a", "a", "b", "b"], "y": [0, 2, 3, 5]}
        >>> truepost.fit("y ~ g", rows, prior_precision=0, noise_sd=1).terms().round(4)
          term  df  tail_probability
        0    g   1            0.0027
        """
        return effects.terms(self.state, self.solutions, at)

    def means(
        self,
        term: str,
        by: effects.By = None,
        at: effects.At = None,
        interval: float = 0.9,
        scale: effects.ResponseScale = "model",
    ) -> pd.DataFrame:
        """Give the mean at each level of a predictor, by the convention of R's emmeans.

        Other factors are averaged with equal weights, and other numbers are held at their means.

        Args:
            term: The name of a predictor's column.
            by: A column, or a list of them. Each combination of their values gets its own results.
            at: The value, or the list of values, at which to hold each column that it names.
            interval: The probability between `lower` and `upper`.
            scale: "response" undoes a transformed response, and gives medians.

        >>> import truepost
        >>> rows = {"g": ["a", "a", "b", "b"], "y": [0, 2, 3, 5]}
        >>> result = truepost.fit("y ~ g", rows, prior_precision=0, noise_sd=1)
        >>> result.means("g")["mean"].round(3).tolist()
        [1.0, 4.0]
        """
        return effects.means(self.state, self.solutions, term, by, at, interval, scale)

    def contrasts(
        self,
        term: str | Sequence[str],
        by: effects.By = None,
        at: effects.At = None,
        interval: float = 0.9,
        scale: effects.ResponseScale = "model",
        *,
        against: Any = None,
        weights: Mapping[str, Any] | None = None,
    ) -> pd.DataFrame:
        """Give contrasts of the `means` of a predictor: by default, every pair's difference.

        Args:
            term: The name of a predictor's column. A list gives differences of differences.
            by: A column, or a list of them. Each combination of their values gets its own results.
            at: The value, or the list of values, at which to hold each column that it names.
            interval: The probability between `lower` and `upper`.
            scale: "response" undoes the log of a response, and gives ratios.
            against: A level to take from each of the others, or a dict of such levels by term.
            weights: Contrasts by name, as in {"linear": [-1, 0, 1]}. Each has its weights in level
                order, or by level in a dict or a Series.

        >>> import truepost
        >>> rows = {"g": ["a", "a", "b", "b"], "y": [0, 2, 3, 5]}
        >>> result = truepost.fit("y ~ g", rows, prior_precision=0, noise_sd=1)
        >>> result.contrasts("g")[["contrast", "mean", "sd"]].round(3).to_dict("records")
        [{'contrast': 'a - b', 'mean': -3.0, 'sd': 1.0}]
        """
        return effects.contrasts(
            self.state, self.solutions, term, by, at, interval, scale, against, weights
        )

    def slopes(
        self,
        term: str,
        by: effects.By = None,
        at: effects.At = None,
        interval: float = 0.9,
        scale: effects.ResponseScale = "model",
    ) -> pd.DataFrame:
        """Give the derivative of the mean along a numeric predictor, in the units of the data.

        Args:
            term: The name of the predictor's column.
            by: A column, or a list of them. Each combination of their values gets its own results.
            at: The value, or the list of values, at which to hold each column that it names.
            interval: The probability between `lower` and `upper`.
            scale: "response" undoes the log of a response, and gives factors per unit.

        >>> import truepost
        >>> rows = {"x": [0, 1, 2, 3], "y": [0, 1, 4, 9]}
        >>> result = truepost.fit("y ~ poly(x, 2)", rows, prior_precision=0, noise_sd=1)
        >>> result.slopes("x", by="x", at={"x": [1, 2]})["mean"].round(3).tolist()
        [2.0, 4.0]
        """
        return effects.slopes(self.state, self.solutions, term, by, at, interval, scale)

    def r2(self) -> effects.RSquared:
        """Give the posterior `mean` and `sd` of the share of the variance that the fit explains.

        >>> import truepost
        >>> result = truepost.fit("y ~ x", {"x": [-1, 0, 1], "y": [0, 1, 5]}, noise_sd=0.01)
        >>> round(result.r2().mean, 2)
        0.89
        """
        self.model.family.require_conjugate("R²")
        return effects.r_squared(self.state, self.solutions)

    def plan(
        self,
        candidates: TableLike,
        n: int,
        *,
        weights: Weights = None,
        se: Weights = None,
        new_group: bool = False,
    ) -> pd.DataFrame:
        """Choose the rows to measure next, and say how much epistemic variance each removes.

        Args:
            candidates: The rows that could be measured, which are also where you want to predict.
            n: How many to choose. A row may be chosen more than once.
            weights: The candidates' precisions, as in `predict`.
            se: Their standard errors, as in `predict`.
            new_group: Whether they are all in one new group, as in `predict`.

        >>> import truepost
        >>> result = truepost.fit("y ~ x", {"x": [-1, 0, 1], "y": [0, 1, 5]}, noise_sd=1)
        >>> result.plan({"x": [0, 1, 4]}, 1)["x"].tolist()
        [4]
        """
        self.model.family.require_conjugate("A plan")
        predict = partial(self.predict, weights=weights, se=se, new_group=new_group)
        return effects.plan(self.state, predict, candidates, n)

    def plot(
        self,
        predictor: str | None = None,
        *,
        by: str | None = None,
        response: str | None = None,
        interval: float = 0.9,
        beyond: float = 0.0,
        ax: Axes | None = None,
    ) -> Axes:
        """Draw the data, the mean, and the bands of the mean and of new observations.

        Args:
            predictor: The column on the x axis. By default it is the one that moves the mean most.
            by: Another predictor, or a grouping. Each level gets its mean, with that mean's band.
            response: The response to draw, where there are several.
            interval: The probability inside each band.
            beyond: How far to go past each end of the data, as a share of their range.
            ax: The matplotlib axes to draw on, which are also returned. By default they are new.

        >>> import truepost
        >>> from matplotlib.figure import Figure
        >>> result = truepost.fit("y ~ x", {"x": [-1, 0, 1], "y": [0, 1, 5]}, noise_sd=1)
        >>> result.plot(ax=Figure().subplots()).get_xlabel()
        'x'
        """
        from truepost.report.plot import plot_fit

        return plot_fit(self.as_subject(), predictor, by, response, interval, beyond, ax)

    def group_effects(self, grouping: str, interval: float = 0.9) -> pd.DataFrame:
        """Give each level's departures from the ordinary weights, with their central intervals.

        Args:
            grouping: The name after the bar of a group term, such as "g" in (1 | g).
            interval: The probability between `lower` and `upper`.

        >>> import truepost
        >>> rows = {"g": ["a", "a", "b", "b"], "y": [0, 2, 3, 5]}
        >>> result = truepost.fit("y ~ (1 | g)", rows, noise_sd=1, group_sds={"sd(1|g)": 1})
        >>> result.group_effects("g")["mean"].round(3).tolist()
        [-1.0, 1.0]
        """
        return effects.group_effects(self.solutions, grouping, interval)

    def update(self, data: TableLike, *, weights: Weights = None, se: Weights = None) -> Fit:
        """Make a new fit of the earlier rows and these, with the same centres, knots and levels.

        Args:
            data: The new rows, which may belong to new groups.
            weights: Their precisions. By default they come from the fit's weights column.
            se: Their standard errors, if the fit had them. The default is the same.

        >>> import truepost
        >>> result = truepost.fit("y ~ 1", {"y": [1, 2]}, noise_sd=1)
        >>> result.update({"y": [6]}).posterior.mean.round(3)
        array([3.])
        """
        self.require_updatable()
        weights = self._weights(data, weights, se, self.state.weights_column)
        result = Fit.of(with_rows(self.state, data, weights))
        for before, after in zip(self.solutions, result.solutions, strict=True):
            reason = self.features.has_default_centres and beyond_the_centres(after)
            if reason and not beyond_the_centres(before):
                raise ValueError(f"These rows cannot be added. {reason}")
        return announced(result)

    def require_updatable(self) -> None:
        if not (family := self.model.family).is_conjugate:
            raise ValueError(
                f"A {family.name} fit cannot be updated, because no summary stands for its earlier "
                "rows, and it does not save them: fit again on all the rows."
            )
        if self.solutions[0].needs_rows:
            raise ValueError(
                "A fit with varying or correlated noise cannot be updated, because new rows change "
                "how much each earlier one counts, and it keeps no summary that could stand in for "
                "those: fit again on all the rows."
            )

    def save(self, path: str | Path) -> None:
        """Write the fit as JSON, which `truepost.load` reads.

        Args:
            path: The file. A folder, or a path with no suffix, stands for the model.json inside it.

        >>> import tempfile, truepost
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     truepost.fit("y ~ 1", {"y": [1, 2, 6]}, noise_sd=1).save(folder)
        ...     (Path(folder) / "model.json").is_file()
        True
        """
        kept = tuple(filter(None, (each.to_keep() for each in self.solutions))) or None
        stand_ins = tuple(stand_in_of(each.integral.conditional) for each in self.solutions)
        state = replace(self.state, kept=kept, stand_ins=stand_ins if any(stand_ins) else None)
        write_fit(state, self.warnings if kept else (), path)

    def maximum_likelihood(self) -> MaximumLikelihood:
        """Fit the same features by least squares, whatever the prior, the noise and the groups.

        >>> import truepost
        >>> rows = {"x": [-1, 0, 1], "y": [0, 1, 5]}
        >>> result = truepost.fit("y ~ x", rows, prior_sd=1, noise_sd=1)
        >>> result.maximum_likelihood().weights.round(3)
        array([2. , 2.5])
        """
        self.model.family.require_conjugate("maximum_likelihood")
        again = self.rows.sum_over if self.rows and self.has_every_row else None
        return maximum_likelihood(self.state.summary, self.features, again)

    def to_pymc(
        self, data: TableLike | None = None, *, weights: Weights = None, se: Weights = None
    ) -> pm.Model:
        """Write the plain PyMC model, which shares no algebra with the fit.

        Args:
            data: All the fitted rows again. Only a fit that does not hold them needs this: one that
                was loaded or updated, or one of a long table.
            weights: The precisions of those rows. By default they come from the fit's weights
                column.
            se: Their standard errors, if the fit had them. The default is the same.

        >>> import truepost
        >>> result = truepost.fit("y ~ x", {"x": [-1, 0, 1], "y": [0, 1, 5]}, prior_sd=1)
        >>> result.to_pymc().free_RVs
        [w, noise_sd]
        """
        from truepost.mcmc.plain import plain_model

        if data is None:
            return plain_model(self.model, self._own_rows("to_pymc"))
        weights = self._weights(data, weights, se, self.state.weights_column)
        return plain_model(self.model, rows_again(self.state, self.solutions, data, weights))

    def sample(
        self,
        *,
        seed: int | None = None,
        draws: int = 1000,
        tune: int | None = None,
        chains: int = 4,
        plain: bool = False,
        all_effects: bool = False,
        progress: Progress | None = None,
    ) -> xr.DataTree:
        """Run NUTS, and give its draws as an ArviZ trace.

        By default NUTS draws only the learned scales, and each draw's weights and effects then come
        from their exact Gaussian. That is fast, but it shares the fit's algebra.

        Args:
            seed: The sampler's seed. By default it is random.
            draws: How many draws each chain keeps.
            tune: How many steps each chain takes first: by default 400, or 1000 with `plain`.
            chains: How many chains to run.
            plain: Whether to sample the model of `to_pymc`, which is the independent test of the
                fit.
            all_effects: Whether the fast sampler draws the groups' effects even if there are over
                500, which makes a large trace.
            progress: A function that is called now and then with the steps done and the steps in
                all.

        >>> import truepost
        >>> result = truepost.fit("y ~ x", {"x": [-1, 0, 1], "y": [0, 1, 5]}, noise_sd=1)
        >>> result.sample(seed=1, draws=50, tune=50, chains=2)["posterior"]["w"].shape
        (2, 50, 2)
        """
        return self._sample(Run.of(seed, draws, tune, chains, plain, progress, all_effects))

    def report(
        self, path: str | Path, trace: xr.DataTree | None = None, verdict: Verdict | None = None
    ) -> None:
        """Write the report, as one HTML file.

        Args:
            path: The file to write.
            trace: Draws to show beside the posterior. Without them, a fit that has a noise formula
                or rests on draws shows its own.
            verdict: The check of those draws. If it is not given, they are checked here.

        >>> import tempfile, truepost
        >>> result = truepost.fit("y ~ 1", {"y": [1, 2, 6]}, noise_sd=1)
        >>> with tempfile.TemporaryDirectory() as folder:
        ...     result.report(page := Path(folder) / "report.html")
        ...     page.is_file()
        True
        """
        from truepost.report import write_report

        if trace is None and (self.given_trace is not None or self.solutions[0].noise_varies):
            trace, verdict = self.trace, self.verdict
        elif trace is not None:
            verdict = verdict or self.verdict_on(trace)
        write_report(path, self.as_subject(), trace, verdict)

    def as_subject(self) -> Subject:
        """Gather what a report or a plot shows of the fit."""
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
        if weights is not None and not (self.model.family.has_scale or self.state.weighted):
            raise ValueError(
                f"A {self.model.family.name} fit has no scale, so it takes no weights."
            )
        if (weights if self.state.se else se) is not None:
            had, given = ("se", "weights") if self.state.se else ("no se", "se")
            raise ValueError(f"The fit had {had}, so it cannot take {given} now.")
        return default if weights is None and se is None else chosen_weights(data, weights, se)

    def _sample(self, run: Run) -> xr.DataTree:
        if reason := self.why_not_to_sample:
            raise ValueError(reason)
        from truepost.regression import sampling

        rows = self._own_rows("to_pymc") if run.plain else self.rows
        predictors = None if self.table is None else self.state.numbers_in(self.table)
        return sampling.sample(self.solutions, rows, predictors, run)

    def _own_rows(self, purpose: str) -> Rows:
        if self.rows is None or not self.has_every_row:
            raise ValueError(
                "A loaded or updated fit has no rows, and a fit of a long table has only a sample: "
                f"pass the rows to {purpose}."
            )
        return self.rows


def announced(result: Fit) -> Fit:
    """Raise a fit's warnings at the user's own line, and give the fit back."""
    for message in result.warnings:
        warnings.warn(message, FitWarning, stacklevel=3)
    return result
