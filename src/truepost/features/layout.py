"""Which columns each term gives, their names, and how they are filled.

A factor whose columns sum to one, as a category's do, repeats what lower terms already span.
The rule that leaves out just enough columns is that of the formulaic library, and the tests
hold it to that.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.features.categories import Levels
from truepost.features.interface import TermBasis
from truepost.features.limits import require_width
from truepost.features.nodes import ColumnNode, Node, Term
from truepost.tables.names import listing

INTERCEPT = "Intercept"
_PLAIN = TermBasis()  # for a factor that takes nothing from the data

type _Coding = dict[Node, bool]  # the factors of a block, and whether each loses a column


@dataclass(frozen=True)
class CodedFactor:
    """One factor in a block: the suffixes of the columns kept, and the column left out."""

    factor: Node
    suffixes: tuple[str, ...]
    omitted: int | None


@dataclass(frozen=True)
class Block:
    """Adjacent design columns: all products of one column from each part, the first fastest."""

    parts: tuple[CodedFactor, ...]
    scale_group: Term | None  # the term, if its columns are to be scaled together

    @property
    def width(self) -> int:
        return math.prod(len(part.suffixes) for part in self.parts)

    def names(self, *, quoted: bool) -> list[str]:
        choices = [
            [name_of(part.factor, quoted=quoted) + suffix for suffix in part.suffixes]
            for part in reversed(self.parts)
        ]
        products = itertools.product(*choices)
        return [":".join(reversed(names)) if names else INTERCEPT for names in products]

    def fill(self, columns: Array, values: Mapping[Node, NDArray[Any]]) -> None:
        """Write the row-wise Kronecker product of the parts' `values` into `columns`."""
        matrices = [
            values[part.factor]
            if part.omitted is None
            else np.delete(values[part.factor], part.omitted, axis=1)
            for part in self.parts
        ]
        width = matrices[0].shape[1] if matrices else 1
        columns[:, :width] = matrices[0] if matrices else 1.0
        with np.errstate(all="ignore"):
            for matrix in matrices[1:]:
                # Backwards, so that the product so far is overwritten last.
                for k in reversed(range(matrix.shape[1])):
                    target = columns[:, k * width : (k + 1) * width]
                    np.multiply(columns[:, :width], matrix[:, k, None], out=target)
                width *= matrix.shape[1]


def name_of(factor: Node, *, quoted: bool) -> str:
    """A column goes by its bare name, unless `quoted` asks for one that cannot be mistaken."""
    if not isinstance(factor, ColumnNode):
        return factor.label
    if not quoted:
        return factor.name
    return f"`{INTERCEPT}`" if factor.name == INTERCEPT else factor.label


def column_names(blocks: Sequence[Block]) -> tuple[str, ...]:
    for quoted in (False, True):
        names = tuple(name for block in blocks for name in block.names(quoted=quoted))
        if len(set(names)) == len(names):
            return names
    raise ValueError("Two design columns would have the same name; rename a column or a level.")


def lay_out(terms: Sequence[Term], states: Mapping[str, TermBasis]) -> tuple[Block, ...]:
    blocks: list[Block] = []
    spanned: set[frozenset[Node]] = set()
    width = 0
    for term in terms:
        state_of = {factor: states.get(factor.label, _PLAIN) for factor in term}
        full = {factor: _part(factor, state, reduced=False) for factor, state in state_of.items()}
        subject = ":".join(factor.label for factor in term)
        require_width(Block(tuple(full.values()), None).width, f"The term {subject}")
        local = any(state.is_local for state in state_of.values())
        for coding in _codings(state_of, spanned):
            parts = tuple(
                _part(factor, state_of[factor], reduced=True) if reduced else full[factor]
                for factor, reduced in coding.items()
            )
            blocks.append(Block(parts, term if local else None))
            width += blocks[-1].width
            require_width(width, "The formula")
    return tuple(blocks)


def _codings(term: Mapping[Node, TermBasis], spanned: set[frozenset[Node]]) -> list[_Coding]:
    """The blocks that add what `term` spans and earlier terms do not. Extends `spanned`.

    A full category is a constant plus a reduced one, so a term splits into one piece for each
    subset of its categories. New pieces are kept, and joined again wherever they can be.
    """
    choices = [
        [(factor, False)] if state.redundant is None else [(factor, True), None]
        for factor, state in term.items()
    ]
    pieces = [dict(filter(None, choice)) for choice in itertools.product(*choices)]
    pieces = [piece for piece in pieces if frozenset(piece) not in spanned]
    spanned.update(map(frozenset, pieces))
    joined: dict[frozenset[tuple[Node, bool]], _Coding] = {}
    for piece in sorted(pieces, key=len):
        while True:
            key = frozenset(piece.items())
            without = {key - {(factor, True)}: factor for factor in piece if piece[factor]}
            partner = next((earlier for earlier in joined if earlier in without), None)
            if partner is None:
                break
            del joined[partner]
            piece[without[partner]] = False
        joined[key] = piece
    return list(joined.values())


def _part(factor: Node, state: TermBasis, *, reduced: bool) -> CodedFactor:
    if isinstance(state, Levels) and len(state.values) < 2:
        raise ValueError(
            f"{factor.label} has the one level {listing(state.values)}, and a category "
            "needs two; remove the term, or list all its levels as C(g, levels=[...])."
        )
    omitted = state.redundant if reduced else None
    suffixes = (each for k, each in enumerate(state.suffixes(reduced=reduced)) if k != omitted)
    return CodedFactor(factor, tuple(suffixes), omitted)
