"""An LKJCorr, whose factor has elements that never vary, in its short-tailed coordinates."""

import numpy as np
import pymc as pm
import pytest
from scipy import stats

import truepost

# In standard errors. Chance passes it less than once in a million.
LIMIT = 5


@pytest.fixture(scope="module")
def prior():
    with pm.Model() as model:
        pm.LKJCorr("root", n=3, eta=2)
    return truepost.reference(model)


def roots(eta):
    """A Wishart's correlations, with 2η + n − 1 degrees of freedom, are LKJ(η)."""
    root = np.linalg.cholesky(stats.wishart.rvs(2 * eta + 2, np.eye(3), (4, 1000), random_state=0))
    return root / np.linalg.norm(root, axis=-1, keepdims=True)


def test_the_prior_keeps_its_moments_and_its_unit_mass(prior):
    summary = prior.summary()
    for label in ("root[1, 0]", "root[2, 0]", "root[2, 1]"):
        errors = summary.loc[label, ["mean", "sd"]].to_numpy() * 6**0.5 - [0, 1]
        assert (abs(errors) < LIMIT * prior.standard_error).all(), label
    assert abs(prior.log_evidence) < LIMIT * prior.log_evidence_error


@pytest.mark.usefixtures("rare_false_alarms")
def test_the_constant_elements_are_left_out_of_the_tests(prior):
    verdict = truepost.check({"root": roots(2)}, prior)
    assert verdict.status == "agrees"
    assert verdict.comparisons["quantity"].nunique() == 5
    assert truepost.check({"root": roots(3)}, prior).status == "disagrees"
    with pytest.raises(ValueError, match="Nothing in these draws can be tested"):
        truepost.check({"root[0, 0]": np.ones((4, 1000))}, prior)
