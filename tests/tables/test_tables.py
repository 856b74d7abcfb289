"""Finding the table in a file: formats, encodings, delimiters and rows that are not data."""

import gzip
import io
import zipfile
from pathlib import Path

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from truepost.cli.tables import load_for_formulas
from truepost.tables.formats import delimited
from truepost.tables.options import TableOptions

CLEAN = "g,x,y\nKöln,1.5,10\nBonn,-2.25,1200.5\nKöln,3,7\n"
ROWS = {"g": ["Köln", "Bonn", "Köln"], "x": [1.5, -2.25, 3], "y": [10, 1200.5, 7]}


@pytest.fixture
def load(tmp_path):
    def load(contents, formula="y ~ x + g", **options):
        path = tmp_path / "table"
        path.write_bytes(contents.encode() if isinstance(contents, str) else contents)
        return load_for_formulas(path, [formula], TableOptions(**options))

    return load


def workbook(**sheets):
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.remove(book.active)
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    book.save(saved)
    return saved.getvalue()


SHEET = [list(ROWS), *zip(*ROWS.values(), strict=True)]
FORMS = {
    "clean": (CLEAN, ""),
    "byte-order mark": (CLEAN.encode("utf-8-sig"), ""),
    "UTF-16": (CLEAN.replace(",", "\t").encode("utf-16"), "utf-16"),
    "UTF-16 with no mark": (CLEAN.encode("utf-16-be"), "utf-16-be"),
    "Windows-1252": (CLEAN.encode("cp1252"), "cp1252"),
    "old Mac line ends": (CLEAN.replace("\n", "\r"), ""),
    "decomposed accents": (CLEAN.replace("ö", "o\u0308"), ""),
    "gzip": (gzip.compress(CLEAN.encode()), ""),
    "German": ("g;x;y\r\nKöln;1,5;10\r\nBonn;-2,25;1.200,5\r\nKöln;3;7", "decimal commas"),
    "sep line": ("sep=:\n" + CLEAN.replace(",", ":"), "':'"),
    "aligned": ("g     x      y\nKöln  1.5    10 \nBonn  -2.25  1200.5\n Köln 3      7\n", "space"),
    "NumPy's savetxt": ("# " + CLEAN.replace(",", " "), "space"),
    "spaces": ('g , x , y \n Köln, 1.5, 10\nBonn ,-2.25, "1,200.5"\nKöln,3 ,7\n', "thousands"),
    "capitals": (CLEAN.replace("g,x,y", "G,X,Y"), "took the column 'X' for 'x'"),
    "titles": ("Plot of y vs x\ny,in grams\n,,\n\n" + CLEAN, "names are at line 5"),
    "units": (CLEAN.replace("y\n", "y\n,cm,g\n"), "line 2, which holds units"),
    "empty rows": (CLEAN.replace("10\n", "10\n,,\n \n") + ",,\n\n", "2 empty rows"),
    "totals": (CLEAN + "Total,2.25,1217.5\n", "totals from line 5"),
    "totals and means": (CLEAN + "Sum,2.25,1217.5\nMean,0.75,405.8\n", "totals from line 5"),
    "footnote": (CLEAN + "\nSource: a survey\n", "notes from line 6"),
    "padded footnote": (CLEAN + ",,\nSource: a survey,,\n", "notes from line 6"),
    "trailing commas": (CLEAN.replace("\n", ",\n").replace("y,", "y"), ""),
    "R's write.table": (
        '"g" "x" "y"\n"1" "Köln" 1.5 10\n"2" "Bonn" -2.25 1200.5\n"3" "Köln" 3 7\n',
        "space",
    ),
    "messy unused columns": (
        'g,x,y,z,z\nKöln,1.5,10,"1,234",a\nBonn,-2.25,1200.5,5" nail,\nKöln,3,7,"a\nb",2\n',
        "",
    ),
    "xlsx": (workbook(About=[["Read me"]], Data=[["Title"], [], *SHEET]), "sheet 'Data'"),
    "Parquet": (pd.DataFrame(ROWS, index=[5, 2, 9]).to_parquet(), ""),
}


@pytest.mark.parametrize("form", FORMS)
def test_a_file_as_it_is_really_saved_reads_as_a_clean_one(load, capsys, form):
    contents, remark = FORMS[form]
    assert load(contents).to_dict("list") == ROWS
    assert remark in capsys.readouterr().err


def test_a_dash_reads_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(CLEAN.encode()))))
    assert load_for_formulas(Path("-"), ["y ~ ."], TableOptions()).to_dict("list") == ROWS


def test_rows_are_indexed_by_the_line_where_they_start(load):
    frame = load('Title\nx,y,note\n1,2,"two\nlines"\n\n3,4,\n', "y ~ x")
    assert (frame.index.name, frame.index.tolist()) == ("line", [3, 6])
    assert load(workbook(Data=[[], [], *SHEET])).index.tolist() == [4, 5, 6]


def test_options_override_what_is_detected(load):
    assert load("g,y\nДа,1\n".encode("cp1251"), "y ~ g", encoding="cp1251")["g"].item() == "Да"
    assert load("x!y\n1!2\n", "y ~ x", delimiter="!")["y"].item() == 2
    assert load("x,y\n1,2\nx,y\n3,4\n", "y ~ x", header_line=3)["y"].item() == 4
    assert load('\ufeff"x",y\n1,2\n', "y ~ x", encoding="utf8")["x"].item() == 1
    book = workbook(A=[["y"], [1]], B=[["y"], [2]])
    assert [load(book, "y ~ 1", sheet=s)["y"].item() for s in (None, "b", "2")] == [1, 2, 2]


