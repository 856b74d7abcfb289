"""A parsed formula, `responses ~ terms`. A term is a product of factors."""

import re
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from itertools import pairwise

from truepost.features.calls import SINGLE_COLUMN
from truepost.features.formula.factors import FactorReader
from truepost.features.formula.terms import RightSide
from truepost.features.formula.tokens import flat, names_among, split, tokenize
from truepost.features.nodes import (
    ColumnNode,
    GroupTerm,
    LevelCode,
    Node,
    Placed,
    SeriesTerm,
    Term,
    columns_of,
    placed_in,
)
from truepost.tables.kinds import Need
from truepost.tables.names import composed, find_columns, match_columns

# What a column may be asked to hold, from the loosest demand to the strictest.
_STRICTNESS = ("id", "anything", "category", "text", "booleans", "quantity", "numbers")


@dataclass(frozen=True)
class Formula:
    """Two formulas are equal if they have the same responses and terms, however they are spaced."""

    text: str = field(compare=False)
    responses: tuple[Node, ...] = field(repr=False)
    terms: tuple[Term, ...] = field(repr=False)  # in design order; the intercept is ()
    groups: tuple[GroupTerm, ...] = field(repr=False)
    series: SeriesTerm | None = field(repr=False)
    offsets: tuple[Node, ...] = field(repr=False)
    predictor_columns: tuple[str, ...] = field(compare=False, repr=False)  # of `terms` alone
    # The columns needed to parse `text` again. They include the z of `y ~ . - z`.
    known_columns: tuple[str, ...] = field(default=(), compare=False, repr=False)

    @staticmethod
    def parse(text: str, columns: Iterable[str], weights: object = None) -> "Formula":
        """Read `text` for a table with these column names. No data is touched, no code run.

        If `weights` names a column that `text` does not, a dot leaves that column out.

        >>> Formula.parse("y ~ . - id", ["y", "x", "z", "id"]).predictor_columns
        ('x', 'z')
        """
        if not isinstance(text, str):
            raise ValueError(f"A formula is text, as in 'y ~ x', not a {type(text).__name__}.")
        names = tuple(map(str, columns))
        if isinstance(weights, str):
            named = match_columns(Formula.names_in(text), names).values()
            spare = set(match_columns([weights], names)[weights]).difference(*named)
            names = tuple(name for i, name in enumerate(names) if i not in spare)
        return _parse(composed(text), names)

    @staticmethod
    def names_in(text: str) -> list[str]:
        """List the columns that `text` names, before any table is known."""
        return names_among(tokenize(composed(text)))

    @staticmethod
    def has_series(text: str) -> bool:
        """Say whether `text` has an ar term, before any table is known."""
        return ("ar", "(") in pairwise(flat(tokenize(composed(text))))

    @property
    def columns(self) -> tuple[str, ...]:
        """All the table columns that a fit reads."""
        return tuple(dict.fromkeys((*self.response_columns, *self.input_columns)))

    @cached_property
    def response_columns(self) -> tuple[str, ...]:
        return columns_of(self.responses)

    @cached_property
    def input_columns(self) -> tuple[str, ...]:
        """The columns that a prediction reads: the predictors, offsets, slopes, times and ids."""
        terms = (*self.groups, self.series) if self.series else self.groups
        ids = (name for term in terms for name in term.by)
        return tuple(dict.fromkeys((*self.predictor_columns, *self._value_columns, *ids)))

    @cached_property
    def id_columns(self) -> tuple[str, ...]:
        """The columns that are read only as the ids of groups or of series."""
        others = set(self._value_columns)
        return tuple(name for name in self.input_columns if name not in others)

    @cached_property
    def _value_columns(self) -> tuple[str, ...]:
        times = (self.series.time,) if self.series else ()
        return columns_of((*self.factors, *times, *self.offsets))

    @cached_property
    def factors(self) -> tuple[Node, ...]:
        """The distinct factors of the right side, the groups' slopes included."""
        terms = (*self.terms, *(term for group in self.groups for term in group.terms))
        return tuple(dict.fromkeys(factor for term in terms for factor in term))


@lru_cache(maxsize=64)  # Simulations parse one formula thousands of times.
def _parse(text: str, columns: tuple[str, ...]) -> Formula:
    tokens = tokenize(text)
    sides = [side for _, side in split(tokens, ["~"])]
    if len(sides) != 2 or not all(sides):
        raise ValueError("A formula needs a response, one ~ outside brackets, and terms: y ~ x.")
    # A column goes by the formula's spelling, so that results do not depend on the table's.
    matches = match_columns(names_among(tokens), columns)
    spelling = {position: name for name, positions in matches.items() for position in positions}
    reader = FactorReader(spelling.get(i, name) for i, name in enumerate(columns))
    responses = tuple(reader.factor(each) for _, each in split(sides[0], ["+"]))
    right = RightSide(sides[1], reader, responses)
    used = {factor for term in right.terms for factor in term}
    formula = Formula(
        text,
        responses,
        right.terms,
        tuple(right.groups),
        right.series,
        tuple(right.offsets),
        predictor_columns=columns_of(factor for factor in right.mentioned if factor in used),
    )
    find_columns(formula.columns, columns)  # Refuses a name that two columns have.
    _require_a_model(formula)
    read = {*formula.columns, *columns_of(right.mentioned)}
    known = tuple(column.name for column in reader.columns.values() if column.name in read)
    return replace(formula, known_columns=known)


