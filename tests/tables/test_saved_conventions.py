"""A column is read in one way, from one table to the next."""

import json
from pathlib import Path

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest

import truepost

COMMAS = "x;y / 0;0,1 / 950;1,9 / 1.200;2,45 / 2.400;4,75 / 3.100;6,25"
LINE = np.polyfit([0, 950, 1200, 2400, 3100], [0.1, 1.9, 2.45, 4.75, 6.25], 1)


@pytest.mark.parametrize(
    ("later", "x"),
    [
        ("x / 1.500 / 2.000", [1500, 2000]),
        ("x;g / 1.500;a / 2.000;b", [1500, 2000]),
        ("x;g / 1,500;a / 2,000;b", [1.5, 2]),
        ("x / 1.5 / 2.125", [1.5, 2.125]),
        ("x,z / 1.500,0.5 / 2.000,0.25", [1.5, 2]),
    ],
)
def test_the_fits_decimal_mark_settles_what_a_later_table_leaves_in_doubt(shell, later, x):
    shell.fit(COMMAS)
    assert shell.means(later) == pytest.approx(np.polyval(LINE, x))


def test_a_column_of_whole_numbers_takes_the_mark_of_its_table(shell):
    shell.fit("x;y / 0;0,5 / 1;1,5 / 2;2,5")
    assert shell.means("x / 1.500") == pytest.approx([1500.5])


@pytest.mark.parametrize(
    ("first", "later", "mark", "x"),
    [
        ("x;y / 0,5;0,5 / 2;2", "x,g / 1.500,a", ".", 1.5),
        ("x,y / 0.5,0.5 / 2,2", "x;g / 1,500;a", ",", 1.5),
    ],
)
def test_a_delimiter_that_speaks_against_the_fits_mark_is_a_conflict(shell, first, later, mark, x):
    shell.fit(first)
    outcome = shell.predict(later)
    assert outcome.status == 2
    assert "the fit's table had the decimal mark" in outcome.err
    assert shell.means(later, "--decimal", mark) == pytest.approx([x])


def test_an_update_reads_by_the_fits_conventions_and_keeps_them(shell):
    shell.fit(COMMAS)
    assert shell.update("x;y / 4.000;8").status == 0
    assert shell.update("x,y / 0.5,0.1").status == 0
    assert shell.saved.state.ranges["x"] == (0, 4000)
    assert shell.means("x / 1.500") == shell.means("x / 1500")


@pytest.mark.parametrize(
    ("first", "later", "named"),
    [
        (" cm", " m", ["'cm'", "'m'"]),
        ("%", "", ["'%'", "no unit"]),
        ("", "%", ["'%'", "no unit"]),
    ],
)
def test_another_unit_is_refused_and_both_are_named(shell, first, later, named):
    shell.fit(f"x,y / 120{first},1 / 150{first},2 / 180{first},3")
    for outcome in (shell.update(f"x,y / 1.6{later},2"), shell.predict(f"x / 1.6{later}")):
        assert outcome.status == 2
        assert all(words in outcome.err for words in named)


def test_a_bare_number_is_said_to_be_in_the_fits_unit(shell):
    shell.fit("x,y / 120 cm,1 / 150 cm,2 / 180 cm,3")
    assert shell.means("x / 165") == pytest.approx([2.5])
    assert "taken to be in 'cm'" in shell.predict("x / 165").err


def test_a_unit_that_first_comes_in_an_update_is_kept(shell):
    shell.fit("x,y / 120,1 / 150,2")
    assert shell.update("x,y / 180 cm,3").status == 0
    assert shell.update("x,y / 2 m,4").status == 2


def test_the_fits_order_of_day_and_month_holds_unless_a_table_shows_another(shell):
    shell.fit("x,y / 30/01/2025,0 / 31/01/2025,1")
    assert shell.means("x / 01/02/2025") == pytest.approx([2])
    assert shell.means("x / 02/01/2025 / 02/13/2025") == pytest.approx([2, 14])


