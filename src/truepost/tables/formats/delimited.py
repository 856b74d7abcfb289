"""Delimited text: find its delimiter and header in the first lines, then split it block by block.

Python's csv module defines the result. It can tell comments, notes and stray quotes from rows,
which Arrow cannot. Arrow is many times faster, so it takes the blocks that are one full row a line.
"""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import suppress
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from truepost.tables.cells import PADDING, Cells, Opened, Say, block_rows, require_few_columns
from truepost.tables.formats import margins
from truepost.tables.literals import is_number
from truepost.tables.options import TableOptions
from truepost.tables.streams import decoded, encoding_of
from truepost.wording import counted

_DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}
_LONGEST_BLOCK, _SAMPLE = 1 << 25, 1 << 18  # characters
_BYTES_PER_CELL = 8
_SEP_LINE = re.compile(r'\ufeff?"?sep=(.)"?[,;\t]*\n?', re.IGNORECASE)


class Dialect(NamedTuple):
    """`header_line` and `data_line` are where the names and the rows start, counting from 1."""

    delimiter: str
    names: tuple[str, ...]
    header_line: int
    data_line: int


class _Record(NamedTuple):
    line: int
    next_line: int
    fields: list[str]


def open_delimited(
    stream: IO[bytes], options: TableOptions, expected: Collection[str], say: Say
) -> Opened:
    """Read the start of a text file. The `expected` names of columns help to find its header."""
    encoding = options.encoding or encoding_of(stream)
    if not encoding.startswith("utf-8") and not options.encoding:
        say(f"the encoding is taken to be {encoding} (--encoding)")
    with decoded(stream, encoding) as text:
        delimiter, names, header_line, _ = dialect = _detect_dialect(text, options, expected)
    require_few_columns(len(names))
    if len(names) == 1:
        delimiter = None  # Nothing is separated, so it says nothing of how numbers are written.
    elif delimiter != "," and not options.delimiter:
        name = _DELIMITERS.get(delimiter, repr(delimiter))
        say(f"fields are separated by a {name} (--delimiter)")

    def blocks(stream: IO[bytes], _: object, say: Say) -> Iterator[Cells]:
        with decoded(stream, encoding) as text:
            yield from split(text, dialect, say)

    size = stream.seek(0, io.SEEK_END) // _BYTES_PER_CELL
    return Opened(Cells.of(names, [], []), size, blocks, header_line, delimiter)


def _detect_dialect(text: IO[str], options: TableOptions, expected: Collection[str]) -> Dialect:
    """Choose the delimiter that shows the expected names above rows that are as wide as they."""
    above = list(itertools.islice(text, (options.header_line or 1) - 1))
    start = len(above) + 1
    sample = (text.readlines(_SAMPLE) + text.readlines(1))[: margins.HEADER_SEARCH_ROWS]
    if not any(line.strip(PADDING) for line in sample):
        below = f" from line {start} on; check --header-line" if above else "; export it again"
        raise ValueError(f"The file is empty{below}.")
    stated = _SEP_LINE.fullmatch([*above, *sample][0])
    if stated and start == 1 and len(sample) > 1:
        sample, start = sample[1:], 2

    def read_with(delimiter: str) -> tuple[tuple[float, ...], Dialect]:
        """Give the merit of this delimiter, and the dialect that it leads to."""
        found = _records(sample, delimiter, start)
        records = [next(found)]
        with suppress(ValueError):  # The sample may end inside a quoted cell.
            records.extend(found)
        rows = [_uncommented(record.fields, delimiter, expected) for record in records]
        at = 0 if options.header_line else margins.find_header(rows, expected)
        (line, next_line, _), names = records[at], margins.column_names(rows[at])
        below = [row for *_, row in records[at + 1 :] if _reach(row) and not _is_aside(row)]
        # R's write.table starts each row with a quoted name, and gives that column no header.
        is_quoted = all(each.startswith('"') for each in sample[line - start :][:2])
        if is_quoted and {*map(_reach, below)} == {len(names) + 1}:
            names = ("", *names)
        elif names[:1] == ("#",) and all(len(row) == len(names) - 1 for row in below):
            names = names[1:]
        named = margins.count_named(names, expected)
        fitting = sum(_fits(row, names) for row in below) / max(len(below), 1)
        # Any text fits as one column, and words are often separated by spaces.
        splits = len(names) > 1 and fitting > (0.99 if delimiter == " " else 0.5)
        merit = named > 0, splits, named, fitting, -sum(map(is_number, names))
        return merit, Dialect(delimiter, names, line, next_line)

    given, tried = options.separator or (stated and stated[1]), []
    for delimiter in given or _DELIMITERS:
        with suppress(ValueError):  # Under the wrong one, a quote in the first line may stay open.
            tried.append(read_with(delimiter))
    return max(tried or [read_with(given or ",")], key=lambda pair: pair[0])[1]


def _uncommented(fields: list[str], delimiter: str, expected: Collection[str]) -> list[str]:
    """NumPy and many instruments write the header as a comment. `# of eggs` is a name, though."""
    if not fields or not fields[0].startswith("#") or margins.count_named(fields[:1], expected):
        return fields
    if not (name := fields[0].lstrip("# ")):
        return fields[1:] if delimiter == " " else fields
    is_name = " " not in name or margins.count_named([name], expected)
    return [name, *fields[1:]] if is_name else fields


