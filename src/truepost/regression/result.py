"""A fit, and everything that can be done with it."""

from __future__ import annotations

import warnings
from collections.abc import Mapping
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

import pandas as pd

from truepost.analytic.cautions import beyond_the_centres
from truepost.analytic.interpolation import stand_in_of
from truepost.analytic.least_squares import MaximumLikelihood, maximum_likelihood
from truepost.analytic.loo import LeaveOneOut
from truepost.analytic.solution import Solution
from truepost.analytic.state import State
from truepost.effects import answers, joint, planning, predictions, tabulated
from truepost.effects.results import as_text
from truepost.features import Features
from truepost.io.saved import write_fit
from truepost.mcmc.run import Run
from truepost.model import Model
from truepost.notebook import as_html
from truepost.posterior import Posterior, Posteriors
from truepost.regression import crosscheck
from truepost.regression.cautions import warnings_of
from truepost.regression.more_rows import with_rows
from truepost.regression.solving import solved
from truepost.spec import PRIOR_SD, Rows, SumOverRows
from truepost.tables.frames import (
    TableLike,
    Weights,
    chosen_weights,
)

if TYPE_CHECKING:
    import xarray as xr
    from matplotlib.axes import Axes

    from truepost.regression.judgement import Judgement
    from truepost.verdict import Verdict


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

    # These methods are written elsewhere, as functions whose first argument is the fit.
    predict = predictions.predict
    summary = tabulated.summary
    group_effects = tabulated.group_effects
    r2 = tabulated.r2
    means = answers.means
    contrasts = answers.contrasts
    slopes = answers.slopes
    terms = joint.terms
    plan = planning.plan
    to_pymc = crosscheck.to_pymc
    sample = crosscheck.sample
    verdict_on = crosscheck.verdict_on
    replicated = crosscheck.replicated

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
        rows, shrunk = self.state.summary.rows, ", with shrunk weights" if self.shrinks else ""
        return f"<Fit {self.features.formula.text}{noise}{family} on {rows} rows{shrunk}>"

    def __str__(self) -> str:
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

    @property
    def grouping_names(self) -> list[str]:
        return [each.grouping.name for each in self.model.groupings]

    @property
    def by_response(self) -> dict[str, Solution]:
        """Each output's solution, by the response's name."""
        return {self.features.responses[each.output]: each for each in self.solutions}

    @cached_property
    def posteriors(self) -> Mapping[str, Posterior]:
        """Each output's posterior, by the response's name."""
        return {name: crosscheck.with_probes(self, each) for name, each in self.by_response.items()}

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
        return {name: each.leave_one_out(self.rows) for name, each in self.by_response.items()}

    @cached_property
    def adequacy(self) -> Mapping[str, Judgement] | None:
        """Whether the model fits the data, by response. It is None without the rows."""
        from truepost.regression.judgement import judge_fit  # SciPy's tests are slow to import.

        if (loo := self.leave_one_out) is None:
            return None
        return {name: judge_fit(self, each, loo[name]) for name, each in self.by_response.items()}

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        """What a user should know before trusting the fit."""
        if self.state.kept and self.rows is None:  # They needed the rows, so they were saved.
            return self.remarks
        return tuple(warnings_of(self))

    @property
    def why_not_to_sample(self) -> str | None:
        return next(filter(None, (each.why_not_to_sample() for each in self.solutions)), None)

    @cached_property
    def trace(self) -> xr.DataTree | None:
        """The fit's own draws. Unless they were given, NUTS runs when they are first asked for."""
        if self.given_trace is not None or self.why_not_to_sample:
            return self.given_trace
        return crosscheck.run_nuts(self, self.run or Run.of())

    @cached_property
    def verdict(self) -> Verdict | None:
        """The check of `trace` against the posterior, or None if NUTS cannot run."""
        return None if self.trace is None else self.verdict_on(self.trace)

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

        return plot_fit(self, predictor, by, response, interval, beyond, ax)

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
        weights = self.weights_for(data, weights, se, self.state.weights_column)
        result = Fit.of(with_rows(self.state, data, weights))
        for before, after in zip(self.solutions, result.solutions, strict=True):
            reason = self.features.has_default_centres and beyond_the_centres(after)
            if reason and not beyond_the_centres(before):
                raise ValueError(f"These rows cannot be added. {reason}")
        return announced(result)

    def require_updatable(self) -> None:
        """Refuse a fit to which no rows can be added, before any need be read."""
        if self.solutions[0].needs_rows:
            family, noise = self.model.family, "varying or correlated noise"
            kind = noise if family.is_conjugate else f"the {family.name} family"
            raise ValueError(
                f"A fit with {kind} cannot be updated, because new rows change how much each "
                "earlier one counts, so no summary stands for those: fit again on all the rows."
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
        write_report(path, self, trace, verdict)

    def weights_for(
        self, data: TableLike, weights: Weights, se: Weights, default: Weights = None
    ) -> Weights:
        """Check the `weights` or `se` of new rows against the fit's, and give them as weights."""
        if weights is not None and not (self.model.family.has_scale or self.state.weighted):
            raise ValueError(
                f"A {self.model.family.name} fit has no scale, so it takes no weights."
            )
        if (weights if self.state.se else se) is not None:
            had, given = ("se", "weights") if self.state.se else ("no se", "se")
            raise ValueError(f"The fit had {had}, so it cannot take {given} now.")
        return default if weights is None and se is None else chosen_weights(data, weights, se)

    def own_rows(self, purpose: str) -> Rows:
        """Give all the fitted rows, or else say to pass them to the method named `purpose`."""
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
