import csv
import io
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy import stats

RESULTS = ["mean", "sd", "epistemic_sd", "aleatoric_sd", "lower", "upper", "extrapolating"]


@pytest.fixture
def fit(command):
    def fit(formula, table=None, *options):
        if table:
            Path("three.csv").write_text(table, encoding="utf-8")
        given = ("--prior-precision", 1, "--noise-sd", 1, "--no-mcmc", "--no-report")
        assert command("fit", "three.csv", formula, "--out", "m", *given, *options).status == 0

    return fit


@pytest.fixture
def predict(command):
    def predict(table, *options):
        Path("new.csv").write_text(table, encoding="utf-8")
        outcome = command("predict", "m", "new.csv", *options)
        outcome.rows = list(csv.DictReader(io.StringIO(outcome.out)))
        return outcome

    return predict


def column(outcome, name):
    return [row[name] for row in outcome.rows]


def test_the_results_are_those_worked_on_paper(fit, predict):
    fit("y ~ x")
    (row,) = predict("x\n2\n", "--interval", 0.5).rows
    sd = np.sqrt(19 / 12 + 1)
    expected = [29 / 6, sd, np.sqrt(19 / 12), 1, *stats.norm(29 / 6, sd).interval(0.5)]
    assert list(row) == ["x", *RESULTS]
    assert [float(row[name]) for name in RESULTS[:-1]] == pytest.approx(expected, rel=1e-13)


def test_every_row_is_kept_in_order_and_gaps_and_extrapolation_are_counted(fit, predict):
    fit("y ~ x")
    outcome = predict("id,x,y\n007,3,oops\n008,NA,1\n009,0,\n")
    assert column(outcome, "id") == ["007", "008", "009"]
    assert column(outcome, "extrapolating") == ["true", "", "false"]
    assert {outcome.rows[1][name] for name in RESULTS} == {""}
    assert (
        "1 of 3 rows have a missing predictor, and so empty results (the first is line 3)"
        in outcome.err
    )
    assert "1 of 3 rows extrapolate" in outcome.err


def test_a_table_with_no_rows_gives_a_header(fit, predict):
    fit("y ~ x")
    assert predict("x\n").out == ",".join(["x", *RESULTS]) + "\n"


def test_an_unseen_category_is_named_and_nothing_is_written(fit, predict):
    fit("y ~ 0 + g", "g,y\na,1\na,3\nb,6\n")
    outcome = predict("g\na\nc\n", "--out", "out.csv")
    assert outcome.status == 2
    assert "unseen level 'c' at line 3" in outcome.err
    assert not Path("out.csv").exists()


def test_columns_are_read_as_the_kinds_that_were_fitted(fit, predict):
    fit("y ~ 0 + C(g)", "g,y\n007,2\n7,4\nNA,6\n", "--missing", "")
    assert [float(mean) for mean in column(predict("g\n7\nNA\n"), "mean")] == pytest.approx([2, 3])


def test_a_date_is_predicted_in_any_style_but_not_as_a_number(fit, predict):
    fit("y ~ center(day)", "day,y\n2025-01-29,0\n2025-01-30,1\n2025-01-31,5\n")
    assert float(predict("day\n1 Feb 2025\n").rows[0]["mean"]) == pytest.approx(29 / 6)
    assert "'45689' at line 2, which is not a date" in predict("day\n45689\n").err


def test_a_transformed_response_is_pointed_out(fit, predict):
    fit("log(w) ~ x")
    assert "on the scale of log(w), not of w" in predict("x\n0\n").err


def test_several_outputs_each_get_their_columns(fit, predict):
    fit("y + w ~ x")
    (row,) = predict("x\n2\n").rows
    assert list(row) == ["x", *(f"{y}_{name}" for y in "yw" for name in RESULTS[:-1]), RESULTS[-1]]
    assert [float(row["y_mean"]), float(row["w_mean"])] == pytest.approx([29 / 6, 5 / 3])


def test_a_rows_weight_sets_its_noise(fit, predict):
    fit("y ~ x", None, "--weights", "w")
    assert column(predict("x,w\n0,4\n0,\n"), "aleatoric_sd") == ["0.5", ""]
    assert "row of weight 1" in predict("x\n0\n").err


def test_copied_text_is_no_formula_and_copied_numbers_stay_numbers(fit, predict):
    fit("y ~ x")
    notes = ["=1+1", "@SUM(A1)", "-2+3", "+A1", "-2.5", "-1e-3", 'a "b", c']
    outcome = predict(pd.DataFrame({"x": -1, "=note": notes}).to_csv(index=False))
    assert column(outcome, "'=note") == [f"'{note}" for note in notes[:4]] + notes[4:]
    assert set(column(outcome, "x")) == {"-1"}


def test_decimal_commas_are_copied_as_points(fit, predict):
    fit("y ~ x")
    (row,) = predict("x;z;id\n-0,5;-1.200,25;01\n").rows
    assert (row["x"], row["z"], row["id"]) == ("-0.5", "-1200.25", "01")


def test_parquet_columns_of_any_type_are_copied(fit, command):
    fit("y ~ x")
    columns = {"x": [-1], "g": pd.Categorical(["=a"]), "list": [[1, 2]], "text": ["-b, c"]}
    pd.DataFrame(columns).to_parquet("new.parquet")
    assert '\n-1,\'=a,"[1, 2]","\'-b, c",' in command("predict", "m", "new.parquet").out


def test_writing_over_the_input_keeps_its_columns_even_those_named_as_results(fit, predict):
    fit("y ~ x")
    predict("x,mean,input_mean\n0,8,9\n", "--out", "new.csv")
    written = pd.read_csv("new.csv").iloc[0, :4].to_dict()
    assert written == pytest.approx({"x": 0, "input_input_mean": 8, "input_mean": 9, "mean": 1.5})


@pytest.mark.parametrize("options", [("--out", "m"), ("--out", "m/model.json"), ("--interval", 90)])
def test_a_bad_option_is_refused(fit, predict, options):
    fit("y ~ x")
    outcome = predict("x\n0\n", *options)
    assert (outcome.status, outcome.out) == (2, "")


def test_predict_imports_nothing_heavy_and_ends_quietly_on_a_closed_pipe(fit):
    fit("y ~ x")
    script = """
import sys
from truepost.cli import main
try:
    main(["predict", "m", "-"])
finally:
    print(*{name.partition(".")[0] for name in sys.modules}, file=sys.stderr)
"""
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as process:
        process.stdout.close()
        _, errors = process.communicate("x\n0\n")
    (modules,) = map(str.split, errors.splitlines())
    assert process.returncode == 0
    assert "scipy" in modules
    assert not {"pymc", "pytensor", "arviz", "arviz_base", "matplotlib"} & set(modules)
