"""A parsed formula, `responses ~ terms`. A term is a product of factors."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache
from itertools import pairwise

from truepost.features.formula.factors import names_among, parse_factor
from truepost.features.formula.groups import GroupTerm
from truepost.features.formula.series import SeriesTerm, is_series
from truepost.features.formula.terms import RightSide, require_order
from truepost.features.formula.tokens import (
    BACKTICK_HINT,
    BARS,
    BINOMIAL_HINT,
    NESTING,
    Token,
    join_factors,
    tokenize,
)
from truepost.features.kinds import KINDS
from truepost.features.nodes import Node, Placed, Term, columns_of, placed_in
from truepost.tables.names import composed, find_columns, match_columns


@dataclass(frozen=True)
class Formula:
    """Two formulas are equal if they have the same responses and terms, however they are spaced."""

    text: str = field(compare=False)
    responses: tuple[Node, ...] = field(repr=False)
    terms: tuple[Term, ...] = field(repr=False)  # in design order; the intercept is ()
    response_columns: tuple[str, ...] = field(compare=False, repr=False)
    predictor_columns: tuple[str, ...] = field(compare=False, repr=False)  # of `terms` alone
    # The columns needed to parse `text` again. They include the z of `y ~ . - z`.
    known_columns: tuple[str, ...] = field(compare=False, repr=False)
    groups: tuple[GroupTerm, ...] = field(default=(), repr=False)
    series: SeriesTerm | None = field(default=None, repr=False)
    offsets: tuple[Node, ...] = field(default=(), repr=False)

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
        return any(map(is_series, join_factors(tokenize(composed(text)))))

    @property
    def columns(self) -> tuple[str, ...]:
        """All the table columns that a fit reads."""
        return tuple(dict.fromkeys((*self.response_columns, *self.input_columns)))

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


@lru_cache(maxsize=64)  # simulations parse one formula thousands of times
def _parse(text: str, columns: tuple[str, ...]) -> Formula:
    tokens = tokenize(text)
    left, right = _sides(tokens)
    # A column goes by the formula's spelling, so that results do not depend on the table's.
    matches = match_columns(names_among(tokens), columns)
    spelling = {position: name for name, positions in matches.items() for position in positions}
    original, columns = columns, tuple(spelling.get(i, name) for i, name in enumerate(columns))
    available = dict.fromkeys(columns)
    responses = _responses(left, available)
    response_columns = columns_of(responses)
    ids = _ids_among(right)
    others = [name for name in available if name not in (*response_columns, *ids)]
    side = RightSide(right, available, others)
    terms, groups = side.terms, tuple(side.groups)
    if not terms:
        raise ValueError("The formula has no terms and no intercept; add one, as in y ~ 1.")
    _require_allowed(responses, terms, groups)
    used = {factor for term in terms for factor in term}
    predictor_columns = columns_of(factor for factor in side.mentioned if factor in used)
    known_columns = tuple(
        name for name in available if name in side.read or name in response_columns
    )
    formula = Formula(
        text,
        responses,
        terms,
        response_columns,
        predictor_columns,
        known_columns,
        groups,
        side.series,
        tuple(side.offsets),
    )
    find_columns(formula.columns, original)
    for response in responses:
        # A change from a baseline, I(after - before) ~ before, is a fair model.
        if set(response.columns) <= set(formula.input_columns):
            raise ValueError(
                f"The response {response.label} would predict itself, since the right side reads "
                f"{' and '.join(map(repr, response.columns))} too; remove it there."
            )
    return formula


def _ids_among(tokens: Sequence[Token]) -> set[str]:
    """Find the names that follow a bar or ar's by=, or are in an offset: a dot leaves them out."""
    ids, after_bar = set(), False
    for token in tokens:
        after_bar = token.text in BARS or (after_bar and token.text != ")")
        if after_bar and token.inside:
            ids.add(token.inside[0].content)
        if token.text.startswith("offset("):
            ids.update(names_among(token.inside))
        if is_series(token):
            ids |= {b.content for a, b in pairwise(token.inside) if a.text in ("=", ":")}
    return ids


def _require_allowed(
    responses: Sequence[Node], terms: Sequence[Term], groups: Sequence[GroupTerm]
) -> None:
    for call in placed_in(factor for group in groups for term in group.terms for factor in term):
        if KINDS[call.function].place_last:
            raise ValueError(f"{call.label} cannot vary by group; use bs() or rbf() there.")
    multiplied = [factor for term in terms if len(term) > 1 for factor in term]
    for position, nodes in (("response", responses), ("interaction", multiplied)):
        for node in nodes:
            if isinstance(node, Placed):
                KINDS[node.function].require_allowed(position, node.label)


def _sides(tokens: list[Token]) -> tuple[list[Token], list[Token]]:
    tildes = [index for index, token in enumerate(tokens) if token.text == "~"]
    if len(tildes) != 1 or tildes[0] in (0, len(tokens) - 1):
        raise ValueError("A formula needs a response, one ~ and then its terms, as in y ~ x.")
    left, right = tokens[: tildes[0]], tokens[tildes[0] + 1 :]
    if sum(NESTING.get(token.text, 0) for token in left):
        raise ValueError("The ~ of a formula cannot stand inside brackets; write it as in y ~ x.")
    left, right = join_factors(left), join_factors(right)
    require_order(left)
    require_order(right)
    return left, right


def _responses(tokens: list[Token], available: Collection[str]) -> tuple[Node, ...]:
    factors, signs = tokens[::2], tokens[1::2]
    if any(sign.text in BARS for sign in signs):
        raise ValueError(f"The left side of a formula takes no |. For trials, {BINOMIAL_HINT}.")
    if not all(each.inside for each in factors) or any(sign.text != "+" for sign in signs):
        raise ValueError(
            "The left side of a formula lists responses joined by +; put arithmetic inside I(), "
            f"as in I(y / n) ~ x, and {BACKTICK_HINT}."
        )
    responses = tuple(parse_factor(each.inside, available) for each in factors)
    if len(set(responses)) < len(responses):
        raise ValueError("The formula lists a response twice; remove one.")
    return responses
