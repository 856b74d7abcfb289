"""The derivative of a formula's factor along one column, by the chain rule.

A basis gives its own `slopes`. No step is taken, so a large offset, a narrow bump or a nearby knot
costs no digits.
"""

from collections.abc import Callable

import numpy as np

from truepost.arrays import Array
from truepost.features.evaluator import Evaluator
from truepost.features.nodes import ColumnNode, Node, OperationNode

# The partial derivatives of each function, by argument. A step, such as a comparison, has none.
PARTIALS: dict[np.ufunc, Callable[..., tuple[Array | float, ...]]] = {
    np.positive: lambda a: (1,),
    np.negative: lambda a: (-1,),
    np.add: lambda a, b: (1, 1),
    np.subtract: lambda a, b: (1, -1),
    np.multiply: lambda a, b: (b, a),
    np.divide: lambda a, b: (1 / b, -a / b / b),
    np.mod: lambda a, b: (1, -(a // b)),
    np.power: lambda a, b: (b * a ** (b - 1), a**b * np.log(a)),
    np.log: lambda a: (1 / a,),
    np.log2: lambda a: (1 / (a * np.log(2)),),
    np.log10: lambda a: (1 / (a * np.log(10)),),
    np.log1p: lambda a: (1 / (1 + a),),
    np.exp: lambda a: (np.exp(a),),
    np.sqrt: lambda a: (0.5 / np.sqrt(a),),
    np.abs: lambda a: (np.sign(a),),
    np.sin: lambda a: (np.cos(a),),
    np.cos: lambda a: (-np.sin(a),),
    np.tan: lambda a: (np.cos(a) ** -2,),
    np.tanh: lambda a: (np.cosh(a) ** -2,),
}
COMPARISONS = (np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
STEPS = (np.floor_divide, *COMPARISONS)


def derivative(evaluator: Evaluator, node: Node, name: str) -> Array | None:
    """Differentiate `evaluator.numbers(node)` along the column `name`.

    The result is None if the node does not read that column, or moves only in steps along it.
    """
    if name not in node.columns or (isinstance(node, OperationNode) and node.function in STEPS):
        return None
    if isinstance(node, ColumnNode):
        return np.ones(evaluator.table.rows)
    inner = [derivative(evaluator, argument, name) for argument in node.arguments]
    if all(each is None for each in inner):
        return None
    inputs = [evaluator.numbers(argument) for argument in node.arguments]
    with np.errstate(all="ignore"):
        if isinstance(node, OperationNode):
            pairs = zip(PARTIALS[node.function](*inputs), inner, strict=True)
            return np.sum([outer * each for outer, each in pairs if each is not None], axis=0)
        basis = evaluator.states[node.label]
        return basis.slopes(np.column_stack(inputs), directions(evaluator, node, name))


def directions(evaluator: Evaluator, call: Node, name: str) -> Array:
    """Differentiate each of a call's inputs, giving a (rows, inputs) matrix."""
    each = (derivative(evaluator, argument, name) for argument in call.arguments)
    return np.column_stack([np.zeros(evaluator.table.rows) if d is None else d for d in each])
