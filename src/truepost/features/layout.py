"""Which columns each term gives, their names, and how they are filled.

A factor whose columns sum to one, as a category's do, repeats what lower terms already span.
The rule that leaves out just enough columns is that of the formulaic library, and the tests
hold it to that.
"""

import itertools
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from truepost.arrays import Array
from truepost.features.categories import Levels
from truepost.features.interface import TermBasis
from truepost.features.limits import require_width
from truepost.features.nodes import ColumnNode, GroupTerm, Node, Term, label_of
from truepost.spec import Grouping
from truepost.tables.names import listing

INTERCEPT = "Intercept"
_PLAIN = TermBasis()  # for a factor that takes nothing from the data

type _Coding = dict[Node, bool]  # the factors of a block, and whether each loses a column


@dataclass(frozen=True, eq=False)
class Block:
    """Adjacent design columns of one term: all products of one column from each of its `factors`.

    For each factor, `factors` maps the columns that it keeps to the suffixes of their names. The
    first factor changes fastest. If `is_local`, the term's columns are bumps that share one scale.
    """

    term: Term
    factors: Mapping[Node, Mapping[int, str]]
    start: int
    is_local: bool

    @property
    def width(self) -> int:
        return math.prod(map(len, self.factors.values()))

    @property
    def columns(self) -> range:
        return range(self.start, self.start + self.width)

    def names(self, *, quoted: bool) -> list[str]:
        choices = [
            [name_of(factor, quoted=quoted) + suffix for suffix in kept.values()]
            for factor, kept in self.factors.items()
        ]
        products = itertools.product(*reversed(choices))
        return [":".join(reversed(names)) if names else INTERCEPT for names in products]

    def fill(self, columns: Array, values: Mapping[Node, NDArray[Any]]) -> None:
        """Write the row-wise Kronecker product of the factors' `values` into `columns`."""
        matrices = [
            values[factor] if len(kept) == values[factor].shape[1] else values[factor][:, [*kept]]
            for factor, kept in self.factors.items()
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


class GroupFeatures(NamedTuple):
    """All the terms of one grouping, which has no levels yet. `blocks` are those of its slopes."""

    grouping: Grouping
    by: tuple[str, ...]
    blocks: tuple[Block, ...]


def name_of(factor: Node, *, quoted: bool) -> str:
    """Name a factor. A column has its bare name, unless `quoted` asks for a safer one."""
    if not isinstance(factor, ColumnNode):
        return factor.label
    if not quoted:
        return factor.name
    return f"`{INTERCEPT}`" if factor.name == INTERCEPT else factor.label


def column_names(blocks: Sequence[Block]) -> tuple[str, ...]:
    """Name the design's columns. Backticks appear only if two names would otherwise collide."""
    for quoted in (False, True):
        names = tuple(name for block in blocks for name in block.names(quoted=quoted))
        if len(set(names)) == len(names):
            return names
    raise ValueError("Two design columns would have the same name; rename a column or a level.")


def lay_out(terms: Sequence[Term], states: Mapping[str, TermBasis]) -> tuple[Block, ...]:
    """Give the blocks of these terms in design order, without the columns that would repeat."""
    blocks: list[Block] = []
    spanned: set[frozenset[Node]] = set()
    width = 0
    for term in terms:
        bases = {factor: states.get(factor.label, _PLAIN) for factor in term}
        sizes = (len(_kept(factor, basis, reduced=False)) for factor, basis in bases.items())
        require_width(math.prod(sizes), f"The term {label_of(term)}")
        for coding in _codings(bases, spanned):
            kept = {f: _kept(f, bases[f], reduced=reduced) for f, reduced in coding.items()}
            blocks.append(Block(term, kept, width, any(each.is_local for each in bases.values())))
            width += blocks[-1].width
            require_width(width, "The formula")
    return tuple(blocks)


def lay_out_grouping(terms: Sequence[GroupTerm], states: Mapping[str, TermBasis]) -> GroupFeatures:
    """Put the effects of one grouping's terms side by side, and note which are correlated."""
    name, slopes, effects, correlated = ":".join(terms[0].by), [], [], []
    for term in sorted(terms, key=lambda term: () not in term.terms):  # Any intercept comes first.
        own = [block for block in lay_out(term.terms, states) if block.factors]
        names = ("1", *column_names(own)) if () in term.terms else column_names(own)
        if twice := [effect for effect in names if [*effects, *names].count(effect) > 1]:
            raise ValueError(
                f"The groups of {name} get the effect {twice[0]} twice. Remove one, and write a "
                f"slope without an intercept as (0 + x | {name})."
            )
        positions = tuple(range(len(effects), len(effects) + len(names)))
        correlated += [positions] if term.correlated else [(j,) for j in positions]
        slopes += own
        effects += names
    has_intercept = any(() in term.terms for term in terms)
    grouping = Grouping(name, tuple(effects), has_intercept, tuple(correlated))
    return GroupFeatures(grouping, terms[0].by, tuple(slopes))


def _codings(term: Mapping[Node, TermBasis], spanned: set[frozenset[Node]]) -> list[_Coding]:
    """Find the blocks that add what `term` spans and earlier terms do not, and extend `spanned`.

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


def _kept(factor: Node, state: TermBasis, *, reduced: bool) -> dict[int, str]:
    if isinstance(state, Levels) and len(state.values) < 2:
        raise ValueError(
            f"{factor.label} has the one level {listing(state.values)}, and a category "
            "needs two; remove the term, or list all its levels as C(g, levels=[...])."
        )
    omitted = state.redundant if reduced else None
    return {k: each for k, each in enumerate(state.suffixes(reduced=reduced)) if k != omitted}
