"""A newcomer's slips are answered with the way forward."""

import pandas as pd
import pytest

import truepost

TABLE = pd.DataFrame({"a": [*"ppqq"], "b": [*"uvuv"], "y": [0.0, 2, 3, 7], "s": 1.0})


@pytest.fixture(scope="module")
def fit():
    return truepost.fit("y ~ a + b", TABLE, prior_precision=1, noise_sd=1)


@pytest.mark.parametrize(
    ("slip", "advice"),
    [
        (lambda fit: fit.contrasts("a:b"), "give the others in `by`"),
        (lambda fit: fit.means(["a", "b"]), "give the others in `by`"),
        (lambda fit: fit.predict({"a": "p", "b": "u"}), "'p' alone: put it in a list"),
        (lambda fit: fit.predict().interval("0.9"), "between 0 and 1"),
        (lambda _: truepost.fit("y ~ a", "table.csv"), "read_csv"),
        (lambda _: truepost.fit(TABLE, "y ~ a"), "the formula first"),
        (lambda _: truepost.fit("y ~ a", TABLE, prior_precision=False), "number.*not False"),
        (lambda _: truepost.fit("y ~ (1 | a)", TABLE, group_sds={"sd(1|a)": False}), "not False"),
        (
            lambda _: truepost.fit("y ~ a", TABLE, family="poisson", noise_precision=2),
            "takes no noise_precision",
        ),
        (lambda _: truepost.fit("y ~ factor(a)", TABLE), r"write C\(a\)"),
        (lambda _: truepost.fit("y ~ a", TABLE, se="error"), "columns are 'a', 'b', 'y', 's'"),
    ],
)
def test_a_slip_is_told_what_to_write(fit, slip, advice):
    with pytest.raises(ValueError, match=advice):
        slip(fit)


def test_a_plan_takes_no_scale(fit):
    with pytest.raises(TypeError, match=r"plan\(\) got an unexpected keyword argument 'scale'"):
        fit.plan(TABLE, 1, scale="response")
