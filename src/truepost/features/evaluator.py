"""The values of a formula's factors on a table."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.features.categories import Levels, as_level, kind_of
from truepost.features.columns import ColumnReader
from truepost.features.interface import TermBasis
from truepost.features.layout import Block
from truepost.features.nodes import (
    ColumnNode,
    LevelCode,
    LevelMatch,
    Node,
    Number,
    OperationNode,
    about,
    columns_of,
    label_of,
)
from truepost.labels import respelt
from truepost.tables.kinds import MAX_LEVELS
from truepost.tables.names import listing


@dataclass(frozen=True, eq=False)
class Evaluator:
    """Evaluates nodes on one table. `states` maps a node's label to what was frozen for it."""

    table: ColumnReader
    states: Mapping[str, TermBasis]

    def design(self, blocks: Sequence[Block]) -> Array:
        """Evaluate these blocks side by side, as a finite matrix with a row for each row."""
        factors = dict.fromkeys(factor for block in blocks for factor in block.factors)
        values, start = {factor: self.factor(factor) for factor in factors}, 0
        # Column-major, since it is filled by columns and LAPACK reads it so.
        design = np.empty((self.table.rows, sum(block.width for block in blocks)), order="F")
        for block in blocks:
            columns, start = design[:, start : start + block.width], start + block.width
            block.fill(columns, values)
            if len(block.factors) > 1:
                self._require_finite(columns, label_of(block.factors), columns_of(block.factors))
        return design

    def factor(self, node: Node) -> NDArray[Any]:
        """Evaluate a factor as a (rows, width) matrix, with a column for every level it has."""
        if isinstance(state := self.states.get(node.label), Levels):
            return (np.arange(len(state.values))[:, None] == self._category(node)[0]).T
        values = self.numbers(node)
        return values[:, None] if values.ndim == 1 else values

    def responses(self, nodes: Sequence[Node]) -> Array:
        """Evaluate the responses side by side. One of two levels is 1 at its second, the event."""
        return np.column_stack([self.factor(node)[:, -1] for node in nodes]).astype(
            float, copy=False
        )

    def numbers(self, node: Node) -> Array:
        """Evaluate a node that holds numbers: a vector, or a matrix for a basis."""
        if isinstance(node, ColumnNode):
            return self.table.numbers(node.name)
        if isinstance(node, Number):
            return np.broadcast_to(node.value, self.table.rows)
        if isinstance(node, LevelCode):
            return self._category(node.arguments[0])[0].astype(np.float64)
        if isinstance(node, LevelMatch):
            codes, levels = self._category(node)
            return ((codes == levels.reference) != node.negated).astype(np.float64)
        function = node.function if isinstance(node, OperationNode) else self.states[node.label]
        assert callable(function)
        arguments = [self.numbers(argument) for argument in node.arguments]
        with np.errstate(all="ignore"):
            values = np.asarray(function(*arguments), dtype=np.float64)
        self._require_finite(values, node.label, node.columns)
        return values

    def series(self, node: Node) -> pd.Series:
        """Give the values that a category is made from, whatever their type."""
        if not isinstance(node, ColumnNode):
            return pd.Series(self.numbers(node))
        if self.table.kind(node.name) == "numbers":
            self.table.numbers(node.name)  # refuses an infinity, naming its row
        else:
            self.table.require_present(node.name)
        return self.table.columns[node.name]

    def _category(self, node: Node) -> tuple[NDArray[np.intp], Levels]:
        """Give the rows' codes, and the levels, of a bare column or a call that is a category."""
        levels = self.states[node.label]
        assert isinstance(levels, Levels)
        return self.codes(node.arguments[0] if node.arguments else node, levels), levels

    def _require_finite(self, values: Array, label: str, columns: Sequence[str]) -> None:
        """Refuse a term that is not finite, and name the first such row with its inputs."""
        if (finite := np.isfinite(values)).all():
            return
        position, value = int(np.nonzero(~finite)[0][0]), values[~finite][0]
        inputs = " and ".join(
            f"{name} = {self.table.columns[name].iloc[position]}" for name in columns
        )
        raise ValueError(
            f"{label} is {'undefined' if np.isnan(value) else value} at "
            f"{self.table.place(position)}, where {inputs}; change the term or remove that row."
        )

    def codes(self, source: Node, levels: Levels) -> NDArray[np.intp]:
        """Find each row's position among the levels, and refuse an unseen level."""
        codes, distinct = pd.factorize(self.series(source))
        # They come in order of appearance, so if there are too many, an unseen one is among these.
        with about(source.label):
            found = [as_level(value) for value in distinct[: MAX_LEVELS + 1].tolist()]
        position = {value: index for index, value in enumerate(levels.values)}
        kind, positions = kind_of(levels.values[0]), []
        for code, level in enumerate(respelt(found, levels.values)):
            if level not in position or kind_of(level) != kind:  # In Python, True == 1.
                name = f"Column {source.name!r}" if isinstance(source, ColumnNode) else source.label
                place = self.table.place(int((codes == code).argmax()))
                raise ValueError(
                    f"{name} has the unseen level {found[code]!r} at {place}; "
                    f"its levels are {kind}, and the model knows only {listing(levels.values)}."
                )
            positions.append(position[level])
        return np.array(positions, dtype=np.intp)[codes]
