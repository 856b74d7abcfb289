"""With groups, effects are those of a typical group, and a plan counts the groups' effects."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import truepost

FORMULA = "y ~ b + x + (x | a) + (1 | dose)"
HELD = {"sd(1|a)": 1, "sd(x|a)": 0.5, "corr(1,x|a)": 0.3, "sd(1|dose)": 0.4}
CANDIDATES = pd.DataFrame(
    {
        "a": [*"pqrssst"],
        "dose": [1, 2, 4, 1, 8, 8, 2],
        "b": [*"uvuvuvu"],
        "x": [1, 5, 2, 3, 4, 1, 2],
    }
)


@pytest.fixture(scope="module")
def learned(trial):
    return truepost.fit("y ~ b + x + (x | a)", trial)


def test_effects_are_those_of_the_ordinary_weights(learned):
    found, (_, b, x) = learned.slopes("x"), learned.posterior.mean
    assert_allclose(found[["mean", "sd"]].iloc[0], [x, learned.posterior.sd[2]])
    assert learned.contrasts("b")["mean"][0] == pytest.approx(-b)
    assert "typical group" in repr(found)
    with pytest.raises(ValueError, match="not a predictor"):
        learned.means("a")


def test_each_planned_row_removes_what_an_update_does_in_known_groups_and_new(trial):
    fit = truepost.fit(FORMULA, trial, prior_precision=0, noise_sd=0.3, group_sds=HELD)
    for label, removed in fit.plan(CANDIDATES, 6)["variance_removed"].items():
        before = fit.predict(CANDIDATES).epistemic_variance.mean()
        fit = fit.update(CANDIDATES.loc[[label]].assign(y=9.0))
        assert removed == pytest.approx(before - fit.predict(CANDIDATES).epistemic_variance.mean())


def test_with_learned_sds_the_joint_root_has_each_rows_variance(learned):
    prediction = learned.predict(CANDIDATES)
    assert_allclose(
        np.square(prediction.epistemic_root()).sum(axis=1), prediction.epistemic_variance
    )


def test_with_known_standard_errors_a_candidate_needs_its_own(trial):
    fit = truepost.fit("y ~ 1 + (1 | a)", trial, se="z", group_sds={"sd(1|a)": 1})
    assert fit.plan({"a": ["p", "p"], "z": [2, 1]}, 1)["z"].item() == 1
    with pytest.raises(ValueError, match="give the standard error"):
        fit.plan({"a": ["p"]}, 1)
