"""A fit with varying noise, and everything that can be done with it."""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.analytic.state import State
from truepost.arrays import Array
from truepost.features import Features
from truepost.features.rows import rows_to_predict
from truepost.posterior import Posterior
from truepost.spec import Rows
from truepost.tables.frames import (
    Table,
    Weights,
    as_frame,
    row_name,
    row_weights,
    weights_to_predict,
)
from truepost.varying.conditional import Components, Conditional, mixed_posterior, prior_sds
from truepost.varying.prediction import Noise, VaryingPrediction

if TYPE_CHECKING:
    import pymc as pm
    import xarray as xr

    from truepost.varying.loo import SampledLeaveOneOut
    from truepost.verdict import Verdict


@dataclass(frozen=True, eq=False, repr=False)
class VaryingFit:
    """An immutable fit of y = Φw + ε, where ε has the sd exp(Ψγ). `state` is the mean's.

    The posterior is a mixture. `scales` holds K draws of γ and any learned τ, and `components` the
    exact posterior of the weights given each.

    A loaded fit has only these. One that was just made also has its `table`, the `conditional` that
    conditions on any noise, NUTS's `trace`, and the `verdict` on that trace.
    """

    state: State
    noise: Noise
    scales: Array
    components: Components
    warnings: tuple[str, ...] = ()
    table: pd.DataFrame | None = None
    conditional: Conditional | None = None
    trace: xr.DataTree | None = None
    verdict: Verdict | None = None

    def __repr__(self) -> str:
        formulas = f"{self.features.formula.text} with noise {self.noise_formula}"
        return f"<VaryingFit {formulas} on {self.state.summary.rows} rows>"

    @property
    def features(self) -> Features:
        return self.state.features

    @property
    def noise_features(self) -> Features:
        """Their formula has the mean's response on its left."""
        return self.noise.features

    @property
    def noise_formula(self) -> str:
        formula = self.noise_features.formula
        return formula.text.removeprefix(formula.responses[0].label).strip()

    @property
    def rows(self) -> Rows | None:
        return self.conditional and self.conditional.problem.rows

    @cached_property
    def posterior(self) -> Posterior:
        """Of the weights. Its scales are γ and τ, which are known only by their draws."""
        names, probes = self.noise_features.names, self._probes()
        return mixed_posterior(
            self.state.spec, names, self.scales, self.components, self.conditional, probes
        )

    @property
    def posteriors(self) -> Mapping[str, Posterior]:
        return {self.features.responses[0]: self.posterior}

    @property
    def log_evidence(self) -> None:
        """Draws do not give it. Compare models by `leave_one_out`."""

    @cached_property
    def leave_one_out(self) -> Mapping[str, SampledLeaveOneOut] | None:
        """By the response's name, or None without the rows."""
        if self.conditional is None:
            return None
        from truepost.varying.loo import leave_one_out

        found = leave_one_out(self.conditional.problem, self.noise.draws, self.components)
        return {self.features.responses[0]: found}

    def summaries(self) -> tuple[pd.DataFrame, pd.DataFrame, pd.DataFrame]:
        """`posterior.summary()` in three, by plain names: w, γ, and τ if it is learned."""
        table, names, noise_names = (
            self.posterior.summary(),
            self.features.names,
            self.noise_features.names,
        )
        size, both = len(names), len(names) + len(noise_names)
        # τ's moments can be infinite, so it is given by quantiles.
        tau = table.iloc[both:].assign(mean=np.nan, sd=np.nan).rename(index=lambda _: "prior sd")
        return (
            table.iloc[:size].set_axis(list(names)),
            table.iloc[size:both].set_axis(list(noise_names)),
            tau,
        )

    def predict(self, data: Table, *, weights: Weights = None) -> VaryingPrediction:
        """Predict every row, in order. A row that misses a predictor of either formula gets NaN.

        A row's weight comes from `weights`, else from the fit's weights column where the data have
        it, else is 1.
        """
        frame, column = as_frame(data), self.state.weights_column
        design, outside = rows_to_predict(self.features, frame, self.state.ranges)
        noise_design, beyond = self.noise.design(frame)
        taken = [*self.features.formula.known_columns, *self.noise_features.formula.known_columns]
        weights = weights_to_predict(frame, weights, column, taken)
        missing = np.isnan(design[:, 0] + noise_design[:, 0])
        design[missing] = np.nan
        precisions = np.where(missing, np.nan, row_weights(frame, weights, taken))
        return self.predict_arrays(
            design,
            noise_design,
            precisions,
            lambda: (outside | beyond | self.state.is_unlike_the_rows(design)) & ~missing,
        )

    def predict_arrays(
        self,
        design: Array,
        noise_design: Array,
        weights: Array,
        flag_rows: Callable[[], NDArray[np.bool_]] | None = None,
    ) -> VaryingPrediction:
        """Predict from rows of Φ and Ψ."""
        spec = self.state.spec
        tau = prior_sds(self.scales, noise_design.shape[1]) * (spec.prior_sd or 1.0)
        return VaryingPrediction(
            posterior=self.posterior,
            design=design,
            noise_variance=np.zeros(len(tau)),
            row_weights=weights,
            kernel_variance=tau**2,
            unexpressed=spec.unexpressed(design),
            outlier_log_density=None,
            flag_rows=flag_rows,
            noise=self.noise,
            noise_design=noise_design,
        )

    def update(self, *_: Any, **__: Any) -> NoReturn:
        raise ValueError(
            "A fit with varying noise cannot be updated, because new rows change the noise of the "
            "earlier ones, so that no summary can stand in for those: fit again on all the rows."
        )

    def save(self, path: str | Path) -> None:
        """Write the file `path`, or model.json inside it if it is a folder or has no suffix."""
        from truepost.varying.saved import write_fit

        write_fit(self, path)

    def to_pymc(self) -> pm.Model:
        """The plain PyMC model."""
        problem = self._own_conditional().problem
        from truepost.varying.plain import plain_model

        return plain_model(problem)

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
        """Run NUTS again, as `Fit.sample` does. The fit keeps its own draws, which are `trace`."""
        conditional = self._own_conditional()
        from truepost.varying.sampling import sample

        return sample(conditional, seed, draws, tune, chains, plain, progress)

    def report(
        self, path: str | Path, trace: xr.DataTree | None = None, verdict: Verdict | None = None
    ) -> None:
        """Write the HTML report, on the fit's own draws unless others are given."""
        from truepost.varying.report import write_report

        if trace is None:
            trace, verdict = self.trace, self.verdict
        write_report(Path(path), self, trace, verdict)

    def _own_conditional(self) -> Conditional:
        if self.conditional is None:
            raise ValueError(
                "A loaded fit has no rows, which the model of varying noise needs: fit again."
            )
        return self.conditional

    def _probes(self) -> dict[str, Array]:
        """Predictions for the check: at the mean row, and at the quietest and the noisiest."""
        probes = {"the mean row": self.state.summary.means[: len(self.features.names)]}
        if self.conditional and self.table is not None:
            problem = self.conditional.problem
            log_sd = problem.noise_design @ self.noise.draws.mean(axis=0)
            for i in (int(log_sd.argmin()), int(log_sd.argmax())):
                probes[row_name(self.table, i)] = problem.rows.design[i]
        return {f"prediction at {name}": row for name, row in probes.items() if row.any()}
