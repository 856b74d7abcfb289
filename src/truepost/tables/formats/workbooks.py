"""One sheet of a workbook, as cells of text, so that it is then read just as a CSV file is."""

import datetime
import io
import posixpath
import re
import zipfile
import zlib
from collections.abc import Collection
from typing import IO
from xml.etree.ElementTree import ParseError, fromstring

import numpy as np
import pyarrow as pa
from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from truepost.tables.cells import Cells, Say, counted
from truepost.tables.formats import margins
from truepost.tables.names import folded, listing
from truepost.tables.options import TableOptions
from truepost.tables.streams import BLOCK, require_modest_expansion
from truepost.tables.typed import UNCALCULATED, as_seen, exactly

# A sheet is held as a full rectangle, however few of its cells are filled.
_MAX_EMPTY_CELLS = 20_000_000
_FILLED_CELL = re.compile(rb'<(?:\w+:)?c [^>]*?\br="([A-Z]+)(\d+)"[^>]*(?<!/)>(?!</)')
# A formula, and then no value. With t="str", its value is the empty text.
_BARE_FORMULA = re.compile(
    rb'<c (?![^>]*t="str")[^>]*?\br="([A-Z]+)(\d+)"[^>]*><f\b[^>]*(?:/>|>[^<]*</f>)'
    rb"(?:<v ?/>|<v></v>)?</c>"
)


def read_sheet(
    stream: IO[bytes], options: TableOptions, expected: Collection[str], say: Say
) -> Cells:
    try:
        _require_modest(stream)
        stream.seek(0)
        with CalamineWorkbook.from_filelike(stream) as book:
            sheet = book.get_sheet_by_name(_choose(book, options.sheet, expected, say))
            rows, first = sheet.to_python(), (sheet.start or (0, 0))[0] + 1
            left, merged = (sheet.start or (0, 0))[1], sheet.merged_cell_ranges or []
        uncalculated = _uncalculated(stream, sheet.name)
    except (CalamineError, zipfile.BadZipFile, zlib.error, EOFError, RuntimeError, ParseError):
        raise ValueError(
            "The file is a damaged or protected workbook, or another kind of archive; "
            "unpack it, or save the table again as xlsx or CSV."
        ) from None
    if not rows:
        raise ValueError(f"The sheet {sheet.name!r} is empty; choose another with --sheet.")
    text = [[_as_text(value) for value in row] for row in rows]
    for line, column in uncalculated:
        if line >= first and column - left in range(width := len(text[0])):
            text += [[""] * width for _ in range(line - first + 1 - len(text))]
            text[line - first][column - left] = UNCALCULATED
    if options.header_line is None:
        at = margins.find_header(text[: margins.HEADER_SEARCH_ROWS], expected)
    elif (at := options.header_line - first) not in range(len(text)):
        raise ValueError(f"The sheet has nothing at line {at + first}; check --header-line.")
    # A value that is merged down the rows belongs to each of them, but a note fills no empty row.
    spread = 0
    for (top, column), (bottom, _) in merged:
        if at < (top := top + 1 - first) < len(text) and column - left in range(len(text[0])):
            for row in filter(any, text[top + 1 : bottom + 2 - first]):
                row[column - left], spread = text[top][column - left], spread + 1
    if spread:
        say(f"repeated the values of merged cells in {counted(spread, 'cell')} below them")
    columns = (pa.array(column[at + 1 :], pa.string()) for column in zip(*text, strict=True))
    lines = np.arange(at + 1, len(text)) + first
    cells = Cells(margins.column_names([*map(as_seen, text[at])]), tuple(columns), lines)
    margins.check_header(cells.names, at + first, expected, say)
    return cells.only(margins.columns_in_use(cells.names, iter([cells])))


def _choose(book: CalamineWorkbook, given: str | None, expected: Collection[str], say: Say) -> str:
    """The sheet asked for, or else the first visible one with the most expected names."""
    sheets = [sheet for sheet in book.sheets_metadata if sheet.typ == SheetTypeEnum.WorkSheet]
    names = [sheet.name for sheet in sheets]
    if given is not None:
        spellings = {str(i): name for i, name in enumerate(names, 1)}
        spellings |= {folded(name): name for name in names}
        if folded(given) not in spellings:
            raise ValueError(f"There is no sheet {given!r}; the workbook has {listing(names)}.")
        return spellings[folded(given)]
    visible = [sheet.name for sheet in sheets if sheet.visible == SheetVisibleEnum.Visible]
    if not visible:
        raise ValueError("The workbook has no visible sheet of cells; name one with --sheet.")
    if len(names) == 1:
        return names[0]

    def merit(name: str) -> int:
        rows = book.get_sheet_by_name(name).to_python(nrows=margins.HEADER_SEARCH_ROWS)
        return max(
            (margins.count_named([as_seen(_as_text(v)) for v in row], expected) for row in rows),
            default=-1,
        )

    chosen = max(visible, key=merit)
    say(f"read the sheet {chosen!r} of {listing(names)} (--sheet)")
    return chosen


def _as_text(value: object) -> str:
    if isinstance(value, float):
        return exactly(value)
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def _uncalculated(stream: IO[bytes], sheet: str) -> list[tuple[int, int]]:
    """Each such formula's line, and its column from 0. Calamine gives them as empty cells."""
    if not zipfile.is_zipfile(stream):
        return []
    with zipfile.ZipFile(stream) as archive:
        try:
            sheets = fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
            links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
            own = next(each.attrib for each in sheets if each.get("name") == sheet)
            link = next(value for key, value in own.items() if key.endswith("}id"))
            target = next(each.attrib["Target"] for each in links if each.get("Id") == link)
            cells = archive.read(posixpath.join("xl", target).lstrip("/"))
        except (KeyError, StopIteration):  # another kind of workbook, such as ods
            return []
    found = _BARE_FORMULA.findall(cells)
    return [(int(line), _column_number(letters) - 1) for letters, line in found]


def _require_modest(stream: IO[bytes]) -> None:
    """Calamine unpacks without a limit, and ends the process when it runs out of memory."""
    if not zipfile.is_zipfile(stream):
        return
    size = stream.seek(0, io.SEEK_END)
    with zipfile.ZipFile(stream) as archive:
        require_modest_expansion(sum(part.file_size for part in archive.infolist()), size)
        for part in archive.infolist():
            filled, last_row, last_column, rest = 0, 0, b"", b""
            # Reading a part through also checks the size that it declares.
            with archive.open(part) as contents:
                while block := contents.read(BLOCK):
                    if found := _FILLED_CELL.findall(rest + block):
                        columns, rows = zip(*found, strict=True)
                        filled, last_row = filled + len(rows), max(last_row, *map(int, rows))
                        last_column = max(last_column, *set(columns), key=_column_number)
                    rest = block[-200:]
            if last_row * _column_number(last_column) > _MAX_EMPTY_CELLS + 10 * filled:
                raise ValueError(
                    f"A sheet reaches column {last_column.decode()} and row {last_row}, but is "
                    "nearly empty; delete the stray cells, or save the table as CSV."
                )


def _column_number(letters: bytes) -> int:
    return sum((letter - ord("A") + 1) * 26**power for power, letter in enumerate(letters[::-1]))
