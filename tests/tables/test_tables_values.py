"""Reading one column: numbers, dates, categories and missing values."""

import csv
import tempfile
from decimal import Decimal
from fractions import Fraction
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from truepost.tables.files import open_files
from truepost.tables.options import TableOptions


def read(values, need="anything", delimiter=",", beside=(), levels=None, said=None, **options):
    """Text goes through a CSV file, and other values through Parquet."""
    table, notes = pd.DataFrame({"x": values, "other": beside or "a"}), []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "table"
        if isinstance(values[0], str):
            table.to_csv(path, sep=delimiter, index=False, quoting=csv.QUOTE_ALL)
        else:
            table.to_parquet(path)
        with open_files([path], TableOptions(**options), ["x"], notes.append) as files:
            contents = files.scan(lambda _: {"x": need})
            frame = contents.parts(contents.conventions(levels and {"x": levels})).held()
    if said is not None:
        said += [note.removeprefix("table: ") for note in notes]
    return [None if pd.isna(value) else value for value in frame["x"]]


@pytest.mark.parametrize("mark", ".,")
def test_numbers_are_parsed_to_the_nearest_float(mark):
    rng = np.random.default_rng(0)
    digits = rng.integers(10**17, size=(2000, 2))
    text = [f"0.{a}{b}e{rng.integers(-300, 300)}" for a, b in digits]
    # Halfway between two floats, and just beyond.
    text += ["9007199254740993.0", "9007199254740993.0000000001", "2.2250738585072011e-308"]
    nearest = [float(Fraction(cell)) for cell in text]
    assert read([cell.replace(".", mark) for cell in text]) == nearest


def test_parquet_decimals_are_the_nearest_float_too():
    assert read([Decimal("0.30"), Decimal("1.15"), Decimal("0.07")]) == [0.3, 1.15, 0.07]


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1,234.5", "1,234", "1,23,456"], [1234.5, 1234, 123456]),
        (["1.234,5", "1.234", "1\u202f234"], [1234.5, 1234, 1234]),
        (["1'234.5", "1 000"], [1234.5, 1000]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1.234", "5.678"], [1.234, 5.678]),
        (["−1.5", "(2.5)", "3.5-", "+4"], [-1.5, -2.5, -3.5, 4]),
        (["$1,200.50", "-$3", "($4.00)"], [1200.5, -3, -4]),
        (["1,5 €", "2 €"], [1.5, 2]),
        (["1.5 cm", "2cm"], [1.5, 2]),
        (["１．５", "２"], [1.5, 2]),
        (["12%", "0.5%"], [12, 0.5]),
        (["1", "NA", "n/a", "#DIV/0!", "-", ".", "?", "None", " "], [1, *[None] * 8]),
    ],
)
def test_numbers_are_read_in_the_styles_that_people_use(cells, values):
    assert read(cells) == values


@pytest.mark.parametrize(("cell", "delimiter"), [("1,234", ","), ("1,234", ";"), ("1.234", ";")])
def test_a_mark_that_could_be_either_is_refused(cell, delimiter):
    with pytest.raises(ValueError, match=f"'{cell}' at line 3.*--decimal"):
        read(["5", cell], delimiter=delimiter)


def test_an_option_or_another_column_settles_the_mark():
    assert read(["1,234"], decimal=".") == read(["1,234"], beside=["0.5"]) == [1234]
    assert read(["1,234"], decimal=",") == read(["1,234"], beside=["0,5"]) == [1.234]
    assert read(["1.234"], delimiter=";", beside=["0,5"]) == [1234]


def test_one_telling_cell_among_thousands_settles_the_mark():
    assert read(["1,234"] * 2501 + ["0,5"] + ["1,234"] * 2500)[0] == 1.234


def test_the_kind_goes_by_every_cell_in_any_order():
    grades = [*"ABCDE" * 80, *"123" * 67]
    shuffled = np.random.default_rng(0).permutation(grades).tolist()
    for cells in (grades, grades[::-1], shuffled, sorted(grades), ["1", "A", "B"] * 299):
        assert read(cells) == cells


def test_levels_that_come_after_many_numbers_are_all_counted():
    read([*map(str, range(60)), *(f"w{i}" for i in range(300))], said=(said := []))
    assert "'x': a category with 360 levels" in said


def test_a_hundred_different_numbers_are_not_taken_for_levels():
    with pytest.raises(ValueError, match=r"'w0' at line 2.*nor are 299 more.*C\(\)"):
        read([*(f"w{i}" for i in range(300)), *map(str, range(100))])


