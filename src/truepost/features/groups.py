"""What the group terms read from a table: for each grouping, every row's id and slopes."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from truepost.features.evaluator import Evaluator
from truepost.features.formula.groups import GroupTerm
from truepost.features.ids import read_ids
from truepost.features.interface import TermBasis
from truepost.features.layout import Block, column_names, lay_out
from truepost.features.nodes import ColumnNode, about
from truepost.spec import Grouping, GroupRows, Id


@dataclass(frozen=True, eq=False)
class GroupFeatures:
    """All the terms of one grouping, which has no levels yet. `blocks` are those of its slopes."""

    grouping: Grouping
    by: tuple[str, ...]
    blocks: tuple[Block, ...]

    def rows(self, evaluator: Evaluator) -> GroupRows:
        return GroupRows(*ids_of(self.by, evaluator), evaluator.design(self.blocks))


def ids_of(by: Sequence[str], evaluator: Evaluator) -> tuple[NDArray[np.intp], tuple[Id, ...]]:
    """Give each row's position among the combinations of the ids in these columns, and those."""
    for name in by:
        evaluator.table.require_present(name)
    with about(ColumnNode(f"the ids of {':'.join(by)}", (), "")):
        return read_ids([evaluator.table.columns[name] for name in by])


def by_grouping(
    terms: Sequence[GroupTerm], states: Mapping[str, TermBasis]
) -> tuple[GroupFeatures, ...]:
    """Gather the group terms that share their ids. a:b and b:a are one grouping."""
    together: dict[frozenset[str], list[GroupTerm]] = {}
    for term in terms:
        together.setdefault(frozenset(term.by), []).append(term)
    return tuple(_joined(own, states) for own in together.values())


def _joined(terms: Sequence[GroupTerm], states: Mapping[str, TermBasis]) -> GroupFeatures:
    """Put the effects of one grouping's terms side by side, and note which are correlated."""
    by, name = terms[0].by, ":".join(terms[0].by)
    slopes, effects, correlated = [], [], []
    # Any intercept comes first.
    for term in sorted(terms, key=lambda term: () not in term.terms):
        blocks, first = lay_out(term.terms, states), len(effects)
        own = [block for block in blocks if block.factors]
        slopes += own
        effects += ["1"] * (() in term.terms) + list(column_names(own))
        positions = tuple(range(first, len(effects)))
        correlated += [positions] if term.correlated else [(j,) for j in positions]
    for effect in effects:
        if effects.count(effect) > 1:
            raise ValueError(
                f"The groups of {name} get the effect {effect} twice. Remove one, and write a "
                f"slope without an intercept as (0 + x | {name})."
            )
    has_intercept = any(() in term.terms for term in terms)
    grouping = Grouping(name, tuple(effects), has_intercept, tuple(correlated))
    return GroupFeatures(grouping, by, tuple(slopes))
