"""Every model.json that a release wrote opens with the answers that the release gave.

`write_fits.py` wrote the files under fits/. They must never change. bf6c6f1 wrote the same files
as 91b2522, but never with the key `refined`, so one of its fits is enough.
"""

import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import truepost
from tests.released.answers import ROWS, answers, answers_after_update
from truepost.varying import VaryingFit

FOLDER = Path(__file__).with_name("fits")
FITS = sorted(
    f"{path.parent.name}/{path.name.removesuffix('.answers.json')}"
    for path in FOLDER.glob("*/*.answers.json")
)
FORMAT_2 = [name for name in FITS if "/varying_" in name]
FORMAT_1 = [name for name in FITS if name not in FORMAT_2]
# The axis along which an answer goes from its lower quantile to its upper.
ACROSS_QUANTILES = {"summary quantiles": 1, "interval": 0, "interval of the mean": 0}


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
        if key in ACROSS_QUANTILES:
            width = np.ptp(values, axis=ACROSS_QUANTILES[key], keepdims=True)
            assert_array_equal(np.isnan(actual), np.isnan(values), err_msg=key)
            assert np.nanmax(abs(actual - values) / width) < 1e-5, key
        elif values.dtype == float:
            assert_allclose(actual, values, rtol=1e-6, atol=1e-9, err_msg=key)
        else:
            assert actual.tolist() == values.tolist(), key


def test_both_formats_are_there():
    assert {saved(name)["version"] for name in FORMAT_1} == {1}
    assert {saved(name)["version"] for name in FORMAT_2} == {2}


@pytest.mark.parametrize("name", FITS)
def test_a_saved_fit_gives_the_same_answers_and_keeps_them_when_saved_again(name, tmp_path):
    fit, record = load(name), recorded(name)
    expected = record["loaded"]
    if name in FORMAT_2:  # The release could not compute it, which is no promise.
        del expected["log_evidence"]
    assert_same(answers(fit, record["responses"]), expected)
    assert fit.leave_one_out is None

    fit.save(tmp_path)
    assert_same(answers(truepost.load(tmp_path), record["responses"]), expected)


@pytest.mark.parametrize("name", FORMAT_1)
def test_a_saved_fit_updates_to_the_same_answers(name):
    by_array = saved(name)["weighted"] and saved(name)["weights_column"] is None
    assert_same(answers_after_update(load(name), by_array), recorded(name)["updated"])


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
    assert isinstance(fit, VaryingFit)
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
    keys = "features prior noise_sd weighted weights_column dropped_rows ranges summary sha256"
    assert document.keys() >= {"format", "version", *keys.split()}
    assert document["format"] == "truepost-fit"
    assert document["summary"].keys() >= {"rows", "log_weight_sum", "origin", "factor"}
    assert document["features"].keys() >= {"formula", "columns", "names", "states", "dates"}
