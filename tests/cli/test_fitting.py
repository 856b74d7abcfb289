import subprocess
import sys
from pathlib import Path

import pytest
import xarray as xr
from pytest import approx  # noqa: PT013

import truepost

UNIT = ("--prior-precision", 1, "--noise-sd", 1)
QUICK = ("--no-mcmc", "--no-report")


def test_the_demo_samples_the_plain_model_and_writes_three_files(command):
    outcome = command("demo", "--out", "demo")
    assert outcome.status == 0
    assert "The draws agree" in outcome.out
    assert "Dropped 2 of 344 rows" in outcome.err
    assert {path.name for path in Path("demo").iterdir()} == {
        "model.json",
        "report.html",
        "trace.nc",
    }
    with xr.open_datatree("demo/trace.nc") as trace:
        assert trace["posterior"].attrs["model"] == "plain"
        assert truepost.check(trace, truepost.load("demo").posterior).status == "agrees"


def test_json_has_the_documented_keys_at_full_precision(command):
    result = command("fit", "three.csv", "y ~ x", *UNIT, *QUICK, "--json").json
    assert list(result["coefficients"]) == ["Intercept", "x"]
    assert result["coefficients"]["x"] == approx({"mean": 5 / 3, "sd": 3**-0.5}, rel=1e-14)
    assert result["noise_sd"] == {"mean": 1, "sd": 0}
    assert (result["rows"], result["dropped_rows"], result["warnings"]) == (3, 0, [])
    assert result["verdict"] is None
    # y ~ N(0, I + ΦΦᵀ), whose determinant is 12 and whose quadratic form is 26/3.
    assert result["log_evidence"] == approx(
        -(13 / 3) - 1.5 * 1.8378770664093453 - 1.2424533248940002
    )
    assert result["loo_log_density"] < 0


def test_what_does_not_apply_is_null(command):
    flat = command("fit", "three.csv", "y ~ x", "--prior-precision", 0, *QUICK, "--json").json
    assert flat["log_evidence"] is None
    assert flat["prior_sd"] is None


def test_several_outputs_each_get_an_object(command):
    result = command("fit", "three.csv", "y + w ~ x", *UNIT, *QUICK, "--json").json
    assert list(result["outputs"]) == ["y", "w"]
    assert result["outputs"]["w"]["coefficients"]["x"]["mean"] == approx(1 / 3)


def test_weights_come_from_a_column(command):
    result = command("fit", "three.csv", "y ~ x", *UNIT, "--weights", "w", *QUICK, "--json").json
    assert result["coefficients"]["x"]["mean"] == approx(39 / 19)


def test_the_exit_status_is_the_verdicts(command, monkeypatch):
    arguments = ("fit", "three.csv", "y ~ x", *UNIT, "--no-report", "--json")
    outcome = command(*arguments)
    assert (outcome.status, outcome.json["verdict"]) == (0, "agrees")

    sample = truepost.Fit.sample
    wrong = truepost.fit("y ~ x", {"x": [-1, 0, 1], "y": [0, 1, 5]}, prior_sd=1, noise_sd=2)
    for other, draws, status in [(wrong, 1000, 1), (None, 30, 3)]:
        monkeypatch.setattr(
            truepost.Fit,
            "sample",
            lambda fit, other=other, draws=draws, **options: sample(
                other or fit, draws=draws, **options
            ),
        )
        assert command(*arguments).status == status


def test_a_perfect_fit_warns_and_skips_nuts(command):
    Path("line.csv").write_text("x,y\n1,3\n2,5\n3,7\n4,9\n")
    outcome = command("fit", "line.csv", "y ~ x", "--no-report", "--json")
    assert (outcome.status, outcome.json["verdict"]) == (0, None)
    assert "perfectly" in outcome.err


def test_results_of_an_earlier_fit_are_not_left_looking_current(command):
    Path("out").mkdir()
    for name in ("report.html", "trace.nc", "notes.txt"):
        Path("out", name).write_text("earlier")
    outcome = command("fit", "three.csv", "y ~ x", "--out", "out", *QUICK)
    assert {path.name for path in Path("out").iterdir()} == {"model.json", "notes.txt"}
    assert "Removed" in outcome.err


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["three.csv", "y ~ xx"], "'x'"),
        (["infinite.csv", "y ~ x"], "line 3"),
        (["three.csv", "y ~ x +"], "formula"),
        (["three.csv", "y ~ open(x)"], "open"),
        (["three.csv", "y ~ x", "--noise-sd", "0"], "noise sd must be a positive"),
        (["three.csv", "y ~ x", "--prior-sd", "-1"], "prior sd must be a positive"),
        (["three.csv", "y ~ x", "--prior-sd", "1", "--prior-precision", "1"], "not both"),
        (["three.csv", "y ~ x", "--plain", "--no-mcmc"], "--plain"),
        (["three.csv", "y ~ x", "--prior-precision", "0", "--out", "three.csv"], "is a file"),
        (["three.csv", "y ~ x", "--prior-precision", "0", "--out", "three.csv/below"], "three.csv"),
        (["absent.csv", "y ~ x"], "absent.csv"),
    ],
)
def test_bad_input_gets_one_sentence_and_status_2(command, arguments, cause):
    Path("infinite.csv").write_text("x,y\n1,2\ninf,3\n3,5\n")
    outcome = command("fit", *arguments)
    assert (outcome.status, outcome.out) == (2, "")
    assert outcome.err.startswith("Error: ")
    assert outcome.err.count("\n") == 1
    assert cause in outcome.err
    assert not Path("truepost-out").exists()


def test_a_fault_in_truepost_does_not_exit_like_a_verdict(command, monkeypatch):
    monkeypatch.setattr(truepost.Fit, "save", lambda *_: 1 / 0)
    assert command("fit", "three.csv", "y ~ x").status == 70


def test_help_imports_no_numerical_library():
    program = "import sys, truepost.cli; print('numpy' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", program], text=True) == "False\n"


def test_a_name_that_needs_backticks_is_shown_with_them(command):
    Path("plants.csv").write_text("Height (cm),dose\n1,2\n2,4\n4,5\n")
    assert "`Height (cm)`" in command("fit", "plants.csv", "Height (cm) ~ dose").err


def test_weights_that_are_a_predictor_too_are_pointed_out(command):
    outcome = command("fit", "three.csv", "y ~ . + w", "--weights", "w", *UNIT, *QUICK)
    assert "w gives the row weights, and is a predictor too" in outcome.err


def test_check_does_not_replace_the_report_of_a_fit(command):
    command("fit", "three.csv", "y ~ x", "--out", "out", *QUICK)
    outcome = command("check", "model.py", "--out", "out")
    assert (outcome.status, "holds a saved fit" in outcome.err) == (2, True)
