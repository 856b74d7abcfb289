"""A value that has a type keeps it."""

import datetime
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from pyarrow import parquet

import truepost

FLAT = {"prior_precision": 0, "noise_sd": 1}


def sheet(x, y, merged=()):
    book = openpyxl.Workbook()
    for row in [("x", "y"), *zip(x, y, strict=True)]:
        book.active.append(row)
    for cells in merged:
        book.active.merge_cells(cells)
    book.save("book.xlsx")
    return Path("book.xlsx")


def stored(**columns):
    parquet.write_table(pa.table(columns), "table.parquet")
    return Path("table.parquet")


def test_a_sheets_numbers_stay_as_they_are_beside_text_with_decimal_commas(shell):
    book = sheet([1.125, 2.375, 3.625, "7,5", "8,5"], [1.125, 2.375, 3.625, 7.5, 8.5])
    assert shell.weights(book) == pytest.approx([0, 1], abs=1e-12)
    book = sheet([1.125, -2.375], [0.001, 2.5e-7])
    assert shell.means(book) == pytest.approx([1.125, -2.375])
    assert shell.predict(book).out.splitlines()[1].replace('"', "").startswith("1.125,0.001,")


def test_a_sheets_numbers_say_nothing_of_the_mark_in_its_text(shell):
    assert "--decimal" in shell.fit(sheet([1.5, 2.5, "1,250"], [1, 2, 3])).err


def test_a_sheets_number_among_words_is_the_level_that_it_shows(shell):
    shell.fit(sheet(["a", "b", "c", 1.5], [1, 2, 3, 4]))
    assert shell.saved.features.levels["x"] == ("1.5", "a", "b", "c")


def test_fractions_beside_percentages_are_refused(shell):
    outcome = shell.fit(sheet([0.1, 0.2, "30%", "40%", "50%"], [1, 2, 3, 4, 5]))
    assert outcome.status == 2
    assert "'0.1' at line 2" in outcome.err
    assert "the unit '%'" in outcome.err


def test_a_merged_cell_holds_for_all_its_rows(shell):
    book = sheet(["a", None, "b", None, None], [1, 3, 4, 5, 6], merged=["A2:A3", "A4:A6"])
    assert shell.weights(book) == pytest.approx([2, 3])


@pytest.mark.parametrize(
    ("x", "y", "cause"),
    [
        ([1, 2, 3], [1, 2, "=A4*2"], "'y' has a formula with no stored value at line 4"),
        ([1, 2, "=A3+1"], [1, 2, "=A4*2"], "'x' has a formula with no stored value at line 4"),
        ([datetime.time(h) for h in (8, 9, 10)], [1, 2, 3], "a time of day or a duration"),
        ([datetime.timedelta(hours=h) for h in (8, 30, 50)], [1, 2, 3], "a duration"),
    ],
)
def test_cells_with_no_usable_value_are_refused_by_name(shell, x, y, cause):
    outcome = shell.fit(sheet(x, y))
    assert outcome.status == 2
    assert cause in outcome.err


def test_a_formula_in_an_unused_column_does_no_harm(shell):
    assert shell.weights(sheet(["=1+1"] * 3, [1, 2, 3]), "y ~ 1") == pytest.approx([2])


@pytest.mark.parametrize("shape", [(4,), (4, 1)])
def test_a_masked_value_is_missing(shape):
    y = np.ma.array([1, 3, 100, 7], mask=[0, 0, 1, 0]).reshape(shape)
    with pytest.warns(truepost.FitWarning, match="Dropped 1 of 4"):
        fit = truepost.fit("y ~ x", {"x": [0, 1, 2, 3], "y": y}, **FLAT)
    assert fit.posterior.mean == pytest.approx([1, 2])


def test_a_dictionary_has_the_missing_values_of_plain_text(shell):
    x = pa.array(["b", "", "a", "NA", "b ", None]).dictionary_encode()
    assert shell.weights(stored(x=x, y=[3, 9, 1, 9, 5, 9])) == pytest.approx([1, 3])
    assert shell.saved.state.dropped_rows == 3


def test_a_stored_categorical_keeps_its_order_and_stays_a_category(shell):
    x = pd.Categorical(["1.5", "2.5", "NA"], categories=["2.5", "NA", "1.5"])
    pd.DataFrame({"x": x, "y": [1, 2, 3]}).to_parquet("table.parquet")
    shell.fit(Path("table.parquet"))
    assert shell.saved.features.levels["x"] == ("2.5", "1.5")


def test_a_named_range_index_is_a_column(shell):
    pd.DataFrame({"y": [5, 9, 13]}, pd.RangeIndex(2, 8, 2, name="x")).to_parquet("table.parquet")
    assert shell.weights(Path("table.parquet")) == pytest.approx([1, 2])


IDS = {"x": [2**53, 2**53 + 1, None], "y": [1, 2, 3]}


@pytest.mark.parametrize("options", [(), ("--missing", "-999")])
def test_long_ids_stay_apart_beside_a_null(shell, options):
    shell.fit(stored(**IDS), "y ~ C(x)", *options)
    assert shell.saved.features.levels["x"] == (2**53, 2**53 + 1)


@pytest.mark.parametrize("container", [pa.table, pl.DataFrame])
def test_long_ids_stay_apart_in_memory(container):
    with pytest.warns(truepost.FitWarning, match="Dropped 1 of 3"):
        fit = truepost.fit("y ~ C(x)", container(IDS), **FLAT)
    assert fit.features.levels["x"] == (2**53, 2**53 + 1)


def test_a_code_for_missing_is_found_in_single_precision(shell):
    table = stored(x=[0, 1, 2], y=pa.array([1, 3, -9.99], pa.float32()))
    assert shell.weights(table, "y ~ x", "--missing", "-9.99") == pytest.approx([1, 2])


def test_pandas_may_hold_an_arrow_dictionary():
    table = pa.table({"x": pa.array(["b", "a", "b"]).dictionary_encode(), "y": [3, 1, 5]})
    fit = truepost.fit("y ~ x", table.to_pandas(types_mapper=pd.ArrowDtype), **FLAT)
    assert fit.posterior.mean == pytest.approx([1, 3])


def test_a_polars_type_that_arrow_lacks_is_read():
    table = pl.DataFrame({"x": [0, 1], "y": [1, 3], "id": pl.Series([1, 2**100], dtype=pl.Int128)})
    assert truepost.fit("y ~ x", table, **FLAT).posterior.mean == pytest.approx([1, 2])


@pytest.mark.parametrize("path", ["lake", "lake/*.parquet"])
def test_a_delta_table_is_refused_by_name(shell, path):
    Path("lake/_delta_log").mkdir(parents=True)
    for name in ("removed", "current"):
        stored(x=[0, 1], y=[1, 3]).rename(f"lake/{name}.parquet")
    outcome = shell.fit(Path(path))
    assert outcome.status == 2
    assert "Delta" in outcome.err
