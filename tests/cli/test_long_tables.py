"""A table that is read in blocks gives the results, notes and errors of one that is held."""

import gzip
import io
import signal
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import truepost
from truepost.cli import tables
from truepost.regression import summarised
from truepost.tables import cells, files, passes, streams, writing
from truepost.tables.formats import delimited, margins
from truepost.tables.options import TableOptions

ROWS = 900
QUICK = ("--no-mcmc", "--no-report", "--json")


@contextmanager
def in_small_blocks():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(files, "SHORT", 0)
        patch.setattr(delimited, "_LONGEST_BLOCK", 1500)
        patch.setattr(cells, "_BLOCK_CELLS", 0)
        patch.setattr(cells, "_BLOCK_ROWS", 250)
        patch.setattr(margins, "_HELD_BACK", 100)
        patch.setattr(passes, "MOST_ROWS", 50)
        yield


def table(**last):
    """Columns of text. `last` replaces cells in the last row but ten."""
    rng = np.random.default_rng(0)
    x, g = rng.integers(1, 99, ROWS), rng.choice(["b", "c"], ROWS)
    y = np.round(20 + x / 9 + (g == "c") + rng.normal(size=ROWS), 2)
    frame = pd.DataFrame({"g": g, "x": x, "y": y}).astype(str)
    for name, value in last.items():
        frame.loc[ROWS - 10, name] = value
    return frame


def text(frame=None, sep=",", **last):
    return (table(**last) if frame is None else frame).to_csv(index=False, sep=sep)


def dated(late):
    days = [f"0{1 + i % 9}/0{1 + i % 7}/2024" for i in range(ROWS)]
    return text(table().assign(x=[*days[:-5], late, *days[-4:]]))


def totals(label):
    return text() + f"{label},{table().x.astype(int).sum()},{table().y.astype(float).sum():.1f}\n"


def parquet(frame):
    return frame.to_parquet(row_group_size=400)


def typed(**last):
    return table(**last).astype({"x": float, "y": float})


def without_progress(err):
    return [line for line in err.splitlines() if not line.endswith("...")]


def assert_same_fit(found, expected):
    assert found.keys() == expected.keys()
    for key in ("rows", "dropped_rows", "warnings"):
        assert found[key] == expected[key]
    assert list(found["coefficients"]) == list(expected["coefficients"])
    for name, moments in expected["coefficients"].items():
        assert found["coefficients"][name] == pytest.approx(moments, rel=1e-10)
    for key in ("noise_sd", "log_evidence"):
        assert found[key] == pytest.approx(expected[key], rel=1e-10)


LATE = {
    "category": (text(g="a"), "3 levels"),
    "category in a dropped row": (text(g="a", y=""), "Dropped 1 of 900"),
    "decimal point": (text(x="2.5"), ""),
    "decimal comma": (text(sep=";", x="2,5"), "decimal commas"),
    "doubtful mark": (text(table(x="2.500").assign(y=range(ROWS)), sep=";"), "line 892"),
    "thousands": (text(x="1,200.5"), "thousands"),
    "missing word": (text(x="n/a"), "read as missing"),
    "word among numbers": (text(x="2o"), "'2o' at line 892"),
    "many words": (text().replace(",7,", ",seven,"), "(nor are"),
    "infinity": (text(x="inf"), "inf at line 892"),
    "Windows-1252": (text(g="Köln").encode("cp1252"), "cp1252"),
    "broken UTF-8": ((text(g="ö") + "ö").encode()[:-1], "Line 902 is not valid"),
    "quoted newlines": (text(table(x="?").assign(note="a\n" * 9)), "read as missing"),
    "error below quoted newlines": (text(table(x="2o").assign(note="a\nb")), "line 1782"),
    "ragged row": (text() + "b,1,2,3\n", "Line 902 has 4 fields"),
    "day first": (dated("25/03/2024"), "day first"),
    "month first": (dated("03/25/2024"), "month first"),
    "no date order": (dated("03/04/2024"), "--date-order"),
    "no such day": (dated("2024-02-31").replace("01/01/", "13/01/"), "line 897"),
    "Namibia": (text(table(g="NA").replace({"b": "DE", "c": "FR"})), "two-letter codes"),
    "booleans, then a word": (text(table(g="a").replace({"b": "true", "c": "false"})), "3 levels"),
    "titles, units and notes": (
        "Title\n\n" + text().replace("\n", "\n,cm,kg\n", 1) + "\nSource: a lab\n",
        "holds units",
    ),
    "empty rows": (text().replace("\nb,7,", "\n,,\nb,7,") + ",,\n", "empty rows"),
    "totals": (totals("Total"), "skipped the totals"),
    "totals with no label": (totals("b"), "looks like totals"),
    "a label with no totals": (text() + "Total,3,4\n", "looks like totals"),
    "trailing commas": (text().replace("\n", ",\n"), ""),
    "no complete row": (text(table().assign(x="")), "most often in x"),
    "gzip": (gzip.compress(text(g="a").encode()), "3 levels"),
    "Parquet": (parquet(typed(g="a", x="nan")), "Dropped 1 of 900"),
    "Parquet of text": (parquet(table(x="2o")), "'2o' at row 891"),
    "Parquet categorical": (
        parquet(typed(g="a").astype({"g": pd.CategoricalDtype(["c", "unused", "a", "b"])})),
        "",
    ),
}


