"""Every model.json that a release wrote opens with the answers that the release gave.

`write_fits.py` wrote the files under fits/. They must never change. bf6c6f1 wrote the same files
as 91b2522, but never with the key `refined`, so one of its fits is enough. 9961eef wrote format 3.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import truepost
from tests.released.answers import ROWS, answers, answers_after_update, effects_of_groups

FOLDER = Path(__file__).with_name("fits")
FITS = sorted(
    f"{path.parent.name}/{path.name.removesuffix('.answers.json')}"
    for path in FOLDER.glob("*/*.answers.json")
)
FORMAT_2 = [name for name in FITS if "/varying_" in name]
FORMAT_3 = [name for name in FITS if name.startswith("9961eef/")]
FORMAT_1 = [name for name in FITS if name not in FORMAT_2 + FORMAT_3]
WITH_ERRORS = [name for name in FORMAT_3 if "/groups_se" in name]
UPDATABLE = FORMAT_1 + [n for n in FORMAT_3 if "/noise_" not in n and n not in WITH_ERRORS]
# The axis along which an answer goes from its lower quantile to its upper.
ACROSS_QUANTILES = {"summary quantiles": 1, "interval": 0, "interval of the mean": 0}
# Where an importance sample gave an answer, another sample may differ by this many of the two
# samples' standard errors. The errors of a variance and of a tail's quantile are larger than a
# mean's, by these factors for a skewed posterior.
STANDARD_ERRORS, OF_A_VARIANCE, OF_A_QUANTILE = 4, 3, 3


def load(name):
    return truepost.load(FOLDER / f"{name}.json")


def saved(name):
    return json.loads((FOLDER / f"{name}.json").read_text())


def recorded(name):
    return json.loads((FOLDER / f"{name}.answers.json").read_text())


def assert_same(found, expected):
    """Closely enough to tell another model, but not another BLAS or placing of the quadrature.

    Moving the nodes moves a moment by about 1e-8 of itself, and a quantile by about 1e-6 of its
    interval's width.
    """
    for key, values in expected.items():
        actual, values = np.asarray(found[key]), np.asarray(values)
        assert actual.shape == values.shape, key
        if key in ACROSS_QUANTILES or key.startswith("interval of the effects"):
            width = np.ptp(values, axis=ACROSS_QUANTILES.get(key, 1), keepdims=True)
            assert_array_equal(np.isnan(actual), np.isnan(values), err_msg=key)
            assert not (abs(actual - values) > 1e-5 * width).any(), key
        elif values.dtype == float:
            assert_allclose(actual, values, rtol=1e-6, atol=1e-9, err_msg=key)
        else:
            assert actual.tolist() == values.tolist(), key


def assert_same_within(error, found, expected):
    """Compare two importance samples' answers. `error` is that of a mean, in posterior sds."""
    limit = STANDARD_ERRORS * np.sqrt(2) * error
    for key, values in expected.items():
        actual, values = np.asarray(found[key]), np.asarray(values)
        assert actual.shape == values.shape, key
        if values.dtype == float:
            assert_array_equal(np.isnan(actual), np.isnan(values), err_msg=key)
            assert not (abs(actual - values) > limit * unit_of_error(key, expected)).any(), key
        else:
            assert actual.tolist() == values.tolist(), key


def unit_of_error(key, expected):
    """How far an answer moves, for each posterior sd by which a mean does."""
    values = np.asarray(expected[key])
    if key.startswith("mean"):
        return np.asarray(expected[key.replace("mean", "sd")])
    if key == "predicted mean":
        return np.sqrt(expected["epistemic_variance"])
    if key == "summary moments":
        return values[:, 1:] * [1, OF_A_VARIANCE / 2]
    if key.startswith("covariance"):
        return OF_A_VARIANCE * expected["sd"][0] * np.asarray(expected["sd"])
    if key.startswith("sd"):
        return OF_A_VARIANCE / 2 * values
    if key.endswith("variance"):
        return OF_A_VARIANCE * values
    if key.startswith("interval") or key == "summary quantiles":
        # A 90% interval is 3.3 sds wide.
        width = np.ptp(values, axis=ACROSS_QUANTILES.get(key, 1), keepdims=True)
        return OF_A_QUANTILE * width / 3.3
    return {"log_evidence": 1.0, "log_density": 1.0, "cdf": 0.4}[key]


def assert_as_recorded(found, expected, record):
    """The groups' scales are integrated again on loading, and the nodes of a noise are saved."""
    if record.get("method") == "importance sampling":
        assert_same_within(record["standard_error"], found, expected)
    else:
        assert_same(found, expected)


def all_answers(fit, record):
    return answers(fit, record["responses"]) | effects_of_groups(fit, record.get("groupings", ()))


