"""One or more files as one table.

    with open_files(paths, options, expected, note) as files:    # their headers
        contents = files.scan(needs)                             # one pass through their rows
        parts = contents.parts(contents.conventions())           # typed blocks, as often as needed

Each file has its own encoding, header and footer. How a column is written is settled once, from
all of them, before any is read as numbers.
"""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import IO

import pandas as pd
import pyarrow as pa

from truepost.tables.cells import Advance, Say, ignore, is_text
from truepost.tables.cluster import connected
from truepost.tables.conventions.detection import NEIGHBOURS, TextColumns, require_same_unit
from truepost.tables.conventions.examples import Forms
from truepost.tables.conventions.numbers import MISSING
from truepost.tables.conventions.reading import Column, read, to_frames
from truepost.tables.conventions.remarks import remarks_on
from truepost.tables.conventions.restyling import number_styles, plainly
from truepost.tables.formats import writing
from truepost.tables.formats.file import File, Source
from truepost.tables.formats.paths import files_at
from truepost.tables.kinds import Conventions, Level, Need
from truepost.tables.names import find_columns, folded, listing
from truepost.tables.options import TableOptions
from truepost.tables.parts import Parts, ProgressBar, Run, Tally, in_turn, naming, no_bar
from truepost.tables.streams import open_bytes
from truepost.tables.typed import all_as_seen, as_text, is_labels

# About 32 MB of text. A table with no more cells than this is better held than read many times.
SHORT = 4_000_000


@contextmanager
def open_files(
    paths: Sequence[Path],
    options: TableOptions,
    expected: Collection[str],
    note: Say,
    bar: ProgressBar = no_bar,
    scheduler: str | None = None,
) -> Iterator["Files"]:
    """`expected` are column names that help to find each file's sheet, delimiter and header."""
    paths = files_at(paths, note)
    with ExitStack() as stack:
        sources = []
        for path in paths:
            name, stream = str(path) if len(paths) > 1 else None, None
            piped = str(path) == "-" or (path.exists() and not path.is_file())
            if piped and scheduler:
                raise ValueError("A cluster cannot read a pipe; save it where its workers can.")
            if piped or not (name or scheduler):
                stream = stack.enter_context(open_bytes(path))
            sources.append(Source(path.absolute() if scheduler else path, name, stream))
        if scheduler:
            run = stack.enter_context(connected(scheduler, bar))
        else:
            run = in_turn(bar if sum(each.stamp()[0] for each in sources) > 8 * SHORT else no_bar)
        found = run(partial(_open, options, expected), sources, "Opening the table")
        files = Files(found["files"], options, run, note)
        files.tell(found["remarks"])
        yield files if scheduler else replace(files, run=in_turn(no_bar if files.is_short else bar))


