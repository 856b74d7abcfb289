"""Delimited text: detect its dialect from the first lines, then split it block by block.

Python's csv module defines the result. Arrow splits a block many times faster, and is used
wherever each line of the block is one full row.
"""

import csv
import io
import itertools
import re
from collections.abc import Collection, Iterable, Iterator
from dataclasses import dataclass
from typing import IO, NamedTuple

import numpy as np
import pyarrow as pa
from pyarrow import csv as arrow_csv

from truepost.tables.cells import (
    PADDING,
    Advance,
    Cells,
    Say,
    block_rows,
    counted,
    ignore,
    joined,
    require_few_columns,
)
from truepost.tables.conventions.numbers import is_number
from truepost.tables.formats import margins
from truepost.tables.options import TableOptions
from truepost.tables.streams import decoded, encoding_of

_DELIMITERS = {",": "comma", ";": "semicolon", "\t": "tab", "|": "bar", " ": "space"}
_PIECE, _SAMPLE = 1 << 21, 1 << 18  # characters
_MOST_PIECES, _BYTES_PER_CELL = 16, 8
_SEP_LINE = re.compile(r'\ufeff?"?sep=(.)"?[,;\t]*\n?', re.IGNORECASE)


@dataclass(frozen=True)
class Dialect:
    """`header_line` and `data_line` are where the names and the rows start, counting from 1."""

    delimiter: str
    names: tuple[str, ...]
    header_line: int
    data_line: int


class _Record(NamedTuple):
    line: int
    next_line: int
    fields: list[str]


@dataclass(frozen=True, eq=False)
class Delimited:
    """`kept` are the positions of the columns that are in use."""

    empty: Cells
    size: int
    encoding: str
    dialect: Dialect
    kept: tuple[int, ...]

    def blocks(
        self, stream: IO[bytes], wanted: object, say: Say, advance: Advance
    ) -> Iterator[Cells]:
        length, pieces = stream.seek(0, io.SEEK_END), []
        with decoded(stream, self.encoding) as text:
            for piece in split(text, self.dialect, say):
                pieces.append(piece.only(self.kept))
                enough = sum(map(len, pieces)) >= block_rows(len(self.dialect.names))
                if enough or len(pieces) == _MOST_PIECES:
                    advance(stream.tell() / length)
                    yield joined(pieces)
                    pieces = []
        yield joined([self.empty, *pieces])


def open_delimited(
    stream: IO[bytes], options: TableOptions, expected: Collection[str], say: Say
) -> Delimited:
    encoding = options.encoding or encoding_of(stream)
    if not encoding.startswith("utf-8") and not options.encoding:
        say(f"the encoding is {'taken to be ' * (encoding == 'cp1252')}{encoding} (--encoding)")
    size = stream.seek(0, io.SEEK_END) // _BYTES_PER_CELL
    with decoded(stream, encoding) as text:
        dialect = _detect_dialect(text, options, expected)
        require_few_columns(len(dialect.names))
        if dialect.delimiter != "," and len(dialect.names) > 1 and not options.delimiter:
            name = _DELIMITERS.get(dialect.delimiter, repr(dialect.delimiter))
            say(f"fields are separated by a {name} (--delimiter)")
        margins.check_header(dialect.names, dialect.header_line, expected, say)
        kept = margins.columns_in_use(dialect.names, split(text, dialect, ignore))
    return Delimited(_as_cells([], dialect).only(kept), size, encoding, dialect, kept)