def _require_a_model(formula: Formula) -> None:
    """Refuse what is grammatical but cannot be fitted."""
    if not formula.terms:
        raise ValueError("The formula has no terms and no intercept; add one, as in y ~ 1.")
    if not all(group.terms for group in formula.groups):
        raise ValueError("A group term gives its groups no effect; remove it, or add one.")
    if len(set(formula.responses)) < len(formula.responses):
        raise ValueError("The formula lists a response twice; remove one.")
    for node in formula.responses:
        if isinstance(node, Placed) and node.function not in SINGLE_COLUMN:
            raise ValueError(
                f"{node.label} cannot be a response; regression needs a column of numbers."
            )
        # A change from a baseline, I(after - before) ~ before, is a fair model.
        if set(node.columns) <= set(formula.input_columns):
            raise ValueError(
                f"The response {node.label} would predict itself, since the right side reads "
                f"{' and '.join(map(repr, node.columns))} too; remove it there."
            )
    multiplied = [term for term in formula.terms if len(term) > 1]
    multiplied += [term for group in formula.groups for term in group.terms]
    if curves := placed_in((factor for term in multiplied for factor in term), ["gp"]):
        raise ValueError(
            f"{curves[0].label} cannot be part of an interaction and cannot vary by group; write "
            "gp(x, by=g) for a curve for each level or gp(x, z) for a surface, or use bs or rbf."
        )


def parse_noise(noise: str, mean: Formula, columns: list[str], weights: object = None) -> Formula:
    """Read the one-sided `noise`, whose ~ is optional, as a formula for `mean`'s first response."""
    terms = noise.strip().removeprefix("~").strip() if isinstance(noise, str) else ""
    if terms != "1" and re.fullmatch(r"[\d.]*", terms):
        raise ValueError(
            f"The noise is a formula such as '~ x', not {noise!r}: give a known sd as --noise-sd, "
            "or noise_sd in Python."
        )
    try:
        if "~" in tokenize(terms):
            raise ValueError("It must have nothing on the left of its ~, as in '~ x'.")
        parsed = Formula.parse(f"{mean.responses[0].label} ~ {terms}", columns, weights)
        if placed_in(parsed.factors, ["gp"]):
            raise ValueError("A gp term can only be in the mean; use rbf or bs here.")
        if parsed.groups:
            raise ValueError("It takes no group term: write ~ g for a noise sd at each level of g.")
        if parsed.series:
            raise ValueError("It gives the noise's size alone: add ar(...) to the main formula.")
        if parsed.offsets:
            raise ValueError("It takes no offset: give the rows weights instead.")
        if () not in parsed.terms:
            raise ValueError("It needs its intercept, which carries the units of the response.")
    except ValueError as error:
        raise ValueError(f"In the noise formula: {error}") from None
    return parsed


def needs_of(formulas: Iterable[Formula]) -> dict[str, Need]:
    """Say what each column must hold. Where it has several uses, the strictest one decides.

    >>> needs_of([Formula.parse("y ~ log(x) + C(k)", ["y", "x", "k"])])
    {'y': 'numbers', 'x': 'quantity', 'k': 'category'}
    """
    needs: dict[str, Need] = {}

    def visit(nodes: Iterable[Node], need: Need) -> None:
        for node in nodes:
            if isinstance(node, ColumnNode):
                uses: list[Need] = [need, needs.get(node.name, need)]
                needs[node.name] = max(uses, key=_STRICTNESS.index)
            visit(node.arguments, _asked_by(node))

    for formula in formulas:
        visit(formula.responses, "numbers")
        visit(formula.factors, "anything")
        visit(formula.offsets, "numbers")
        visit([formula.series.time] if formula.series else [], "quantity")
        for name in formula.id_columns:
            needs.setdefault(name, "id")
    return needs


def _asked_by(node: Node) -> Need:
    """Say what a call needs of its columns. A category's must be like any level that it names."""
    if isinstance(node, LevelCode):
        return "anything"
    if not isinstance(node, Placed) or node.function != "C":
        return "quantity"
    named, *_ = node.options.get("levels") or [node.options.get("reference")]
    if isinstance(named, bool):
        return "booleans"
    return "text" if isinstance(named, str) else "category"
