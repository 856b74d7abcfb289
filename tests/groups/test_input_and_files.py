import json

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import truepost
from truepost.io.saved import _checksum

HELD = {"prior_precision": 0, "noise_sd": 1, "group_sds": {"sd(1|g)": 1}}


def with_ids(ids):
    return truepost.fit("y ~ (1 | g)", {"g": ids, "y": np.arange(len(ids)) ** 2}, **HELD)


@pytest.mark.parametrize(
    ("formula", "options", "message"),
    [
        ("y ~ x * (1 | a)", {}, "own brackets"),
        ("y ~ x - (1 | a)", {}, "own brackets"),
        ("y ~ (1 | a | b)", {}, "one bar"),
        ("y ~ (| a)", {}, "lacks a term"),
        ("y ~ (1 | a + b)", {}, "crossed factors are written"),
        ("y ~ (1 | C(a))", {}, "need no C"),
        ("y ~ (1 | a:a)", {}, "repeated"),
        ("y ~ (1 | nothing)", {}, "nothing"),
        ("y ~ (0 | a)", {}, "no effect"),
        ("y ~ 0 + (1 | a)", {}, "no terms and no intercept"),
        ("y ~ (1 | a) + (x | a)", {}, "effect 1 twice"),
        ("y ~ (1 | a:b) + (1 | b:a)", {}, "effect 1 twice"),
        ("y ~ (gp(x) | a)", {}, "cannot vary by group"),
        ("y ~ (y | a)", {}, "predict itself"),
        ("y ~ x", {"noise": "~ (1 | a)"}, "takes no group term"),
        ("y ~ (1 | one)", {}, "only one level"),
        ("y ~ (1 | row)", {}, "cannot be told from the noise"),
        ("y ~ (one | a)", {}, "same in every row"),
        ("y ~ (I(x + 1e7) | a)", {}, "center"),
        ("y ~ (poly(x, 10) | b)", {}, "at most 10 effects"),
        ("I(a ^ 2) ~ x + (1 | copy)", {}, "no noise to learn"),
        ("y ~ x", {"group_sds": {"sd(1|a)": 1}}, "no group terms"),
        ("y ~ (1 | a)", {"group_sds": {"a": 1}}, r"has sd\(1\|a\)"),
        ("y ~ (1 | a)", {"group_sds": 1}, "maps names"),
        ("y ~ (1 | a)", {"group_sds": {"sd(1|a)": -1}}, "positive"),
        ("y ~ (1 | a) + (1 | b)", {"group_sds": {"sd(1|b)": 1e9}, "noise_sd": 1}, "million times"),
        ("y ~ (1 | a)", {"group_sds": {"sd(1|a)": 1e9}, "noise": "~ x"}, "million times"),
        ("y ~ (x | a)", {"group_sds": {"corr(1,x|a)": 1}}, "between -1 and 1"),
        ("y ~ (x + z | a)", {"group_sds": {"corr(1,x|a)": 0}}, "Hold all"),
        ("y ~ (1 | a)", {"se": "w", "weights": "w"}, "not both"),
        ("y ~ (1 | a)", {"se": "w", "noise_sd": 1}, "not both"),
        ("y ~ (1 | a)", {"se": "a"}, "standard error must be a positive"),
        ("y ~ (1 | a)", {"se": [1, 2]}, "2 standard errors"),
    ],
)
def test_what_cannot_be_fitted_is_refused_by_name(formula, options, message, crossed):
    frame = crossed.assign(one=1, row=range(len(crossed)), copy=crossed["a"])
    with pytest.raises(ValueError, match=message):
        truepost.fit(formula, frame, **options)