def _detect_dialect(text: IO[str], options: TableOptions, expected: Collection[str]) -> Dialect:
    """Try each delimiter. The best finds the expected names, and rows as wide as their header."""
    lines = list(itertools.islice(text, (options.header_line or 1) - 1))
    start = len(lines) + 1
    sample = (text.readlines(_SAMPLE) + text.readlines(1))[: margins.HEADER_SEARCH_ROWS]
    if not any(line.strip(PADDING) for line in sample):
        raise ValueError(
            f"The file has nothing at line {start} or below; check --header-line."
            if options.header_line
            else "The file is empty, or starts with hundreds of empty lines; export it again."
        )
    stated = _SEP_LINE.fullmatch([*lines, *sample][0])
    if stated and start == 1 and len(sample) > 1:
        sample, start = sample[1:], 2
    given = options.separator or (stated and stated[1])
    ranked, errors = [], []
    for delimiter in [given] if given else _DELIMITERS:
        records = []
        try:
            for record in _records(sample, delimiter, start):
                records.append(record)
        except ValueError as error:  # The sample may end inside a quoted cell.
            errors.append(error)
        if records:
            ranked.append(_candidate(records, sample, delimiter, options, expected))
    if not ranked:
        raise errors[0]
    _, dialect, fault = max(ranked, key=lambda candidate: candidate[0])
    if fault:
        raise ValueError(fault)
    return dialect


def _candidate(
    records: list[_Record],
    sample: list[str],
    delimiter: str,
    options: TableOptions,
    expected: Collection[str],
) -> tuple[tuple[float, ...], Dialect, str | None]:
    """The merit of a delimiter, the dialect that it gives, and what is wrong with that."""
    rows = [_uncommented(record.fields, delimiter, expected) for record in records]
    at = 0 if options.header_line else margins.find_header(rows, expected)
    header, names, fault = records[at], margins.column_names(rows[at]), None
    below = [r.fields for r in records[at + 1 :] if _reach(r.fields) and not _is_aside(r.fields)]
    if _has_row_names(sample[header.line - records[0].line :], len(names), below):
        names = ("", *names)
    elif names[:1] == ("#",) and all(len(row) == len(names) - 1 for row in below):
        names = names[1:]
    dialect = Dialect(delimiter, names, header.line, header.next_line)
    if rows[at] != header.fields and below and not any(_fits(row, dialect) for row in below):
        fault = (
            f"The comment at line {header.line} gives {counted(len(names), 'name')} for "
            f"{counted(len(below[-1]), 'column')}; put one name for each column above the data."
        )
    return _merit(dialect, below, expected), dialect, fault


def _uncommented(fields: list[str], delimiter: str, expected: Collection[str]) -> list[str]:
    """NumPy and many instruments write the header as a comment. `# of eggs` is a name, though."""
    if not fields or not fields[0].startswith("#") or margins.count_named(fields[:1], expected):
        return fields
    if not (name := fields[0].lstrip("# ")):
        return fields[1:] if delimiter == " " else fields
    return (
        [name, *fields[1:]] if " " not in name or margins.count_named([name], expected) else fields
    )


def _is_aside(fields: list[str]) -> bool:
    """A comment or a rule. #1 and #N/A are values."""
    return bool(fields and re.match(r"#+(\s|$)", fields[0])) or margins.is_rule(fields)


def _merit(dialect: Dialect, rows: list[list[str]], expected: Collection[str]) -> tuple[float, ...]:
    width, named = len(dialect.names), margins.count_named(dialect.names, expected)
    fitting = sum(_fits(row, dialect) for row in rows) / len(rows) if rows else 0.0
    splits = width > 1 and (dialect.delimiter != " " or fitting == 1)
    # Any text fits as one column, so splitting counts for more than fitting.
    plausible = (named > 0, splits and fitting > 0.5, named, splits or named > 0)
    words = not any(map(is_number, dialect.names))
    return (*plausible, fitting, words, dialect.delimiter != " ", width)


def _has_row_names(lines: list[str], width: int, rows: list[list[str]]) -> bool:
    """R's write.table starts each row with a quoted name, and gives that column no header."""
    quoted = all(line.startswith('"') for line in lines[:2])
    return quoted and bool(rows) and all(_reach(row) == width + 1 for row in rows)


