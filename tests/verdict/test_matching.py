from dataclasses import replace

import numpy as np
import pytest

import truepost
from tests import textbook
from truepost.posterior import Variable

pytestmark = pytest.mark.usefixtures("rare_false_alarms")


@pytest.fixture(scope="module")
def exact():
    frame, formula = textbook.random_table(0, 20, 3)
    return truepost.fit(formula, frame, prior_sd=3).posterior


@pytest.fixture(scope="module")
def draws(exact):
    return exact.draws((4, 2500), seed=0)


def columns(draws, names):
    return {name: draws["w"][..., i] for i, name in enumerate(names) if name}


@pytest.mark.parametrize(
    ("names", "said"),
    [
        (["w[0]", "w[1]", "w[2]", "w[3]"], "counted from 0: w[0] is w[Intercept]"),
        (["w[1]", "w[2]", "w[3]", "w[4]"], "counted from 1: w[1] is w[Intercept]"),
        (["w.1", "w.2", "w.3", "w.4"], "counted from 1"),
        (["w.0", "w.1", "w.2", "w.3"], "counted from 0"),
        (["w[Intercept]", "w[x0]", "w[x1]", "w[x2]"], "by label"),
        ([None, "w.2", "w.3", None], "2 of 4, counted from 1: w.2 is w[x0]"),
    ],
)
def test_columns_are_matched_by_any_convention_and_the_verdict_says_how(exact, draws, names, said):
    trace = columns(draws, names) | {"noise_sd": draws["noise_sd"], "extra.1": draws["noise_sd"]}
    verdict = truepost.check(dict(reversed(trace.items())), exact)
    assert verdict.status == "agrees"
    assert said in str(verdict)
    assert "Not checked: extra." in str(verdict)
    trace[names[1]], trace[names[2]] = trace[names[2]], trace[names[1]]
    assert truepost.check(trace, exact).status == "disagrees"


def test_a_matrix_is_matched_by_index_whatever_the_order_of_its_columns():
    vector = truepost.condition(np.arange(6.0), np.eye(6), np.ones((1, 6)), np.eye(1), [0])
    exact = replace(vector, variables=(Variable("m", (("0", "1"), ("0", "1", "2"))),))
    m = exact.draws((4, 1000), seed=0)["m"]
    trace = {f"m.{i + 1}.{j + 1}": m[..., i, j] for j in range(3) for i in range(2)}
    assert truepost.check(trace, exact).status == "agrees"


def test_the_scales_alone_can_be_checked(exact, draws):
    verdict = truepost.check({"noise_sd": draws["noise_sd"]}, exact)
    assert verdict.status == "agrees"
    assert verdict.notes == ("Matched: noise_sd. Not in the draws: w.",)
    assert truepost.check({"noise_sd": 1.1 * draws["noise_sd"]}, exact).status == "disagrees"


def test_some_weights_are_still_checked_jointly(exact, draws):
    trace = columns(draws, ["w[0]", "w[1]"]) | {"noise_sd": draws["noise_sd"][::-1]}
    assert truepost.check(trace, exact).status == "disagrees"


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["w[1]", "w[2]"], "from 0 or from 1: include"),
        (["w[0]", "w[4]"], "do not fit w"),
        (["w[1]", "w.1", "w[4]"], "same element"),
        (["v[1]"], "no variable"),
    ],
)
def test_columns_that_could_be_misread_are_refused(exact, draws, names, cause):
    with pytest.raises(ValueError, match=cause):
        truepost.check(columns(draws, names), exact)