@dataclass(frozen=True, eq=False)
class Files:
    """Opened, so that the columns' `names` are known: they are those of the first file."""

    each: Sequence[File]
    options: TableOptions
    run: Run
    note: Say

    @property
    def names(self) -> tuple[str, ...]:
        return self.each[0].names

    @property
    def is_short(self) -> bool:
        return sum(file.format.size for file in self.each) <= SHORT

    def say(self, remark: str) -> None:
        self.tell((number, remark) for number in range(len(self.each)))

    def tell(self, remarks: Iterable[tuple[int, str]]) -> None:
        """Each comes with its file's number. What holds for several files is said once."""
        about = defaultdict(list)
        for number, remark in remarks:
            about[remark].append(self.each[number].source)
        for remark, (first, *others) in about.items():
            name = first.name or ("Input" if str(first.path) == "-" else first.path.name)
            self.note(f"{name}{f' and {len(others):,} more' if others else ''}: {remark}")

    def require_of_each(self, check: Callable[[tuple[str, ...]], object]) -> None:
        for file in self.each[1:]:
            with naming(file.name):
                check(file.names)

    def scan(
        self,
        needs: Mapping[str, Need],
        fitted: Conventions | None = None,
        *,
        to_copy: bool = False,
        most_rows: float = math.inf,
    ) -> "Contents":
        """It stops early past `most_rows`. `to_copy` prepares for `Contents.copy`.

        `fitted` says how a fit's own table was written.
        """
        fitted = fitted or {}
        at = find_columns(needs, self.names)
        self.require_of_each(partial(find_columns, needs))
        if to_copy:
            self.require_of_each(partial(_require_same, self.names))
        delimiter = self._delimiter()
        wanted: dict[int, Need] = {}
        if to_copy and delimiter not in (",", None):  # Any column may then have decimal commas.
            wanted = dict.fromkeys(range(len(self.names)), "numbers")
        wanted |= {at[name]: need for name, need in needs.items()}
        files = [file.ordered_as(self.names, needs) for file in self.each]
        codes = {code for how in fitted.values() for code in how.missing} - MISSING
        scan, doing = partial(_scan, [*self.options.missing, *codes], most_rows), "Looking through"
        found = self.run(partial(scan, wanted), files, f"{doing} the table")
        open_ended = [i for i in found["forms"] if wanted.get(i) == "anything"]
        if late := [i for i in open_ended if found["forms"][i].lacks_levels()]:
            wanted |= dict.fromkeys(late, "text")
            found = self.run(partial(scan, wanted), files, f"{doing} its levels")
        self.tell(found["remarks"])
        places = [(f"{f.empty.unit} ", f" of {f.name}" if f.name else "") for f in files]
        examples = {i: forms.examples(self.names[i], places) for i, forms in found["forms"].items()}
        labelled = {i for f in files for i, each in enumerate(f.empty.columns) if is_labels(each)}
        text = TextColumns(examples, labelled, len(self.names), delimiter, self.options)
        return Contents(replace(self, each=found["files"]), needs, at, text, fitted)

    def _delimiter(self) -> str | None:
        """Files that differ in it may well differ in what 1.234 means."""
        each = {f.empty.delimiter: f.name for f in reversed(self.each) if f.empty.delimiter}
        if len(each) > 1:
            (one, file), (other, other_file), *_ = each.items()
            raise ValueError(
                f"{file} separates its fields with {one!r}, and {other_file} with {other!r}; "
                "save them alike, or fit one and update with the other."
            )
        return next(iter(each), None)


