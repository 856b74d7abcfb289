"""A part that is switched off leaves the model without it."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose

import truepost
from tests.model.cases import GP_T, Case, Term

PLAIN = Case(("1", "x", "z"))
GROUPED = replace(PLAIN, groups=(Term("a"),)).having(group_sds={"sd(1|a)": 0.8})
SLOPES = replace(GROUPED, groups=(Term("a", ("1", "x")),))
CONFLICT = {"priors": {"x": (-40, 0.1)}}


def with_idle_groups(case):
    held = case.options.get("group_sds", {}) | {"sd(1|d)": 0, "sd(z|d)": 0}
    return replace(case, groups=(*case.groups, Term("d", ("1", "z")))).having(group_sds=held), case


def pair(case, **options):
    return case.having(**options), case


# The model with the part, and the model without it.
PAIRS = {
    "groups": with_idle_groups(PLAIN),
    "groups beside others": with_idle_groups(GROUPED),
    "groups beside a gp term": with_idle_groups(Case(("1", "x", GP_T), options={"noise_sd": 1})),
    "groups beside a prior that conflicts": with_idle_groups(PLAIN.having(**CONFLICT)),
    "groups beside a prior that dominates": with_idle_groups(PLAIN.having(prior_sd=0.01)),
    "groups beside a noise formula": with_idle_groups(PLAIN.having(noise="~ 1", se="error")),
    "a slope": (SLOPES.having(group_sds={"sd(1|a)": 0.8, "sd(x|a)": 0}), GROUPED),
    "a noise formula": pair(PLAIN.having(weights="w"), noise="~ 1"),
    "a noise formula beside groups": pair(GROUPED.having(**CONFLICT), noise="~ 1"),
    "a correlation": (replace(GROUPED, series="b").having(noise_corr=0), GROUPED),
    "weights": pair(GROUPED, weights=np.ones(PLAIN.rows)),
    "standard errors": (
        PLAIN.having(se="error", shrink=True),
        PLAIN.having(weights="precision", noise_sd=1, shrink=True),
    ),
    "standard errors beside groups": (
        GROUPED.having(se="error", prior_sd=3),
        GROUPED.having(weights="precision", noise_sd=1, prior_sd=3),
    ),
}


def fitted(case):
    table = case.table.eval("precision = error ** -2")
    return truepost.fit(case.formula, table, **case.options)


def assert_same_answers(one, other, density_tolerance=1e-6):
    new = PLAIN.new.eval("precision = error ** -2")
    for each in ("mean", "sd"):
        found, right = (getattr(fit.posterior, each) for fit in (one, other))
        assert_allclose((found - right) / other.posterior.sd, 0, atol=1e-6)
    found, right = one.predict(new), other.predict(new)
    assert_allclose(found.epistemic_variance, right.epistemic_variance, 1e-6)
    assert_allclose(found.aleatoric_variance, right.aleatoric_variance, 1e-6)
    assert_allclose(found.interval(), right.interval(), atol=1e-6)
    y = right.mean + np.sqrt(right.variance) * [0, 1, -2, 3, 0, 0, 200]
    assert_allclose(found.log_density(y), right.log_density(y), density_tolerance)
    assert_allclose(*(fit.leave_one_out["y"].log_densities for fit in (one, other)), 1e-6)
    assert one.warnings == other.warnings


@pytest.mark.parametrize("name", PAIRS)
def test_a_part_that_is_switched_off_changes_nothing(name):
    one, other = map(fitted, PAIRS[name])
    assert_same_answers(one, other)
    assert one.log_evidence == pytest.approx(other.log_evidence, abs=1e-6)
    assert bool(other.warnings) or "prior that" not in name


@pytest.mark.parametrize("case", [PLAIN, GROUPED], ids=["plain", "groups"])
def test_a_very_wide_prior_by_name_is_a_flat_one(case):
    wide, wider, flat = (
        fitted(case.having(priors={"x": prior})) for prior in ((0, 1e6), (0, 1e7), "flat")
    )
    assert_same_answers(wide, flat)
    assert flat.log_evidence is None
    assert wide.log_evidence - wider.log_evidence == pytest.approx(np.log(10), abs=1e-6)


def test_a_part_that_is_only_small_is_seen():
    small = replace(PLAIN, groups=(Term("d"),)).having(group_sds={"sd(1|d)": 0.01})
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        assert_same_answers(fitted(small), fitted(PLAIN))
