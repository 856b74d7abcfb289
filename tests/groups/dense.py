"""A table with groups, and the N × N covariance that their effects give its rows."""

import numpy as np
import pandas as pd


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