@dataclass(frozen=True, eq=False)
class Contents:
    """What a scan found: where each file's rows are, and examples of how their text is written."""

    files: Files
    needs: Mapping[str, Need]
    positions: Mapping[str, int]
    text: TextColumns
    fitted: Conventions

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files.each)

    def conventions(self, levels: Mapping[str, Collection[Level]] | None = None) -> Conventions:
        """Decide how to read each needed column, and say so. `levels` are those of a fit."""
        found, remarks = {}, defaultdict(list)
        for name, position in sorted(self.positions.items(), key=lambda pair: pair[1]):
            if self.files.names[position] != name:
                self.files.say(f"took the column {self.files.names[position]!r} for {name!r}")
            need, known = self.needs[name], None if levels is None else levels.get(name, ())
            fitted, examples = self.fitted.get(name), self.text.examples.get(position)
            found[name] = convention = self.text.convention(position, need, known, fitted)
            if fitted and (not examples or len(examples.without(convention.missing).text)):
                require_same_unit(name, convention.unit, fitted.unit)
                if fitted.unit and not convention.unit:
                    remarks[f"taken to be in {fitted.unit!r}, as in the fit"].append(name)
            if examples:
                if read(examples.text, convention)[1].any():  # Reading it raises, with their count.
                    column = self.parts({name: convention})
                    column.add_up(ignore, "Counting the cells that cannot be read")
                for remark in remarks_on(name, examples.text, need, convention):
                    remarks[remark].append(name)
        for remark, names in remarks.items():
            self.files.say(f"{listing(names)}: {remark}")
        return found

    def parts(self, conventions: Conventions, unread: Sequence[str] = ()) -> Parts:
        """The template also has the `unread` columns, so that a formula may mention them."""
        files, columns = self.files, self._columns(conventions)
        filled = max(files.each, key=lambda file: file.rows > 0)
        _, template = next(to_frames([filled.empty], columns))
        return Parts(
            template.reindex(columns=[*template, *unread]),
            [_TypedFile(file.name, file, columns, files.options.real) for file in files.each],
            files.run,
            files=[file.name for file in files.each if file.name],
            is_short=self.rows * len(columns) <= SHORT // 2 or files.is_short,
            conventions=conventions,
        )

    def copy(
        self,
        stream: IO[bytes],
        conventions: Conventions,
        results_of: Callable[[pd.DataFrame, str | None], pd.DataFrame],
        doing: str,
    ) -> None:
        """Write every column as CSV, with `results_of(block, file's name)` beside them."""
        files, columns, started = self.files, self._columns(conventions), False
        styles = number_styles(self.text, columns.values())

        def write(_: int, file: File, advance: Advance) -> None:
            nonlocal started
            blocks = file.blocks(None, advance) if self.rows else [file.empty]
            for cells, frame in to_frames(blocks, columns, files.options.real):
                results = results_of(frame, file.name)
                if not started:
                    writing.write_header(stream, files.names, list(results.columns), files.note)
                    started = True
                own = [plainly(column, styles.get(i)) for i, column in enumerate(cells.columns)]
                if cells.delimiter is None:
                    own = list(map(all_as_seen, own))
                more = [pa.array(results[name], from_pandas=True) for name in results]
                writing.write_rows(stream, [*own, *more])

        files.run(write, files.each if self.rows else files.each[:1], doing)

    def _columns(self, conventions: Conventions) -> dict[str, Column]:
        return {n: Column(self.positions[n], self.needs[n], how) for n, how in conventions.items()}


@dataclass(frozen=True, eq=False)
class _TypedFile:
    name: str | None
    file: File
    columns: Mapping[str, Column]
    real: Sequence[float]

    def frames(self, advance: Advance) -> Iterator[pd.DataFrame]:
        blocks = self.file.blocks([column.position for column in self.columns.values()], advance)
        return (frame for _, frame in to_frames(blocks, self.columns, self.real))


def _open(
    options: TableOptions, expected: Collection[str], number: int, source: Source, _: Advance
) -> Tally:
    said: list[str] = []
    file = File.open(source, options, expected, said.append)
    if source.stream and file.format.size <= SHORT:
        file = file.held(said.append)
    return Tally(files=[file], remarks=[(number, remark) for remark in said])


def _scan(
    missing: Sequence[str],
    most_rows: float,
    needs: Mapping[int, Need],
    number: int,
    file: File,
    advance: Advance,
) -> Tally:
    texts = [i for i, column in enumerate(file.empty.columns) if is_text(as_text(column))]
    neighbours = NEIGHBOURS if any(i in needs for i in texts) else 0
    forms = {i: Forms() for i in texts if i in needs or i < neighbours}
    said: list[str] = []
    rows = first = last = 0
    for cells in file.find_rows(forms, said.append, advance):
        first, last, rows = first or cells.lines[0], cells.lines[-1], rows + len(cells)
        if rows > most_rows:
            break
        for position, column in forms.items():
            column.include(cells, position, number, needs.get(position), missing)
    file = replace(file, rows=rows, lines=range(first, last + 1))
    return Tally(files=[file], forms=Tally(forms), remarks=[(number, remark) for remark in said])


def _require_same(names: tuple[str, ...], own: tuple[str, ...]) -> None:
    first, this = (Counter(map(folded, each)) for each in (names, own))
    if odd := [name for name in (*names, *own) if first[folded(name)] != this[folded(name)]]:
        raise ValueError(
            f"This file and the first differ in the column {odd[0]!r}, so their rows cannot be "
            "written as one table; give them one at a time."
        )
