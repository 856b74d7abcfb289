"""One or more files as one table.

Each file has its own encoding, header and footer. How a column is written is settled once, from
all of them, before any is read as numbers.
"""

from collections import Counter, defaultdict
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from truepost.tables.cells import Advance, Say, ignore
from truepost.tables.cluster import connected
from truepost.tables.columns import Readings, plan, to_frames
from truepost.tables.conventions import Detective, Evidence
from truepost.tables.formats import Held, hold
from truepost.tables.kinds import Level, Need
from truepost.tables.members import Member, Source
from truepost.tables.names import find_columns, folded, match_columns
from truepost.tables.options import TableOptions
from truepost.tables.parts import Parts, ProgressBar, Run, Tally, in_turn, naming, no_bar
from truepost.tables.paths import files_at
from truepost.tables.sources import open_bytes

# About 32 MB of text. A table with no more cells than this is read once, and held.
SHORT = 4_000_000


@dataclass(frozen=True, eq=False)
class Files:
    """Opened, so that the columns' `names` are known: they are those of the first file."""

    members: Sequence[Member]
    options: TableOptions
    run: Run
    note: Say

    @property
    def names(self) -> tuple[str, ...]:
        return self.members[0].names

    @property
    def is_short(self) -> bool:
        return sum(member.format.size for member in self.members) <= SHORT

    def say(self, remark: str) -> None:
        _tell(self.note, [(member.source, remark) for member in self.members])

    def require_of_each(self, check: Callable[[tuple[str, ...]], object]) -> None:
        for member in self.members[1:]:
            with naming(member.name):
                check(member.names)

    def surveyed(
        self, needs: Mapping[str, Need], *, copied: bool = False, most_rows: float = np.inf
    ) -> "Surveyed":
        """`copied` asks for what it takes to write out the other columns too."""
        at = find_columns(needs, self.names)
        self.require_of_each(partial(find_columns, needs))
        if copied:
            self.require_of_each(partial(_require_same, self.names))
        members = [replace(m, order=_order(self.names, m.names, at)) for m in self.members]
        delimiter = self._delimiter()
        if len(members) == 1 and isinstance(held := members[0].format, Held):
            cells = held.cells
            lines = range(cells.lines[-1] + 1 if len(cells) else 0)
            members = [replace(members[0], rows=len(cells), lines=lines)]
            return Surveyed(replace(self, members=members), Detective.of(cells, self.options))
        heard: dict[int, Need] = {}
        if copied and delimiter not in (",", None):
            heard = dict.fromkeys(range(len(self.names)), "numbers")
        heard |= {at[name]: need for name, need in needs.items()}
        task = partial(_survey, heard, self.options.missing, most_rows)
        found = self.run(task, members, "Looking through the table")
        _tell(self.note, [(members[number].source, text) for number, text in found["notes"]])
        members = [
            replace(member, rows=rows, lines=lines)
            for member, (rows, lines) in zip(members, found["extents"], strict=True)
        ]
        places = {
            number: f"{member.empty.unit} {{}}" + (f" of {member.name}" if member.name else "")
            for number, member in enumerate(members)
        }
        columns = [
            found["witnesses"][i].evidence(name, places)
            if i in found["witnesses"]
            else Evidence(name, pa.nulls(0), pa.nulls(0), str)
            for i, name in enumerate(self.names)
        ]
        return Surveyed(replace(self, members=members), Detective(columns, delimiter, self.options))

    def _delimiter(self) -> str | None:
        """Files that differ in it may well differ in what 1.234 means."""
        each = {m.empty.delimiter: m.name for m in reversed(self.members) if m.empty.delimiter}
        if len(each) > 1:
            (one, file), (other, other_file), *_ = each.items()
            raise ValueError(
                f"{file} separates its fields with {one!r}, and {other_file} with {other!r}; "
                "save them alike, or fit one and update with the other."
            )
        return next(iter(each), None)


