"""One sheet of a workbook, as cells of text, so that it is then read just as a CSV file is."""

import datetime
import io
import posixpath
import zlib
from collections.abc import Collection
from typing import IO
from xml.etree.ElementTree import ParseError, fromstring, iterparse
from zipfile import BadZipFile, ZipFile, is_zipfile

from python_calamine import CalamineError, CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from truepost.tables.cells import Cells, Opened, Say
from truepost.tables.formats import margins
from truepost.tables.literals import UNCALCULATED, as_seen, exactly
from truepost.tables.names import folded, listing
from truepost.tables.options import TableOptions
from truepost.tables.streams import require_modest_expansion
from truepost.wording import counted

# A sheet is held as a full rectangle, however few of its cells are filled.
_MAX_EMPTY_CELLS = 20_000_000
_DAMAGE = CalamineError, BadZipFile, zlib.error, EOFError, RuntimeError, ParseError, KeyError


def open_sheet(
    stream: IO[bytes], options: TableOptions, expected: Collection[str], say: Say
) -> Opened:
    """Read a whole sheet. The `expected` names of columns help to choose it and find its header."""
    try:
        uncalculated = _inspect(stream)
        stream.seek(0)
        with CalamineWorkbook.from_filelike(stream) as book:
            sheet = book.get_sheet_by_name(_choose(book, options.sheet, expected, say))
            rows = [[*map(_as_text, row)] for row in sheet.to_python(skip_empty_area=False)]
    except _DAMAGE:
        raise ValueError(
            "The file is a damaged or protected workbook, or another kind of archive; "
            "unpack it, or save the table again as xlsx or CSV."
        ) from None
    if not sheet.start or (options.header_line or 0) > len(rows):
        raise ValueError(f"Sheet {sheet.name!r} has too few rows; check --sheet or --header-line.")
    first, width = sheet.start[0], len(rows[0])
    for row, column in uncalculated.get(sheet.name, ()):
        if column < width:
            rows += [[""] * width for _ in range(row + 1 - len(rows))]
            rows[row][column] = UNCALCULATED
    top_rows = rows[first : first + margins.HEADER_SEARCH_ROWS]
    line = options.header_line or first + 1 + margins.find_header(top_rows, expected)
    # A value that is merged down the rows belongs to each of them, but a note fills no empty row.
    repeated = 0
    for (top, column), (bottom, _) in sheet.merged_cell_ranges or []:
        if line <= top < len(rows) and column < width:
            for row in filter(any, rows[top + 1 : bottom + 1]):
                row[column], repeated = rows[top][column], repeated + 1
    if repeated:
        say(f"repeated the values of merged cells in {counted(repeated, 'cell')} below them")
    names = margins.column_names([*map(as_seen, rows[line - 1])])
    cells = Cells.of(names, rows[line:], range(line + 1, len(rows) + 1))
    return Opened(cells[:0], len(cells) * width, lambda *_: iter([cells]), line, is_sheet=True)


def _choose(book: CalamineWorkbook, given: str | None, expected: Collection[str], say: Say) -> str:
    """Name the sheet asked for, or else the first visible one with the most expected names."""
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
        texts = ([as_seen(_as_text(value)) for value in row] for row in rows)
        return max((margins.count_named(row, expected) for row in texts), default=-1)

    chosen = max(visible, key=merit)
    say(f"read the sheet {chosen!r} of {listing(names)} (--sheet)")
    return chosen


def _as_text(value: object) -> str:
    if isinstance(value, float):
        return exactly(value)
    return value.isoformat() if isinstance(value, datetime.date) else str(value)


def _inspect(stream: IO[bytes]) -> dict[str, list[tuple[int, int]]]:
    """Do what Calamine does not: bound the size, and find each sheet's formulas with no value.

    Calamine unpacks without a limit, and ends the process when it runs out of memory. It gives
    such a formula as an empty cell, which would pass for a missing value.
    """
    if not is_zipfile(stream):
        return {}
    size = stream.seek(0, io.SEEK_END)
    with ZipFile(stream) as archive:
        require_modest_expansion(sum(part.file_size for part in archive.infolist()), size)
        if archive.testzip():  # This also checks the size that each part declares.
            raise BadZipFile
        if "xl/workbook.xml" not in archive.namelist():  # another kind of workbook, such as ods
            return {}
        links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
        targets = {link.get("Id"): posixpath.join("xl", link.attrib["Target"]) for link in links}
        return {
            sheet.attrib["name"]: _uncalculated(archive.open(path.lstrip("/")))
            for sheet in fromstring(archive.read("xl/workbook.xml")).iterfind(".//{*}sheet")
            for key, link in sheet.items()
            if key.endswith("}id") and (path := targets.get(link))
        }


def _uncalculated(sheet: IO[bytes]) -> list[tuple[int, int]]:
    """List the row and column, from 0, of each formula with no value. Refuse too sparse a sheet."""
    found, filled, height, width = [], 0, 0, 0
    for _, row in iterparse(sheet):
        if row.tag.endswith("row"):
            space = row.tag.removesuffix("row")
            # An empty cell has no children. One with no address follows the last, and costs little.
            for cell in (cell for cell in row if len(cell) and "r" in cell.attrib):
                line, column = _address(cell.attrib["r"])
                filled, height, width = filled + 1, max(height, line), max(width, column)
                # With t="str", a formula's value is the empty text.
                is_formula = cell.find(f"{space}f") is not None and cell.get("t") != "str"
                if is_formula and not cell.findtext(f"{space}v"):
                    found.append((line - 1, column - 1))
            row.clear()
    if height * width > _MAX_EMPTY_CELLS + 10 * filled:
        raise ValueError(
            f"A sheet reaches column {width:,} and row {height:,}, but is nearly empty; delete the "
            "stray cells, or save the table as CSV."
        )
    return found


def _address(cell: str) -> tuple[int, int]:
    """Give the row and the column, from 1, of a cell such as AB12."""
    letters, column = cell.rstrip("0123456789"), 0
    for letter in letters.upper():
        column = 26 * column + ord(letter) - ord("A") + 1
    return int(cell[len(letters) :]), column
