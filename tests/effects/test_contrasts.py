"""Contrasts against a control, by weights, and of contrasts, against predictions of each cell."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import truepost


@pytest.fixture(scope="module")
def fit(trial):
    return truepost.fit("log(y) ~ a * b + x", trial, noise_sd=0.1)


@pytest.mark.parametrize(
    ("term", "options", "on_cells"),
    [
        ("a", {"against": "r"}, [[0.5, 0.5, 0, 0, -0.5, -0.5], [0, 0, 0.5, 0.5, -0.5, -0.5]]),
        ("a", {"weights": {"sum": {"q": 4, "p": 2}}}, [[1, 1, 2, 2, 0, 0]]),
        (
            ["a", "b"],
            {"against": {"a": "p", "b": "u"}},
            [[1, -1, -1, 1, 0, 0], [1, -1, 0, 0, -1, 1]],
        ),
    ],
)
def test_a_contrast_is_that_sum_of_the_cells(fit, trial, term, options, on_cells):
    cells = pd.DataFrame({"a": [*"ppqqrr"], "b": [*"uvuvuv"], "x": trial.x.mean()})
    rows, found = on_cells @ fit.features.design(cells), fit.contrasts(term, **options)
    assert_allclose(found["mean"], rows @ fit.posterior.mean)
    assert_allclose(found["sd"] ** 2, np.diag(rows @ fit.posterior.covariance @ rows.T))


@pytest.mark.parametrize(
    ("term", "options", "message"),
    [
        ("a", {"against": "s"}, "no level 's'"),
        ("a", {"weights": {"c": [1, -1]}}, "needs 3 weights, in the order a = p, q, r"),
        ("a", {"weights": {"c": [1, np.nan, 0]}}, "finite numbers"),
        ("a", {"weights": [-1, 0, 1]}, "names each contrast"),
        ("a", {"weights": {"c": [1, 0, 1]}, "scale": "response"}, "add up to 0"),
        ("a", {"weights": {"c": [1, 0, -1]}, "against": "p"}, "cannot go with"),
        (["a", "b"], {"against": "p"}, "names their controls"),
        (["a", "a"], {}, "twice"),
    ],
)
def test_a_contrast_that_has_no_meaning_is_refused(fit, term, options, message):
    with pytest.raises(ValueError, match=message):
        fit.contrasts(term, **options)
