"""From the tokens of one factor, such as `log(x + 1)`, to nodes.

Python's parser supplies the grammar of arithmetic and calls. Its tree is only read, never
compiled, and whatever is not listed here is refused.
"""

import ast
import inspect
import math
import re
from collections.abc import Iterable
from typing import Any

import msgspec
import numpy as np

from truepost.features.calls import CALLS, SINGLE_COLUMN
from truepost.features.formula.tokens import (
    BACKTICK_HINT,
    BOOLEANS,
    PI,
    TOO_DEEP,
    Tokens,
    flat,
    is_name,
    names_among,
)
from truepost.features.limits import MAX_NESTING
from truepost.features.nodes import (
    ColumnNode,
    LevelCode,
    LevelMatch,
    Node,
    Number,
    OperationNode,
    Placed,
    placed_in,
)
from truepost.tables.names import no_such_column

_ROW_WISE = ("log", "log2", "log10", "log1p", "exp", "sqrt", "abs", "sin", "cos", "tan", "tanh")
_FUNCTIONS: dict[str, np.ufunc] = {
    "I": np.positive,
    **{prefix + name: getattr(np, name) for name in _ROW_WISE for prefix in ("", "np.")},
}
_OPERATORS: dict[type[ast.AST], np.ufunc] = {
    ast.Add: np.add,
    ast.Sub: np.subtract,
    ast.Mult: np.multiply,
    ast.Div: np.divide,
    ast.FloorDiv: np.floor_divide,
    ast.Mod: np.mod,
    ast.Pow: np.power,
    ast.UAdd: np.positive,
    ast.USub: np.negative,
    ast.Lt: np.less,
    ast.LtE: np.less_equal,
    ast.Gt: np.greater,
    ast.GtE: np.greater_equal,
    ast.Eq: np.equal,
    ast.NotEq: np.not_equal,
}
_TREATMENT = ("contr.treatment", "Treatment")
_SYNONYMS = {
    "ref": "reference",
    "base": "reference",
    "centers": "centres",
    "length_scales": "length_scale",
}

# What to say of something that cannot be read, if it starts with one of these patterns. Most are
# the habits of R, mgcv, brms and patsy.
_ADVICE = {
    r"ar\(": "ar(time) or ar(time, by=id) stands once in a formula, added to the other terms. It "
    "takes a column of times, and no order, which is always 1. It may take by=, the columns of ids "
    "joined by :, and a positive step=, which is in days for dates",
    r"offset\(": "an offset must hold one column, or arithmetic on columns, and be added to the "
    "other terms, as in y ~ x + offset(log(exposure))",
    r"cbind\(|.*\| *trials\(": 'put the successes alone on the left, and give family="binomial" '
    'and trials="n". For several responses, write y1 + y2 ~ x',
    r"factor\(([^,)]*)": r"write C(\1) to make a category",
    r"(?:s|te|ti|t2|hsgp)\(([^,)]*)": r"write gp(\1) for a curve, gp(x, z) for a surface, "
    "gp(x, by=g) for a curve for each level, or (1 | g) for an effect for each group",
    r"gp\(.*by=.*:": "by takes one column, so make a column of the combinations",
    r"(gaussian|matern\d\d)$": "put a kernel's name in quotes",
    r"(contr\.\w+|Sum|Helmert|Poly|Diff)($|\()": "weights are always differences from a reference "
    "level, which C(g, reference='a') chooses, or a level's own in 0 + g. Under the default and "
    "flat priors, the coding changes no prediction",
}


def unreadable(text: str, otherwise: str = "") -> ValueError:
    """Make the error for a part of a formula, with the advice that fits it or else `otherwise`."""
    otherwise = otherwise or (
        "it is not allowed in a formula, which may use columns, arithmetic, comparisons, pi and "
        f"the functions {', '.join(['I', *_ROW_WISE, *CALLS])}"
    )
    matches = ((re.match(start, text[:200]), said) for start, said in _ADVICE.items())
    advice = next((found.expand(said) for found, said in matches if found), None)
    return ValueError(f"Cannot read {text[:80]!r}: {advice or otherwise}.")


def column_node(name: str) -> ColumnNode:
    """Make the node of a column, whose label has backticks if a formula needs them."""
    return ColumnNode(name if is_name(name) and "`" not in name else f"`{name}`", (), name)


