"""A formula's text as tokens."""

import re
from dataclasses import dataclass

from truepost.features.limits import MAX_CHARACTERS, MAX_NESTING

PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")
BACKTICK_HINT = "put a column name that holds spaces or signs in backticks, as in `body mass`"
NESTING = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_TOKEN = re.compile(
    rf"""
    (?P<quoted>`[^`]*`)
    | (?P<string>"[^"]*"|'[^']*')
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    | (?P<name>{PLAIN_NAME.pattern})
    | (?P<sign>%in%|\*\*|//|[<>=!]=|[-+*/%^:~|&<>=,.()\[\]{{}}])
    | (?P<other>\S)
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Token:
    kind: str  # a group name of _TOKEN
    text: str  # as typed, quotes included

    @property
    def content(self) -> str:
        return self.text[1:-1] if self.kind in ("quoted", "string") else self.text


def tokenize(text: str) -> list[Token]:
    """Split `text`, and check that its quotes and brackets pair up."""
    if len(text) > MAX_CHARACTERS:
        raise ValueError(
            f"The formula is longer than the limit of {MAX_CHARACTERS:,} characters; "
            "write . for all the other columns."
        )
    tokens = [Token(str(match.lastgroup), match.group()) for match in _TOKEN.finditer(text)]
    expected: list[str] = []
    for token in tokens:
        if token.kind == "other" and token.text in "`'\"":
            raise ValueError(f"The formula opens a {token.text} quote and does not close it.")
        if token.kind == "other":
            raise ValueError(f"A formula cannot hold {token.text!r}; {BACKTICK_HINT}.")
        if token.text in _CLOSERS:
            expected.append(_CLOSERS[token.text])
            require_shallow(len(expected))
        elif token.text in NESTING and (not expected or expected.pop() != token.text):
            raise ValueError(f"The formula has a {token.text!r} that matches no opening bracket.")
    if expected:
        raise ValueError(f"The formula lacks a closing {expected[-1]!r}.")
    return tokens


def require_shallow(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(
            f"The formula nests brackets or operations past the limit of {MAX_NESTING}; "
            "compute that part as a column of the table."
        )
