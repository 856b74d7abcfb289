"""One or more files as one table.

    with open_files(paths, options, expected, note) as files:    # their headers
        contents = files.scan(needs_in)                          # one pass through their rows
        parts = contents.parts(contents.conventions())           # typed blocks, as often as needed

Each file has its own encoding, header and footer. How a column is written is settled once, from
all of them, before any is read as numbers.
"""

import math
from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import pandas as pd
import pyarrow as pa

from truepost.tables.cells import Say, ignore, is_labels, is_text
from truepost.tables.cluster import connected
from truepost.tables.conventions.detection import Detector
from truepost.tables.conventions.examples import Examples, survey
from truepost.tables.conventions.reading import on_unit, plainly, review, to_frame
from truepost.tables.formats.file import File
from truepost.tables.kinds import Convention, Conventions, Level, Need
from truepost.tables.literals import MISSING
from truepost.tables.names import folded, listing
from truepost.tables.options import TableOptions
from truepost.tables.parts import (
    Advance,
    Parts,
    ProgressBar,
    Runner,
    Tally,
    in_turn,
    naming,
    no_bar,
)
from truepost.tables.streams import files_at, open_bytes
from truepost.tables.writing import as_lines
from truepost.wording import listed

# About 32 MB of text. A table with no more cells than this is better held than read many times.
SHORT = 4_000_000
# So many of a table's first columns may settle the decimal mark of another.
_NEIGHBOURS = 100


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
    paths = files_at(paths, note)
    alone = len(paths) == 1

    def open_one(file: File, say: Say, *_: object) -> None:
        file.open(options, expected, alone, say)

    with ExitStack() as stack:
        each = {}
        for path in paths:
            piped = str(path) == "-" or (path.exists() and not path.is_file())
            if piped and scheduler:
                raise ValueError("A cluster cannot read a pipe; save it where its workers can.")
            # A pipe can be read only once, and a lone gzip file is better unpacked only once.
            stays_open = piped or (alone and not scheduler)
            stream = stack.enter_context(open_bytes(path)) if stays_open else None
            name = ("Input" if str(path) == "-" else path.name) if alone else str(path)
            each[name] = File(path.absolute() if scheduler else path, stream)
        # Progress is shown only for a long table. Until it is open, only its bytes can tell.
        is_large = sum(file.stamp[0] for file in each.values()) > 8 * SHORT
        files = Files(each, options, partial(in_turn, bar if is_large else no_bar), note)
        if scheduler:
            files.run = stack.enter_context(connected(scheduler, bar))
        files.visit(open_one, "Opening the table")
        if not (scheduler or files.is_short):
            files.run = partial(in_turn, bar)
        yield files


