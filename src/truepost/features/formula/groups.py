"""Group terms as lme4 writes them, such as (1 | g), (x || g) and (1 | a/b)."""

from collections.abc import Collection, Sequence
from dataclasses import dataclass

from truepost.features.formula.factors import parse_factor
from truepost.features.formula.tokens import Token
from truepost.features.nodes import Term, columns_of


@dataclass(frozen=True)
class GroupTerm:
    """Each combination of the ids in the columns `by` has its own weights on these terms."""

    terms: tuple[Term, ...]
    by: tuple[str, ...]
    correlated: bool


def groupings(
    tokens: Sequence[Token], available: Collection[str], written: str
) -> list[tuple[str, ...]]:
    """Read the ids after the bar of the group term `written`, where a/b stands for a and a:b."""
    names, signs = tokens[::2], [token.text for token in tokens[1::2]]
    if any(len(name.inside) != 1 for name in names) or not set(signs) <= {":", "/"}:
        raise ValueError(
            f"In {written}, the bar must be followed by a column of ids, or by several joined "
            "with : or /. Ids need no C(), and crossed factors are written (1 | a) + (1 | b)."
        )
    columns = columns_of(parse_factor(name.inside, available) for name in names)
    if len(columns) < len(names):
        raise ValueError(f"In {written}, a column of ids is repeated; give each once.")
    return [columns[: i + 1] for i, sign in enumerate([*signs, "/"]) if sign == "/"]
