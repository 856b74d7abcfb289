"""A fit with varying noise, as the report's figures expect a regression to be.

They walk along the predictors with one design matrix. Here that is [Φ | Ψ], which serves both the
mean and the noise, and the weights on Ψ are 0.
"""

from dataclasses import dataclass, replace
from typing import Any, cast

import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.features import Features
from truepost.posterior import Posterior, Prediction
from truepost.report.subject import Model, Output
from truepost.varying.adequacy import adequacy_of
from truepost.varying.result import VaryingFit


def as_model(fit: VaryingFit) -> Model:
    size, rows = len(fit.features.names), fit.rows
    if fit.conditional and rows:
        rows = replace(rows, design=np.hstack([rows.design, fit.conditional.problem.noise_design]))

    def predict(design: Array, weights: Array) -> Prediction:
        return fit.predict_arrays(design[:, :size], design[:, size:], weights)

    name = fit.features.responses[0]
    loo = fit.leave_one_out[name] if fit.leave_one_out else None
    mean = np.pad(fit.posterior.mean, (0, len(fit.noise_features.names)))
    output = Output(
        name=name,
        index=0,
        posterior=with_mean(fit.posterior, mean),
        predict=predict,
        adequacy=adequacy_of(fit),
        pit=loo.pit if loo else None,
        loo_log_density=loo.total if loo else None,
    )
    return Model(
        features=_both(fit),
        spec=fit.state.spec,
        outputs=(output,),
        ranges={**fit.state.ranges, **fit.noise.ranges},
        row_count=fit.state.summary.rows,
        weighted=fit.state.weighted,
        table=fit.table,
        rows=rows,
        warnings=fit.warnings,
        why_not_to_sample=None,
    )


def with_mean(posterior: Posterior, mean: Array) -> Posterior:
    """`mean` has an entry for each column of [Φ | Ψ]."""
    return cast(Posterior, _Overlay(posterior, {"mean": mean}))


def _both(fit: VaryingFit) -> Features:
    mean, noise = fit.features, fit.noise_features

    def design(frame: pd.DataFrame) -> Array:
        return np.hstack([mean.design(frame), noise.design(fit.noise.held(frame))])

    columns = dict.fromkeys(mean.formula.predictor_columns + noise.formula.predictor_columns)
    changes = {
        "formula": replace(mean.formula, predictor_columns=tuple(columns)),
        "names": mean.names + noise.names,
        "levels": {**noise.levels, **mean.levels},
        "dates": mean.dates + noise.dates,
        "design": design,
    }
    return cast(Features, _Overlay(mean, changes))


@dataclass(frozen=True)
class _Overlay:
    """An object with some of its attributes changed."""

    original: object
    changes: dict[str, Any]

    def __getattr__(self, name: str) -> Any:
        return self.changes[name] if name in self.changes else getattr(self.original, name)
