"""From the tokens of one factor, such as `log(x + 1)`, to nodes.

Python's parser supplies the grammar of arithmetic and calls. Its tree is only read, never
compiled, and whatever is not listed here is refused.
"""

import ast
import inspect
import math
import re
from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from truepost.features.formula.tokens import (
    BACKTICK_HINT,
    BINOMIAL_HINT,
    PLAIN_NAME,
    Token,
    require_shallow,
)
from truepost.features.kinds import KINDS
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
_BOOLEANS = {"True": True, "TRUE": True, "False": False, "FALSE": False}
_PI = ("pi", "np.pi")
_TREATMENT = ("contr.treatment", "Treatment")
_OTHER_CONTRASTS = re.compile(r"contr\.(?!treatment$)\w+|Sum|Helmert|Poly|Diff")
_OTHER_SMOOTHS = ("s", "te", "ti", "t2", "hsgp")  # of mgcv and Bambi
_SYNONYMS = {new: old for kind in KINDS.values() for new, old in kind.synonyms.items()}
_WORDS = {word: setting for kind in KINDS.values() for word, setting in kind.words.items()}


def not_allowed(what: str) -> ValueError:
    return ValueError(
        f"{what} is not allowed in a formula, which may use columns, arithmetic, comparisons, pi "
        f"and the functions {', '.join(['I', *_ROW_WISE, *KINDS])}."
    )


def column_node(name: str) -> ColumnNode:
    plain = PLAIN_NAME.fullmatch(name) and name not in _BOOLEANS
    return ColumnNode(name if plain else f"`{name}`", (), name)


def names_among(tokens: Sequence[Token]) -> list[str]:
    """List the names among `tokens` that are not functions, keywords or constants."""
    return [
        token.content
        for token, following in zip(tokens, [*(t.text for t in tokens[1:]), ""], strict=False)
        if token.kind in ("name", "quoted")
        and following not in ("(", "=")
        and token.text not in (*_BOOLEANS, *_PI)
    ]


def parse_factor(tokens: Sequence[Token], columns: Collection[str]) -> Node:
    """Read a column name or a call."""
    reader = _Reader(columns)
    node = reader.node(reader.tree(tokens), outermost=True)
    if not node.columns:
        raise ValueError(f"{node.label} reads no column; for a constant, use the intercept.")
    return node


def parse_offset(tokens: Sequence[Token], columns: Collection[str]) -> Node:
    """Read a call of offset, whose one argument is added to each row's mean with the weight 1."""
    reader = _Reader(columns)
    match tree := reader.tree(tokens):
        case ast.Call(func=ast.Name(), args=[known], keywords=[]):
            node = reader.node(known)
            if node.columns and not placed_in([node]):
                return node
    raise ValueError(
        f"{ast.unparse(tree)} must hold one column, or arithmetic on columns, as in "
        "offset(log(exposure))."
    )


