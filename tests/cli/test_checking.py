import re
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

SCHOOLS = Path(__file__).parents[2] / "models" / "eight_schools.py"
RARELY = ("--false-alarm-rate", 1e-5)
LINE = """
import pymc as pm

print("building")
with pm.Model() as model:
    w = pm.Normal("w", shape=2)
    pm.Deterministic("one", 1 + 0 * w[0])
    pm.Deterministic("odds", pm.math.exp(w))
    pm.Normal("y", w[0] + w[1] * pm.Data("x", [-1.0, 0, 1]), 1, observed=[0, 1, 5])

if __name__ == "__main__":
    raise SystemExit("not to be run")
"""


@pytest.fixture
def script(command):
    Path("line.py").write_text(LINE)
    return "line.py"


def write_draws(widening=1.0):
    w = np.random.default_rng(0).normal([3 / 2, 5 / 3], widening / np.sqrt([4, 3]), (2000, 2))
    chain, draw = np.divmod(np.arange(2000), 500)
    table = pd.DataFrame({"chain": chain, "draw": draw, "w[1]": w[:, 0], "w[2]": w[:, 1]})
    table.to_csv("draws.csv.gz", index=False)
    return "draws.csv.gz"


def test_exact_prints_the_answer_worked_on_paper(command, script):
    outcome = command("exact", script, "--json")
    assert outcome.status == 0
    slope = outcome.json["parameters"]["w[1]"]
    assert_allclose([slope["mean"], slope["sd"] ** 2], [5 / 3, 1 / 3])
    text = command("exact", script).out
    assert "1.667" in text
    assert "Left out: odds, because w enters it through exp." in text


def test_a_misnamed_variable_is_warned_of_once_and_the_draws_in_the_folder_stay(command, script):
    Path("out").mkdir()
    Path("out/trace.nc").write_text("someone's draws")
    Path(script).write_text(LINE.replace("    w = ", "    pm.Normal('b')\n    w = "))
    pd.read_csv(write_draws()).assign(beta=1.0).to_csv("more.csv", index=False)
    outcome = command("check", script, "more.csv", "--out", "out")
    assert outcome.err.count("Warning: Is a variable misnamed?") == 1
    assert Path("out/trace.nc").read_text() == "someone's draws"


def test_check_exits_with_its_verdict_and_says_what_it_matched(command, script):
    outcome = command("check", script, write_draws(), *RARELY, "--out", "out")
    assert outcome.status == 0
    assert "counted from 1: w[1] is w[0]" in outcome.out
    assert "tests the sampler alone" in outcome.out
    assert "w[1]" in Path("out/report.html").read_text()
    outcome = command("check", script, write_draws(1.3), *RARELY, "--json")
    assert (outcome.status, outcome.json["verdict"]) == (1, "disagrees")


def test_the_report_draws_integrated_arrays_and_leaves_out_what_has_no_density(command):
    source = """
import pymc as pm
with pm.Model() as model:
    p = pm.Beta("p", 2, 2, shape=2)
    pm.Deterministic("gap", p[0] - p[1])
    pm.Binomial("y", 10, p, observed=[3, 7])
"""
    Path("coins.py").write_text(source)
    p = np.random.default_rng(0).beta([5, 9], [9, 5], (4000, 2))
    chain, draw = np.divmod(np.arange(4000), 1000)
    columns = {"p.1": p[:, 0], "p.2": p[:, 1], "gap": p[:, 0] - p[:, 1]}
    pd.DataFrame({"chain": chain, "draw": draw} | columns).to_csv("p.csv", index=False)
    assert command("check", "coins.py", "p.csv", *RARELY, "--out", "out").status == 0
    assert "The draws of p[1] under its exact density" in Path("out/report.html").read_text()


def test_with_no_trace_nuts_is_run_and_does_not_pass_the_centred_schools(command):
    outcome = command("check", SCHOOLS, "--json")
    assert outcome.status in (1, 3)
    assert_allclose(outcome.json["parameters"]["tau"]["mean"], 3.598, atol=5e-4)


@pytest.mark.parametrize(
    ("source", "cause"),
    [
        ("x = 1", "needs a build()"),
        ("def build(): return 3", "gives <class 'int'>"),
        ("x = 1\nimport nowhere", "at line 2: ModuleNotFoundError"),
        ("def (", "SyntaxError"),
        ("import sys; sys.exit(1)", "SystemExit"),
        ("import pymc as pm\nwith pm.Model() as model: pm.Poisson('k', 2)", "k is discrete"),
    ],
)
def test_a_bad_script_exits_2_without_a_traceback(command, source, cause):
    Path("bad.py").write_text(source)
    outcome = command("exact", "bad.py")
    assert outcome.status == 2
    assert cause in outcome.err
    assert "Traceback" not in outcome.err


def test_missing_files_are_named(command, script):
    for arguments in (["exact", "absent.py"], ["check", script, "absent.nc"]):
        outcome = command(*arguments)
        assert outcome.status == 2
        assert arguments[-1] in outcome.err


def write_logistic(size):
    Path("free.py").write_text(
        f"import pymc as pm\nwith pm.Model() as model:\n    pm.Logistic('x', shape={size})"
    )
    x = np.random.default_rng(0).logistic(size=(8000, size))
    chain, draw = np.divmod(np.arange(8000), 2000)
    table = pd.DataFrame(x, columns=[f"x.{i + 1}" for i in range(size)])
    table.assign(chain=chain, draw=draw).to_csv("draws.csv", index=False)
    return "free.py", "draws.csv"


@pytest.mark.parametrize(
    ("size", "basis", "verdict", "status", "shown"),
    [
        (4, "reference", "agrees", 0, "is an importance sample"),
        (51, "score", "consistent", 4, "score identities"),
    ],
)
def test_check_takes_what_exact_refuses_and_calls_none_of_it_exact(
    command, size, basis, verdict, status, shown
):
    files = write_logistic(size)
    refused = command("exact", files[0])
    assert refused.status == 2
    assert "`truepost check` can still judge" in refused.err
    outcome = command("check", *files, *RARELY, "--json", "--out", "out")
    assert (outcome.status, outcome.json["basis"], outcome.json["verdict"]) == (
        status,
        basis,
        verdict,
    )
    assert "exact" not in (outcome.out + outcome.err).lower()
    page = Path("out/report.html").read_text().partition("<body")[2]
    assert shown in page.partition("</section>")[0]
    assert not re.search(r"\bexact", page, re.IGNORECASE)