def test_seasons_are_levels_though_the_first_could_be_a_month():
    seasons = [f"20{year}-{year + 1}" for year in range(11, 24)]
    assert read(seasons) == seasons


def test_a_code_for_missing_does_not_hide_the_numbers_that_look_like_it():
    cells = ["9.999", *map(str, range(200)), "1.234"]
    with pytest.raises(ValueError, match=r"'1\.234' at line 203.*--decimal"):
        read(cells, delimiter=";", missing=("9.999",))


@pytest.mark.parametrize("slip", ["2o", "1,5", "1.2.3", "ca. 5", "<0.5", "5 kg", "1 2", "10²"])
def test_one_mistyped_number_is_named_with_its_line(slip):
    with pytest.raises(ValueError, match=f"'x' has '{slip}' at line 4, which is not a number"):
        read(["1.5", "2.5", slip, "4"])


def test_different_units_are_never_mixed():
    with pytest.raises(ValueError, match=r"'20 mm' at line 4.*the unit 'cm'"):
        read(["1 cm", "2 cm", "20 mm"])


def test_missing_replaces_the_usual_spellings():
    assert read(["1", "-999", "-999.0", ""], missing=("-999",)) == [1, None, None, None]
    assert read([1, -999], missing=("-999",)) == [1, None]
    with pytest.raises(ValueError, match="'NA' at line 3"):
        read(["1", "NA"], missing=("-999",))


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["1", "2.0", "10"], [1, 2, 10]),
        (["007", "7", "10"], ["007", "7", "10"]),
        (["1", "2", "3+"], ["1", "2", "3+"]),
        (["5 mg", "10 mg"], ["5 mg", "10 mg"]),
        (["1", "2", "None"], ["1", "2", "None"]),
        (["12345678901234567", "12345678901234568"], ["12345678901234567", "12345678901234568"]),
        (["TRUE", "false", "NA"], [True, False, None]),
    ],
)
def test_a_declared_category_keeps_its_levels_apart(cells, values):
    assert read(cells, "category") == values


def test_among_words_none_is_a_level_and_na_is_missing():
    assert read(["None", "Mild", "-", "NA", ""]) == ["None", "Mild", "-", None, None]


def test_na_among_country_codes_is_the_users_to_settle():
    codes = ["ZA", "NA", "BW"]
    with pytest.raises(ValueError, match="'NA' at line 3, among other two-letter codes"):
        read(codes)
    assert read(codes, missing=("",)) == read(codes, "text", levels=codes) == codes
    assert read(codes, missing=("NA",)) == ["ZA", None, "BW"]


@pytest.mark.parametrize(
    ("cells", "remark"),
    [
        (["007", "010"], "leading zeros"),
        (["Male", "male"], "'Male', 'male' count as different levels"),
        (["1", "n/a"], "'n/a' read as missing"),
        (["12%"], "without their '%'"),
        (["(1)", "2"], "read as negative"),
    ],
)
def test_a_reading_that_may_surprise_is_reported(cells, remark):
    read(cells, said=(said := []))
    assert remark in "\n".join(said)


@pytest.mark.parametrize(
    "cells",
    [
        ["2025-04-03", "2025-01-31 18:30"],
        ["2025-04-03T02:00:00+02:00", "2025-01-31T18:30:00Z"],
        ["2025/4/3", "2025/01/31 18:30:00"],
        ["03/04/2025", "31/01/2025 18:30"],
        ["4/3/25", "1/31/25 6:30 PM"],
        ["03.04.2025", "31.01.2025 18:30"],
        ["3-Apr-25", "January 31, 2025 18:30"],
    ],
)
def test_dates_are_read_in_the_styles_that_people_use(cells):
    assert read([*cells, ""]) == [pd.Timestamp(2025, 4, 3), pd.Timestamp(2025, 1, 31, 18, 30), None]


def test_dates_that_could_be_in_either_order_need_an_option():
    cells = ["01/01/2025", "03/04/2025"]
    with pytest.raises(ValueError, match=r"'03/04/2025' at line 3.*--date-order"):
        read(cells)
    assert [read(cells, date_order=order)[1].month for order in ("dmy", "mdy")] == [4, 3]


@pytest.mark.parametrize("slip", ["2025-02-30", "01/31/2025", "soon", "45306", "2025"])
def test_one_mistyped_date_is_named_with_its_line(slip):
    with pytest.raises(ValueError, match=f"'{slip}' at line 4, which is not a date"):
        read(["30/01/2025", "31/01/2025", slip])
