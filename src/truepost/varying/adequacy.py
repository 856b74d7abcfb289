"""Does the model, varying noise and all, fit these data?"""

from functools import partial

import numpy as np

from truepost.tables.frames import row_name
from truepost.varying.result import VaryingFit
from truepost.verdict.adequacy import Adequacy, Covariate, judge_adequacy


def adequacy_of(fit: VaryingFit) -> Adequacy | None:
    """The usual tests, along the predictors of both formulas. None for a fit without its rows."""
    if fit.conditional is None or fit.table is None or fit.leave_one_out is None:
        return None
    problem, table, (loo,) = fit.conditional.problem, fit.table, fit.leave_one_out.values()
    rows, covariates = problem.rows, {}
    for features in (fit.noise_features, fit.features):
        for name in features.formula.predictor_columns:
            categorical = name in features.levels
            values = table[name].to_numpy(None if categorical else float)
            covariates[name] = Covariate(name, values, categorical, dates=name in features.dates)
    at = fit.predict_arrays(rows.design, problem.noise_design, rows.weights)
    leverages = np.minimum(fit.posterior.variance_of(rows.design) / at.aleatoric_variance, 1)
    return judge_adequacy(
        loo.pit,
        [
            *covariates.values(),
            *([Covariate("the row weight", rows.weights)] if fit.state.weighted else []),
            Covariate("the fitted value", at.mean, from_response=True),
        ],
        parameters=leverages.sum() + len(problem.noise_names) - 1,
        row_name=partial(row_name, table),
    )
