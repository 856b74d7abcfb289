"""The feature map φ: a formula, with all that it took from the data held fixed."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Any, Self

import msgspec
import numpy as np
import pandas as pd

from truepost.arrays import Array
from truepost.features.bases import Powers
from truepost.features.calls import CALLS, place
from truepost.features.categories import Levels, kind_of, occurring
from truepost.features.columns import ColumnReader
from truepost.features.contrasts import describe
from truepost.features.evaluator import Evaluator
from truepost.features.formula import Formula, needs_of
from truepost.features.gp.placement import place_gp_terms
from truepost.features.gp.sample import Rest
from truepost.features.ids import require_distinct_times
from truepost.features.interface import TermBasis
from truepost.features.layout import (
    Block,
    GroupFeatures,
    column_names,
    lay_out,
    lay_out_grouping,
    name_of,
)
from truepost.features.links import IDENTITY, LINKS, LOGIT, Link, LinkName
from truepost.features.nodes import (
    ColumnNode,
    Node,
    Placed,
    about,
    bare_columns,
    columns_of,
    label_of,
    placed_in,
)
from truepost.features.sketches import Distinct
from truepost.spec import Factor
from truepost.tables.kinds import Level, Need


class _Saved(msgspec.Struct, omit_defaults=True):
    formula: str
    columns: tuple[str, ...]
    states: dict[str, Any]  # by label; the formula says which there must be, and of which type
    names: tuple[str, ...]
    dates: tuple[str, ...] = ()
    link: LinkName = "identity"


@dataclass(frozen=True)
class Features:
    """Turns rows into Φ and y. A row's features never depend on the rows that come with it.

    Two are equal if their formulas, centres, knots and levels are.

    >>> frame = pd.DataFrame({"x": [0.0, 2.0], "y": [1.0, 3.0]})
    >>> features = Features.freeze(Formula.parse("y ~ center(x)", frame.columns), frame)
    >>> features.names, features.design(pd.DataFrame({"x": [5]})).tolist()
    (('Intercept', 'center(x)'), [[1.0, 4.0]])
    """

    formula: Formula
    states: Mapping[str, TermBasis] = field(repr=False, hash=False)  # of each category and call
    dates: tuple[str, ...]  # the columns that held dates, which count as days since 1970-01-01
    link: Link = field(default=IDENTITY, repr=False, compare=False)

    @classmethod
    def freeze(
        cls,
        formula: Formula,
        frame: pd.DataFrame,
        *,
        weights: Array | None = None,
        noise_sd: float | None = None,
        prior_sd: float | None = None,
        placed: Mapping[str, TermBasis] | None = None,
        noise_features: "Features | None" = None,
        se: bool = False,
        link: Link = IDENTITY,
        noise_corr: float | None = None,
    ) -> Self:
        """Place the formula's bases and levels from `frame`, which has no missing values.

        If `frame` is a sample, `placed` is what `place` took from the whole table. The other
        arguments matter only to a gp term, which is placed by the whole model's evidence: the row
        weights, σ, τ and ρ where they are given, the features of a noise formula, and whether the
        weights are 1/se² for known standard errors, to whose squares a noise formula then adds.
        """
        table = ColumnReader(frame, formula.columns)
        if formula.series:
            require_distinct_times(formula.series, table)
        outcomes = {
            response.label: _outcomes(table, response.name, link)
            for response in formula.responses
            if isinstance(response, ColumnNode) and table.kind(response.name) != "numbers"
        }
        dates = tuple(
            name
            for name, need in needs_of([formula]).items()
            if need in ("anything", "quantity") and table.kind(name) == "dates"
        )
        states = place(formula, frame, lambda of: of(frame)) if placed is None else dict(placed)
        states |= outcomes
        if curves := placed_in(formula.factors, ["gp"]):
            terms = tuple(term for term in formula.terms if set(curves).isdisjoint(term))
            others = cls(replace(formula, terms=terms), states, dates, link)
            weights = np.ones(len(frame)) if weights is None else weights
            rest = Rest(others, frame, weights, noise_features, se, noise_sd, prior_sd, noise_corr)
            states |= place_gp_terms(curves, rest)
        return cls(formula, states, dates, link)

    def __post_init__(self) -> None:
        _ = self.names  # Refuses too wide a design, or two columns of one name, at once.

    @cached_property
    def blocks(self) -> tuple[Block, ...]:
        """The design's columns, term by term."""
        return lay_out(self.formula.terms, self.states)

    @cached_property
    def names(self) -> tuple[str, ...]:
        """The names of the design's columns. The intercept, if there is one, is the first."""
        return column_names(self.blocks)

    @cached_property
    def responses(self) -> tuple[str, ...]:
        """The responses' names, with backticks only if two would otherwise be the same."""
        names = tuple(name_of(node, quoted=False) for node in self.formula.responses)
        if len(set(names)) == len(names):
            return names
        return tuple(node.label for node in self.formula.responses)

    @property
    def event(self) -> Level | None:
        """The level of a yes/no response that counts as 1, unless that holds numbers."""
        found = self.states.get(self.formula.responses[0].label)
        return found.values[1] if isinstance(found, Levels) else None

    @cached_property
    def groups(self) -> tuple[GroupFeatures, ...]:
        """The features of each grouping, which have no part in `names` or in `design`."""
        together = {}
        for term in self.formula.groups:  # a:b and b:a are one grouping.
            together.setdefault(frozenset(term.by), []).append(term)
        return tuple(lay_out_grouping(terms, self.states) for terms in together.values())

    @property
    def has_intercept(self) -> bool:
        return () in self.formula.terms

    @cached_property
    def scale_groups(self) -> tuple[int, ...]:
        """A number for each design column, from 0 up, which the bumps of one term share."""
        owners = [
            block.term if block.is_local else j for block in self.blocks for j in block.columns
        ]
        ids: dict[object, int] = {}
        return tuple(ids.setdefault(owner, len(ids)) for owner in owners)

    @cached_property
    def contrasts(self) -> tuple[tuple[Factor, ...], tuple[int, ...]]:
        """The factors that the default priors recode, and the scale groups of the result."""
        return describe(self.blocks, self.states) or ((), self.scale_groups)

    @cached_property
    def kernels(self) -> tuple[range, ...]:
        """The design columns of each gp term. Over them, |φ|² is at most 1."""
        return tuple(self.smooths[call.label] for call in self._kernel_terms)

    @cached_property
    def smooths(self) -> dict[str, range]:
        """The label and the design columns of each term that has a gp or an rbf among its factors.

        An interaction such as `g:rbf(x, 5)` is one term, with the columns of all its levels.
        """
        found: dict[str, range] = {}
        for block in self.blocks:
            if placed_in(block.term, ["gp", "rbf"]):
                label = label_of(block.term)
                found[label] = range(found.get(label, block).start, block.columns.stop)
        return found

    @property
    def length_scales(self) -> Mapping[str, Mapping[str, float]]:
        """For each gp term, the length scale of each input, in that input's units."""
        return {
            call.label: {
                name_of(node, quoted=False): length
                for node, length in zip(call.inputs, basis.length_scales, strict=True)
            }
            for call, basis in self._kernel_terms.items()
        }

    @property
    def notes(self) -> tuple[str, ...]:
        """A sentence for each gp term, which says what the posterior takes as known."""
        return tuple(basis.note(call) for call, basis in self._kernel_terms.items())

    @property
    def has_default_centres(self) -> bool:
        """Whether some gp term took as many centres as its rows needed, and not the user's own."""
        return any(call.options.get("centres") is None for call in self._kernel_terms)

    def unexpressed_roots(
        self, table: pd.DataFrame, known: np.ndarray
    ) -> tuple[Callable[[], Array], ...]:
        """For each gp term, give a function that finds its `unexpressed_root` at a table's rows.

        Only joint draws need those roots, which are costly. The `table` holds the rows that are
        `known`, and the others get zeros.
        """
        each = []
        for call, basis in self._kernel_terms.items():
            evaluator = self.evaluator(table, call.columns)
            x = np.column_stack([evaluator.numbers(node) for node in call.arguments])
            each.append(partial(basis.unexpressed_root, x, known))
        return tuple(each)

    @property
    def _kernel_terms(self) -> dict[Placed, Any]:
        """The `KernelBasis` of each gp term."""
        return {call: self.states[call.label] for call in placed_in(self.formula.factors, ["gp"])}

    @cached_property
    def verbatim(self) -> Mapping[int, str]:
        """The design columns that are a table column just as it is, with that column's name."""
        alone = {block.start: block.term[0] for block in self.blocks if len(block.term) == 1}
        plain = {j: node for j, node in alone.items() if node.label not in self.states}
        return {j: node.name for j, node in plain.items() if isinstance(node, ColumnNode)}

    @cached_property
    def sources(self) -> tuple[frozenset[str], ...]:
        """The table columns that each design column reads."""
        return tuple(frozenset(columns_of(b.factors)) for b in self.blocks for _ in b.columns)

    @property
    def needs(self) -> dict[str, Need]:
        """What each column held when it was frozen, and so must hold again."""
        needs: dict[str, Need] = dict.fromkeys(self.formula.columns, "numbers")
        for name, values in self._categories([*self.formula.factors, *self.formula.responses]):
            needs[name] = kind_of(values[0])
        needs |= dict.fromkeys(self.dates, "dates")
        needs |= dict.fromkeys(self.formula.id_columns, "id")
        return needs

    @cached_property
    def levels(self) -> Mapping[str, tuple[Level, ...]]:
        """The predictor columns that are read as categories, with the values that they may hold."""
        levels: dict[str, tuple[Level, ...]] = {}
        for name, values in self._categories(self.formula.factors):
            accepted = set(values)
            levels[name] = tuple(value for value in levels.get(name, values) if value in accepted)
        return levels

    def _categories(self, nodes: Iterable[Node]) -> Iterator[tuple[str, tuple[Level, ...]]]:
        """Give a column's name and levels wherever these nodes read one as a category."""
        for node in (each for outer in nodes for each in outer.walk()):
            state, (source, *_) = self.states.get(node.label), node.arguments or [node]
            if isinstance(state, Levels) and isinstance(source, ColumnNode):
                yield source.name, state.values

    @cached_property
    def numeric_columns(self) -> tuple[str, ...]:
        """The predictor columns that are read as numbers or dates."""
        return tuple(name for name in self.formula.predictor_columns if name not in self.levels)

    def with_days(self, frame: pd.DataFrame) -> pd.DataFrame:
        """Turn dates into days, after checking that `frame` has dates just where the fit had."""
        names = [name for name, need in self.needs.items() if name in frame and need != "id"]
        names = [name for name in names if name in self.dates or name not in self.levels]
        table = ColumnReader(frame, names)
        for name in names if len(frame) else ():
            if (was_dates := name in self.dates) != (table.kind(name) == "dates"):
                raise ValueError(
                    f"Column {name!r} was fitted as {'dates' if was_dates else 'numbers'}, but "
                    f"holds {table.describe(name)}; convert it."
                )
            if was_dates and name not in self.levels:
                frame = frame.copy(deep=False)
                frame[name] = table.numbers(name)
        return frame

    def reader(self, frame: pd.DataFrame) -> ColumnReader:
        """Make a reader of all the columns that a fit reads."""
        return ColumnReader(frame, self.formula.columns)

    def evaluator(self, frame: pd.DataFrame, columns: Sequence[str]) -> Evaluator:
        """Make an evaluator for the parts of the formula that read only these columns."""
        return Evaluator(ColumnReader(frame, columns), self.states)

    def design(self, frame: pd.DataFrame) -> Array:
        """Build the finite design matrix Φ, with a row for each row of `frame`."""
        return self.evaluator(frame, self.formula.predictor_columns).design(self.blocks)

    def response(self, frame: pd.DataFrame) -> Array:
        """Evaluate the responses, as a finite matrix with a column for each."""
        formula = self.formula
        return self.evaluator(frame, formula.response_columns).responses(formula.responses)

    def to_json(self) -> dict[str, Any]:
        """Give the formula and all that was frozen, as plain values that JSON can hold."""
        formula, states = self.formula, dict(self.states)
        saved = _Saved(
            formula.text, formula.known_columns, states, self.names, self.dates, self.link.name
        )
        return msgspec.json.decode(msgspec.json.encode(saved))  # with lists for tuples

    @classmethod
    def from_json(cls, saved: Any) -> Self:
        """Read what `to_json` wrote. This needs no data and runs no code."""
        try:
            found = msgspec.convert(saved, _Saved)
            formula = Formula.parse(found.formula, found.columns)
            if not set(found.dates) <= set(formula.known_columns):
                raise ValueError("a date column is not in the formula")
            features = cls(
                formula, _states_from(found.states, formula), found.dates, LINKS[found.link]
            )
            if features.names != found.names:
                raise ValueError("the names do not match the formula and its states")
        except ValueError as error:
            cause = str(error).rstrip(".?")
            raise ValueError(f"The saved features are damaged ({cause}); fit again.") from None
        return features


