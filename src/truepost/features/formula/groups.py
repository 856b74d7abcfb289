"""Group terms as lme4 writes them, such as (1 | g), (x || g) and (1 | a/b)."""

from collections.abc import Collection
from dataclasses import dataclass

from truepost.features.formula.factors import parse_factor
from truepost.features.formula.tokens import NESTING, Token
from truepost.features.nodes import Term, columns_of

_PLUS, _ONE = Token("sign", "+"), Token("number", "1")


@dataclass(frozen=True)
class GroupTerm:
    """Each combination of the ids in the columns `by` has its own weights on these terms."""

    terms: tuple[Term, ...]
    by: tuple[str, ...]
    correlated: bool


@dataclass(frozen=True)
class Bar:
    """A group term as it was written: the tokens on the left of its bar, and those on the right."""

    left: list[Token]
    right: list[Token]
    correlated: bool

    def __str__(self) -> str:
        left, right = (" ".join(token.text for token in side) for side in (self.left, self.right))
        return f"({left} {'|' if self.correlated else '||'} {right})"

    def groupings(self, available: Collection[str]) -> list[tuple[str, ...]]:
        """a/b stands for a and a:b."""
        names, signs = self.right[::2], [token.text for token in self.right[1::2]]
        named = len(names) > len(signs) and all(each.kind in ("name", "quoted") for each in names)
        if not named or not set(signs) <= {":", "/"}:
            raise ValueError(
                f"In {self}, the bar must be followed by a column of ids, or by several joined "
                "with : or /. Ids need no C(), and crossed factors are written (1 | a) + (1 | b)."
            )
        columns = columns_of(parse_factor([name], available) for name in names)
        if len(columns) < len(names):
            raise ValueError(f"In {self}, a column of ids is repeated; give each once.")
        return [columns[: i + 1] for i, sign in enumerate([*signs, "/"]) if sign == "/"]


def take_bars(tokens: list[Token]) -> tuple[list[Token], list[Bar]]:
    """A right side without its group terms, and those."""
    summands: list[list[Token]] = [[]]
    depth = 0
    for token in tokens:
        if not depth and token.text in ("+", "-"):
            summands.append([])
        summands[-1].append(token)
        depth += NESTING.get(token.text, 0)
    rest, bars = [], []
    for summand in summands:
        if bar := _as_bar(summand[summand[:1] == [_PLUS] :]):
            bars.append(bar)
        else:
            rest += summand
    return rest or [_ONE], bars


def _as_bar(tokens: list[Token]) -> Bar | None:
    depth, at = 0, []
    for i, token in enumerate(tokens):
        depth += NESTING.get(token.text, 0)
        if not depth and i < len(tokens) - 1:
            return None
        if token.text == "|" and depth == 1:
            at.append(i)
    if not at or tokens[0].text != "(":
        return None
    bar = Bar(tokens[1 : at[0]], tokens[at[-1] + 1 : -1], correlated=len(at) == 1)
    if not bar.left or at[-1] - at[0] > 1:
        raise ValueError("A group term has effects, one bar and then ids, as in (1 + x | g).")
    return bar
