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

import pandas as pd
import pyarrow as pa

from truepost.tables.cells import Say, is_text
from truepost.tables.cluster import connected
from truepost.tables.conventions.detection import NEIGHBOURS, TextColumns, require_same_unit
from truepost.tables.conventions.examples import Survey
from truepost.tables.conventions.numbers import MISSING
from truepost.tables.conventions.reading import NeededColumn, read, to_frame
from truepost.tables.conventions.remarks import remarks_on
from truepost.tables.conventions.restyling import number_styles, plainly
from truepost.tables.formats.file import File, Location
from truepost.tables.formats.paths import files_at
from truepost.tables.kinds import Conventions, Level, Need
from truepost.tables.names import find_columns, folded, listing
from truepost.tables.options import TableOptions
from truepost.tables.parts import (
    Advance,
    Parts,
    ProgressBar,
    RowSource,
    Runner,
    Tally,
    in_turn,
    naming,
    no_bar,
    with_file_name,
)
from truepost.tables.streams import open_bytes
from truepost.tables.typed import all_as_seen, as_text, is_labels
from truepost.tables.writing import as_lines
from truepost.wording import listed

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
    """Open the files, folders or patterns at `paths`, and read their headers.

    `expected` are column names that help to find each file's sheet, delimiter and header. `note`
    is told what was detected, and `bar` shows progress. Given the address of a Dask `scheduler`,
    its workers do all the reading.
    """

    def open_one(number: int, location: Location, _: Advance) -> Tally:
        said: list[str] = []
        file = File.open(location, options, expected, said.append)
        return Tally(files=[file], remarks=[(number, remark) for remark in said])

    paths = files_at(paths, note)
    with ExitStack() as stack:
        locations = []
        for path in paths:
            name, stream = str(path) if len(paths) > 1 else None, None
            piped = str(path) == "-" or (path.exists() and not path.is_file())
            if piped and scheduler:
                raise ValueError("A cluster cannot read a pipe; save it where its workers can.")
            if piped or not (name or scheduler):
                stream = stack.enter_context(open_bytes(path))
            locations.append(Location(path.absolute() if scheduler else path, name, stream))
        if scheduler:
            run = stack.enter_context(connected(scheduler, bar))
        else:
            run = in_turn(bar if sum(each.stamp()[0] for each in locations) > 8 * SHORT else no_bar)
        found = run(open_one, locations, "Opening the table")
        files = Files(found["files"], options, run, note)
        files.tell(found["remarks"])
        yield files if scheduler else replace(files, run=in_turn(no_bar if files.is_short else bar))