def split(text: IO[str], dialect: Dialect, say: Say) -> Iterator[Cells]:
    """The rows below the header, in blocks. Comments may stand anywhere, and remarks at the end."""
    text.seek(0)
    line = dialect.data_line
    for _ in range(line - 1):
        text.readline()
    remark: _Record | None = None
    asides = 0
    while block := text.read(_PIECE) + text.readline():
        count = block.count("\n") + (not block.endswith("\n"))
        if not remark and (cells := _split_plain(block, count, line, dialect)):
            yield cells
            line += count
            continue
        rows, end = [], line + count
        # A quoted cell may run on past the block.
        lines = itertools.chain(io.StringIO(block), iter(text.readline, ""))
        for record in _records(lines, dialect.delimiter, line):
            fields, line = record.fields, record.next_line
            is_comment = dialect.delimiter == " " and fields[:1] == ["#"]  # however many its words
            if _fits(fields, dialect) and _reach(fields) and not is_comment:
                if remark:
                    raise _ragged(remark, dialect)
                rows.append(record)
            elif _is_aside(fields):
                asides += 1
            elif _reach(fields) == 1 and not is_number(fields[0].strip(PADDING)):
                remark = remark or record
            elif _reach(fields):
                raise _ragged(record, dialect)
            elif len(dialect.names) == 1 or len(fields) > 1:
                rows.append(record)
            if line >= end:
                break
        yield _as_cells(rows, dialect)
    if asides:
        say(f"skipped {counted(asides, 'line')} of comments or rules")
    if remark:
        say(f"skipped the notes from line {remark.line} on: {remark.fields[0]!r:.60}")


def _records(lines: Iterable[str], delimiter: str, line: int) -> Iterator[_Record]:
    """Rows with the lines that they span. A stray quote is never left to swallow later rows."""
    spanned: list[str] = []

    def recorded() -> Iterator[str]:
        for text in lines:
            spanned.append(
                text.replace("\t", " ").strip(" \n") + "\n" if delimiter == " " else text
            )
            yield spanned[-1]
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


def _split_plain(block: str, count: int, line: int, dialect: Dialect) -> Cells | None:
    delimiter, names = dialect.delimiter, dialect.names
    if delimiter == " " or not delimiter.isascii() or block.startswith("\ufeff"):
        return None
    # Arrow does not take a quote that follows a space for the start of a cell.
    if ' "' in block and re.search(rf'(?m)(^|{re.escape(delimiter)}) +"', block):
        return None
    labels = [str(i) for i in range(len(names))]
    try:
        next(_records([block[block.rfind("\n", 0, -1) + 1 :]], delimiter, line))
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
    if len(table) != count:
        return None
    return Cells(names, tuple(table.columns), np.arange(line, line + count), delimiter)


def _as_cells(rows: list[_Record], dialect: Dialect) -> Cells:
    width = len(dialect.names)
    padded = (
        r.fields if len(r.fields) == width else (r.fields + [""] * width)[:width] for r in rows
    )
    columns = zip(*padded, strict=True) if rows else [()] * width
    return Cells(
        dialect.names,
        tuple(pa.chunked_array([column], pa.string()) for column in columns),
        np.array([row.line for row in rows], dtype=np.int64),
        dialect.delimiter,
    )


def _reach(fields: list[str] | tuple[str, ...]) -> int:
    """The number of fields up to the last that holds anything."""
    count = len(fields)
    while count and not fields[count - 1].strip(PADDING):
        count -= 1
    return count


def _fits(fields: list[str], dialect: Dialect) -> bool:
    """A row may differ from the header only by empty fields at the end of either."""
    return len(fields) >= _reach(dialect.names) and _reach(fields) <= len(dialect.names)


def _ragged(record: _Record, dialect: Dialect) -> ValueError:
    count, width = len(record.fields), len(dialect.names)
    advice = (
        f"put quotes around a value that holds {dialect.delimiter!r}"
        if count > width
        else "complete or remove the line"
    )
    return ValueError(
        f"Line {record.line} has {counted(count, 'field')}, but the header at line "
        f"{dialect.header_line} has {width}; {advice}, or check --delimiter and --header-line."
    )
