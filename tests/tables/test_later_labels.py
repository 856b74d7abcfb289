"""An id or a level stays the same one after a trip through pandas, a spreadsheet or `plan`."""

from pathlib import Path

import pandas as pd
import pytest

import truepost

GROUPS = "y ~ (1 | g)"


def table(a, b, c):
    return f"g,y / {a},0 / {a},2 / {b},3 / {b},5 / {c},8 / {c},10"


def ids(shell):
    return shell.saved.group_effects("g")["level"].tolist()


@pytest.mark.parametrize(
    ("first", "later"),
    [
        (["1", "2", "3"], ["1.0", "2.0"]),
        (["1.0", "2.0", "3.0"], ["1", "2.00"]),
        (["+ve", "=x", "@ann"], ["'+ve", "'=x"]),
        (["2025-01-01", "2025-01-02", "x"], ["2025-01-01 00:00:00", "2025-01-02T00:00"]),
    ],
)
def test_a_rewritten_id_is_the_same_group(shell, first, later):
    shell.fit(table(*first), GROUPS)
    assert shell.means(" / ".join(["g", *later])) == shell.means(" / ".join(["g", *first[:2]]))
    assert shell.update(f"g,y / {later[0]},1 / {later[1]},4 / ,3").status == 0
    assert ids(shell) == first
    assert shell.saved.state.summary.rows == 8


@pytest.mark.parametrize("formula", [GROUPS, "y ~ C(g)"])
def test_two_files_may_spell_one_label_differently(shell, formula):
    Path("both").mkdir()
    Path("both/a.csv").write_text("g,y\n1,0\n@x,3\n3+,8\n")
    Path("both/b.csv").write_text("g,y\n1.0,2\n'@x,5\n3+,10\n")
    assert shell.weights(Path("both"), formula) == pytest.approx(
        shell.weights(table(1, "@x", "3+"), formula)
    )


@pytest.mark.parametrize("formula", ["y ~ (1 | `@g`)", "y ~ `@g`"])
def test_the_file_that_plan_wrote_updates_the_same_labels(shell, formula):
    shell.fit("@" + table("@ann", "+ve", "-ve"), formula)
    assert shell.run("plan", "m", "table.csv", "--rows", 3, "--out", "next.csv").status == 0
    assert "'@ann" in Path("next.csv").read_text()
    plain = pd.read_csv("next.csv").rename(columns={"'@g": "@g"})
    expected = shell.saved.update(plain.assign(**{"@g": plain["@g"].str.lstrip("'")}))
    in_python = shell.saved.update(pd.read_csv("next.csv"))
    assert shell.update(Path("next.csv")).status == 0
    for found in (in_python, shell.saved):
        assert found.log_evidence == pytest.approx(expected.log_evidence)


def test_a_level_of_text_may_come_back_as_a_float(shell):
    shell.fit(table(1, 2, "3+"), "y ~ C(g)")
    assert shell.means("g / 1.0 / 2.0") == pytest.approx([1, 4])


def test_a_fit_whose_levels_have_guards_still_reads_them(shell):
    frame = {"g": ["'@a", "'@b"], "y": [1, 2]}
    truepost.fit("y ~ g", frame, prior_precision=0, noise_sd=1).save("m")
    assert shell.means("g / '@a / @b") == pytest.approx([1, 2])


@pytest.mark.parametrize(("fitted", "later"), [("007", "7"), ("1.10", "1.1"), ("Ann", "ann")])
def test_a_new_id_that_may_be_a_fitted_one_is_refused(shell, fitted, later):
    shell.fit(table(fitted, "b", "c"), GROUPS)
    for outcome in (shell.update(f"g,y / {later},1"), shell.predict(f"g / {later}")):
        assert outcome.status == 2
        assert all(repr(label) in outcome.err for label in (fitted, later))


def test_where_the_fit_tells_such_ids_apart_a_new_one_is_new(shell):
    shell.fit(table("1.1", "1.10", "1.2"), GROUPS)
    assert shell.update("g,y / 1.20,1").status == 0
    assert len(ids(shell)) == 4


def test_levels_that_are_one_number_must_be_listed(shell):
    versions = table("1.1", "1.10", "2")
    assert "both '1.1' and '1.10'" in shell.fit(versions, "y ~ C(g)").err
    listed = "y ~ 0 + C(g, levels=['1.1', '1.10', '2'])"
    assert shell.weights(versions, listed) == pytest.approx([1, 4, 9])