@pytest.mark.parametrize("case", LATE)
def test_what_is_first_seen_late_is_treated_as_in_a_short_table(tmp_path, capsys, case):
    contents, told = LATE[case]
    path = tmp_path / "data"
    path.write_bytes(contents.encode() if isinstance(contents, str) else contents)

    def outcome():
        fit = None
        try:
            with tables.open_for_formulas([path], ["y ~ x + g"], TableOptions()) as parts:
                fit = truepost.fit("y ~ x + g", parts, noise_sd=1, prior_sd=10)
            said = list(fit.warnings)
        except ValueError as error:
            said = [str(error)]
        return fit, without_progress(capsys.readouterr().err) + said

    held, expected = outcome()
    with in_small_blocks():
        streamed, said = outcome()
    assert told in " ".join(said)
    assert said == expected
    if held:
        assert (held.has_every_row, streamed.has_every_row) == (True, False)
        assert streamed.features == held.features
        assert streamed.posterior.mean == pytest.approx(held.posterior.mean, rel=1e-10)
        assert streamed.log_evidence == pytest.approx(held.log_evidence, rel=1e-10)


@pytest.mark.parametrize("encoding", ["utf-8", "cp1252"])
@pytest.mark.parametrize("streamed", [False, True])
def test_an_accent_at_the_end_of_a_long_file_is_right_or_refused(
    command, monkeypatch, encoding, streamed
):
    Path("data").write_bytes(("g,y\n" + "Bonn,1\nUlm,2\n" * 30_000 + "Köln,3\n").encode(encoding))
    if streamed:  # The accent then lies past the bytes that tell the encoding.
        monkeypatch.setattr(files, "SHORT", 0)
        monkeypatch.setattr(streams, "_DETECTED_BYTES", 300_000)
    arguments = ("fit", "data", "y ~ 0 + g", "--noise-sd", 1, *QUICK)
    outcome = command(*arguments)
    if streamed and encoding == "cp1252":
        assert outcome.status == 2
        assert "Line 60002 is not valid utf-8" in outcome.err
        assert "--encoding" in outcome.err
        outcome = command(*arguments, "--encoding", encoding)
    assert "g[Köln]" in outcome.json["coefficients"]


def test_a_short_file_with_a_wide_design_keeps_only_a_sample(command, monkeypatch):
    monkeypatch.setattr(summarised, "HELD_DESIGN", 5)
    monkeypatch.setattr(passes, "MOST_VALUES", 4)
    with tables.open_for_formulas([Path("three.csv")], ["y ~ x"], TableOptions()) as parts:
        fit = truepost.fit("y ~ x", parts, noise_sd=1, prior_sd=1)
    assert len(fit.rows) == 2
    assert fit.posterior.mean == pytest.approx([3 / 2, 5 / 3])


