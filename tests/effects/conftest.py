import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def trial():
    """Two unbalanced factors, a dose, two numbers and a date. y is positive."""
    rng, rows = np.random.default_rng(0), 90
    frame = pd.DataFrame(
        {
            "a": rng.choice(["p", "q", "r"], rows, p=[0.5, 0.3, 0.2]),
            "b": rng.choice(["u", "v"], rows, p=[0.6, 0.4]),
            "dose": rng.choice([1, 2, 4], rows),
            "x": rng.uniform(1, 5, rows),
            "z": rng.uniform(2, 3, rows),
            "day": pd.Timestamp("2024-01-01") + pd.to_timedelta(rng.integers(0, 300, rows), "D"),
        }
    )
    signal = np.sin(frame.x) + (frame.a == "q") * frame.x / 2 + (frame.b == "v") + frame.z
    return frame.assign(y=5 + signal + rng.normal(0, 0.3, rows), y2=rng.normal(frame.x, 1))


@pytest.fixture
def with_an_empty_cell():
    return pd.DataFrame({"a": [*"ppppqq"], "b": [*"uuvvuu"], "y": [0, 2, 3, 5, 8, 10]})
