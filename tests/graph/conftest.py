import numpy as np
import pymc as pm
import pytest

EFFECTS = np.array([28.0, 8, -3, 7, -1, 1, 18, 12])
ERRORS = np.array([15.0, 10, 16, 11, 9, 11, 10, 18])


@pytest.fixture(scope="session")
def schools():
    """Eight schools, as a function of whether it is centred."""

    def build(centred):
        with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
            mu, tau = pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5)
            if centred:
                theta = pm.Normal("theta", mu, tau, dims="school")
            else:
                z = pm.Normal("z", dims="school")
                theta = pm.Deterministic("theta", mu + tau * z, dims="school")
            pm.Normal("y", theta, ERRORS, observed=EFFECTS)
        return model

    build.effects, build.errors = EFFECTS, ERRORS
    return build