@dataclass(eq=False)
class Files:
    """The files, `each` by its name in messages. The table's column `names` are the first's."""

    each: dict[str, File]
    options: TableOptions
    run: Runner
    note: Say

    @property
    def first(self) -> File:
        return next(iter(self.each.values()))

    @property
    def names(self) -> tuple[str, ...]:
        return self.first.names

    @property
    def is_short(self) -> bool:
        return sum(file.opened.size for file in self.each.values()) <= SHORT

    def say(self, remark: str, about: Collection[str] = ()) -> None:
        """Pass on a remark `about` some of the files, or else about all."""
        self.note(f"{listed(about or self.each, 1)}: {remark}")

    def visit(self, task: Callable[[File, Say, int, Advance], Any], doing: str) -> Any:
        """Add up a task that changes each file. A remark on several files is passed on once."""
        names = list(self.each)

        def told(number: int, file: File, advance: Advance) -> Tally:
            said: list[str] = []
            result = task(file, said.append, number, advance) or Tally()
            return Tally(files=[file], result=result, remarks=Tally(dict.fromkeys(said, (number,))))

        found = self.run(told, self.each, doing)
        self.each = dict(zip(names, found["files"], strict=True))  # A worker changes only a copy.
        for remark, numbers in found["remarks"].items():
            self.say(remark, [names[number] for number in numbers])
        return found["result"]

    def scan(
        self,
        needs_in: Callable[[Sequence[str]], Mapping[str, Need]],
        fitted: Conventions | None = None,
        *,
        to_copy: bool = False,
        most_rows: float = math.inf,
    ) -> "Contents":
        """Read every row once, to find where the data are and how the columns are written.

        `needs_in` takes a file's column names, and says what each needed column must hold. `fitted`
        says how a fit's own table was written. `to_copy` prepares for `Contents.copy`. The scan
        stops early past `most_rows`.
        """
        needs, fitted = needs_in(self.names), fitted or {}
        for name, file in self.each.items():
            with naming(None if file is self.first else name):
                file.choose(needs)
                _require_same(map(folded, needs), map(folded, needs_in(file.names)))
                if to_copy:
                    _require_same(self.first.keys, file.keys)
        delimiter = self._delimiter()
        wanted: dict[str, Need] = {}
        if to_copy and delimiter not in (",", None):  # Any column may then have decimal commas.
            wanted = dict.fromkeys(self.first.keys, "numbers")
        wanted |= needs
        codes = {code for how in fitted.values() for code in how.missing} - MISSING
        examples = self._examples(wanted, [*self.options.missing, *codes], most_rows)
        empties = [file.empty.table for file in self.each.values()]
        labelled = {key for empty in empties for key in needs if is_labels(empty[key])}
        return Contents(self, needs, Detector(examples, labelled, delimiter, self.options), fitted)

    def _examples(
        self, needs: Mapping[str, Need], missing: Sequence[str], most_rows: float
    ) -> dict[str, Examples]:
        """Survey the needed columns of text, and those that may show a decimal mark."""

        def survey_file(file: File, say: Say, number: int, advance: Advance) -> Tally:
            texts = {key: i for i, key in enumerate(file.keys) if is_text(file.empty.table[i])}
            others = _NEIGHBOURS if texts.keys() & needs else 0
            found = Tally({key: Tally() for key, i in texts.items() if key in needs or i < others})
            for cells in file.find_rows(found, advance, say):
                if file.rows > most_rows:
                    break
                for key in found:
                    found[key] += survey(cells.only([texts[key]]), number, needs.get(key), missing)
            return found

        def place(number: int, line: int) -> str:
            name, file = files[number]
            return f"{file.empty.unit} {line}" + (f" of {name}" if len(files) > 1 else "")

        surveys = self.visit(survey_file, "Looking through the table")
        files = list(self.each.items())
        return {key: Examples.of(key, found, place) for key, found in surveys.items()}

    def _delimiter(self) -> str | None:
        """Give the files' one delimiter. Where it differs, so may the meaning of 1.234."""
        each = {file.opened.delimiter: name for name, file in reversed(self.each.items())}
        each.pop(None, None)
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
    detector: Detector
    fitted: Conventions

    @property
    def rows(self) -> int:
        return sum(file.rows for file in self.files.each.values())

    def conventions(self, levels: Mapping[str, Collection[Level]] | None = None) -> Conventions:
        """Decide how to read each needed column, and say so. `levels` are those of a fit."""
        found, remarks, first = {}, {}, self.files.first
        for name, spelt in zip(first.keys, first.names, strict=True):
            if name not in self.needs:
                continue
            if spelt != name:
                self.files.say(f"took the column {spelt!r} for {name!r}")
            need, known = self.needs[name], None if levels is None else levels.get(name, ())
            fitted, examples = self.fitted.get(name), self.detector.examples.get(name)
            found[name] = how = self.detector.convention(name, need, fitted or Convention(), known)
            said = []
            if fitted and (not examples or examples.without(how.missing).counts):
                said += on_unit(name, how.unit, fitted.unit)
            if examples:
                said += review(examples, need, how)
            for remark in said:
                remarks.setdefault(remark, []).append(name)
        for remark, columns in remarks.items():
            self.files.say(f"{listing(columns)}: {remark}")
        return found

    def parts(self, conventions: Conventions, unread: Sequence[str] = ()) -> Parts:
        """Give the needed columns in typed blocks. A formula may also mention `unread` ones."""
        files, real = self.files, self.files.options.real

        def frames(file: File, advance: Advance) -> Iterator[pd.DataFrame]:
            blocks = file.blocks(conventions, advance, ignore)
            return (to_frame(cells, conventions, real) for cells in blocks)

        filled = max(files.each.values(), key=lambda file: file.rows > 0)
        template = to_frame(filled.empty, conventions, real)
        template = template.reindex(columns=[*conventions, *unread])
        several = list(files.each) if len(files.each) > 1 else []
        is_short = self.rows * len(conventions) <= SHORT // 2 or files.is_short
        return Parts(template, files.each, frames, files.run, several, is_short, conventions)

    def copy(
        self, conventions: Conventions, use: Callable[[pd.DataFrame, pa.Array], None], doing: str
    ) -> None:
        """Give `use` each block's needed columns, and the whole of its rows as lines of CSV.

        A table with no rows gives one empty block.
        """
        files, parts = self.files, self.parts(conventions)
        styles, keys = self.detector.to_rewrite(conventions), files.first.keys

        def copy_file(number: int, file: File, advance: Advance) -> None:
            blocks = file.blocks(set(keys), advance, ignore)
            for cells in [file.empty] if file is files.first and not self.rows else blocks:
                own = [plainly(cells.table[k], styles.get(k), file.opened.is_sheet) for k in keys]
                frame = to_frame(cells, conventions, files.options.real)
                use(parts.labelled(frame, number), as_lines(own))

        files.run(copy_file, files.each, doing)


def _require_same(first: Iterable[str], own: Iterable[str]) -> None:
    if odd := sorted(key.rstrip("\0") for key in set(first) ^ set(own)):
        raise ValueError(
            f"This file and the first differ in the column {odd[0]!r}, which would be read; give "
            "them the same columns, or use them one at a time."
        )
