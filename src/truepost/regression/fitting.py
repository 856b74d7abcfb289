"""Fit a formula to a table in closed form, and everything that can be done with the result."""

from __future__ import annotations

import secrets
import warnings
from collections.abc import Callable, Mapping
from dataclasses import InitVar, dataclass, field, replace
from functools import cached_property, partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, overload

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from truepost.analytic.cautions import cautions, why_not_to_sample
from truepost.analytic.least_squares import MaximumLikelihood, maximum_likelihood
from truepost.analytic.loo import LeaveOneOut, leave_one_out
from truepost.analytic.precision.refinement import anchored, lost_digits, refine
from truepost.analytic.solution import Solution, solve
from truepost.analytic.state import State
from truepost.arrays import Array
from truepost.features import Features
from truepost.features.rows import as_rows, rows_to_predict
from truepost.io.saved import write_state
from truepost.posterior import Posterior, Posteriors, Prediction, Predictions
from truepost.regression.summarised import summarise, summarise_more
from truepost.spec import IsotropicPrior, Rows, SumOverRows, choose_noise_sd, choose_prior
from truepost.tables.frames import (
    Table,
    Weights,
    as_frame,
    complete_rows,
    row_name,
    row_weights,
    weights_to_predict,
)

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

    from truepost.varying import VaryingFit
    from truepost.verdict import Verdict

_PROBE_CANDIDATES = 1000


class FitWarning(UserWarning):
    """Something in `Fit.warnings`."""


@overload
def fit(formula: str, data: Table, *, noise: None = None, **options: Any) -> Fit: ...
@overload
def fit(formula: str, data: Table, *, noise: str, **options: Any) -> VaryingFit: ...
def fit(
    formula: str,
    data: Table,
    *,
    prior_precision: float | None = None,
    prior_sd: float | None = None,
    prior_mean: ArrayLike | None = None,
    prior_covariance: ArrayLike | None = None,
    noise_sd: float | None = None,
    noise_precision: float | None = None,
    weights: Weights = None,
    noise: str | None = None,
    seed: int | None = None,
    **unknown: Any,
) -> Fit | VaryingFit:
    """The exact posterior of y = Φw + ε, ε ~ N(0, σ²). Nothing is sampled.

    The prior on w is N(0, α⁻¹I) for a `prior_precision` α (0 is flat) or a `prior_sd`, and any
    Gaussian for a `prior_mean` and `prior_covariance`. By default its scale is learned. σ is
    `noise_sd`, or 1/√β for a `noise_precision` β, or else is learned. `weights`, a column's name or
    an array, are precisions: a row of weight 2 has half the noise variance, but is still one row.

    A `noise` formula, such as "~ rbf(x, 6)", makes log σ linear in features of its own. That has no
    closed form, so it is sampled at once, from `seed`.
    """
    if unknown:
        raise ValueError(f"fit has no option {', '.join(unknown)}: see help(truepost.fit).")
    noise_sd = choose_noise_sd(noise_sd, noise_precision)
    if noise is not None:
        from truepost.varying import fit_varying

        if noise_sd is not None:
            raise ValueError("Give either a noise formula or the noise's sd, not both.")
        return _announced(
            fit_varying(
                formula,
                data,
                noise,
                prior_precision=prior_precision,
                prior_sd=prior_sd,
                prior_mean=prior_mean,
                prior_covariance=prior_covariance,
                weights=weights,
                seed=seed,
            )
        )
    if seed is not None:
        raise ValueError("Without a noise formula, fit draws nothing: give the seed to sample().")

    given = choose_prior(0, prior_sd, prior_precision)
    sd = given.precision**-0.5 if isinstance(given, IsotropicPrior) else None
    found = summarise(formula, data, weights, noise_sd=noise_sd, prior_sd=sd)
    size = len(found.features.names)
    state = State(
        features=found.features,
        prior=choose_prior(size, prior_sd, prior_precision, prior_mean, prior_covariance),
        noise_sd=noise_sd,
        summary=found.summary,
        ranges=found.ranges,
        weighted=weights is not None,
        weights_column=weights if isinstance(weights, str) else None,
        dropped_rows=found.dropped_rows,
    )
    return _announced(Fit(state, found.table, found.rows, found.sum_over_rows))


