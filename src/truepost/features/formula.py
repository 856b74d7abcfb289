"""A parsed formula, `responses ~ terms`. A term is a product of factors."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, lru_cache

from truepost.features.expressions import column_node, names_among, not_allowed, parse_factor
from truepost.features.limits import require_width
from truepost.features.nodes import Node, gp_calls
from truepost.features.tokens import BACKTICK_HINT, NESTING, Token, tokenize
from truepost.tables.names import composed, find_columns, match_columns

type Term = tuple[Node, ...]
type _Piece = list[Token]  # one whole factor, or one sign or number between factors

_POWERS = ("^", "**")
_SUMS = ("+", "-")
_OPERATORS = (*_SUMS, *_POWERS, "*", ":", "/", "%in%")


@dataclass(frozen=True)
class Formula:
    """Two formulas are equal if they have the same responses and terms, however they are spaced."""

    text: str = field(compare=False)
    responses: tuple[Node, ...] = field(repr=False)
    terms: tuple[Term, ...] = field(repr=False)  # in design order; the intercept is ()
    response_columns: tuple[str, ...] = field(compare=False, repr=False)
    predictor_columns: tuple[str, ...] = field(compare=False, repr=False)
    # The columns needed to parse `text` again. They include the z of `y ~ . - z`.
    known_columns: tuple[str, ...] = field(compare=False, repr=False)

    @staticmethod
    def parse(text: str, columns: Iterable[str]) -> "Formula":
        """Read `text` for a table with these column names. No data is touched, no code run."""
        if not isinstance(text, str):
            raise ValueError(f"A formula is text, as in 'y ~ x', not a {type(text).__name__}.")
        return _parse(composed(text), tuple(map(str, columns)))

    @staticmethod
    def names_in(text: str) -> list[str]:
        """The columns that `text` names, before any table is known."""
        return names_among(tokenize(composed(text)))

    @cached_property
    def factors(self) -> tuple[Node, ...]:
        """The distinct factors of the right side."""
        return tuple(dict.fromkeys(factor for term in self.terms for factor in term))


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
    response_columns = _columns_of(responses)
    others = [name for name in available if name not in response_columns]
    terms, mentioned = _terms(right, available, others)
    if not terms:
        raise ValueError("The formula has no terms and no intercept; add one, as in y ~ 1.")
    _require_gp_alone(responses, terms)
    used = {factor for term in terms for factor in term}
    predictor_columns = _columns_of(factor for factor in mentioned if factor in used)
    find_columns([*response_columns, *predictor_columns], original)
    for response in responses:
        # A change from a baseline, I(after - before) ~ before, is a fair model.
        if set(response.columns) <= set(predictor_columns):
            raise ValueError(
                f"The response {response.label} would predict itself, since the right side reads "
                f"{' and '.join(map(repr, response.columns))} too; remove it there."
            )
    known = {*response_columns, *_columns_of(mentioned)}
    known_columns = tuple(name for name in available if name in known)
    return Formula(text, responses, terms, response_columns, predictor_columns, known_columns)


def _require_gp_alone(responses: Sequence[Node], terms: Sequence[Term]) -> None:
    for call in gp_calls(responses):
        raise ValueError(f"{call.label} cannot be a response; put it on the right of the ~.")
    for call in gp_calls(factor for term in terms if len(term) > 1 for factor in term):
        raise ValueError(
            f"{call.label} cannot be part of an interaction; its inputs interact already, so add "
            "the other column to them, as in gp(x, z) or gp(x, g == 'a')."
        )


def _columns_of(nodes: Iterable[Node]) -> tuple[str, ...]:
    return tuple(dict.fromkeys(name for node in nodes for name in node.columns))


def _sides(tokens: list[Token]) -> tuple[list[_Piece], list[_Piece]]:
    tildes = [index for index, token in enumerate(tokens) if token.text == "~"]
    if len(tildes) != 1 or tildes[0] in (0, len(tokens) - 1):
        raise ValueError("A formula needs a response, one ~ and then its terms, as in y ~ x.")
    left, right = tokens[: tildes[0]], tokens[tildes[0] + 1 :]
    if sum(NESTING.get(token.text, 0) for token in left):
        raise ValueError("The ~ of a formula cannot stand inside brackets; write it as in y ~ x.")
    return _pieces(left), _pieces(right)


def _pieces(tokens: list[Token]) -> list[_Piece]:
    """Gather the tokens of each call, and check that terms and operators take turns."""
    pieces: list[_Piece] = []
    depth = 0
    for token in tokens:
        if depth or (token.text in ("(", "[") and pieces and _is_factor(pieces[-1])):
            pieces[-1].append(token)
            depth += NESTING.get(token.text, 0)
        else:
            pieces.append([token])
            depth = int(token.text == "{")
    before = "~"
    for piece in pieces:
        _require_order(before, piece[0])
        before = piece[-1].text
    if before in _OPERATORS:
        raise ValueError(f"The formula lacks a term after {before!r}.")
    return pieces


def _is_factor(piece: _Piece) -> bool:
    return piece[0].kind in ("name", "quoted", "string") or piece[0].text == "{"


def _require_order(before: str, token: Token) -> None:
    text = token.text
    awaits_term = before in ("~", "(", *_OPERATORS)
    if text == "|":
        raise ValueError(
            "Group terms such as (1 | g) are not supported; write C(g) for a weight per group."
        )
    if token.kind == "sign" and text not in (*_OPERATORS, "(", ")", "{", "."):
        raise ValueError(
            f"{text!r} cannot stand between terms; put arithmetic and comparisons inside I(), "
            f"and {BACKTICK_HINT}."
        )
    if before in _POWERS and token.kind != "number":
        raise ValueError(f"Outside I(), {before} crosses terms; for a power, write I(x^2).")
    if text in (*_OPERATORS, ")"):
        if awaits_term and not (text in _SUMS and before in ("~", "+")):
            raise ValueError(f"The formula lacks a term between {before!r} and {text!r}.")
    elif not awaits_term:
        if text == ".":
            raise not_allowed("An attribute")
        raise ValueError(
            f"The formula lacks an operator between {before!r} and {text!r}; "
            f"add one, or {BACKTICK_HINT}."
        )


def _responses(pieces: list[_Piece], available: Collection[str]) -> tuple[Node, ...]:
    factors, signs = pieces[::2], pieces[1::2]
    if not all(map(_is_factor, factors)) or any(sign[0].text != "+" for sign in signs):
        raise ValueError(
            "The left side of a formula lists responses joined by +; put arithmetic inside I(), "
            f"as in I(y / n) ~ x, and {BACKTICK_HINT}."
        )
    responses = tuple(parse_factor(piece, available) for piece in factors)
    if len(set(responses)) < len(responses):
        raise ValueError("The formula lists a response twice; remove one.")
    return responses


def _terms(
    pieces: list[_Piece], available: Collection[str], others: Sequence[str]
) -> tuple[tuple[Term, ...], list[Node]]:
    """The expanded terms, and every factor mentioned, in order of appearance."""
    from truepost.features.terms import expand  # formulaic is slow to import

    _require_plain_numbers(pieces)
    placeholders: dict[Node, str] = {}

    def placeholder(node: Node) -> str:
        return placeholders.setdefault(node, f"f{len(placeholders)}")

    skeleton, dot = [], []
    for piece in pieces:
        if piece[0].text == "." and not dot:
            if not others:
                raise ValueError("The table has no column but the response for . to stand for.")
            require_width(len(others), "The formula")
            dot = [placeholder(column_node(name)) for name in others]
        is_factor = _is_factor(piece)
        skeleton.append(placeholder(parse_factor(piece, available)) if is_factor else piece[0].text)
        require_width(len(placeholders), "The formula")
    nodes = {name: node for node, name in placeholders.items()}
    labels = {name: node.label for name, node in nodes.items()}
    terms = expand(" ".join(skeleton), labels, dot)
    return tuple(tuple(nodes[name] for name in term) for term in terms), list(placeholders)


def _require_plain_numbers(pieces: list[_Piece]) -> None:
    """Between terms a number can only be an order of interaction, or switch the intercept."""
    texts = ["+", *(piece[0].text for piece in pieces), "+"]
    depth = 0
    for before, piece, after in zip(texts, pieces, texts[2:], strict=False):
        text = piece[0].text
        depth += {"(": 1, ")": -1}.get(text, 0)
        if piece[0].kind != "number":
            continue
        if before in _POWERS and float(text) and after not in _POWERS:
            continue
        if depth or text not in ("0", "1") or before not in _SUMS or after not in _SUMS:
            raise ValueError(
                f"The number {text} cannot stand there, since only + 1, + 0 and - 1 outside "
                "brackets switch the intercept; put arithmetic inside I(), as in I(2 * x), "
                "and a column named by a number in backticks."
            )
