import numpy as np
import pandas as pd
import pytest
from scipy import special

import truepost


@pytest.fixture(scope="session")
def table():
    """Ten groups of six rows, with a response for each family."""
    rng = np.random.default_rng(0)
    x, g, e = rng.normal(size=60), np.arange(60) % 10, rng.uniform(1, 3, 60)
    eta, n = 0.3 + 0.6 * x + rng.normal(0, 0.7, 10)[g], rng.integers(1, 9, 60)
    columns = {"x": x, "g": g, "h": np.arange(60) // 20, "e": e, "n": n}
    return pd.DataFrame(columns).assign(
        count=rng.poisson(e * np.exp(eta)),
        successes=rng.binomial(n, special.expit(eta)),
        event=rng.binomial(1, special.expit(eta)),
        y=eta + rng.standard_t(3, 60),
    )


@pytest.fixture(scope="session")
def grouped(table):
    return truepost.fit("count ~ x + offset(log(e)) + (1 | g)", table, family="poisson", seed=0)
