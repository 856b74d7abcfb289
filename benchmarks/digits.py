"""How many digits of NIST's certified regressions does each method get right?

A method's score is that of its worst coefficient, up to NIST's 15. Storing the columns as floats
already loses some, so the limit is the exact solution of that input, from mpmath. The data are in
nist/ under the folder that TRUEPOST_REFERENCE_DATA names.
"""

import json
import os
import sys
import warnings
from pathlib import Path
from typing import Any

import mpmath
import numpy as np
import pandas as pd
from sklearn.linear_model import LinearRegression
from statsmodels.regression.linear_model import OLS

import truepost
from truepost.arrays import Array


def formula(certified: dict[str, Any]) -> str:
    degree = certified.get("degree") or 1
    terms = f"poly(x, {degree}, raw=True)" if degree > 1 else "."
    return f"y ~ {int(certified['intercept'])} + {terms}"


def digits(found: Any, certified: Any) -> float:
    """Relative error, or absolute where the certified value is 0, as NIST counts."""
    with mpmath.workdps(50):
        pairs = zip(np.ravel(found), map(mpmath.mpf, np.ravel(certified).tolist()), strict=True)
        worst = max(abs(value - true) / (abs(true) or 1) for value, true in pairs)
        return float(np.clip(-float(mpmath.log10(worst + 1e-30)), 0, 15))


def exact(design: Array, y: Array) -> tuple[list[Any], list[Any], Any]:
    """The coefficients, their sds and the residual sd."""
    with mpmath.workdps(120):
        matrix: Any = mpmath.matrix(design)
        inverse = (matrix.T * matrix) ** -1
        w = inverse * matrix.T * mpmath.matrix(y)
        sd = mpmath.norm(mpmath.matrix(y) - matrix * w) / mpmath.sqrt(len(y) - len(w))
        return list(w), [sd * mpmath.sqrt(inverse[j, j]) for j in range(len(w))], sd


def scores(frame: pd.DataFrame, certified: dict[str, Any]) -> dict[str, float]:
    """The certified sds are the posterior's, given the noise sd that least squares estimates."""
    fit = truepost.fit(formula(certified), frame, prior_precision=0, noise_sd=1)
    assert fit.rows is not None
    design, y = fit.rows.design, fit.rows.response[:, 0]
    rows, size = design.shape
    noise_sd = np.sqrt(fit.maximum_likelihood().noise_variance * rows / (rows - size))
    w, sds, residual_sd = exact(design, y)

    intercept = int(certified["intercept"])
    line = LinearRegression(fit_intercept=bool(intercept)).fit(design[:, intercept:], y)
    coefficients = {
        "limit": w,
        "truepost": fit.posterior.mean,
        "lstsq": np.linalg.lstsq(design, y)[0],
        "statsmodels": OLS(y, design).fit().params,
        "scikit-learn": [line.intercept_] * intercept + list(line.coef_),
    }
    return {name: digits(w, certified["coefficients"]) for name, w in coefficients.items()} | {
        "sds: limit": digits(sds, certified["coefficient_sd"]),
        "sds: truepost": digits(fit.posterior.sd * noise_sd, certified["coefficient_sd"]),
        "σ: limit": digits(residual_sd, certified["residual_sd"]),
        "σ: truepost": digits(noise_sd, certified["residual_sd"]),
    }


def problems(folder: Path) -> dict[str, tuple[pd.DataFrame, dict[str, Any]]]:
    certified = json.loads((folder / "nist" / "certified.json").read_text())
    return {
        name: (pd.read_csv(folder / "nist" / f"{name}.csv", engine="pyarrow"), values)
        for name, values in certified.items()
    }


if __name__ == "__main__":
    if not (folder := os.environ.get("TRUEPOST_REFERENCE_DATA")):
        sys.exit("Set TRUEPOST_REFERENCE_DATA to the folder that holds nist/.")
    warnings.simplefilter("ignore")
    table = {name: scores(*problem) for name, problem in problems(Path(folder)).items()}
    print(pd.DataFrame(table).T.to_string(float_format="{:.1f}".format))