def test_the_fits_code_for_missing_holds_beside_the_usual_ones(shell):
    shell.fit("x,y / 0,1 / 1,3 / -999,4", "y ~ x", "--missing", "-999")
    assert shell.means("x / -999 / NA / 2") == pytest.approx([np.nan, np.nan, 5], nan_ok=True)
    pd.DataFrame({"x": [2, 3], "y": [5, -999]}).to_parquet("more.parquet")
    shell.update(Path("more.parquet"))
    assert shell.saved.posterior.mean == pytest.approx([1, 2])


def test_a_later_option_still_replaces_the_usual_spellings(shell):
    shell.fit("x,y / EU,1 / US,3")
    assert "unseen level 'NA'" in shell.predict("x / NA", "--missing", "").err


def test_only_a_fit_from_files_has_conventions(shell):
    shell.fit(COMMAS)
    assert "conventions" in json.loads(Path("m/model.json").read_text())
    truepost.fit("y ~ x", {"x": [0, 1], "y": [0, 1]}, prior_precision=0, noise_sd=1).save("m")
    assert "conventions" not in json.loads(Path("m/model.json").read_text())
    assert shell.means("x / 1.500") == pytest.approx([1.5])


@pytest.mark.parametrize(
    ("words", "numbers", "status"),
    [
        (list("ABCDE") * 80, [1, 2, 3, 1] * 50, 0),
        ([f"w{i}" for i in range(120)] * 3, range(150), 2),
        ([f"w{i}" for i in range(120)] * 3, [f"{i} cm" for i in range(150)], 2),
    ],
)
def test_the_kind_depends_on_neither_order_nor_files(shell, words, numbers, status):
    for order, parts in enumerate([(words, numbers), (numbers, words), ([*numbers, *words],)]):
        (folder := Path(f"order{order}")).mkdir()
        for i, part in enumerate(parts):
            pd.DataFrame({"x": part, "y": range(len(part))}).to_csv(folder / f"{i}.csv")
        assert shell.fit(folder).status == status


def test_python_integers_never_become_a_category_in_dask():
    frame = pd.DataFrame({"x": pd.Series([0, 1, 2, 3], dtype=object), "y": [1, 2, 4, 9]})
    assert len(truepost.fit("y ~ x", frame).features.names) == 2
    with pytest.raises(ValueError, match="whole numbers as text, which Dask"):
        truepost.fit("y ~ x", dd.from_pandas(frame, 2))
    assert len(truepost.fit("y ~ x", dd.from_pandas(frame, 2).astype(int)).features.names) == 2


@pytest.mark.parametrize("other", ["north.", "ｎｏｒｔｈ", "North", "nor-th"])
def test_levels_that_are_nearly_alike_are_reported(shell, other):
    assert "count as different levels" in shell.fit(f"x,y / north,1 / {other},2 / south,3").err


def test_signs_make_levels_differ_in_earnest(shell):
    assert "different levels" not in shell.fit("x,y / A+,1 / A-,2 / A,3").err


def test_a_file_of_one_column_has_no_delimiter_to_differ_in(shell):
    shell.fit("x,y / 0,0 / 1,2")
    Path("new").mkdir()
    Path("new/a.csv").write_text("x\n1\n")
    Path("new/b.csv").write_text("x\n1,5\n")
    assert shell.means(Path("new")) == pytest.approx([2, 3])


def test_copied_columns_are_paired_by_name_across_files(shell):
    shell.fit("x,y / 0,0 / 1,2")
    Path("new").mkdir()
    Path("new/a.csv").write_text("x,k,K,note\n1,a,b,c\n")
    Path("new/b.csv").write_text("NOTE,K,k,X\nf,e,d,2\n")
    copied = [line.split(",")[:4] for line in shell.predict(Path("new")).out.splitlines()]
    assert copied == [["x", "k", "K", "note"], [*"1abc"], [*"2def"]]
    Path("new/b.csv").write_text("x,k,K\n2,d,e\n")
    assert "differ in the column 'note'" in shell.predict(Path("new")).err
