"""Meta-analysis: the prior on the heterogeneity, and what else known standard errors decide."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import truepost

FORMULA, SPREAD = "y ~ 1 + (1 | study)", "sd(1|study)"
SLOPED = pd.DataFrame({"x": range(5), "y": [10, 14, 9, 20, 16], "se": [2.0, 2, 3, 3, 2]})


def studies(y, se):
    return pd.DataFrame({"study": range(len(y)), "y": y, "se": se})


def pooled(y, se):
    return truepost.fit(FORMULA, studies(y, se), se="se").posterior.summary()


def by_direct_integral(y, se, unit):
    """The means of the pooled effect and of the heterogeneity, whose prior has the mean `unit`."""
    y, tau = np.array(y), unit * np.exp(np.arange(-20, 5, 0.01))
    precisions = 1 / (np.square(se) + tau[:, None] ** 2)
    mean = precisions @ y / precisions.sum(axis=1)
    mass = tau * np.sqrt(precisions.prod(axis=1) / precisions.sum(axis=1))
    mass *= np.exp(-(precisions * (y - mean[:, None]) ** 2).sum(axis=1) / 2 - tau / unit)
    return np.array([mean, tau]) @ mass / mass.sum()


def test_with_equal_errors_the_unit_squared_is_the_effects_variance_plus_an_errors():
    y, se = [0.1, 0.3, 0.9], [0.2] * 3
    expected = by_direct_integral(y, se, np.sqrt(np.var(y, ddof=1) + 0.2**2))
    assert_allclose(pooled(y, se)["mean"], expected, rtol=1e-5)


def test_a_precise_study_counts_as_a_typical_one_in_the_unit():
    y, se = [0.1, 0.3, 0.6], [0.001, 0.2, 0.2]
    expected = by_direct_integral(y, se, np.sqrt(np.var(y, ddof=1) + 0.2**2))
    assert_allclose(pooled(y, se)["mean"], expected, rtol=1e-5)


@pytest.mark.parametrize("effect", [40, -2000])
@pytest.mark.parametrize("se", [[0.2, 0.2, 0.2], [0.1, 0.2, 0.4], [0.1, 0.3]])
def test_a_study_that_carries_no_information_changes_nothing(se, effect):
    y = [0.1, 0.3, 0.4][: len(se)]
    assert_allclose(pooled([*y, effect], [*se, 1000]), pooled(y, se), rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("y", [[0.30, 0.31], [0.3, 0.3]])
def test_studies_that_happen_to_agree_leave_heterogeneity_of_their_errors_size_possible(y):
    fit = truepost.fit(FORMULA, studies(y, 0.2), se="se")
    assert 0.2 < fit.posterior.summary().loc[SPREAD, "q95"] < 1
    assert not fit.warnings


def test_two_precise_studies_that_agree_do_not_narrow_the_prior():
    y, se = [0, 0, 0.5, -0.5, 0.3], [0.01, 0.01, 1, 1, 1]
    expected = by_direct_integral(y, se, np.sqrt(np.var(y, ddof=1) + 1))
    assert_allclose(pooled(y, se)["mean"], expected, rtol=1e-5)


@pytest.mark.parametrize("precise", [2, 4])
def test_precise_studies_that_agree_do_not_hide_others_that_differ(precise):
    summary = pooled([0] * precise + [7, -7, 3], [0.01] * precise + [1, 1, 1])
    assert summary.loc[SPREAD, "median"] > 2


def test_heterogeneity_is_found_beside_two_precise_studies():
    assert pooled([0, 0, 5, -5, 3], [0.01, 0.01, 1, 1, 1]).loc[SPREAD, "median"] > 2


def test_an_almost_exact_study_gives_the_answer_of_a_very_precise_one():
    y = [1, -1, 2, 0, 3]
    assert_allclose(pooled(y, [1e-7, 1, 1, 1, 1]), pooled(y, [1e-4, 1, 1, 1, 1]), atol=0.01)


def test_the_answer_follows_the_units_and_the_offset_of_the_effects():
    y, se = np.array([0.1, 0.3, 0.9, 0.2]), np.array([0.1, 0.2, 0.4, 0.3])
    moved = pooled(5000 + 1000 * y, 1000 * se)["mean"] - [5000, 0]
    assert_allclose(moved, 1000 * pooled(y, se)["mean"], rtol=1e-6)


@pytest.mark.parametrize("study", [range(5), [0, 1, 0, 1, 2]])
def test_a_saved_fit_updates_to_the_fit_on_all_the_studies(study, tmp_path):
    table, formula = SLOPED.assign(study=study), "y ~ x + (1 | study)"
    truepost.fit(formula, table[:3], se="se").save(tmp_path)
    later, whole = truepost.load(tmp_path).update(table[3:]), truepost.fit(formula, table, se="se")
    assert_allclose(later.posterior.summary(), whole.posterior.summary(), rtol=1e-5)
    assert_allclose(later.log_evidence, whole.log_evidence)


def test_standard_errors_cannot_serve_two_scales_of_the_response():
    with pytest.raises(ValueError, match="same response"):
        truepost.compare(["y ~ x", "I(y/100) ~ x"], SLOPED, se="se")


def test_groups_that_are_held_at_0_leave_the_evidence_of_the_pooled_effect():
    table = studies([0.30, 0.31, 0.2], 0.2)
    held = truepost.fit(FORMULA, table, se="se", group_sds={SPREAD: 0})
    assert_allclose(held.log_evidence, truepost.fit("y ~ 1", table, se="se").log_evidence)


@pytest.mark.parametrize(
    ("option", "table"),
    [("se", SLOPED), ("se", SLOPED[["x", "y"]]), ("weights", SLOPED)],
    ids=["se", "se from another table", "weights"],
)
def test_a_named_series_serves_new_rows_as_its_name_does(option, table):
    by_series = truepost.fit("y ~ x", table, **{option: SLOPED["se"]}).predict(SLOPED)
    by_name = truepost.fit("y ~ x", SLOPED, **{option: "se"}).predict(SLOPED)
    assert_allclose(by_series.aleatoric_variance, by_name.aleatoric_variance)


def test_a_series_that_was_computed_from_a_column_is_not_that_column():
    fit = truepost.fit("y ~ x", SLOPED, se=SLOPED["se"] / 2)
    assert not fit.predict(SLOPED).aleatoric_variance.any()
