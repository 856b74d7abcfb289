import io
from pathlib import Path

import pandas as pd
import pytest

import truepost
from tests.groups import dense

QUICK = ("--no-mcmc", "--no-report")


@pytest.mark.parametrize("ids", [["1.1", "1.10", "1.2"], ["1E2", "10E1"], ["7", "007"]])
def test_ids_in_a_file_are_labels(ids, command):
    rows = (f"{id},{i * i}\n" for i, id in enumerate(3 * ids))
    Path("ids.csv").write_text("g,y\n" + "".join(rows))
    assert command("fit", "ids.csv", "y ~ (1 | g)", "--out", "m", *QUICK).status == 0
    assert set(truepost.load("m").group_effects("g")["level"]) == set(ids)
    predicted = pd.read_csv(io.StringIO(command("predict", "m", "ids.csv").out), dtype={"g": str})
    assert predicted.groupby("g")["mean"].first().nunique() == len(ids)
    assert not predicted["new_group"].any()


def test_fit_update_and_predict_with_groups_and_standard_errors(command):
    frame, formula = dense.table(), "y ~ x + (x | a)"
    frame[frame["a"] > 3].to_csv("first.csv", index=False)
    frame[frame["a"] <= 3].to_csv("second.csv", index=False)
    assert "sd(x|a)" in command("fit", "first.csv", formula, "--se", "w", "--out", "m", *QUICK).out
    assert "not seen" in command("predict", "m", "second.csv").err
    found = command("update", "m", "second.csv", "--out", "m", "--json").json
    whole = truepost.fit(formula, frame, se="w")
    assert list(found["groups"]) == ["sd(1|a)", "sd(x|a)", "corr(1,x|a)"]
    for name, values in found["groups"].items():
        expected = whole.posterior.summary().loc[name, list(values)].to_dict()
        assert values == pytest.approx(expected, abs=1e-3)
    assert (found["method"], found["noise_sd"]) == ("importance sampling", None)

    Path("new.csv").write_text("x\n2\n")
    refused = command("predict", "m", "new.csv")
    assert refused.status == 2
    assert "--new-group" in refused.err
    assert not refused.out
    (row,) = pd.read_csv(
        io.StringIO(command("predict", "m", "new.csv", "--new-group").out)
    ).itertuples()
    assert row.new_group
    assert row.aleatoric_sd == 0
    assert row.sd**2 == pytest.approx(whole.predict({"x": [2], "a": [99]}).variance[0], rel=1e-3)
    ranked = command("compare", "first.csv", "y ~ x", formula, "--se", "w")
    assert ranked.status == 0
    assert "a row, not a group" in ranked.err


def test_a_fit_with_groups_has_a_report(tmp_path):
    fit = truepost.fit("y ~ x + (x | a) + (0 + z | b)", dense.table())
    fit.report(tmp_path / "report.html", fit.sample(seed=1, draws=50, tune=50, chains=2))
    page = (tmp_path / "report.html").read_text()
    assert "typical group" in page
    assert "corr(1,x|a)" in page


@pytest.mark.parametrize(
    ("formula", "flags"),
    [("y ~ x", ["--se", "w"]), ("y ~ x + (1 | a)", []), ("y + x ~ (1 | a)", ["--weights", "w"])],
)
def test_a_noise_formula_goes_with_standard_errors_groups_and_responses(formula, flags, command):
    dense.table().to_csv("table.csv", index=False)
    found = command("fit", "table.csv", formula, "--noise", "~ z", *flags, *QUICK, "--json").json
    for each in found.get("outputs", {"y": found}).values():
        assert list(each["noise_coefficients"]) == ["Intercept", "z"]
        assert list(each["groups"]) == ["sd(1|a)"] * ("|" in formula)
    predicted = pd.read_csv(io.StringIO(command("predict", "truepost-out", "table.csv").out))
    assert (predicted.filter(like="aleatoric_sd") > 0).sum().min() == len(dense.table())
