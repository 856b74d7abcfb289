"""The manual's meta-analysis, on eight schools, against a direct integral."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import truepost

FORMULA = "effect ~ 1 + (1 | study)"
Y, SE = np.array([[28.0, 8, -3, 7, -1, 1, 18, 12], [15, 10, 16, 11, 9, 11, 10, 18]])
STUDIES = pd.DataFrame({"study": [*"ABCDEFGH"], "effect": Y, "se": SE})


def test_the_manuals_lines_give_the_pooled_effect_each_studys_and_a_new_ones():
    manual = (Path(__file__).parents[2] / "docs" / "groups.md").read_text(encoding="utf-8")
    code = re.findall(r"## A meta-analysis.*?```python\n(.*?)```", manual, re.DOTALL)[0]
    (first, *lines), names = code.splitlines(), {"truepost": truepost, "studies": STUDIES}
    exec(first, names)
    summary, each, new, reported = (eval(line, names) for line in lines)

    # The median error is 11, and no study lies three of its errors from the rest.
    unit = np.sqrt(11**2 + np.cov(Y, aweights=np.maximum(SE, 11) ** -4))
    tau = np.arange(0.005, 200, 0.01)
    precisions = 1 / (SE**2 + tau[:, None] ** 2)
    variance = 1 / precisions.sum(axis=1)
    mean = variance * (precisions @ Y)
    misses = Y - mean[:, None]
    mass = np.sqrt(variance * precisions.prod(axis=1))
    mass *= np.exp(-(precisions * misses**2).sum(axis=1) / 2 - tau / unit)
    mass /= mass.sum()
    of_new = mass @ (variance + mean**2 + tau**2) - (mass @ mean) ** 2
    assert_allclose(summary["mean"][:2], [mass @ mean, mass @ tau], rtol=1e-4)
    assert_allclose(each["mean"], mass @ (Y - SE**2 * precisions * misses), rtol=1e-4)
    assert_allclose([new.sd[0] ** 2, reported.sd[0] ** 2], [of_new, of_new + 100], rtol=1e-4)


def test_a_common_effect_is_the_weighted_mean_and_has_no_scale_to_mistake_for_heterogeneity():
    summary = truepost.fit("effect ~ 1", STUDIES, se="se").posterior.summary()
    expected = [np.average(Y, weights=SE**-2), np.sum(SE**-2) ** -0.5]
    assert_allclose(summary[["mean", "sd"]], [expected])


def test_one_precise_study_does_not_narrow_the_prior_in_the_fit_its_update_or_its_plain_model():
    studies = STUDIES.assign(se=[0.1, *SE[1:]])
    fit = truepost.fit(FORMULA, studies, se="se")
    assert not fit.warnings
    later = truepost.fit(FORMULA, studies[:3], se="se").update(studies[3:])
    for other in (later.posterior, truepost.derive(fit.to_pymc())):
        assert truepost.compare_posteriors(fit.posterior, other).same


def test_asking_for_the_means_of_studies_says_where_they_are():
    fit = truepost.fit(FORMULA, STUDIES, se="se")
    with pytest.raises(ValueError, match=r"names groups.*predict"):
        fit.means("study")
    with pytest.raises(ValueError, match="the mean is the intercept"):
        fit.means("Intercept")