@dataclass(frozen=True, eq=False)
class Surveyed:
    files: Files
    detective: Detective

    @property
    def rows(self) -> int:
        return sum(member.rows for member in self.files.members)

    def plan(
        self, needs: Mapping[str, Need], levels: Mapping[str, Collection[Level]] | None = None
    ) -> Readings:
        readings, error = plan(self.detective, needs, self.files.say, levels)
        if error:  # Reading the column through raises it with the count of such cells.
            self.parts(readings).add_up(ignore, "Counting the cells that cannot be read")
            raise error
        return readings

    def parts(self, readings: Readings, unread: Sequence[str] = ()) -> Parts:
        """The template also has the `unread` columns, so that a formula may mention them."""
        files = self.files
        filled = max(files.members, key=lambda member: member.rows > 0)
        _, template = next(to_frames([filled.empty], readings))
        return Parts(
            template.reindex(columns=[*template, *unread]),
            [_Reader(member, readings) for member in files.members],
            files.run,
            files=[member.name for member in files.members if member.name],
            is_short=self.rows * len(readings) <= SHORT // 2 or files.is_short,
        )


@contextmanager
def open_files(
    paths: Sequence[Path],
    options: TableOptions,
    expected: Collection[str],
    note: Say,
    bar: ProgressBar = no_bar,
    scheduler: str | None = None,
) -> Iterator[Files]:
    """`expected` are column names that help to find each file's header."""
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
            run = in_turn(bar if sum(map(_bytes, sources)) > 8 * SHORT else no_bar)
        found = run(partial(_open, options, expected, not scheduler), sources, "Opening the table")
        _tell(note, [(sources[number], text) for number, text in found["notes"]])
        files = Files(found["members"], options, run, note)
        yield files if scheduler else replace(files, run=in_turn(no_bar if files.is_short else bar))


@dataclass(frozen=True, eq=False)
class _Reader:
    member: Member
    readings: Readings

    @property
    def name(self) -> str | None:
        return self.member.name

    def frames(self, advance: Advance) -> Iterator[pd.DataFrame]:
        blocks = self.member.blocks([each.position for each in self.readings.values()], advance)
        return (frame for _, frame in to_frames(blocks, self.readings))


def _open(
    options: TableOptions,
    expected: Collection[str],
    may_hold: bool,
    number: int,
    source: Source,
    advance: Advance,
) -> Tally:
    notes: list[str] = []
    member = Member.open(source, options, expected, notes.append)
    alone = may_hold and source.name is None
    if alone and source.stream and member.format.size <= SHORT:
        member = replace(member, format=hold(source.stream, member.format, notes.append))
    return Tally(members=[member], notes=[(number, text) for text in notes])


def _survey(
    needs: Mapping[int, Need],
    missing: Sequence[str],
    most_rows: float,
    number: int,
    member: Member,
    advance: Advance,
) -> Tally:
    notes: list[str] = []
    member, witnesses = member.survey(number, needs, missing, notes.append, advance, most_rows)
    return Tally(
        extents=[(member.rows, member.lines)],
        witnesses=Tally(witnesses),
        notes=[(number, text) for text in notes],
    )


def _require_same(names: tuple[str, ...], own: tuple[str, ...]) -> None:
    first, this = (Counter(map(folded, each)) for each in (names, own))
    if odd := [name for name in (*names, *own) if first[folded(name)] != this[folded(name)]]:
        raise ValueError(
            f"This file and the first differ in the column {odd[0]!r}, so their rows cannot be "
            "written as one table; give them one at a time."
        )


def _order(names: tuple[str, ...], own: tuple[str, ...], needed: Mapping[str, int]) -> Any:
    """Where a file with its `own` names has each of the table's columns."""
    if own == names:
        return tuple(range(len(names)))
    matches = match_columns(names, own)
    order = [matches[name].pop(0) if matches[name] else None for name in names]
    for name, position in find_columns(needed, own).items():
        order[needed[name]] = position
    return tuple(order)


def _bytes(source: Source) -> int:
    if source.stream:
        return source.stream.seek(0, 2)
    return (source.stamp() or (0, 0))[0]


def _tell(note: Say, remarks: Sequence[tuple[Source, str]]) -> None:
    """What holds for several files is said once."""
    about = defaultdict(list)
    for source, remark in remarks:
        about[remark].append(source)
    for remark, (first, *others) in about.items():
        name = first.name or ("Input" if str(first.path) == "-" else first.path.name)
        note(f"{name}{f' and {len(others):,} more' if others else ''}: {remark}")