def test_gaps_in_a_single_column_are_missing_values_except_at_its_end(command):
    Path("data").write_text("y\n" + "1\n\n2\n" * 2000 + "\n" * 4000)
    with in_small_blocks():
        outcome = command("fit", "data", "y ~ 1", *QUICK)
    assert (outcome.json["rows"], outcome.json["dropped_rows"]) == (4000, 2000)
    assert "skipped 4,000 empty rows" in outcome.err


def test_standard_input_is_read_as_often_as_the_formula_needs(command, monkeypatch):
    Path("data").write_text(text())
    arguments = ("y ~ bs(x, df=5) + g", *QUICK)
    held = command("fit", "data", *arguments).json
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(text().encode())))
    with in_small_blocks():
        streamed = command("fit", "-", *arguments).json
    assert_same_fit(streamed, held)


@pytest.fixture
def fitted(command):
    Path("data.csv").write_text(text())
    return command("fit", "data.csv", "y ~ x + g", *QUICK, "--out", "fit")


def test_a_long_update_equals_a_short_one_and_refuses_a_late_level(command, fitted):
    held = command("update", "fit", "data.csv", "--out", "held", "--json")
    Path("new.csv").write_text(text(g="a"))
    with in_small_blocks():
        streamed = command("update", "fit", "data.csv", "--out", "streamed", "--json")
        refused = command("update", "fit", "new.csv", "--out", "refused")
    assert_same_fit(streamed.json, held.json)
    assert "unseen level 'a' at line 892" in refused.err
    assert not Path("refused").exists()


def test_long_predictions_equal_short_ones_with_the_same_counts(command, fitted):
    frame = table(x="150,5").assign(other=["1"] * (ROWS - 1) + ["0,5"])
    frame.loc[::100, "x"] = ""
    Path("new.csv").write_text(text(frame, sep=";"))
    held = command("predict", "fit", "new.csv")
    with in_small_blocks():
        streamed = command("predict", "fit", "new.csv")
    assert "9 of 900 rows have a missing predictor" in streamed.err
    assert "1 of 900 rows extrapolate beyond the fitted rows (the first is line 892)" in held.err
    assert without_progress(streamed.err) == held.err.splitlines()
    found, expected = (pd.read_csv(io.StringIO(each.out)) for each in (streamed, held))
    pd.testing.assert_frame_equal(found, expected, rtol=1e-10)
    assert found["other"].iloc[-1] == 0.5


def test_a_late_error_in_predict_leaves_the_earlier_file(command, fitted):
    Path("new.csv").write_text(text(g="a"))
    Path("out").mkdir()
    Path("out/p.csv").write_text("earlier")
    with in_small_blocks():
        assert command("predict", "fit", "new.csv", "--out", "out/p.csv").status == 2
    assert [path.read_text() for path in Path("out").iterdir()] == ["earlier"]


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM])
def test_an_interruption_leaves_nothing_behind(command, fitted, monkeypatch, stop):
    begun = []

    def interrupted(*_):
        begun.extend(Path("out").iterdir())
        signal.raise_signal(stop)

    monkeypatch.setattr(writing, "write_rows", interrupted)
    earlier = signal.signal(stop, signal.SIG_DFL)  # A background job ignores SIGINT.
    try:
        outcome = command("predict", "fit", "data.csv", "--out", "out/p.csv")
    finally:
        signal.signal(stop, earlier)
    assert outcome.status == 128 + stop
    assert begun
    assert not list(Path("out").iterdir())


@pytest.fixture
def folder(fitted):
    """The same table in files that differ in column order, format and length."""
    Path("parts").mkdir()
    Path("parts/part.1.csv").write_text(text(table()[:300]))
    Path("parts/part.2.csv").write_text("Title\n" + text(table()[300:600][["y", "g", "x"]]))
    Path("parts/part.3.csv").write_text("g,x,y\n")
    Path("parts/part.10.parquet").write_bytes(parquet(typed()[600:]))
    Path("parts/_SUCCESS").touch()
    return [*sorted(Path("parts").glob("part.?.csv")), Path("parts/part.10.parquet")]


