"""The model with groups by way of the N × N covariance of its rows: slow, and plain."""

import numpy as np
import pandas as pd
from scipy import stats


def table(rows=60, seed=0):
    """Unbalanced and crossed, with a slope by a."""
    rng = np.random.default_rng(seed)
    a, b = rng.choice(7, rows, p=np.arange(1, 8) / 28), rng.integers(4, size=rows)
    x, z = rng.normal(3, 2, rows), rng.normal(size=rows)
    y = 1 + (0.5 + rng.normal(0, 0.4, 7)[a]) * x + rng.normal(size=7)[a] + rng.normal(size=4)[b]
    columns = {"a": a, "b": np.array(list("pqrs"))[b], "x": x, "z": z}
    return pd.DataFrame(columns | {"w": rng.uniform(0.5, 2, rows), "y": y + rng.normal(size=rows)})


def covariance_of_effects(frame, terms, scales):
    """`terms` pairs a grouping's name with its effects. A correlation that is not given is 0."""
    total = np.zeros((len(frame), len(frame)))
    for name, effects in terms.items():
        ids = frame[name.split(":")].astype(str).agg("|".join, axis=1).to_numpy()
        columns = frame.assign(**{"1": 1.0})
        for e in effects:
            for f in effects:
                pair = scales.get(f"corr({e},{f}|{name})", scales.get(f"corr({f},{e}|{name})", 0))
                size = scales[f"sd({e}|{name})"] * scales[f"sd({f}|{name})"] * (e == f or pair)
                total += size * np.outer(columns[e], columns[f]) * (ids[:, None] == ids)
    return total


def condition(frame, new, terms, scales, prior_mean, prior_covariance, noise_variances):
    """For y ~ x: the log evidence, and the mean and covariance of the new rows' means."""
    both, n = pd.concat([frame, new]), len(frame)
    design = np.column_stack([np.ones(len(both)), both["x"]])
    mean = design @ prior_mean
    kernel = design @ prior_covariance @ design.T + covariance_of_effects(both, terms, scales)
    marginal = kernel[:n, :n] + np.diag(noise_variances)
    gain = np.linalg.solve(marginal, kernel[:n, n:]).T
    return (
        stats.multivariate_normal(mean[:n], marginal).logpdf(frame["y"]),
        mean[n:] + gain @ (frame["y"].to_numpy() - mean[:n]),
        kernel[n:, n:] - gain @ kernel[:n, n:],
    )