@pytest.mark.parametrize(
    "end",
    [
        "Total,9,9",
        "Köln Total,4.5,17",
        "Subtotal,2.25,1217.5\nBonn,1,1\nSubtotal,1,1",
        "Subtotal,2.25,1217.5\nBonn,1,1\nGrand Total,3.25,1218.5",
        "Bonn,3,1\n,5.25,1218.5",
    ],
)
def test_a_last_row_that_may_be_totals_is_refused(load, end):
    with pytest.raises(ValueError, match="looks like totals"):
        load(CLEAN + end)


def test_total_may_be_a_level(load):
    assert len(load(CLEAN.replace("Köln", "Total"))) == 3


def test_words_in_a_first_row_of_data_are_not_taken_for_units(load):
    with pytest.raises(ValueError, match="'ND' at line 2"):
        load(CLEAN.replace("1.5,10", "ND,ND"))


def test_an_empty_line_in_a_single_column_is_a_missing_value(load):
    assert load("y\n1,5\n\n2,5\n\n", "y ~ 1")["y"].fillna(0).tolist() == [1.5, 0, 2.5]


def test_the_dot_takes_neither_row_numbers_nor_a_removed_column(load):
    frame = load(",id,x,y\n0,1,5,6\n1,2,7,8\n2,3a,9,9\n", "y ~ . - id")
    assert frame.drop(columns="id").to_dict("list") == {"x": [5, 7, 9], "y": [6, 8, 9]}


def zipped(name, contents):
    saved = io.BytesIO()
    with zipfile.ZipFile(saved, "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, contents)
    return saved.getvalue()


def with_a_cell_in_the_far_corner():
    book, saved = openpyxl.Workbook(), io.BytesIO()
    book.active["A1"] = book.active["XFD1048576"] = "y"
    book.save(saved)
    return saved.getvalue()


FAULTS = {
    "The file is empty": b"",
    "no rows": "g,x,y\n",
    "seems to have no header": "a,1,2\nb,3,4\n",
    "2 columns named 'x'": "g,x,x,y\na,1,2,3\n",
    "no column 'x'; its columns are 'g', 'u', 'y'": "g;u;y\na;1;2\n",
    "no column 'y'; its columns are 'a', 'b'": "a;b\n1,5;2\n2,5;3\n",
    "Line 3 has 4 fields, but the header at line 1 has 3": CLEAN.replace("2.25", "2,25"),
    "Line 4 has 2 fields": CLEAN.removesuffix(",7\n"),
    "Line 3 has 1 field": CLEAN.replace("10\n", "10\nSecond batch\n"),
    "Line 2 opens a quote": CLEAN.replace("Köln", '"Köln'),
    "Line 4 opens a quote": CLEAN.replace(",7", ',"7'),
    "Line 5 is not valid utf-8": CLEAN.encode() + "1,2,ö".encode()[:-1],
    "is binary": bytes(range(256)),
    "gzip file is cut short": gzip.compress(CLEAN.encode())[:-9],
    "Parquet file is cut short": pd.DataFrame(ROWS).to_parquet()[:-9],
    "damaged or protected workbook": workbook(Data=SHEET)[:-99],
    "another kind of archive": zipped("table.csv", CLEAN),
    "nearly empty": with_a_cell_in_the_far_corner(),
    "more than the limit of 20,000": "g,x,y" + ",z" * 20_000 + "\n",
}


@pytest.mark.parametrize("cause", FAULTS)
def test_a_faulty_file_gets_a_message_that_names_the_cause(load, cause):
    with pytest.raises(ValueError, match=cause):
        load(FAULTS[cause])


@pytest.mark.parametrize("pack", [gzip.compress, lambda contents: zipped("sheet.xml", contents)])
def test_a_file_that_expands_without_bound_is_refused(load, pack):
    with pytest.raises(ValueError, match="expands past the limit"):
        load(pack(b"1" * 21_000_000))


def test_a_folder_and_a_missing_file_are_named(tmp_path):
    for path, cause in ((tmp_path, "is a folder"), (tmp_path / "no.csv", "Cannot read .*no.csv")):
        with pytest.raises(ValueError, match=cause):
            load_for_formulas(path, ["y ~ x"], TableOptions())


@pytest.mark.parametrize(
    "options",
    [{"sheet": "A"}, {"encoding": "rot13"}, {"delimiter": "ab"}, {"header_line": 9}],
)
def test_an_option_that_cannot_apply_is_refused(load, options):
    with pytest.raises(ValueError, match=next(iter(options)).replace("_", "-")):
        load(CLEAN, **options)


_CELLS = st.sampled_from(["1", "", " a", '"b,c"', ' "d,e"', '"f\ng"', '"h""i"', 'j"', '"k" ', '"l'])


@settings(max_examples=100)
@given(st.lists(st.tuples(_CELLS, _CELLS).map(",".join), max_size=6), st.integers(1, 30))
def test_fast_blocks_of_any_size_split_as_the_csv_module_does(rows, block):
    dialect = delimited.Dialect(",", ("a", "b"), header_line=1, data_line=2)

    def outcome(**changes):
        with pytest.MonkeyPatch.context() as patch:
            for name, value in changes.items():
                patch.setattr(delimited, name, value)
            text = io.StringIO("\n".join(["a,b", *rows]))
            try:
                blocks = list(delimited.split(text, dialect, print))
            except ValueError as error:
                return str(error)
        return [(cells.lines[i], cells.row(i)) for cells in blocks for i in range(len(cells))]

    assert outcome(_LONGEST_BLOCK=block) == outcome(_split_plain=lambda *_: None)