def test_a_folder_a_pattern_and_a_list_of_files_are_one_table(command, fitted, folder):
    for data in (["parts"], ["parts/part.*"], folder):
        assert_same_fit(command("fit", *data, "y ~ x + g", *QUICK).json, fitted.json)
    with in_small_blocks():
        assert_same_fit(command("fit", "parts", "y ~ x + g", *QUICK).json, fitted.json)
    assert command("compare", *folder, "y ~ x", "y ~ g", "--json").json["rows"] == ROWS
    found, expected = (command("predict", "fit", data).out for data in ("parts", "data.csv"))
    pd.testing.assert_frame_equal(*(pd.read_csv(io.StringIO(each)) for each in (found, expected)))


def test_predictions_are_not_written_among_the_data(command, fitted, folder):
    outcome = command("predict", "fit", "parts", "--out", "parts/predicted.csv")
    assert outcome.status == 2
    assert "read it as more rows" in outcome.err
    assert not Path("parts/predicted.csv").exists()


def test_columns_in_the_names_of_folders_are_read_and_an_index_is_not(command, fitted):
    typed().rename_axis("__null_dask_index__").to_parquet("set", partition_cols=["g"], index=True)
    found = command("fit", "set", "y ~ .", *QUICK).json
    assert_same_fit(found, fitted.json)


def test_one_file_settles_the_date_order_of_another(command):
    Path("a.csv").write_text("x,y\n01/02/2024,1\n01/03/2024,3\n")
    Path("b.csv").write_text("x,y\n01/13/2024,2\n")
    assert "a.csv and 1 more: 'x': dates" in command("fit", "?.csv", "y ~ x", *QUICK).err
    low, high = truepost.load("truepost-out").state.ranges["x"]
    assert high - low == 11


@pytest.mark.parametrize(
    ("second", "formula", "message"),
    [
        ("x,y\n1,2\n2o,3\n", "y ~ x", "Column 'x' has '2o' at line 3 of b.csv"),
        ("x,y\n1,2\n0,3\n", "y ~ log(x)", "line 3 of b.csv"),
        ("x,z\n1,2\n", "y ~ x", "b.csv: The table has no column 'y'"),
        ("x,y,z\n1,2,3\n", "y ~ .", "b.csv: This file and the first differ in the column 'z'"),
        ("x;y\n1;2\n", "y ~ x", "separates its fields"),
        ("x,y\n1,2,3\n", "y ~ x", "b.csv: Line 2 has 3 fields"),
    ],
)
def test_an_error_among_several_files_names_the_file(command, second, formula, message):
    Path("a.csv").write_text("x,y\n1,2\n2,3\n3,5\n")
    Path("b.csv").write_text(second)
    outcome = command("fit", "a.csv", "b.csv", formula, *QUICK)
    assert outcome.status == 2
    assert message in outcome.err


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["three.csv"], "Missing argument 'FORMULA'"),
        (["three.csv", "y", "~", "x"], "one formula in quotes"),
        (["three.csv", "./three.csv", "y ~ x"], "named twice"),
        (["*.tsv", "y ~ x"], "No file matches"),
        (["three.csv", "y ~ x", "--plain", "--scheduler", "x"], "cannot go with --scheduler"),
    ],
)
def test_arguments_that_name_no_table_are_refused(command, arguments, message):
    assert message in command("fit", *arguments).err


def test_what_needs_every_row_is_refused_past_its_limit(command, monkeypatch):
    monkeypatch.setattr(tables, "MAX_HELD_ROWS", 2)
    assert "--plain needs every row" in command("fit", "three.csv", "y ~ x", "--plain").err
    assert "limit of 2 rows" in command("compare", "three.csv", "y ~ x", "y ~ 1").err


def test_a_file_that_changes_between_passes_is_refused(command):
    Path("data.csv").write_text(text())
    opened = tables.open_for_formulas([Path("data.csv")], ["y ~ x"], TableOptions())
    with in_small_blocks(), opened as parts:
        Path("data.csv").write_text(text(x="1000"))
        with pytest.raises(ValueError, match="changed while it was being read"):
            truepost.fit("y ~ x", parts)
