"""The released commands: their arguments, flags, exit statuses, files, JSON and CSV."""

import io
import json
import re
import signal
import sys
from importlib.metadata import entry_points
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest
import xarray as xr
from numpy.testing import assert_allclose

import truepost
from tests.released.help_text import flags_in

TABLE_FLAGS = "--sheet --encoding --delimiter --header-line --decimal --date-order --missing"
MODEL_FLAGS = "--noise-sd --prior-sd --prior-precision --weights"
FLAGS = {
    "demo": "--out --seed --json",
    "fit": f"--out {MODEL_FLAGS} --noise --plain --no-mcmc --no-report --seed --json --scheduler"
    f" {TABLE_FLAGS}",
    "predict": f"--interval --out {TABLE_FLAGS}",
    "update": f"--out --mcmc --report --seed --json --scheduler {TABLE_FLAGS}",
    "compare": f"{MODEL_FLAGS} --json {TABLE_FLAGS}",
    "exact": "--json",
    "check": "--out --false-alarm-rate --seed --json",
}
DEFAULTS = {
    "demo": {"--out": "truepost-demo", "--seed": "1"},
    "fit": {"--out": "truepost-out", "--seed": "1"},
    "predict": {"--interval": "0.9"},
    "update": {"--seed": "1"},
    "check": {"--false-alarm-rate": "0.01", "--seed": "1"},
}
STATUS = {"agrees": 0, "disagrees": 1, "inconclusive": 3}

SHARED_KEYS = (
    "formula rows dropped_rows verdict warnings notes length_scales judged_rows"
    " coefficients noise_sd log_evidence loo_log_density"
)
OUTPUT_KEYS = f"{SHARED_KEYS} prior_sd quadrature_error model_fits"
FIT_KEYS = f"{OUTPUT_KEYS} check"
CHECK_KEYS = (
    "status message findings cause notes tests divergences false_alarm_rate smallest_shift"
    " smallest_scale_error least_ess largest_rhat"
)
EXACT_KEYS = "parameters infinite_variance log_evidence integrated quadrature_error omitted"
COMPARED_KEYS = (
    "formula columns loo_log_density loo_se loo_difference difference_se log_evidence evidence_rank"
)
PREDICTED = ["mean", "sd", "epistemic_sd", "aleatoric_sd", "lower", "upper"]

QUICK = ("--no-mcmc", "--no-report")
# With α = σ = 1, three.csv gives the means [3/2, 5/3] and the variances [1/4, 1/3].
ON_PAPER = ("--prior-precision", 1, "--noise-sd", 1)
# The posterior of mu is N(1, 1/2).
SCRIPT = """
import pymc as pm
with pm.Model() as model:
    pm.Normal("y", pm.Normal("mu"), 1, observed=2)
"""


@pytest.fixture
def command(table, capsys, tmp_path, monkeypatch):
    """Run the installed command in a folder with table.csv, three.csv and script.py."""
    monkeypatch.chdir(tmp_path)
    table.to_csv("table.csv", index=False)
    Path("three.csv").write_text("x,y\n-1,0\n0,1\n1,5\n")
    Path("script.py").write_text(SCRIPT)
    main = entry_points(group="console_scripts")["truepost"].load()

    def run(*arguments):
        monkeypatch.setattr(sys, "argv", ["truepost", *map(str, arguments)])
        with pytest.raises(SystemExit) as stopped:
            sys.exit(main())
        out, err = capsys.readouterr()
        document = json.loads(out) if "--json" in arguments and out else None
        return SimpleNamespace(status=stopped.value.code or 0, out=out, err=err, json=document)

    return run


def assert_keys(document, keys):
    assert set(keys.split()) - set(document) == set()


def assert_on_paper(result):
    assert result.status == 0, result.err
    moments = [[each["mean"], each["sd"] ** 2] for each in result.json["coefficients"].values()]
    assert_allclose(moments, [[3 / 2, 1 / 4], [5 / 3, 1 / 3]])


def assert_checked(result):
    """The verdict on NUTS's draws is left to chance here. The status must follow it."""
    assert result.json, result.err
    assert_keys(result.json["check"], CHECK_KEYS)
    assert result.json["check"]["status"] == result.json["verdict"]
    assert result.status == STATUS[result.json["verdict"]]


def files_in(folder):
    return {path.name for path in Path(folder).iterdir()}


