"""The check, with SciPy's frozen distributions as its reference."""

import numpy as np
import pytest
from scipy import stats

from truepost import check

pytestmark = pytest.mark.usefixtures("rare_false_alarms")

SIZE = (4, 1000)
RIGHT_AND_WRONG = {
    "one more head": (stats.beta(5, 2), stats.beta(6, 2)),
    "a shift of 0.15 sd": (stats.norm(3, 2), stats.norm(3.3, 2)),
    "a scale that is 10% off": (stats.invgamma(14, scale=0.5), stats.invgamma(14, scale=0.55)),
    "a Gaussian with the t's variance": (stats.t(3), stats.norm(0, np.sqrt(3))),
    "no moments to compare": (stats.cauchy(), stats.cauchy(0, 1.3)),
    "cut tails": (stats.norm(), stats.truncnorm(-2.5, 2.5)),
}


def draws_of(known, seed=0, size=SIZE):
    return known.rvs((*size, *np.shape(known.median())), random_state=seed)


@pytest.mark.parametrize(("right", "wrong"), RIGHT_AND_WRONG.values(), ids=RIGHT_AND_WRONG)
def test_right_draws_agree_and_wrong_ones_disagree(right, wrong):
    assert check({"a": draws_of(right)}, {"a": right}).status == "agrees"
    verdict = check({"a": draws_of(wrong)}, {"a": right})
    assert verdict.status == "disagrees"
    assert verdict.findings[0].startswith("a: ")


def test_false_alarms_keep_to_the_stated_rate():
    reference = {"p": stats.beta(5, 2), "w": stats.t(5, [0, 3], [1, 0.1]), "v": stats.invgamma(2.5)}
    rng, runs, rate, alarms = np.random.default_rng(0), 40, 0.05, 0
    for _ in range(runs):
        draws = {name: draws_of(known, rng, (4, 250)) for name, known in reference.items()}
        alarms += check(draws, reference, false_alarm_rate=rate).status == "disagrees"
    assert alarms <= stats.binom.ppf(0.999, runs, rate)


def test_array_parameters_give_each_element_its_own_marginal():
    known = stats.norm(np.arange(6.0).reshape(2, 3), [1, 2, 3])
    draws = draws_of(known)
    assert check({"w": draws}, {"w": known}).status == "agrees"
    draws[..., 1, 0] += 0.3
    (finding,) = check({"w": draws}, {"w": known}).findings
    assert finding.startswith("w[1, 0]: ")


def test_only_the_wrong_variable_is_named():
    reference = {"p": stats.beta(5, 2), "v": stats.gamma(3)}
    draws = {"p": draws_of(reference["p"]), "v": draws_of(stats.gamma(3.5), seed=1)}
    assert {finding.split(":")[0] for finding in check(draws, reference).findings} == {"v"}


def test_the_cause_follows_the_variable_that_failed():
    reference = {"a": stats.norm(), "b": stats.norm([0, 0])}
    draws = {"a": 1.2 * draws_of(reference["a"]), "b": 0.98 * draws_of(reference["b"])}
    assert "too wide" in check(draws, reference).cause


def test_the_table_holds_the_distributions_own_moments():
    known = stats.beta(5, 2)
    table = check({"p": draws_of(known)}, {"p": known}).comparisons.set_index("statistic")
    assert table["exact"].to_dict() == pytest.approx({"mean": 5 / 7, "sd": np.sqrt(10 / 392)})


def test_marginals_do_not_claim_that_variables_are_independent():
    draws = draws_of(stats.norm())
    assert check({"a": draws, "b": -draws}, dict.fromkeys("ab", stats.norm())).status == "agrees"


def test_a_few_right_draws_are_inconclusive():
    known = stats.beta(5, 2)
    assert check({"p": draws_of(known, size=(4, 50))}, {"p": known}).status == "inconclusive"


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        ({"a": stats.poisson(3)}, "not a frozen, continuous distribution"),
        ({"a": 0.5}, "not a frozen, continuous distribution"),
        ({"b": stats.norm()}, "no variable b"),
        ({"a": stats.norm([0, 0])}, "should have shape"),
        ({}, "dict of SciPy's frozen distributions"),
    ],
)
def test_a_reference_that_does_not_fit_is_refused(reference, message):
    with pytest.raises(ValueError, match=message):
        check({"a": draws_of(stats.norm())}, reference)
