from functools import partial

import numpy as np
import pandas as pd
import pymc as pm
import pytest

from truepost import testing

assert_agrees = partial(testing.assert_agrees, false_alarm_rate=1e-5)


@pytest.fixture(scope="module")
def model():
    """Its posterior is N(1, 1/2)."""
    with pm.Model() as model:
        pm.Normal("y", pm.Normal("mu"), 1, observed=2.0)
    return model


def draws(mean=1.0, length=1000):
    return {"mu": np.random.default_rng(0).normal(mean, 0.5**0.5, (4, length))}


def test_right_draws_pass_from_memory_or_from_a_file(model, tmp_path):
    assert "tests the sampler alone" in str(assert_agrees(draws(), model))
    table = pd.DataFrame(draws()["mu"]).rename_axis(index="chain", columns="draw")
    table.stack().rename("mu").to_csv(tmp_path / "draws.csv")
    assert assert_agrees(tmp_path / "draws.csv", model).status == "agrees"


def test_a_failure_says_what_is_off(model):
    with pytest.raises(AssertionError, match=r"(?s)mu: the mean is .* too high.*Likely cause"):
        assert_agrees(draws(mean=1.2), model)


def test_too_few_draws_do_not_pass(model):
    with pytest.raises(AssertionError, match="inconclusive"):
        assert_agrees(draws(length=20), model)