@pytest.mark.parametrize("name", FLAGS)
def test_a_command_keeps_its_flags_and_their_defaults(name, command):
    result = command(name, "--help")
    assert result.status == 0
    options = flags_in(result.out)
    assert_keys(options, FLAGS[name])
    assert {flag: options[flag] for flag in DEFAULTS.get(name, {})} == DEFAULTS.get(name, {})


def test_the_version_is_printed(command):
    result = command("--version")
    assert result.status == 0
    assert re.fullmatch(r"truepost \d\S*\n", result.out)


def test_fit_prints_the_numbers_of_the_python_fit(command, table):
    result = command(
        "fit", "table.csv", "y ~ x + g", "--weights", "w", "--shrink", *QUICK, "--json"
    )
    fit, found = truepost.fit("y ~ x + g", table, weights="w", shrink=True), result.json
    summary = fit.posterior.summary()
    assert result.status == 0
    assert files_in("truepost-out") == {"model.json"}
    assert_keys(found, FIT_KEYS)
    assert list(found["coefficients"]) == ["Intercept", "x", "g[T.b]"]
    for key in ("mean", "sd"):
        printed = [each[key] for each in (*found["coefficients"].values(), found["noise_sd"])]
        assert_allclose(printed, summary[key].drop("prior_sd"))
    for key in ("q5", "median", "q95"):
        assert_allclose(found["prior_sd"][key], summary.loc["prior_sd", key])
    assert_allclose(found["log_evidence"], fit.log_evidence)
    assert_allclose(found["loo_log_density"], fit.leave_one_out["y"].total)
    assert 0 <= found["quadrature_error"] < 1e-6
    assert isinstance(found["model_fits"], bool)
    plain = {"formula": "y ~ x + g", "rows": 60, "dropped_rows": 0, "judged_rows": 60}
    empty = {"verdict": None, "check": None, "warnings": [], "notes": [], "length_scales": {}}
    assert {key: found[key] for key in plain | empty} == plain | empty


def test_fit_prints_null_for_what_does_not_apply(command):
    flat = ("--prior-precision", 0, "--noise-sd", 2)
    found = command("fit", "three.csv", "y ~ x", *flat, *QUICK, "--json").json
    assert_keys(found, FIT_KEYS)
    assert found["noise_sd"] == {"mean": 2, "sd": 0}
    assert [found[key] for key in ("prior_sd", "log_evidence", "model_fits")] == [None] * 3


def test_fit_lists_a_gp_term(command):
    term = "gp(x, kernel='matern32', length_scale=2, centres=3)"
    found = command("fit", "table.csv", f"y ~ {term}", *ON_PAPER, *QUICK, "--json").json
    assert list(found["length_scales"].values()) == [{"x": 2}]
    assert len(found["notes"]) == 1
    assert len(found["coefficients"]) == 4


def test_several_outputs_each_have_an_object_and_their_own_columns(command):
    found = command("fit", "table.csv", "y + y2 ~ x", *ON_PAPER, *QUICK, "--json").json
    assert_keys(found, f"{SHARED_KEYS} outputs check")
    assert found["coefficients"] is found["noise_sd"] is None
    assert list(found["outputs"]) == ["y", "y2"]
    for output in found["outputs"].values():
        assert_keys(output, OUTPUT_KEYS)
    for key in ("log_evidence", "loo_log_density"):
        assert_allclose(found[key], sum(each[key] for each in found["outputs"].values()))

    header = command("predict", "truepost-out", "three.csv").out.splitlines()[0]
    results = [f"{response}_{name}" for response in ("y", "y2") for name in PREDICTED]
    assert header.split(",")[:15] == ["x", "y", *results, "extrapolating"]


def test_fit_takes_several_files_and_standard_input(command, monkeypatch):
    Path("a.csv").write_text("x,y\n-1,0\n0,1\n")
    Path("b.csv").write_text("y,x\n5,1\n")
    options = ("y ~ x", "--prior-sd", 1, "--noise-sd", 1, *QUICK, "--json")
    assert_on_paper(command("fit", "a.csv", "b.csv", *options))
    assert_on_paper(command("fit", "[ab].csv", *options))
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(Path("three.csv").read_bytes())))
    assert_on_paper(command("fit", "-", *options))


