"""The questions put to every saved fit: once by the release that wrote it, and now by the tests."""

import numpy as np
import pandas as pd

# Three ordinary rows, one outside the ranges, and one with every predictor missing.
ROWS = pd.DataFrame(
    {
        "x": [1.0, 2.5, 4.0, 7.5, np.nan],
        "z": [0.4, -0.6, 0.1, 3.0, np.nan],
        "dose (mg)": [2.0, 5.5, 8.0, 14.0, np.nan],
        "year": [2003.0, 2010.0, 2016.0, 2030.0, np.nan],
        "g": ["a", "b", "é", "a", None],
        "size": pd.Categorical(["small", "large", "mid", "mid", None], ["small", "mid", "large"]),
        "flag": pd.array([True, False, True, False, None], "boolean"),
        "k": pd.array([1, 2, 3, 1, None], "Int64"),
        "half": [0.5, 1.5, 0.5, 1.5, np.nan],
        "day": pd.to_datetime(["2024-01-20", "2024-02-10", "2024-03-01", "2025-01-01", None]),
        "moment": pd.to_datetime(
            ["2024-01-02 06:00", "2024-01-03 18:30", "2024-01-05 01:00", "2024-02-01 12:00", None]
        ).tz_localize("Asia/Tokyo"),
        "batch": pd.to_datetime(["2024-01-01", "2024-06-01", "2024-01-01", "2024-06-01", None]),
        "w": [1.0, 0.5, 2.0, 1.5, 1.0],
        "y": [4.6, 4.4, 4.5, 8.0, 5.0],
        "y2": [0.9, -1.0, 0.5, 3.0, 0.0],
        # The fourth row's groups are new.
        "site": ["s0", "s3", "s3", "new", "s1"],
        "plot": [0, 1, 2, 0, 1],
        "rater": ["r1", "r0", "r4", "new", "r2"],
        "study": ["t0", "t5", "t7", "new", "t1"],
        "error": [0.5, 0.8, 0.4, 1.0, 0.6],
    }
)
_RESPONSES = {"y": ROWS["y"], "y2": ROWS["y2"], "log(y)": np.log(ROWS["y"])}


def answers(fit, responses):
    """Arrays by name. Warnings are counted, since their words may change."""
    posterior, prediction = fit.posterior, fit.predict(ROWS)
    observed = np.column_stack([_RESPONSES[name] for name in responses]).squeeze()
    summary = posterior.summary()
    labels = summary.index.get_level_values(-1)
    return {
        "names": fit.features.names,
        "warnings": len(fit.warnings),
        "log_evidence": fit.log_evidence,
        "mean": posterior.mean,
        "sd": posterior.sd,
        "covariance with the first weight": posterior.covariance[0],
        "summary rows": labels,
        # τ is reported by quantiles, because its moments can be infinite or nearly so.
        "summary moments": summary.loc[labels != "prior_sd", ["mean", "sd"]],
        "summary quantiles": summary[["q5", "median", "q95"]],
        "predicted mean": prediction.mean,
        "epistemic_variance": prediction.epistemic_variance,
        "aleatoric_variance": prediction.aleatoric_variance,
        "interval": prediction.interval(),
        "interval of the mean": prediction.interval(0.5, noise=False),
        "log_density": prediction.log_density(observed),
        "cdf": prediction.cdf(observed),
        "extrapolating": prediction.extrapolating,
    }


def effects_of_groups(fit, groupings):
    """The columns of each grouping's table of effects, by name."""
    tables = {name: fit.group_effects(name) for name in groupings}
    return {
        f"{key} of the effects of {name}": table[columns].to_numpy()
        for name, table in tables.items()
        for key, columns in {"mean": "mean", "sd": "sd", "interval": ["lower", "upper"]}.items()
    }


def answers_after_update(fit, weights):
    """`weights` is for a fit whose weights came as an array, and so has no column for them."""
    later = fit.update(ROWS, weights=ROWS["w"].to_numpy() if weights else None)
    prediction = later.predict(ROWS)
    return {
        "log_evidence": later.log_evidence,
        "mean": later.posterior.mean,
        "sd": later.posterior.sd,
        "epistemic_variance": prediction.epistemic_variance,
        "aleatoric_variance": prediction.aleatoric_variance,
        "extrapolating": prediction.extrapolating,
    }
