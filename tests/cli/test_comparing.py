import numpy as np

from tests import textbook


def test_compare_prints_a_ranking_and_says_how_clear_it_is(command):
    frame = textbook.random_table(0, 60, 1, noise=0.1)[0].assign(junk=np.cos(np.arange(60)))
    frame.to_csv("data.csv", index=False)
    clear = command("compare", "data.csv", "y ~ junk", "y ~ x0")
    assert "y ~ x0 predicts best, by more than two standard errors" in clear.out
    close = command("compare", "data.csv", "y ~ x0", "y ~ I(2 * x0)")
    assert "within two standard errors" in close.out


def test_compare_gives_json_with_nulls_where_there_is_no_evidence(command):
    options = ("--prior-precision", 0, "--noise-sd", 1, "--json")
    result = command("compare", "three.csv", "y ~ 1", "y ~ x", *options).json
    assert [model["formula"] for model in result["models"]] == ["y ~ x", "y ~ 1"]
    assert result["models"][0]["log_evidence"] is None
    assert result["rows"] == 3


def test_compare_leaves_out_the_groups_of_a_column_that_no_formula_reads(command):
    options = ("--prior-sd", 1, "--noise-sd", 1, "--leave-out", "w", "--json")
    result = command("compare", "three.csv", "y ~ 1", "y ~ x", *options).json
    assert (result["leave_out"], result["groups"]) == ("w", 2)