class _Reader:
    """Reads one factor, in two steps: `tree` parses its tokens, and `node` walks the result."""

    def __init__(self, available: Collection[str]) -> None:
        self._available = available
        self._columns: dict[str, ColumnNode] = {}

    def tree(self, tokens: Sequence[Token]) -> ast.expr:
        """Build Python's tree for `tokens`, with each name spelt as it will be shown.

        Python sees only placeholders, so a name is never taken for code.
        """
        names: dict[str, str] = {}
        source = []
        for token, following in zip(tokens, [*(t.text for t in tokens[1:]), ""], strict=True):
            if token.text == ".":
                raise not_allowed("An attribute" if following.isidentifier() else "A . in a call")
            if token.text in _BOOLEANS:
                source.append(str(_BOOLEANS[token.text]))
            elif token.kind in ("name", "quoted"):
                setting = token.content not in self._available and _WORDS.get(token.text)
                if setting and source[-1:] == ["="]:
                    raise ValueError(
                        f"Put the {setting}'s name in quotes: {setting}='{token.text}'."
                    )
                source.append(f"_{len(names)}")
                names[source[-1]] = self._spelling(token, following)
            elif token.kind == "string":
                source.append(repr(token.content))
            else:
                # Replaced before parsing, ^ gets the precedence of a power and not of XOR.
                source.append("**" if token.text == "^" else token.text)
        try:
            tree = ast.parse(" ".join(source), mode="eval").body
        except (RecursionError, MemoryError):
            require_shallow(MAX_NESTING + 1)
            raise
        except SyntaxError:
            typed = " ".join(token.text for token in tokens)
            advice = f"check its commas and operators, and {BACKTICK_HINT}"
            if " by = " in typed and " : " in typed:
                advice = "by takes one column, so make a column of the combinations"
            raise ValueError(f"Cannot read {typed[:80]!r}; {advice}.") from None
        pending: list[tuple[ast.AST, int]] = [(tree, 0)]
        while pending:
            part, depth = pending.pop()
            require_shallow(depth)
            if isinstance(part, ast.Name):
                part.id = names[part.id]
            elif isinstance(part, ast.keyword) and part.arg:
                part.arg = names[part.arg]
            pending.extend((child, depth + 1) for child in ast.iter_child_nodes(part))
        return tree

    def _spelling(self, token: Token, following: str) -> str:
        """Spell a name as results will show it, and refuse one that is no column or constant."""
        is_column = following != "(" and token.content in self._available
        if not is_column and _OTHER_CONTRASTS.fullmatch(token.text):
            raise ValueError(
                f"Leave out {token.text}: weights are always differences from a reference level, "
                "which C(g, reference='a') chooses, or a level's own in 0 + g. Under the default "
                "and flat priors, the coding changes no prediction."
            )
        if following in ("(", "="):
            return token.text
        if not is_column:
            if token.text in (*_PI, *_TREATMENT):
                return token.text
            owner, dot, _ = token.text.partition(".")
            if dot and (owner == "np" or owner in self._available):
                raise not_allowed(f"{token.text}, which is not a column,")
            raise no_such_column(token.content, list(self._available))
        column = column_node(token.content)
        self._columns[column.label] = column
        return column.label

    def node(self, tree: ast.expr, *, outermost: bool = False) -> Node:
        label = ast.unparse(tree)
        match tree:
            case ast.Name(id=name) if name in self._columns:
                return self._columns[name]
            case ast.Name(id=name) if name in _PI:
                return Number(label, (), math.pi)
            case ast.Constant(value=int() | float() as value):
                return _number(label, float(str(value + 0)))  # via text: a huge int gives inf
            case ast.Constant(value=str()):
                raise ValueError(f"{label} is text, where a column is needed; {BACKTICK_HINT}.")
            case ast.Compare(
                ops=[ast.Eq() | ast.NotEq() as op],
                comparators=[ast.Constant(value=str() | bool() as level)],
            ):
                negated = isinstance(op, ast.NotEq)
                return LevelMatch(
                    label, (self.node(tree.left),), "C", {"reference": level}, negated
                )
            case ast.Compare(ops=[op], comparators=[right]) if type(op) in _OPERATORS:
                return self._operation(label, _OPERATORS[type(op)], tree.left, right)
            case ast.BinOp(op=op) if type(op) in _OPERATORS:
                return self._operation(label, _OPERATORS[type(op)], tree.left, tree.right)
            case ast.UnaryOp(op=op) if type(op) in _OPERATORS:
                return self._operation(label, _OPERATORS[type(op)], tree.operand)
            case ast.Compare() | ast.BinOp(op=ast.BitAnd() | ast.BitOr()):
                raise ValueError(
                    f"{label} joins conditions; multiply them instead, as in I((x > 0) * (x < 1))."
                )
            case ast.Set(elts=[inner]) if outermost:  # {x + 1}, short for I(x + 1)
                return self._operation(f"I({ast.unparse(inner)})", np.positive, inner)
            case ast.Call(func=ast.Name(id=name)) if name in _FUNCTIONS:
                if len(tree.args) != 1 or tree.keywords:
                    raise ValueError(f"In {label}, {name} takes exactly one argument.")
                return self._operation(label, _FUNCTIONS[name], tree.args[0])
            case ast.Call(func=ast.Name(id="factor"), args=[column]):
                raise ValueError(f"In place of {label}, write C({ast.unparse(column)}).")
            case ast.Call(func=ast.Name(id="offset")):
                raise ValueError(
                    f"{label} must hold one value and be added to the other terms, as in "
                    "y ~ x + offset(log(exposure))."
                )
            case ast.Call(func=ast.Name(id="cbind")):
                raise ValueError(f"In place of {label}, {BINOMIAL_HINT}, or write y1 + y2 ~ x.")
            case ast.Call(func=ast.Name(id=name)) if name in _OTHER_SMOOTHS:
                raise ValueError(f"In place of {label}, write {_smooth_advice(tree)}.")
            case ast.Call(func=ast.Name(id=name)) if name in KINDS:
                if not outermost:
                    KINDS[name].require_allowed("function", label)
                return self._placed(label, name, tree)
        raise not_allowed(label)

    def _operation(self, label: str, function: np.ufunc, *operands: ast.expr) -> Node:
        arguments = tuple(self.node(operand) for operand in operands)
        constants = [argument.value for argument in arguments if isinstance(argument, Number)]
        if len(constants) < len(arguments):
            return OperationNode(label, arguments, function)
        with np.errstate(all="ignore"):
            return _number(label, float(function(*constants)))

    def _placed(self, label: str, function: str, call: ast.Call) -> Placed:
        """Match a call's arguments to the signature of the function that places its kind."""
        signature = inspect.signature(KINDS[function].place)
        data, *settings = signature.parameters
        takes = f"one column and then {', '.join(settings)}" if settings else "one column"
        usage = KINDS[function].usage or f"{takes}, each at most once"
        misuse = ValueError(f"In {label}, {function} takes {usage}.")
        keywords = {_SYNONYMS.get(str(k.arg), str(k.arg)): k.value for k in call.keywords}
        if len(keywords) < len(call.keywords):
            raise misuse
        try:
            given = dict(signature.bind(*call.args, **keywords).arguments)
        except TypeError:
            raise misuse from None
        trees = given.pop(data, ())
        several = isinstance(trees, tuple)
        inputs = tuple(map(self.node, trees if several else [trees]))
        if several and not (inputs and all(node.columns for node in inputs)):
            raise misuse
        if len(set(inputs)) < len(inputs):
            raise ValueError(f"In {label}, an input is repeated; give each once.")
        by = {"by": self._by(given.pop("by"), label)} if "by" in given else {}
        options = {name: self._setting(value, label) for name, value in given.items()}
        return Placed(label, (*inputs, *by.values()), function, options | by)

    def _by(self, tree: ast.expr, call: str) -> LevelCode:
        match tree:
            case (
                ast.Name()
                | ast.Constant(value=str())
                | ast.Call(func=ast.Name(id="C" | "factor"), args=[ast.Name(), *_])
            ) if (category := self.node(tree, outermost=True)).columns:
                return LevelCode(f"by={category.label}", (category,))
        raise ValueError(
            f"In {call}, by takes one column of categories, as in by=g or by=C(g); add a column "
            "that holds each row's level."
        )

    def _setting(self, tree: ast.expr, call: str) -> Any:
        """Read a setting, which is text, a constant or a list of those."""
        match tree:
            case ast.Constant(value=str() as value):
                return value
            case ast.Constant(value=int() as value) if value.bit_length() <= 64:
                return value  # exact, where it is a level
            case ast.List(elts=items) | ast.Tuple(elts=items):
                return tuple(self._setting(item, call) for item in items)
            case ast.Name(id=name) if name in _TREATMENT:
                return None
            case ast.Call(func=ast.Name(id=name)) if name in _TREATMENT:
                values = [*tree.args, *(keyword.value for keyword in tree.keywords)]
                if len(values) <= 1:
                    return self._setting(values[0], call) if values else None
        node = self.node(tree)
        if not isinstance(node, Number):
            raise ValueError(
                f"In {call}, a setting cannot read a column, so {node.label} must be a constant."
            )
        return node.value


def _smooth_advice(call: ast.Call) -> str:
    """Spell another package's smooth as the nearest term here."""
    inputs = [ast.unparse(each) for each in call.args] or ["x"]
    settings = {each.arg: ast.unparse(each.value) for each in call.keywords}
    if settings.get("bs") == "'re'" and len(inputs) == 1:
        return f"(1 | {inputs[0]})"
    by = inputs.pop() if settings.get("bs") == "'fs'" and inputs[1:] else settings.get("by")
    return f"gp({', '.join(inputs)}{f', by={by}' if by else ''}), which learns how smooth to be"


def _number(label: str, value: float) -> Number:
    if not math.isfinite(value):
        raise ValueError(f"{label[:80]} is not a finite number; correct the formula.")
    return Number(label, (), value)
