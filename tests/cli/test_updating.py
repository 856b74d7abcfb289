from pathlib import Path

import pytest

from tests import textbook

QUICK = ("--no-mcmc", "--no-report", "--json")


def test_an_update_in_place_equals_a_fit_on_all_the_rows_and_removes_what_it_outdates(command):
    frame = textbook.random_table(0, 30, 2)[0].assign(g=list("abc") * 10, w=range(1, 31))
    for name, part in {"all": frame, "first": frame[:12], "rest": frame[12:]}.items():
        part.to_csv(f"{name}.csv", index=False)
    model = ("y ~ x0 + x1 * g", "--weights", "w", *QUICK)
    whole = command("fit", "all.csv", *model).json
    command("fit", "first.csv", *model, "--out", "fit")
    for name in ("report.html", "trace.nc"):
        Path("fit", name).write_text("of the first rows")

    later = command("update", "fit", "rest.csv", "--out", "fit", "--json").json
    for name, expected in whole["coefficients"].items():
        assert later["coefficients"][name] == pytest.approx(expected, rel=1e-8)
    for key in ("rows", "noise_sd", "log_evidence"):
        assert later[key] == pytest.approx(whole[key], rel=1e-8)
    assert later["loo_log_density"] is None
    assert [path.name for path in Path("fit").iterdir()] == ["model.json"]


def test_an_updated_fit_can_be_sampled_and_checked_from_its_summary(command):
    command("fit", "three.csv", "y ~ x", "--prior-sd", 1, "--noise-sd", 1, *QUICK, "--out", "fit")
    outcome = command("update", "fit/model.json", "three.csv", "--out", "later", "--mcmc", "--json")
    assert (outcome.status, outcome.json["verdict"], outcome.json["rows"]) == (0, "agrees", 6)


def test_a_new_category_is_named_and_nothing_is_written(command):
    Path("first.csv").write_text("g,y\na,1\na,3\nb,6\n")
    Path("more.csv").write_text("g,y\nb,5\nzebra,9\n")
    command("fit", "first.csv", "y ~ g", *QUICK, "--out", "fit")
    before = Path("fit/model.json").read_bytes()
    outcome = command("update", "fit", "more.csv", "--out", "fit")
    assert outcome.status == 2
    assert "zebra" in outcome.err
    assert Path("fit/model.json").read_bytes() == before
