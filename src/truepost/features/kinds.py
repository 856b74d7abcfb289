"""The kinds of term that take something from the data, by their names in a formula."""

from truepost.features import bases, calls, categories
from truepost.features.gp import term as gp
from truepost.features.interface import TermKind

_SEVERAL_COLUMNS = {
    "function": (
        "{} gives several columns, so it cannot stand inside a function; "
        "use : to multiply it by another term."
    ),
    "response": "{} cannot be a response; regression needs a column of numbers.",
}

KINDS: dict[str, TermKind] = {
    "C": TermKind(
        categories.category,
        categories.Levels,
        _SEVERAL_COLUMNS,
        synonyms={"ref": "reference", "base": "reference"},
    ),
    "center": TermKind(calls.center, bases.Rescaled),
    "scale": TermKind(calls.scale, bases.Rescaled),
    "poly": TermKind(
        calls.poly, bases.OrthogonalPolynomials, _SEVERAL_COLUMNS, variants={"raw": bases.Powers}
    ),
    "bs": TermKind(calls.bs, bases.Splines, _SEVERAL_COLUMNS),
    "rbf": TermKind(calls.rbf, bases.Bumps, _SEVERAL_COLUMNS, synonyms={"centers": "centres"}),
    "gp": gp.KIND,
}
