"""Splits the text of a formula into tokens."""

import re
from dataclasses import dataclass

from truepost.features.limits import MAX_CHARACTERS, MAX_NESTING

PLAIN_NAME = re.compile(r"[^\W\d][\w.]*")
BACKTICK_HINT = "put a column name that holds spaces or signs in backticks, as in `body mass`"
BINOMIAL_HINT = 'put the successes alone on the left, and give family="binomial" and trials="n"'
NESTING = {"(": 1, "[": 1, "{": 1, ")": -1, "]": -1, "}": -1}

BARS = ("|", "||")

_CLOSERS = {"(": ")", "[": "]", "{": "}"}
_TOKEN = re.compile(
    rf"""
    (?P<quoted>`[^`]*`)
    | (?P<string>"[^"]*"|'[^']*')
    | (?P<number>(?:[0-9]+\.?[0-9]*|\.[0-9]+)(?:[eE][+-]?[0-9]+)?)
    | (?P<name>{PLAIN_NAME.pattern})
    | (?P<sign>%in%|\*\*|//|\|\||[<>=!]=|[-+*/%^:~|&<>=,.()\[\]{{}}])
    | (?P<other>\S)
    """,
    re.VERBOSE,
)


@dataclass(frozen=True)
class Token:
    """A name, number, string or sign. After `join_factors`, a whole factor is one token too."""

    kind: str  # a group name of _TOKEN, or "factor"
    text: str  # as typed, quotes included
    inside: tuple["Token", ...] = ()  # the tokens that make up a factor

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


def join_factors(tokens: list[Token]) -> list[Token]:
    """Make one token of each column name and of each call, such as `log(x + 1)`."""
    runs: list[list[Token]] = []
    depth = 0
    for token in tokens:
        if depth or (token.text in ("(", "[") and runs and _starts_factor(runs[-1][0])):
            runs[-1].append(token)
            depth += NESTING.get(token.text, 0)
        else:
            runs.append([token])
            depth = int(token.text == "{")
    return [
        Token("factor", "".join(each.text for each in run), tuple(run))
        if _starts_factor(run[0])
        else run[0]
        for run in runs
    ]


def _starts_factor(token: Token) -> bool:
    return token.kind in ("name", "quoted", "string") or token.text == "{"


def require_shallow(depth: int) -> None:
    if depth > MAX_NESTING:
        raise ValueError(
            f"The formula nests brackets or operations past the limit of {MAX_NESTING}; "
            "compute that part as a column of the table."
        )
