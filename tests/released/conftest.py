import numpy as np
import pandas as pd
import pytest


@pytest.fixture(scope="session")
def table():
    rng = np.random.default_rng(0)
    x, g = rng.uniform(0, 2, 60), np.resize(["a", "b"], 60)
    y, y2 = 1 + 2 * x + (g == "b") + rng.normal(0, 0.3 * np.exp(x / 2)), rng.normal(-x, 0.5)
    return pd.DataFrame({"x": x, "g": g, "w": rng.uniform(0.5, 2, 60), "y": y, "y2": y2})