def test_too_many_crossed_effects_are_refused():
    rows = np.arange(12_000)
    with pytest.raises(ValueError, match=r"at most 5,000 effects.* of b"):
        truepost.fit("y ~ (1 | a) + (1 | b)", {"a": rows // 2, "b": rows % 5001, "y": np.sin(rows)})


def test_groupings_that_coincide_are_warned_of(crossed):
    fit = truepost.fit("y ~ (1 | a) + (1 | copy)", crossed.assign(copy=-crossed["a"]))
    assert any("same groups" in text for text in fit.warnings)


def test_a_prior_that_fights_the_data_is_warned_of(crossed):
    tight, wide = (truepost.fit("y ~ x + (1 | b)", crossed, prior_sd=sd) for sd in (0.01, 10))
    assert any("prior dominates" in text for text in tight.warnings)
    assert not wide.warnings


def test_a_dot_leaves_out_ids_and_standard_errors_and_the_design_needs_neither(crossed):
    fit = truepost.fit("y ~ . - z + (z | a) + (1 | b)", crossed, se="w")
    assert fit.features.names == ("Intercept", "x")
    assert_array_equal(fit.features.design(pd.DataFrame({"x": [2.0]})), [[1, 2]])


def test_nested_ids_are_not_run_together():
    frame = pd.DataFrame({"school": [1, 1, 11, 11] * 2, "class": [1, 11, 1, 11] * 2})
    fit = truepost.fit("y ~ (1 | school/class)", frame.assign(y=[1, 3, 4, 8, 2, 3.5, 6, 9]))
    assert fit.group_effects("school")["level"].tolist() == [1, 11]
    assert fit.group_effects("school:class")["level"].tolist() == ["1:1", "1:11", "11:1", "11:11"]
    assert fit.predict(frame[2:3]).mean == pytest.approx(fit.predict(frame).mean[2])


def test_a_typed_number_matches_the_one_label_that_spells_it():
    fit = with_ids(["1.1", "1.10", "1.2", "007"])
    assert_array_equal(fit.predict({"g": [1.2, 7]}).mean, fit.predict({"g": ["1.2", "007"]}).mean)
    assert fit.predict({"g": ["1.20", "7"]}).new_group.all()
    assert len(fit.update({"g": [7, 8], "y": [0, 1]}).group_effects("g")) == 5
    with pytest.raises(ValueError, match=r"could be '1\.1'.*'1\.10'"):
        fit.predict({"g": [1.1]})

    fit = with_ids([1, 2, 2**60, 2**60 + 1])
    assert fit.predict({"g": ["1", "2.0", str(2**60 + 1), "3"]}).new_group.tolist() == [0, 0, 0, 1]
    with pytest.raises(ValueError, match="could be"):
        fit.predict({"g": ["1", "01"]})


def test_a_table_without_its_ids_needs_asking_for_a_new_group(crossed):
    fit, new = truepost.fit("y ~ x + (x | a) + (1 | b)", crossed), {"x": [1, 2], "b": ["p", None]}
    with pytest.raises(ValueError, match=r"no column 'a'.*new_group=True"):
        fit.predict(new)
    asked, named = fit.predict(new, new_group=True), fit.predict(new | {"a": [99, 99]})
    assert_allclose(asked.interval(), named.interval())
    assert asked.new_group.tolist() == [True, False]
    assert np.isnan(asked.mean[1])
    assert np.isnan(asked.draws(3, seed=0)[:, 1]).all()
    assert asked.variance[0] > fit.predict(new | {"a": [6, 6]}).variance[0]
    assert fit.predict(crossed[:0]).interval()[0].shape == (0,)


def test_a_loaded_fit_is_the_same_fit(crossed, tmp_path):
    fit = truepost.fit("y ~ x + (x | a) + (1 | b:a)", crossed, se="w", group_sds={"sd(x|a)": 0.5})
    fit.save(tmp_path)
    loaded = truepost.load(tmp_path)
    pd.testing.assert_frame_equal(
        loaded.posterior.summary(), fit.posterior.summary(), check_exact=True
    )
    assert_array_equal(loaded.predict(crossed).variance, fit.predict(crossed).variance)
    assert loaded.update(crossed).log_evidence == fit.update(crossed).log_evidence


def test_a_saved_fit_grows_with_the_levels_and_not_their_square(tmp_path):
    sizes = []
    for levels in (200, 2000):
        with_ids(np.arange(2 * levels) // 2).save(tmp_path)
        sizes.append((tmp_path / "model.json").stat().st_size)
    assert sizes[1] < 12 * sizes[0]


@pytest.mark.parametrize(
    "damage",
    [{"ordinary": [[1.0]]}, {"origins": [[1.0]]}, {"ids": [[["a"]] * 3]}, {"origin": []}],
)
def test_damaged_groups_are_refused(damage, tmp_path):
    with_ids(list("aabbcc")).save(tmp_path)
    document = json.loads((tmp_path / "model.json").read_text())
    document["summary"]["levels"] |= damage
    del document["sha256"]
    (tmp_path / "model.json").write_text(json.dumps(document | {"sha256": _checksum(document)}))
    with pytest.raises(ValueError, match="its groups do not have"):
        truepost.load(tmp_path)
