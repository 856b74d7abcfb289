import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import truepost
from tests.io.test_saved import rewrite
from tests.varying.by_hand import fit_with_made_up_draws

VERSION_2 = Path(__file__).with_name("version_2.json")


@pytest.mark.parametrize(
    ("formula", "noise", "cause"),
    [
        ("y ~ x", "~ (1 | one)", "no group term"),
        ("y ~ x", "y ~ x", "nothing on the left"),
        ("y ~ x", "0.5", "--noise-sd"),
        ("y ~ x", " ~ ", "such as '~ x'"),
        ("y ~ x", 0.2, "such as '~ x'"),
        ("y ~ x", "~ 0 + x", "needs its intercept"),
        ("y ~ x", "~ y", "predict itself"),
        ("y ~ x", "~ dose", "In the noise formula.*dose"),
        ("y ~ x", "~ gp(x)", "only be in the mean"),
        ("y ~ x", "~ one", "one is the same in every row"),
        ("y ~ x", "~ rbf(x, 200)", "at most 200 columns"),
        ("one ~ x", "~ x", "is constant"),
        ("twice ~ x", "~ x", "no noise to learn"),
    ],
)
def test_what_cannot_be_fitted_is_refused_with_its_cause(data, formula, noise, cause):
    with pytest.raises(ValueError, match=cause):
        truepost.fit(formula, data.assign(one=1.0, twice=2 * data["x"]), noise=noise)


def test_too_many_rows_are_refused():
    with pytest.raises(ValueError, match="1,000,000 rows × columns"):
        truepost.fit("y ~ x", {"x": np.arange(300_000.0), "y": np.arange(300_000.0)}, noise="x")


def test_update_refuses_and_says_why(data, line_fit):
    with pytest.raises(ValueError, match="new rows change"):
        line_fit.update(data)


@pytest.mark.parametrize("method", ["given draws", "importance sampling"])
def test_a_loaded_fit_predicts_the_same_but_has_no_rows(data, method, tmp_path):
    data = data.rename(columns={"y": "y ~ (mg)"}).assign(g=np.resize(["a", "b"], len(data)))
    fit = fit_with_made_up_draws("`y ~ (mg)` ~ x", data, "g + x", (2, 3), weights="weight")
    if method == "importance sampling":
        fit = truepost.fit("`y ~ (mg)` ~ x", data, noise="g + x", weights="weight")
    fit.save(tmp_path)
    loaded, new = truepost.load(tmp_path), data.assign(x=2 * data["x"])
    assert_allclose(loaded.predict(new).interval(), fit.predict(new).interval(), 1e-12)
    assert_array_equal(loaded.predict(new).extrapolating, fit.predict(new).extrapolating)
    assert (loaded.noise_formula, loaded.warnings) == ("~ g + x", fit.warnings)
    assert_allclose(loaded.posterior.summary(), fit.posterior.summary(), 1e-12)
    assert (loaded.posterior.method, loaded.log_evidence) == (method, fit.log_evidence)
    assert loaded.posterior.standard_error == fit.posterior.standard_error
    assert loaded.leave_one_out is loaded.trace is loaded.verdict is None
    for needs_rows in (loaded.sample, loaded.to_pymc):
        with pytest.raises(ValueError, match="has no rows"):
            needs_rows()


def test_a_version_2_file_opens_whole():
    """The file and these values, recorded when it was written, must never change."""
    at = truepost.load(VERSION_2).predict({"x": [1, 5], "g": ["a", "b"]})
    assert_allclose(at.mean, [0.47980645246762993, 2.3342758419631293])
    assert_allclose(at.epistemic_variance, [0.003878494558329115, 0.1551647549727138])
    assert_allclose(at.aleatoric_variance, [0.144557490103943, 0.901943380958611])
    assert at.extrapolating.tolist() == [False, True]


def test_a_version_3_file_opens_whole():
    """As for version 2. It has few nodes, to keep it small."""
    fit = truepost.load(VERSION_2.with_name("version_3.json"))
    at = fit.predict({"x": [1, 5], "g": ["a", "c"]})
    assert_allclose(at.mean, [0.37276911536396967, 2.0738146933848016])
    assert_allclose(at.epistemic_variance, [0.009960117857185636, 0.25598264923704417])
    assert_allclose(at.aleatoric_variance, [0.18680077748694932, 1.0773366181626365])
    assert_allclose(fit.posterior.scales.quantile("prior_sd", 0.9), 0.4079735307709946)
    assert_allclose(fit.log_evidence, -28.9465632079958)


@pytest.mark.parametrize("key", ["scales", "limits", "centres", "roots"])
def test_draws_of_the_wrong_shape_under_a_right_checksum_are_refused(key, tmp_path):
    file, draws = tmp_path / "model.json", json.loads(VERSION_2.read_text())["draws"]
    file.write_bytes(VERSION_2.read_bytes())
    rewrite(file, draws=draws | {key: draws[key][1:]})
    with pytest.raises(ValueError, match="damaged"):
        truepost.load(file)


def test_loading_and_predicting_import_no_sampler():
    program = (
        "import sys, truepost\n"
        "truepost.load(sys.argv[1]).predict({'x': [1], 'g': ['a']}).interval()\n"
        "assert not {'pymc', 'nutpie', 'arviz_stats'} & set(sys.modules)"
    )
    subprocess.run([sys.executable, "-c", program, VERSION_2], check=True)


def test_a_loaded_fit_has_a_report_that_says_why_it_was_not_sampled(tmp_path):
    truepost.load(VERSION_2).report(tmp_path / "report.html")
    page = (tmp_path / "report.html").read_text()
    assert "A loaded fit has no rows" in page
    assert "The noise sd by g" in page