def test_the_table_flags_take_the_same_values(command):
    lines = ["title", "день\ty", "31/12/1969\t0,0", "01/01/1970\t1,0", "02/01/1970\t5,0"]
    lines += ["03/01/1970\t-999", "04/01/1970\tlost"]
    Path("odd.txt").write_text("\n".join(lines), encoding="cp1251")
    flags = "--encoding cp1251 --delimiter tab --header-line 2 --decimal , --date-order dmy"
    flags += " --missing -999 --missing lost"
    result = command("fit", "odd.txt", "y ~ день", *flags.split(), *ON_PAPER, *QUICK, "--json")
    assert_on_paper(result)
    assert result.json["dropped_rows"] == 2

    with pd.ExcelWriter("book.xlsx") as book:
        (2 * pd.read_csv("three.csv")).to_excel(book, sheet_name="other", index=False)
        pd.read_csv("three.csv").to_excel(book, sheet_name="wanted", index=False)
    for sheet in ("wanted", 2):
        options = ("--sheet", sheet, *ON_PAPER, *QUICK, "--json")
        assert_on_paper(command("fit", "book.xlsx", "y ~ x", *options))


def test_fit_samples_and_writes_its_trace(command):
    result = command("fit", "table.csv", "y ~ x", "--no-report", "--out", "out", "--json")
    assert_checked(result)
    assert files_in("out") == {"model.json", "trace.nc"}
    trace = xr.load_datatree("out/trace.nc")
    assert_keys(trace["posterior"], "w noise_sd")
    assert trace["posterior"]["w"].sizes == {"chain": 4, "draw": 1000, "feature": 2}
    assert list(trace["posterior"]["feature"]) == ["Intercept", "x"]
    assert "diverging" in trace["sample_stats"]
    for group in ("observed_data", "posterior_predictive", "log_likelihood"):
        assert trace[group]["y"].sizes["row"] == 60


def test_fit_with_a_noise_formula_adds_its_keys(command, table):
    result = command("fit", "table.csv", "y ~ x + g", "--noise", "~ x", "--no-report", "--json")
    found = result.json
    assert_checked(result)
    assert_keys(found, f"{FIT_KEYS} noise_formula noise_coefficients")
    assert (found["noise_formula"], found["noise_sd"]) == ("~ x", None)
    assert list(found["coefficients"]) == ["Intercept", "x", "g[T.b]"]
    assert list(found["noise_coefficients"]) == ["Intercept", "x"]
    assert_keys(found["noise_coefficients"]["x"], "mean sd")
    assert found["prior_sd"] is None
    assert isinstance(found["loo_log_density"], float)
    assert files_in("truepost-out") == {"model.json", "trace.nc"}
    draws = xr.load_datatree("truepost-out/trace.nc")["posterior"]
    assert_keys(draws, "w noise_weights")
    assert draws["noise_weights"].dims == ("chain", "draw", "noise_feature")

    predicted = pd.read_csv(io.StringIO(command("predict", "truepost-out", "table.csv").out))
    expected = truepost.load("truepost-out").predict(table).aleatoric_variance
    assert_allclose(predicted["aleatoric_sd"] ** 2, expected)
    assert command("update", "truepost-out", "table.csv", "--out", "later").status == 2


def test_update_prints_the_object_of_fit(command):
    Path("a.csv").write_text("x,y\n-1,0\n")
    Path("b.csv").write_text("x,y\n0,1\n")
    Path("c.csv").write_text("x,y\n1,5\n")
    command("fit", "a.csv", "y ~ x", *ON_PAPER, *QUICK, "--out", "out")
    result = command("update", "out/model.json", "b.csv", "c.csv", "--out", "out", "--json")
    assert_on_paper(result)
    assert_keys(result.json, FIT_KEYS)
    assert (result.json["rows"], result.json["loo_log_density"]) == (3, None)
    assert files_in("out") == {"model.json"}


