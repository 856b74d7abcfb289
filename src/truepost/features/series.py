"""What ar(time, by=id) reads from a table: each row's series, and its time."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from truepost.arrays import Array
from truepost.features.evaluator import Evaluator
from truepost.features.ids import read_ids
from truepost.features.nodes import SeriesTerm
from truepost.spec import GroupRows, Id, Rows, SeriesRows


def series_rows(term: SeriesTerm, evaluator: Evaluator) -> SeriesRows:
    """Read each row's series and time. Without ids, all the rows are one series."""
    return SeriesRows(*read_ids(evaluator.table, term.by), evaluator.numbers(term.time))


def require_distinct_times(term: SeriesTerm, evaluator: Evaluator) -> None:
    """Refuse a time that stands twice in a series."""
    series, table = series_rows(term, evaluator), evaluator.table
    if series.repeats.any():
        row = int(series.repeats.argmax())
        time = str(table.columns[term.time.name].iloc[row]).removesuffix(" 00:00:00")
        where = f" of {':'.join(term.by)} {':'.join(map(str, series.levels[series.codes[row]]))}"
        by = ":".join([*term.by, "another_column"]) if term.by else "id"
        raise ValueError(
            f"{term.time.name} is {time} at both {table.place(int(series.before[row]))} and "
            f"{table.place(row)}, in one series{where if term.by else ''}. Say which series each "
            f"row is in, as in ar({term.time.label}, by={by}), or average such rows."
        )


@dataclass(frozen=True, eq=False)
class Ends:
    """The last row of each series, from which a forecast starts, in the form in which it is saved.

    `codes` and `slopes` have an entry for each grouping.
    """

    ids: tuple[Id, ...]
    times: Array
    design: Array
    response: Array
    weights: Array
    noise_design: Array | None
    codes: tuple[list[int], ...]
    slopes: tuple[Array, ...]

    def __post_init__(self) -> None:
        each = self.times, self.design, self.response, self.weights, *self.codes, *self.slopes
        if any(len(own) != len(self.ids) for own in each):
            raise ValueError("its series' ends do not have a row for each series.")

    @classmethod
    def of(cls, rows: Rows) -> Self:
        assert rows.series is not None
        last = np.flatnonzero(rows.series.after < 0)
        last = last[np.argsort(rows.series.codes[last])]
        ends = rows[last]
        return cls(
            ids=rows.series.levels,
            times=rows.series.times[last],
            design=ends.design,
            response=ends.response,
            weights=ends.weights,
            noise_design=ends.noise_design,
            codes=tuple(each.codes.tolist() for each in ends.groups),
            slopes=tuple(each.slopes for each in ends.groups),
        )

    def continued_by(self, series: SeriesRows) -> SeriesRows:
        """Attach these ends to new rows, whose series are numbered as the `ids` are."""
        each = zip(self.codes, self.slopes, strict=True)
        groups = tuple(GroupRows(np.array(codes, np.intp), (), slopes) for codes, slopes in each)
        own = SeriesRows(np.arange(len(self.ids)), self.ids, self.times)
        ends = Rows(self.design, self.response, self.weights, self.noise_design, groups, own)
        return replace(series, ends=ends)