def test_every_format_is_there():
    assert {saved(name)["version"] for name in FORMAT_3} == {3}
    assert {saved(name)["version"] for name in FORMAT_1} == {1}
    assert {saved(name)["version"] for name in FORMAT_2} == {2}


@pytest.mark.parametrize("name", FITS)
def test_a_saved_fit_gives_the_same_answers_and_keeps_them_when_saved_again(name, tmp_path):
    fit, record = load(name), recorded(name)
    expected = record["loaded"]
    if name in FORMAT_2:  # The release could not compute it, which is no promise.
        del expected["log_evidence"]
    if name in FORMAT_3:  # Its warnings included one of shrinkage, which the output now states.
        del expected["warnings"]
    assert_as_recorded(all_answers(fit, record), expected, record)
    assert fit.leave_one_out is None

    fit.save(tmp_path)
    assert_as_recorded(all_answers(truepost.load(tmp_path), record), expected, record)


@pytest.mark.parametrize("name", UPDATABLE)
def test_a_saved_fit_updates_to_the_same_answers(name):
    by_array = saved(name)["weighted"] and saved(name)["weights_column"] is None
    record = recorded(name)
    assert_as_recorded(answers_after_update(load(name), by_array), record["updated"], record)


def test_the_errors_of_importance_sampling_do_not_hide_another_prior():
    record = recorded("9961eef/groups_slopes")
    flat = recorded("9961eef/groups_slopes_flat_prior")["loaded"]
    keys = ("mean", "sd")
    with pytest.raises(AssertionError):
        assert_as_recorded(flat, {key: record["loaded"][key] for key in keys}, record)


@pytest.mark.parametrize("name", WITH_ERRORS)
def test_a_saved_meta_analysis_keeps_the_unit_of_its_prior_through_an_update(name):
    """The release took it from all the rows again, so that one useless study could inflate it."""
    (before,), (after,) = (f.model.groupings for f in (load(name), load(name).update(ROWS)))
    assert before.unit == after.unit == saved(name)["groups"]["unweighted"][2] ** 0.5


def test_a_refined_fit_keeps_the_digits_that_its_summary_lost(tmp_path):
    fit, mean = load("91b2522/refined"), recorded("91b2522/refined")["loaded"]["mean"]
    assert_allclose(fit.posterior.mean, mean, rtol=1e-13)
    fit.save(tmp_path)
    assert_allclose(truepost.load(tmp_path).posterior.mean, mean, rtol=1e-13)


@pytest.mark.parametrize("name", FORMAT_2)
def test_a_fit_of_format_2_keeps_the_warnings_that_it_was_saved_with(name):
    assert list(load(name).warnings) == saved(name)["warnings"]


def test_a_loaded_fit_of_format_2_has_its_noise_features_and_refuses_what_needs_rows():
    fit = load("91b2522/varying_learned_prior")
    assert isinstance(fit, truepost.Fit)
    assert fit.noise_features.names == ("Intercept", "x")
    for needs_rows in (lambda: fit.update(ROWS), fit.sample, fit.to_pymc):
        with pytest.raises(ValueError, match=r"\w"):
            needs_rows()


@pytest.mark.parametrize("name", ["91b2522/default_prior", "91b2522/varying_learned_prior"])
def test_a_loaded_fit_writes_a_report(name, tmp_path):
    fit = load(name)
    fit.report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text(encoding="utf-8")
    assert "Intercept" in page
    assert "<img" in page or "<svg" in page
    assert "<script" not in page


@pytest.mark.parametrize("name", ["91b2522/default_prior", "91b2522/varying_learned_prior"])
def test_a_saved_fit_may_be_reformatted_but_not_edited(name, tmp_path):
    document, path = saved(name), tmp_path / "model.json"
    path.write_text(json.dumps(document, indent=2, sort_keys=True))
    assert_allclose(truepost.load(path).posterior.mean, recorded(name)["loaded"]["mean"], 1e-6)
    document["summary"]["rows"] += 1
    path.write_text(json.dumps(document))
    with pytest.raises(ValueError, match=r"model\.json"):
        truepost.load(path)


def test_a_new_fit_is_saved_with_the_keys_of_the_manual(tmp_path):
    truepost.fit("y ~ center(x) + day", ROWS[:4], prior_precision=2, noise_sd=1).save(tmp_path)
    document = json.loads((tmp_path / "model.json").read_text())
    keys = "features priors noise weighted weights_column dropped_rows ranges summary sha256"
    assert document.keys() >= {"format", "version", *keys.split()}
    assert document["format"] == "truepost-fit"
    assert document["summary"].keys() >= {"rows", "log_weight_sum", "origin", "factor"}
    assert document["features"].keys() >= {"formula", "columns", "names", "states", "dates"}
