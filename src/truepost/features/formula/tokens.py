"""The tokens of a formula: its names, numbers, strings and signs, each as it was typed."""

import re
from collections.abc import Sequence
from itertools import pairwise
from typing import Any

from truepost.features.limits import MAX_CHARACTERS, MAX_NESTING

type Tokens = list[Any]  # A pair of brackets, with all that it holds, is a list within the list.

PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")
NUMBER = re.compile(r"(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?")
BOOLEANS = {"True": True, "TRUE": True, "False": False, "FALSE": False}
PI = ("pi", "np.pi")
BARS = ("|", "||")

BACKTICK_HINT = "put a column name that holds spaces or signs in backticks, as in `body mass`"
TOO_DEEP = (
    f"The formula nests brackets or operations past the limit of {MAX_NESTING}; "
    "compute that part as a column of the table."
)

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_QUOTED = r"""`[^`]*`|"[^"]*"|'[^']*'"""
_SIGN = r"%in%|\*\*|//|\|\||[<>=!]=|[-+*/%^:~|&<>=,.()\[\]{}]"
_TOKEN = re.compile(rf"({_QUOTED}|{NUMBER.pattern}|{PLAIN_NAME.pattern}|{_SIGN})|(\S)")


def tokenize(text: str) -> Tokens:
    """Split `text`, and check that its quotes and brackets pair up.

    >>> tokenize("a * (b + 1)")
    ['a', '*', ['(', 'b', '+', '1', ')']]
    """
    if len(text) > MAX_CHARACTERS:
        raise ValueError(
            f"The formula is longer than the limit of {MAX_CHARACTERS:,} characters; "
            "write . for all the other columns."
        )
    opened: list[Tokens] = [[]]  # the whole, and then each bracket that is still open
    for token, stray in _TOKEN.findall(text):
        if stray in ("`", "'", '"'):
            raise ValueError(f"The formula opens a {stray} quote and does not close it.")
        if stray:
            raise ValueError(f"A formula cannot hold {stray!r}; {BACKTICK_HINT}.")
        if token in _CLOSERS:
            opened.append([])
            opened[-2].append(opened[-1])
        opened[-1].append(token)
        if token in _CLOSERS.values() and (not opened[1:] or _CLOSERS[opened.pop()[0]] != token):
            raise ValueError(f"The formula has a {token!r} that matches no opening bracket.")
        if len(opened) - 1 > MAX_NESTING:
            raise ValueError(TOO_DEEP)
    if opened[1:]:
        raise ValueError(f"The formula lacks a closing {_CLOSERS[opened[-1][0]]!r}.")
    return opened[0]


def flat(tokens: Tokens) -> list[str]:
    """List the tokens as they were typed, with those inside brackets among the others."""
    found = []
    for token in tokens:
        found += flat(token) if isinstance(token, list) else [token]
    return found


def split(tokens: Tokens, signs: Sequence[str]) -> list[tuple[str, Tokens]]:
    """Cut at each of these `signs` outside brackets. Give each piece with the sign before it.

    >>> split(tokenize("a - (b + c)"), ["+", "-"])
    [('', ['a']), ('-', [['(', 'b', '+', 'c', ')']])]
    """
    pieces = [("", [])]
    for token in tokens:
        if token in signs:
            pieces.append((token, []))
        else:
            pieces[-1][1].append(token)
    return pieces


def is_name(token: str) -> bool:
    """Say whether the token is a name, with or without backticks."""
    return token not in BOOLEANS and bool(token.startswith("`") or PLAIN_NAME.fullmatch(token))


def names_among(tokens: Tokens) -> list[str]:
    """List the names that are not functions, keywords or constants, without their backticks."""
    return [
        token.strip("`")
        for token, following in pairwise([*flat(tokens), ""])
        if is_name(token) and token not in PI and following not in ("(", "=")
    ]
