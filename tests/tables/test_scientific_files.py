"""Comments, rules and rows of units, and numbers that may mean missing."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from truepost.tables.codes import likely_codes

ROWS = "0,1 / 1,3 / 2,5"
SPACED = ROWS.replace(",", " ")


@pytest.mark.parametrize(
    "table",
    [
        f"# x,y / {ROWS}",
        f"#x,y / {ROWS}",
        f"#x y / {SPACED}",
        f"## notes / # x y / # m K / {SPACED} / # the end",
        f"# y against x as measured / x y / {SPACED}",
        "x,y / 0,1 / # after lunch / 1,3 / 2,5",
        f"x,y / (mean),(max) / [m],[K] / -----,----- / {ROWS}",
        f"x,y / ---,--- / [m],[K] / {ROWS} / ---,---",
        f"======= / x y / ------- / {SPACED} / =======",
        "#,x,y / 1,0,1 / 2,1,3 / 3,2,5",
        "x,y,id / 0,1,#1 / 1,3,#2 / 2,5,# 3",
    ],
)
def test_what_surrounds_the_numbers_changes_nothing(shell, table):
    assert shell.weights(table) == pytest.approx([1, 2])


@pytest.mark.parametrize("delimiter", [" ", ",", "\t", ";"])
def test_a_file_of_numpy_is_read(shell, delimiter):
    header = "notes\n" + delimiter.join("xy")
    np.savetxt("a.txt", [[0, 1], [1, 3], [2, 5]], delimiter=delimiter, header=header, footer="end")
    assert shell.weights(Path("a.txt"), "y ~ .") == pytest.approx([1, 2])
    assert shell.means(Path("a.txt")) == pytest.approx([1, 3, 5])


def test_a_name_may_start_with_a_hash(shell):
    assert shell.weights(f"# of eggs,y / {ROWS}", "y ~ `# of eggs`") == pytest.approx([1, 2])


def test_a_comment_with_too_few_names_is_refused(shell):
    rows = "1958 3 315.7 0.2 / 1958 4 317.4 0.3 / 1959 5 317.5 0.1"
    outcome = shell.fit(f"# notes / # date level spread / {rows}", "level ~ date")
    assert outcome.status == 2
    assert "comment at line 2 gives 3 names for 4 columns" in outcome.err


@pytest.mark.parametrize("code", [-9.99, -200, -999, 9999])
def test_a_likely_code_is_fitted_as_given_with_a_warning(shell, code):
    y = np.round(320 + np.random.default_rng(0).normal(size=24), 2)
    y[[3, 10, 17]] = code
    table = " / ".join(["y", *map(str, y)])
    assert f"--missing {code}" in shell.fit(table, "y ~ 1").err
    assert shell.saved.posterior.mean == pytest.approx([y.mean()])
    assert f"--missing {code}" in shell.update(table).err
    assert "exactly" not in shell.fit(table, "y ~ 1", "--missing", code).err


def test_honest_columns_are_seldom_taken_for_codes():
    rng, columns = np.random.default_rng(0), []
    for rows in [8, 30, 300] * 40:
        columns += [
            rng.normal(0, 30, rows).round(),
            rng.lognormal(3, 1, rows).round(),
            rng.standard_t(2, rows).round(),
            rng.poisson(5, rows) - 1,
            rng.choice([0, 1, 3, 10, 30, 100, 1000], rows),
            rng.choice([0.99, 1.99, 2.99, 4.99, 7.99, 9.99], rows),
        ]
    assert sum(any(likely_codes(pd.DataFrame({"x": x}))) for x in columns) <= 0.01 * len(columns)