def _is_aside(fields: list[str]) -> bool:
    """Tell a comment or a rule from a row. #1 and #N/A are values."""
    return bool(fields and re.match(r"#+(\s|$)", fields[0])) or margins.is_rule(fields)


def split(text: IO[str], dialect: Dialect, say: Say) -> Iterator[Cells]:
    """Give the rows below the header in blocks. Comments may stand anywhere, and notes last."""
    delimiter, names, _, line = dialect
    for _ in range(line - 1):
        text.readline()
    width, asides, note = len(names), 0, None
    length = min(block_rows(width) * width * _BYTES_PER_CELL, _LONGEST_BLOCK)
    while block := text.read(length) + text.readline():
        end = line + block.count("\n") + (not block.endswith("\n"))
        if not note and (cells := _split_plain(block, range(line, end), dialect)):
            yield cells
            line = end
            continue
        rows = {}
        # A quoted cell may run on past the block.
        lines = itertools.chain(io.StringIO(block), iter(text.readline, ""))
        for record in _records(lines, delimiter, line):
            first, line, fields = record
            is_comment = delimiter == " " and fields[:1] == ["#"]  # however many its words
            if _fits(fields, names) and _reach(fields) and not is_comment:
                if note:
                    raise _ragged(note, dialect)
                rows[first] = (fields + [""] * (width - len(fields)))[:width]
            elif _is_aside(fields):
                asides += 1
            elif _reach(fields) == 1 and not is_number(fields[0].strip(PADDING)):
                note = note or record
            elif _reach(fields):
                raise _ragged(record, dialect)
            elif width == 1 or len(fields) > 1:
                rows[first] = [""] * width
            if line >= end:
                break
        yield Cells.of(names, list(rows.values()), list(rows))
    if asides:
        say(f"skipped {counted(asides, 'line')} of comments or rules")
    if note:
        say(f"skipped the notes from line {note.line} on: {note.fields[0]!r:.60}")


def _records(lines: Iterable[str], delimiter: str, line: int) -> Iterator[_Record]:
    """Give each row with the lines that it spans. A stray quote never swallows later rows."""
    spanned: list[str] = []

    def recorded() -> Iterator[str]:
        for text in lines:
            if delimiter == " ":
                text = text.replace("\t", " ").strip(" \n") + "\n"
            spanned.append(text)
            yield text
        spanned.append("")  # so that a quote that is still open counts as spanning lines

    try:
        for fields in csv.reader(recorded(), delimiter=delimiter, skipinitialspace=True):
            if len(spanned) > 1:
                next(csv.reader(spanned, delimiter=delimiter, skipinitialspace=True, strict=True))
            yield _Record(line, line + len(spanned), fields)
            line += len(spanned)
            spanned.clear()
    except csv.Error:
        raise ValueError(
            f"Line {line} opens a quote that is not closed properly, or has a cell longer than "
            f"{csv.field_size_limit():,} characters; correct that line."
        ) from None


def _split_plain(block: str, lines: range, dialect: Dialect) -> Cells | None:
    """Split a block with Arrow, unless the csv module might split it otherwise."""
    delimiter, labels = dialect.delimiter, [str(i) for i in range(len(dialect.names))]
    if delimiter == " " or not delimiter.isascii() or block.startswith("\ufeff"):
        return None
    # Arrow does not take a quote that follows a space for the start of a cell.
    if ' "' in block and re.search(rf'(?m)(^|{re.escape(delimiter)}) +"', block):
        return None
    try:
        # Nor does it mind a quote that the last line leaves open.
        next(_records([block[block.rfind("\n", 0, -1) + 1 :]], delimiter, lines[-1]))
        table = arrow_csv.read_csv(
            pa.BufferReader(data := block.encode()),
            arrow_csv.ReadOptions(column_names=labels, block_size=len(data) + 1, use_threads=False),
            arrow_csv.ParseOptions(delimiter=delimiter, newlines_in_values=True),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(labels, pa.string()), check_utf8=False
            ),
        )
    except ValueError:
        return None
    cells = Cells(table.rename_columns([*dialect.names]), np.arange(lines.start, lines.stop))
    return cells if len(table) == len(lines) else None


def _reach(fields: Sequence[str]) -> int:
    """Count the fields up to the last that holds anything."""
    count = len(fields)
    while count and not fields[count - 1].strip(PADDING):
        count -= 1
    return count


def _fits(fields: list[str], names: Sequence[str]) -> bool:
    """Tell whether a row is as wide as the header, but for empty fields at the end of either."""
    return len(fields) >= _reach(names) and _reach(fields) <= len(names)


def _ragged(record: _Record, dialect: Dialect) -> ValueError:
    count, width = len(record.fields), len(dialect.names)
    advice = f"put quotes around a value that holds {dialect.delimiter!r}"
    return ValueError(
        f"Line {record.line} has {counted(count, 'field')}, but the header at line "
        f"{dialect.header_line} has {width}; {advice if count > width else 'complete or remove it'}"
        ", or check --delimiter and --header-line."
    )
