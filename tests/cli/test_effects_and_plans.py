import io
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truepost


@pytest.fixture
def fit(command):
    rng = np.random.default_rng(0)
    frame = pd.DataFrame(
        {"g": [*"abc"] * 8, "x": rng.uniform(0, 4, 24), "y": rng.uniform(5, 9, 24)}
    )
    frame["day"] = pd.date_range("2025-01-01", periods=24)
    truepost.fit("sqrt(y) ~ g", frame).save("root")
    found = truepost.fit("log(y) ~ g * x + day", frame)
    found.save("m")
    return found


def test_a_category_gets_means_and_contrasts_and_a_number_slopes(command, fit):
    flags = ("--by", "x", "--at", "x=1", "--at", "x=2.5", "--scale", "response", "--interval", 0.5)
    found = command("effects", "m", "g", *flags, "--json").json
    asked = {"by": "x", "at": {"x": [1, 2.5]}, "scale": "response", "interval": 0.5}
    assert found["means"] == fit.means("g", **asked).to_dict("records")
    assert found["contrasts"] == fit.contrasts("g", **asked).to_dict("records")
    found = command("effects", "m", "x", "--by", "day", "--at", "day=2025-01-05", "--json").json
    assert found.keys() == {"slopes", "notes"}
    assert found["slopes"][0]["day"] == "2025-01-05"
    assert found["slopes"][0]["mean"] == pytest.approx(fit.slopes("x")["mean"][0])


def test_contrasts_take_a_control_weights_and_more_terms(command, fit):
    for flags, asked in [
        (("--against", "b"), fit.contrasts("g", against="b")),
        (("--weights", "up=-1,0,1"), fit.contrasts("g", weights={"up": [-1, 0, 1]})),
        (("x", "--at", "x=1", "--at", "x=2"), fit.contrasts(["g", "x"], at={"x": [1, 2]})),
    ]:
        found = command("effects", "m", "g", *flags, "--json").json
        assert found["contrasts"] == asked.to_dict("records")


def test_summary_gives_the_estimates_and_the_terms(command, fit):
    found = command("summary", "m", "--interval", 0.5, "--json").json
    table = pd.DataFrame(found["summary"]).set_index("name")
    assert dict(table["upper"]) == pytest.approx(dict(fit.summary(0.5)["upper"]))
    assert [row["term"] for row in found["terms"]] == ["g", "x", "day", "g:x"]
    printed = command("summary", "m", "--interval", 0.5).out
    assert all(text in printed for text in ("25%", "noise sd", "tail_probability"))


def test_the_printed_tables_state_the_convention_and_the_flags(command, fit):
    result = command("effects", "m", "g", "--at", "x=99")
    assert result.status == 0
    for text in ("a - b", "equal weights", "unless --at", "x lies outside", "scale of log(y)"):
        assert text in result.out


def test_contrasts_that_cannot_be_undone_stay_on_the_models_scale(command, fit):
    result = command("effects", "root", "g", "--scale", "response", "--json")
    assert "median" in result.json["means"][0]
    assert "mean" in result.json["contrasts"][0]
    assert "on the model's scale" in result.err


def test_predictions_can_be_on_the_response_scale(command, fit):
    Path("new.csv").write_text("g,x,day\na,1,2025-01-03\nb,,2025-01-03\n")
    found = pd.read_csv(
        io.StringIO(command("predict", "m", "new.csv", "--scale", "response").out),
        parse_dates=["day"],
    )
    assert list(found)[3:] == ["median", "lower", "upper", "extrapolating"]
    assert found["upper"][0] == pytest.approx(np.exp(fit.predict(found).interval()[1][0]))
    assert found.iloc[1, 3:].isna().all()


def test_a_plan_copies_the_chosen_rows_as_they_were(command, three_rows):
    fit = truepost.fit("y ~ x", three_rows, prior_precision=0, noise_sd=1)
    fit.save("m")
    Path("c.csv").write_text('id,x,remark\n007,-1,"two\nlines, ""quoted"""\n008,0,\n009,1,=1+1\n')
    result = command("plan", "m", "c.csv", "--rows", 3, "--out", "next.csv")
    found = pd.read_csv("next.csv", dtype={"id": str})
    assert list(found["id"]) == ["007", "009", "007"]
    assert list(found["remark"][:2]) == ['two\nlines, "quoted"', "'=1+1"]
    expected = fit.plan({"x": [-1, 0, 1]}, 3)["variance_removed"]
    assert list(found["variance_removed"]) == pytest.approx(list(expected))
    assert "expected to leave" in result.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("effects", "m", "h"), "not a predictor"),
        (("effects", "m", "g", "--at", "x"), "COLUMN=VALUE"),
        (("effects", "m", "g", "--at", "x=1,5"), "finite number"),
        (("effects", "m", "g", "--weights", "up=a,b,c"), "numbers between commas"),
        (("plan", "m", "c.csv", "--rows", 0), "from 1 to"),
        (("plan", "m", "c.csv", "--rows", 1), "line 3 has a missing predictor"),
        (("plan", "m", "c.csv", "--rows", 1, "--out", "next.xlsx"), "writes CSV"),
    ],
)
def test_bad_input_is_refused(command, fit, arguments, message):
    Path("c.csv").write_text("g,x,day\na,1,2025-01-03\nb,,2025-01-03\n")
    result = command(*arguments)
    assert (result.status, result.out) == (2, "")
    assert message in result.err