def test_predict_copies_each_row_and_adds_its_columns(command):
    command("fit", "three.csv", "y ~ x", *ON_PAPER, *QUICK, "--out", "out")
    Path("new.csv").write_text("id,mean,x\n007,a,0\n008,b,2\n009,c,\n")
    result = command("predict", "out", "new.csv", "--interval", 0.5)
    found = pd.read_csv(io.StringIO(result.out), dtype=str, keep_default_na=False)
    assert result.status == 0
    assert list(found)[:10] == ["id", "input_mean", "x", *PREDICTED, "extrapolating"]
    assert list(found["id"]) == ["007", "008", "009"]
    assert list(found["extrapolating"]) == ["false", "true", ""]
    mean, sd, quartile = 29 / 6, np.sqrt(31 / 12), 0.6744897502
    expected = [mean, sd, np.sqrt(19 / 12), 1, mean - quartile * sd, mean + quartile * sd]
    assert_allclose(found.loc[1, PREDICTED].astype(float), expected)
    assert set(found.loc[2, PREDICTED]) == {""}

    assert command("predict", "out", "new.csv", "--interval", 0.5, "--out", "to.csv").out == ""
    assert Path("to.csv").read_text() == result.out


def test_compare_ranks_the_formulas(command):
    result = command("compare", "table.csv", "y ~ 1", "y ~ x", *ON_PAPER, "--json")
    assert result.status == 0
    assert_keys(result.json, "rows dropped_rows warnings models")
    ranked = [(each["formula"], each["columns"]) for each in result.json["models"]]
    assert ranked == [("y ~ x", 2), ("y ~ 1", 1)]
    for model in result.json["models"]:
        assert_keys(model, COMPARED_KEYS)


def test_exact_takes_a_script_with_a_model_or_a_build(command):
    Path("built.py").write_text(f"{SCRIPT}\ndef build(built=model): return built\ndel model\n")
    for script in ("script.py", "built.py"):
        result = command("exact", script, "--json")
        assert result.status == 0
        assert_keys(result.json, EXACT_KEYS)
        mu = result.json["parameters"]["mu"]
        assert_keys(mu, "mean sd q5 median q95")
        assert_allclose([mu["mean"], mu["sd"] ** 2], [1, 1 / 2])


@pytest.mark.parametrize(
    ("verdict", "shift", "draws"),
    [("agrees", 0, 1000), ("disagrees", 1, 1000), ("inconclusive", 0, 40)],
)
def test_check_exits_with_its_verdict(verdict, shift, draws, command):
    mu = np.random.default_rng(0).normal(1 + shift, np.sqrt(1 / 2), 4 * draws)
    chain, draw = np.divmod(np.arange(4 * draws), draws)
    pd.DataFrame({"chain": chain, "draw": draw, "mu": mu}).to_csv("draws.csv", index=False)
    result = command("check", "script.py", "draws.csv", "--false-alarm-rate", 1e-5, "--json")
    assert (result.json["verdict"], result.status) == (verdict, STATUS[verdict])
    assert_keys(result.json, f"verdict check matched comparisons {EXACT_KEYS}")
    assert_keys(result.json["check"], CHECK_KEYS)
    assert_keys(result.json["comparisons"][0], "quantity statistic exact sampled z flagged")
    assert list(result.json["matched"]) == ["mu"]


@pytest.mark.parametrize(
    "arguments",
    [
        ("fit", "absent.csv", "y ~ x"),
        ("fit", "three.csv", "y ~ absent"),
        ("fit", "three.csv", "y ~ x", "--absent"),
        ("fit", "table.csv", "y ~ x", "--noise", "~ x", "--noise-sd", 1),
        ("predict", "absent", "three.csv"),
        ("update", "absent", "three.csv", "--out", "out"),
        ("compare", "three.csv", "y ~ x"),
        ("exact", "absent.py"),
        ("check", "script.py", "absent.nc"),
    ],
)
def test_bad_input_exits_with_2(arguments, command):
    result = command(*arguments)
    assert (result.status, result.out) == (2, "")
    assert result.err
    assert "Traceback" not in result.err


@pytest.mark.parametrize(
    ("status", "accident"),
    [
        (70, lambda: 1 / 0),
        (130, lambda: signal.raise_signal(signal.SIGINT)),
        (143, lambda: signal.raise_signal(signal.SIGTERM)),
    ],
)
def test_a_fault_or_a_signal_has_its_own_status(status, accident, command, monkeypatch):
    monkeypatch.setattr(truepost.Fit, "save", lambda *_: accident())
    # Should the command not catch a signal, it must not end the tests.
    numbers = (signal.SIGINT, signal.SIGTERM)
    earlier = {number: signal.signal(number, lambda *_: None) for number in numbers}
    try:
        assert command("fit", "three.csv", "y ~ x", *ON_PAPER, *QUICK).status == status
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