class FactorReader:
    """Reads the factors of one formula. `columns` has the table's columns, by label."""

    def __init__(self, columns: Iterable[str]) -> None:
        self.columns = {node.label: node for node in map(column_node, columns)}

    def factor(self, tokens: Tokens) -> Node:
        """Read a column's name or a call."""
        if not tokens:
            raise ValueError("The formula lacks a term beside an operator, or inside brackets.")
        if isinstance(tree := self._tree(tokens), ast.BinOp | ast.UnaryOp | ast.Compare):
            advice = f"put arithmetic and comparisons inside I(), and {BACKTICK_HINT}"
            raise unreadable(ast.unparse(tree), advice)
        if not (node := self._node(tree, outermost=True)).columns:
            raise ValueError(
                f"{node.label} reads no column, and only + 1, + 0 and - 1 outside brackets switch "
                "the intercept; put arithmetic inside I(), as in I(2 * x), and a column named by a "
                "number in backticks."
            )
        return node

    def offset(self, tokens: Tokens) -> Node:
        """Read a call of offset, and give its argument."""
        match self._tree(tokens):
            case ast.Call(func=ast.Name(), args=[known], keywords=[]):
                if (node := self._node(known)).columns and not placed_in([node]):
                    return node
        raise unreadable("".join(flat(tokens)))

    def _tree(self, tokens: Tokens) -> ast.expr:
        """Build Python's tree for `tokens`, with each name spelt as results will show it.

        Python sees only placeholders, so a name is never taken for code.
        """
        if "." in (tokens := flat(tokens)):
            raise unreadable("".join(tokens))
        self._require_columns(names_among(tokens))
        names, source = {}, []
        for k, token in enumerate(tokens):
            if is_name(token):
                label = column_node(token.strip("`")).label
                names[f"_{k}"] = label if label in self.columns else token
                source.append(f"_{k}")
            elif token[0] in "'\"":
                source.append(repr(token[1:-1]))
            else:  # Replaced before parsing, ^ gets the precedence of a power and not of XOR.
                source.append("**" if token == "^" else str(BOOLEANS.get(token, token)))
        try:
            tree = ast.parse(" ".join(source), mode="eval").body
        except (RecursionError, MemoryError):
            raise ValueError(TOO_DEEP) from None
        except SyntaxError:
            typed = re.sub(r" ?([(=]) ", r"\1", " ".join(tokens)).replace(" )", ")")
            advice = f"check its commas and operators, and {BACKTICK_HINT}"
            raise unreadable(typed, advice) from None
        pending: list[tuple[ast.AST, int]] = [(tree, 0)]
        for part, depth in pending:
            if depth > MAX_NESTING:
                raise ValueError(TOO_DEEP)
            if isinstance(part, ast.Name):
                part.id = names[part.id]
            elif isinstance(part, ast.keyword) and part.arg:
                part.arg = names[part.arg]
            pending.extend((child, depth + 1) for child in ast.iter_child_nodes(part))
        return tree

    def _node(self, tree: ast.expr, *, outermost: bool = False) -> Node:
        label = ast.unparse(tree)
        match tree:
            case ast.Name() if label in self.columns:
                return self.columns[label]
            case ast.Name() if label in PI:
                return Number(label, (), math.pi)
            case ast.Constant(value=int() | float() as value):
                return _number(label, float(str(value + 0)))  # By text, a huge int gives inf.
            case ast.Constant(value=str()):
                raise ValueError(f"{label} is text, where a column is needed; {BACKTICK_HINT}.")
            case ast.Compare(
                ops=[ast.Eq() | ast.NotEq() as op],
                comparators=[ast.Constant(value=str() | bool() as level)],
            ):
                arguments, negated = (self._node(tree.left),), isinstance(op, ast.NotEq)
                return LevelMatch(label, arguments, "C", {"reference": level}, negated)
            case ast.Compare(ops=[op], comparators=[right]) if type(op) in _OPERATORS:
                return self._operation(label, _OPERATORS[type(op)], tree.left, right)
            case ast.BinOp(op=op) if type(op) in _OPERATORS:
                return self._operation(label, _OPERATORS[type(op)], tree.left, tree.right)
            case ast.UnaryOp(op=op) if type(op) in _OPERATORS:
                return self._operation(label, _OPERATORS[type(op)], tree.operand)
            case ast.Compare() | ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                raise unreadable(label, "multiply conditions to join them: I((x > 0) * (x < 1))")
            case ast.Set(elts=[inner]) if outermost:  # {x + 1} is short for I(x + 1).
                return self._operation(f"I({ast.unparse(inner)})", np.positive, inner)
            case ast.Call(func=ast.Name(id=name)) if name in _FUNCTIONS:
                if len(tree.args) != 1 or tree.keywords:
                    raise unreadable(label, f"{name} takes exactly one argument")
                return self._operation(label, _FUNCTIONS[name], tree.args[0])
            case ast.Call(func=ast.Name(id=name)) if name in CALLS:
                if not outermost and name not in SINGLE_COLUMN:
                    raise ValueError(
                        f"{label} gives several columns, so it cannot stand inside a function; "
                        "transform its input instead, or use : to multiply it by another term."
                    )
                return self._placed(label, name, tree)
        raise unreadable(label)

    def _require_columns(self, names: Iterable[str]) -> None:
        """Refuse a name that no column has, unless it is a coding or has a better error to come."""
        for name in names:
            owner, dot, _ = name.partition(".")
            is_attribute = dot and (owner == "np" or owner in self.columns)
            is_known = column_node(name).label in self.columns or name in _TREATMENT
            if not (is_known or is_attribute or any(re.match(start, name) for start in _ADVICE)):
                raise no_such_column(name, [column.name for column in self.columns.values()])

    def _operation(self, label: str, function: np.ufunc, *operands: ast.expr) -> Node:
        """Apply a function, at once if its operands are all constants."""
        arguments = tuple(map(self._node, operands))
        constants = [argument.value for argument in arguments if isinstance(argument, Number)]
        if len(constants) < len(arguments):
            return OperationNode(label, arguments, function)
        with np.errstate(all="ignore"):
            return _number(label, float(function(*constants)))

    def _placed(self, label: str, function: str, call: ast.Call) -> Placed:
        """Match a call's arguments to the signature of the function that places it."""
        signature = inspect.signature(CALLS[function].place)
        first, *settings = signature.parameters
        takes = ", ".join(["columns" if first == "inputs" else "one column", *settings])
        misuse = ValueError(f"In {label}, {function} takes {takes}, each at most once.")
        keywords = {_SYNONYMS.get(str(k.arg), str(k.arg)): k.value for k in call.keywords}
        try:
            given = signature.bind(*call.args, **keywords).arguments
        except TypeError:
            raise misuse from None
        trees = given.pop(first, ())
        inputs = tuple(map(self._node, trees if isinstance(trees, tuple) else [trees]))
        is_repeated = len(keywords) < len(call.keywords) or len(set(inputs)) < len(inputs)
        if is_repeated or not inputs or not all(node.columns for node in inputs):
            raise misuse
        by = (self._by(given.pop("by"), label),) if "by" in given else ()
        options = {}
        for name, tree in given.items():
            expected = signature.parameters[name].annotation
            try:
                options[name] = msgspec.convert(self._setting(tree, label), expected)
            except msgspec.ValidationError:
                description = expected.__metadata__[-1]
                raise ValueError(f"In {label}, {name} must be {description}.") from None
        return Placed(label, inputs + by, function, options)

    def _by(self, tree: ast.expr, call: str) -> LevelCode:
        match tree:
            case ast.Name() | ast.Call(func=ast.Name(id="C"), args=[ast.Name(), *_]):
                if (category := self._node(tree, outermost=True)).columns:
                    return LevelCode(f"by={category.label}", (category,))
        raise ValueError(f"In {call}, by takes one column of categories, as in by=g or by=C(g).")

    def _setting(self, tree: ast.expr, call: str) -> Any:
        """Read a setting, which is text, a constant or a list of those."""
        match tree:
            case ast.Constant(value=str() as value):
                return value
            case ast.Constant(value=int() as value) if value.bit_length() <= 64:
                return value  # It may be a level, which a float would round.
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return tuple(self._setting(item, call) for item in items)
            case ast.Name(id=name) if name in _TREATMENT:
                return None
            case ast.Call(func=ast.Name(id=name)) if name in _TREATMENT:
                values = [*tree.args, *(keyword.value for keyword in tree.keywords)]
                if len(values) <= 1:
                    return self._setting(values[0], call) if values else None
        if not isinstance(node := self._node(tree), Number):
            raise ValueError(f"In {call}, a setting must be a constant, and {node.label} is not.")
        return int(node.value) if node.value % 1 == 0 and abs(node.value) < 2**53 else node.value


def _number(label: str, value: float) -> Number:
    if not math.isfinite(value):
        raise ValueError(f"{label[:80]} is not a finite number; correct the formula.")
    return Number(label, (), value)