def load(path: str | Path) -> Fit | VaryingFit:
    """Read a fit from its model.json, or from the folder that holds it."""
    from truepost.varying import load_fit

    saved = load_fit(path)
    return Fit(saved) if isinstance(saved, State) else saved


@dataclass(frozen=True, eq=False, repr=False)
class Fit:
    """An immutable fit. A loaded or updated one has no `table` and no `rows`, only their summary.

    `table` holds the columns that were read, with days since 1970-01-01 for dates.

    With several responses, `posterior` and `predict` put the outputs on a last axis, and give one
    output's result when indexed by its name.
    """

    state: State
    table: pd.DataFrame | None = None
    rows: Rows | None = None
    again: InitVar[SumOverRows | None] = None
    solutions: tuple[Solution, ...] = field(init=False)

    def __post_init__(self, again: SumOverRows | None) -> None:
        """`again` reads the rows once more, should the summary have lost digits."""
        summary = self.state.summary
        solutions = solve(summary, self.state.spec)
        if again:
            refined = refine(solutions, summary, again)
            object.__setattr__(self, "state", replace(self.state, refined=refined))
        object.__setattr__(self, "solutions", anchored(solutions, self.state.refined))

    def __repr__(self) -> str:
        return f"<Fit {self.features.formula.text} on {self.state.summary.rows} rows>"

    @property
    def features(self) -> Features:
        return self.state.features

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
        """log p(y), over all the outputs. None under a flat prior, or for a perfect fit."""
        each = [solution.posterior.log_evidence for solution in self.solutions]
        return None if None in each else sum(value or 0.0 for value in each)

    @cached_property
    def warnings(self) -> tuple[str, ...]:
        found = []
        if dropped := self.state.dropped_rows:
            total = dropped + self.state.summary.rows
            found.append(f"Dropped {dropped} of {total} rows because of missing values.")
        if (column := self.state.weights_column) in self.features.formula.predictor_columns:
            found.append(f"{column} gives the row weights, and is a predictor too.")
        for response, solution in zip(self.features.responses, self.solutions, strict=True):
            prefix = f"{response}: " if len(self.solutions) > 1 else ""
            summary = self.state.summary
            rounding = None if self.state.refined else lost_digits(solution, summary)
            found += [prefix + text for text in (*cautions(solution, summary), rounding) if text]
        return tuple(found)

    @property
    def why_not_to_sample(self) -> str | None:
        return next(filter(None, map(why_not_to_sample, self.solutions)), None)

    def predict(self, data: Table, *, weights: Weights = None) -> Prediction | Predictions:
        """Predict every row, in order. A row with a missing predictor gets NaN.

        A row's noise is that of its weight: from `weights`, else from the fit's weights column
        where the data have it, else 1.
        """
        frame, column = as_frame(data), self.state.weights_column
        design, outside = rows_to_predict(self.features, frame, self.state.ranges)
        taken = self.features.formula.known_columns
        weights = weights_to_predict(frame, weights, column, taken)
        precisions = np.where(np.isnan(design[:, 0]), np.nan, row_weights(frame, weights, taken))
        flag_rows = partial(self._extrapolating, design, outside)
        parts = [
            replace(solution.predict(design, precisions), flag_rows=flag_rows)
            for solution in self.solutions
        ]
        if len(parts) == 1:
            return parts[0]
        return Predictions(dict(zip(self.features.responses, parts, strict=True)))

    def update(self, data: Table, *, weights: Weights = None) -> Fit:
        """A new fit on the earlier rows and these, with the same centres, knots and levels."""
        state = self.state
        weights = state.weights_column if weights is None else weights
        if state.weighted and weights is None:
            raise ValueError("The earlier rows had weights, so give weights for these too.")
        found = summarise_more(self.features, data, weights, state.ranges)
        later = replace(
            state,
            summary=state.summary + found.summary,
            ranges=found.ranges,
            weighted=weights is not None,
            weights_column=weights if isinstance(weights, str) else state.weights_column,
            dropped_rows=state.dropped_rows + found.dropped_rows,
            refined=None,
        )
        return _announced(Fit(later))

    def save(self, path: str | Path) -> None:
        """Write the file `path`, or model.json inside it if it is a folder or has no suffix."""
        write_state(self.state, path)

    def maximum_likelihood(self) -> MaximumLikelihood:
        """The least-squares fit of the same features, whatever the prior."""
        again = self._own_rows().sum_over if self.has_every_row else None
        return maximum_likelihood(self.state.summary, self.state.spec, again)

    @cached_property
    def leave_one_out(self) -> Mapping[str, LeaveOneOut] | None:
        """Each output's exact leave-one-out results, or None without the rows."""
        if self.rows is None:
            return None
        return {
            response: leave_one_out(self.solutions[k], self.rows, self.state.summary, k)
            for k, response in enumerate(self.features.responses)
        }

    def to_pymc(self, data: Table | None = None, *, weights: Weights = None) -> pm.Model:
        """The plain PyMC model. A loaded or updated fit needs all its rows again as `data`."""
        from truepost.mcmc.plain import plain_model

        if data is None:
            return plain_model(self.state.spec, self._own_rows())
        weights = self.state.weights_column if weights is None else weights
        columns = self.features.formula.columns
        table, precisions = complete_rows(as_frame(data), columns, weights)
        if len(table) != self.state.summary.rows:
            raise ValueError(f"The fit has {self.state.summary.rows} rows, not {len(table)}.")
        rows = as_rows(self.features, self.features.with_days(table), precisions)
        return plain_model(self.state.spec, rows)

    def sample(
        self,
        *,
        seed: int | None = None,
        draws: int = 1000,
        tune: int | None = None,
        chains: int = 4,
        plain: bool = False,
        progress: Callable[[int, int], None] | None = None,
    ) -> xr.DataTree:
        """Run NUTS on the fast model or, with `plain`, on the model of `to_pymc`.

        `tune` is 1000 by default for the plain model, and 400 for the fast one, which starts out
        whitened. `progress` is called now and then with the steps done and the steps in all.
        """
        if reason := self.why_not_to_sample:
            raise ValueError(reason)
        from truepost.mcmc.nuts import Run
        from truepost.regression.sampling import sample_fast, sample_plain

        seed = secrets.randbelow(2**31) if seed is None else seed
        tune = (1000 if plain else 400) if tune is None else tune
        run = Run(seed, draws, tune, chains, progress)
        if plain:
            return sample_plain(self.state.spec, self._own_rows(), run)
        return sample_fast(self.solutions, self.rows, run)

    def report(
        self, path: str | Path, trace: xr.DataTree | None = None, verdict: Verdict | None = None
    ) -> None:
        """Write the HTML report. A trace that comes without its verdict is checked here."""
        from truepost.regression.reporting import write_report

        write_report(Path(path), self, trace, verdict)

    def _extrapolating(self, design: Array, outside: NDArray[np.bool_]) -> NDArray[np.bool_]:
        return outside | self.state.is_unlike_the_rows(design)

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
            at = solution.predict(self.rows.design[::step])
            for i in (at.mean.argmin(), at.mean.argmax(), at.epistemic_variance.argmax()):
                name = f"prediction at {row_name(self.table, int(i) * step)}"
                probes[name], added[name] = at.design[i], float(at.unexpressed_variance[i])
        probes = {name: row for name, row in probes.items() if row.any()}
        return replace(solution.posterior, probes=probes, probe_variances=added)


def _announced[F: (Fit, VaryingFit)](result: F) -> F:
    for message in result.warnings:
        warnings.warn(message, FitWarning, stacklevel=3)
    return result