def _outcomes(table: ColumnReader, name: str, link: Link) -> Levels:
    """Give the two levels of a response that holds no numbers. The second is the event."""
    if link is LOGIT and table.kind(name) == "booleans":
        return Levels((False, True), 0)
    found = Distinct.of(table.columns[name])
    if link is LOGIT and len(found.values) == 2 and table.kind(name) != "dates":
        return Levels(occurring(found), 0)
    raise ValueError(
        f"The response {name!r} holds {table.describe(name)}; regression needs a column of "
        'numbers or, for family="bernoulli", one with just two values.'
    )


def _states_from(saved: Mapping[str, Any], formula: Formula) -> dict[str, TermBasis]:
    """Read the saved basis of each category and call, as the type that the formula calls for."""
    outermost, states = (*formula.responses, *formula.factors), {}
    # A bare column may have held numbers, unless it is the g of by=g.
    bare = (
        each for each in bare_columns(outermost) if each.label in saved or each not in outermost
    )
    types: dict[str, type[TermBasis]] = {column.label: Levels for column in bare}
    for call in placed_in(outermost):
        types[call.label] = Powers if call.options.get("raw") else CALLS[call.function].basis
    if unmatched := saved.keys() ^ types:
        raise ValueError(f"the state of {unmatched.pop()} is missing or unexpected")
    for label, expected in types.items():
        with about(label):
            states[label] = msgspec.convert(saved[label], expected)
    for call in placed_in(formula.factors, ["gp"]):
        found = len(states[call.label].length_scales), len(states[call.label].origins)
        if found != (len(call.inputs), len(call.arguments)):
            raise ValueError(f"the state of {call.label} has the wrong number of inputs")
    return states
