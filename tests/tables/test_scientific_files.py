"""Comments, rules and rows of units."""

from pathlib import Path

import numpy as np
import pytest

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
    assert "Line 3 has 4 fields, but the header at line 2 has 3" in outcome.err