@dataclass(frozen=True, eq=False)
class Files:
    """Files whose headers have been read. The table's column `names` are those of the first."""

    each: Sequence[File]
    options: TableOptions
    run: Runner
    note: Say

    @property
    def names(self) -> tuple[str, ...]:
        return self.each[0].names

    @property
    def is_short(self) -> bool:
        return sum(file.opened.size for file in self.each) <= SHORT

    def say(self, remark: str) -> None:
        """Pass on a remark that holds for all the files."""
        self.tell((number, remark) for number in range(len(self.each)))

    def tell(self, remarks: Iterable[tuple[int, str]]) -> None:
        """Pass on remarks, each given with its file's number. One on several files is said once."""
        about = defaultdict(list)
        for number, remark in remarks:
            name, path = self.each[number].name, self.each[number].path
            about[remark].append(name or ("Input" if str(path) == "-" else path.name))
        for remark, names in about.items():
            self.note(f"{listed(names, 1)}: {remark}")

    def require_of_each(self, check: Callable[[tuple[str, ...]], object]) -> None:
        """Run `check` on the column names of each later file, and name the file in any error."""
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
        """Read every row once, to find where the data are and how the columns are written.

        `needs` says what each needed column must hold, and `fitted` how a fit's own table was
        written. `to_copy` prepares for `Contents.copy`. The scan stops early past `most_rows`.
        """
        fitted, names = fitted or {}, self.names
        at = find_columns(needs, names)
        self.require_of_each(partial(find_columns, needs))
        if to_copy:
            self.require_of_each(partial(_require_same, names))
        delimiter = self._delimiter()
        wanted: dict[int, Need] = {}
        if to_copy and delimiter not in (",", None):  # Any column may then have decimal commas.
            wanted = dict.fromkeys(range(len(names)), "numbers")
        wanted |= {at[name]: need for name, need in needs.items()}
        files = [file.ordered_as(names, needs) for file in self.each]
        codes = {code for how in fitted.values() for code in how.missing} - MISSING
        scan = partial(_scan, [*self.options.missing, *codes], most_rows, wanted)
        found = self.run(scan, files, "Looking through the table")
        self.tell(found["remarks"])
        places = [(f"{f.empty.unit} ", f" of {f.name}" if f.name else "") for f in files]
        examples = {i: each.examples(names[i], places) for i, each in found["surveys"].items()}
        labelled = {i for f in files for i, c in enumerate(f.empty.table.columns) if is_labels(c)}
        text = TextColumns(examples, labelled, len(names), delimiter, self.options)
        return Contents(replace(self, each=found["files"]), needs, at, text, fitted)

    def _delimiter(self) -> str | None:
        """Give the files' one delimiter. Where it differs, so may the meaning of 1.234."""
        each = {f.opened.delimiter: f.name for f in reversed(self.each) if f.opened.delimiter}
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
        found, remarks, names = {}, defaultdict(list), self.files.names
        for name, position in sorted(self.positions.items(), key=lambda pair: pair[1]):
            if names[position] != name:
                self.files.say(f"took the column {names[position]!r} for {name!r}")
            need, known = self.needs[name], None if levels is None else levels.get(name, ())
            fitted, examples = self.fitted.get(name), self.text.examples.get(position)
            found[name] = how = self.text.convention(position, need, known, fitted)
            if fitted and (not examples or len(examples.without(how.missing).text)):
                require_same_unit(name, how.unit, fitted.unit)
                if fitted.unit and not how.unit:
                    remarks[f"taken to be in {fitted.unit!r}, as in the fit"].append(name)
            if examples:
                if (bad := read(examples.text, how)[1]).any():
                    cell, count = examples.text.filter(bad)[0].as_py(), int(examples.counts @ bad)
                    column = NeededColumn(position, need, how)
                    raise column.refusal(name, cell, examples.places[cell], count)
                for remark in remarks_on(name, examples.text, need, how):
                    remarks[remark].append(name)
        for remark, columns in remarks.items():
            self.files.say(f"{listing(columns)}: {remark}")
        return found

    def parts(self, conventions: Conventions, unread: Sequence[str] = ()) -> Parts:
        """Give the needed columns in typed blocks. A formula may also mention `unread` ones."""
        files, columns = self.files, self._columns(conventions)
        typed = partial(to_frame, columns=columns, real=files.options.real)
        wanted = [column.position for column in columns.values()]

        def frames(file: File, advance: Advance) -> Iterator[pd.DataFrame]:
            return map(typed, file.blocks(wanted, advance))

        filled = max(files.each, key=lambda file: file.rows > 0)
        return Parts(
            typed(filled.empty).reindex(columns=[*columns, *unread]),
            [RowSource(file.name, partial(frames, file)) for file in files.each],
            files.run,
            files=[file.name for file in files.each if file.name],
            is_short=self.rows * len(columns) <= SHORT // 2 or files.is_short,
            conventions=conventions,
        )

    def copy(
        self, conventions: Conventions, use: Callable[[pd.DataFrame, pa.Array], None], doing: str
    ) -> None:
        """Give `use` each block's needed columns, and the whole of its rows as lines of CSV.

        A table with no rows gives one empty block.
        """
        files, columns = self.files, self._columns(conventions)
        styles = number_styles(self.text, columns.values())

        def copy_file(_: int, file: File, advance: Advance) -> None:
            for cells in file.blocks(None, advance) if self.rows else [file.empty]:
                own = [plainly(c, styles.get(i)) for i, c in enumerate(cells.table.columns)]
                if file.opened.delimiter is None:
                    own = list(map(all_as_seen, own))
                frame = to_frame(cells, columns, files.options.real)
                use(with_file_name(frame, file.name), as_lines(own))

        files.run(copy_file, files.each if self.rows else files.each[:1], doing)

    def _columns(self, conventions: Conventions) -> dict[str, NeededColumn]:
        at, needs = self.positions, self.needs
        return {name: NeededColumn(at[name], needs[name], how) for name, how in conventions.items()}


def _scan(
    missing: Sequence[str],
    most_rows: float,
    needs: Mapping[int, Need],
    number: int,
    file: File,
    advance: Advance,
) -> Tally:
    """Survey the text of one file: its needed columns, and those that may show a decimal mark."""
    texts = [i for i, column in enumerate(file.empty.table.columns) if is_text(as_text(column))]
    neighbours = NEIGHBOURS if any(i in needs for i in texts) else 0
    surveys = Tally({i: Survey() for i in texts if i in needs or i < neighbours})
    said: list[str] = []
    rows = first = last = 0
    for cells in file.find_rows(surveys, said.append, advance):
        first, last, rows = first or cells.lines[0], cells.lines[-1], rows + len(cells)
        if rows > most_rows:
            break
        for position, survey in surveys.items():
            survey.include(cells.only([position]), number, needs.get(position), missing)
    file = replace(file, rows=rows, lines=range(first, last + 1))
    return Tally(files=[file], surveys=surveys, remarks=[(number, remark) for remark in said])


def _require_same(names: tuple[str, ...], own: tuple[str, ...]) -> None:
    first, this = (Counter(map(folded, each)) for each in (names, own))
    if odd := [name for name in (*names, *own) if first[folded(name)] != this[folded(name)]]:
        raise ValueError(
            f"This file and the first differ in the column {odd[0]!r}, so their rows cannot be "
            "written as one table; give them one at a time."
        )
