"""What each column of a file must be read as, going by what a formula or a fit does with it."""

from collections.abc import Iterable

from truepost.features.formula.formula import Formula
from truepost.features.nodes import ColumnNode, LevelCode, Node, Placed
from truepost.tables.kinds import Need

_STRICTNESS: tuple[Need, ...] = (
    "id",
    "anything",
    "category",
    "text",
    "booleans",
    "quantity",
    "numbers",
)


def needs_of(formulas: Iterable[Formula]) -> dict[str, Need]:
    """Say what each column must hold. Where it has several uses, the strictest one decides.

    >>> needs_of([Formula.parse("y ~ log(x) + C(k)", ["y", "x", "k"])])
    {'y': 'numbers', 'x': 'quantity', 'k': 'category'}
    """
    needs: dict[str, Need] = {}

    def visit(node: Node, need: Need) -> None:
        if isinstance(node, ColumnNode):
            uses = (need, needs.get(node.name, need))
            needs[node.name] = _STRICTNESS[max(map(_STRICTNESS.index, uses))]
        for argument in node.arguments:
            visit(argument, _asked_by(node))

    for formula in formulas:
        for response in formula.responses:
            visit(response, "numbers")
        for factor in formula.factors:
            visit(factor, "anything")
        for offset in formula.offsets:
            visit(offset, "numbers")
        if formula.series:
            visit(formula.series.time, "quantity")
        for name in formula.id_columns:
            needs.setdefault(name, "id")
    return needs


def _asked_by(node: Node) -> Need:
    """Say what a call needs of its columns. A category's must be like any level that it names."""
    if isinstance(node, LevelCode):
        return "anything"
    if not isinstance(node, Placed) or node.function != "C":
        return "quantity"
    levels = node.options.get("levels")
    named = levels[0] if isinstance(levels, tuple) and levels else node.options.get("reference")
    if isinstance(named, bool):
        return "booleans"
    return "text" if isinstance(named, str) else "category"
