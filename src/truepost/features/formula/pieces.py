"""One side of a formula as factors and the signs between them, which must be in a legal order."""

from truepost.features.formula.factors import not_allowed
from truepost.features.formula.tokens import BACKTICK_HINT, NESTING, Token

type Piece = list[Token]  # one whole factor, or one sign or number between factors

_POWERS = ("^", "**")
_SUMS = ("+", "-")
_OPERATORS = (*_SUMS, *_POWERS, "*", ":", "/", "%in%")


def pieces_of(tokens: list[Token]) -> list[Piece]:
    """Join the tokens of each call, and check that terms and operators take turns."""
    pieces: list[Piece] = []
    depth = 0
    for token in tokens:
        if depth or (token.text in ("(", "[") and pieces and is_factor(pieces[-1])):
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


def is_factor(piece: Piece) -> bool:
    return piece[0].kind in ("name", "quoted", "string") or piece[0].text == "{"


def _require_order(before: str, token: Token) -> None:
    text = token.text
    awaits_term = before in ("~", "(", *_OPERATORS)
    if text == "|":
        raise ValueError(
            "A group term stands in its own brackets and is added to the other terms, as in "
            "y ~ x + (1 + x | g)."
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


def require_plain_numbers(pieces: list[Piece]) -> None:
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
