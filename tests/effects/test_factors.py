"""What a mean averages over: two-valued numbers, factors made in the formula, and nested ones."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import truepost
from truepost.features.census import Census

FLAT = {"prior_precision": 0, "noise_sd": 1}
WIDE = {
    "prior_sd": 1e4,
    "noise_sd": 1,
}  # Nested columns are collinear, so the prior must be proper.
RARE = pd.DataFrame({"g": [*"aaaabbbb"], "z": [0, 0, 0, 1] * 2, "y": [1, 1, 1, 1, 2, 2, 2, 10]})
NESTED = pd.DataFrame({"a": [*"ppppqqqq"], "b": [*"uuvvwwzz"], "y": [0, 2, 3, 5, 8, 10, 20, 22]})


def as_first_saved(fit):
    """The fit with only the parts of its census that the first releases saved."""
    saved = {key: fit.state.census.to_json()[key] for key in ("rows", "means", "cells")}
    return truepost.Fit.of(replace(fit.state, census=Census.from_json(saved, fit.features)))


@pytest.mark.parametrize("term", ["z", "C(z)", "scale(z)", "log(z + 1)", "C(z > 0)"])
@pytest.mark.parametrize("high", [1, 7.5])
def test_a_number_with_two_values_is_averaged_as_a_factor(term, high, tmp_path):
    truepost.fit(f"y ~ g * {term}", RARE.assign(z=RARE.z * high), **FLAT).save(tmp_path)
    found = truepost.load(tmp_path).contrasts("g").iloc[0]
    assert (found["mean"], found["extrapolating"]) == (pytest.approx(-5), False)


def test_a_third_value_in_an_update_makes_it_a_number_again():
    fit = truepost.fit("y ~ g * z", RARE, **FLAT)
    assert list(fit.update(RARE[:1]).means("z")["z"]) == [0, 1]
    assert list(fit.update(RARE[:1].assign(z=7)).means("z")["z"]) == [1]


def test_a_fit_saved_without_its_two_valued_numbers_asks_only_where_there_may_be_one():
    frame = RARE.assign(x=np.sqrt(np.arange(8)), t=np.arange(8))
    fit = truepost.fit("y ~ g * z + x + t", frame, **FLAT)
    old = as_first_saved(fit)
    with pytest.raises(ValueError, match="two values to average: give 'z' in `at`"):
        old.means("g")
    assert_allclose(old.means("g", at={"z": [0, 1]})["mean"], fit.means("g")["mean"])


@pytest.mark.parametrize("term", ["C(x > 3)", "I(x > 3)", "C(x // 4)", "I((x > 3) * (x < 9))"])
def test_a_factor_made_from_a_number_is_averaged_unless_the_number_is_given(term):
    fit = truepost.fit(f"y ~ g * {term}", RARE.assign(x=[1, 2, 3, 5] * 2), **FLAT)
    assert_allclose(fit.means("g")["mean"], [1, 6])
    assert not fit.means("g")["extrapolating"].any()
    assert "Held" not in repr(fit.means("g"))
    assert_allclose(fit.contrasts("g", at={"x": 2})["mean"], -1)
    assert_allclose(fit.contrasts("x", at={"x": [5, 2]})["mean"], 4)


def test_a_step_in_a_curve_is_held_with_its_number(trial):
    fit = truepost.fit("y ~ b + x * I(x > 2)", trial, **FLAT)
    expected = fit.predict({"b": [*"uv"], "x": [trial.x.mean()] * 2}).mean
    assert_allclose(fit.means("b")["mean"], expected)


@pytest.mark.parametrize("terms", ["a / b", "a + b", "a * b", "a:b"])
def test_a_nested_factor_is_averaged_over_its_filled_cells(terms, tmp_path):
    truepost.fit(f"y ~ {terms}", NESTED, **WIDE).save(tmp_path)
    fit = truepost.load(tmp_path)
    found = fit.contrasts("a").iloc[0]
    assert_allclose([found["mean"], found["sd"]], [-12.5, np.sqrt(0.5)], rtol=1e-6)
    assert not found["extrapolating"]
    inner = fit.means("b")
    assert list(inner["a"] + inner["b"]) == ["pu", "pv", "qw", "qz"]
    assert_allclose(inner["mean"], [1, 4, 9, 21], rtol=1e-6)
    assert list(fit.contrasts("b")["contrast"]) == ["u - v", "w - z"]
    with pytest.raises(ValueError, match="nested"):
        fit.contrasts("a", by="b")


def test_each_tier_of_an_unbalanced_nest_with_reused_labels_has_equal_weights():
    frame = pd.DataFrame(
        {"a": [*"pppqq"], "b": [*"uuvuu"], "c": [*"ststs"], "y": [0, 4, 10, 20, 30]}
    )
    fit = truepost.fit("y ~ a / b / c", frame, **WIDE)
    assert_allclose(fit.means("a")["mean"], [((0 + 4) / 2 + 10) / 2, 25], rtol=1e-6)
    assert not fit.means("a")["extrapolating"].any()


@pytest.mark.parametrize("terms", ["a / b", "a * b"])
def test_a_fit_saved_without_its_nesting_finds_it_in_its_terms_cells(terms):
    old = as_first_saved(truepost.fit(f"y ~ {terms}", NESTED, **WIDE))
    assert_allclose(old.contrasts("a")["mean"], -12.5, rtol=1e-6)


def test_a_factor_may_be_nested_in_a_two_valued_number_that_comes_one_value_at_a_time(tmp_path):
    frame, formula = NESTED.assign(z=[5] * 4 + [2] * 4), "y ~ z + C(b, levels=['u', 'v', 'w', 'z'])"
    whole = truepost.fit(formula, frame, **WIDE)
    truepost.fit(formula, frame[:4], **WIDE).update(frame[4:]).save(tmp_path)
    for fit in (whole, truepost.load(tmp_path)):
        assert_allclose(fit.contrasts("z")["mean"], 12.5, rtol=1e-6)
    assert not whole.update(frame[:1].assign(z=3)).state.census.nested


def test_an_update_that_crosses_the_factors_ends_their_nesting():
    fit = truepost.fit("y ~ a + b", NESTED, **WIDE).update({"a": ["q"], "b": ["u"], "y": [3]})
    assert_allclose(fit.contrasts("a")["mean"], -2, rtol=1e-5)
