"""The derivative of a formula's factor along one column, by the chain rule.

No step is taken, so a large offset, a narrow bump or a nearby knot costs no digits.
"""

from collections.abc import Callable

import numpy as np

from truepost.arrays import Array
from truepost.effects.kernels import feature_slopes
from truepost.features.bases import Gaussians, OrthogonalPolynomials, Powers, Splines, Standardised
from truepost.features.categories import Levels
from truepost.features.evaluator import Evaluator
from truepost.features.gp.basis import KernelBasis
from truepost.features.interface import Basis
from truepost.features.nodes import Column, Node, Operation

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
STEPS = frozenset(
    (np.floor_divide, np.less, np.less_equal, np.greater, np.greater_equal, np.equal, np.not_equal)
)


def derivative(evaluator: Evaluator, node: Node, name: str) -> Array | None:
    """Shaped as `evaluator.numbers(node)`. None if the node is constant, or moves only in steps."""
    state = evaluator.states.get(node.label)
    if name not in node.columns or isinstance(state, Levels):
        return None
    if isinstance(node, Column):
        return np.ones(evaluator.table.rows)
    if isinstance(node, Operation) and node.function in STEPS:
        return None
    inner = [derivative(evaluator, argument, name) for argument in node.arguments]
    if all(each is None for each in inner):
        return None
    inputs = [evaluator.numbers(argument) for argument in node.arguments]
    with np.errstate(all="ignore"):
        if isinstance(node, Operation):
            pairs = zip(PARTIALS[node.function](*inputs), inner, strict=True)
            return np.sum([outer * each for outer, each in pairs if each is not None], axis=0)
        assert state is not None
        if isinstance(state, KernelBasis):
            return feature_slopes(state, np.column_stack(inputs), directions(evaluator, node, name))
        outer = _of_basis(state, inputs[0])
        return None if outer is None or inner[0] is None else (outer.T * inner[0]).T


def directions(evaluator: Evaluator, call: Node, name: str) -> Array:
    """The derivatives of a call's inputs, (rows, inputs)."""
    each = (derivative(evaluator, argument, name) for argument in call.arguments)
    return np.column_stack([np.zeros(evaluator.table.rows) if d is None else d for d in each])


def _of_basis(basis: Basis, x: Array) -> Array | None:
    match basis:
        case Standardised():
            return np.full(len(x), 1 / basis.unit)
        case Powers():
            powers = np.arange(1.0, basis.degree + 1)
            return powers * x[:, None] ** (powers - 1)
        case Gaussians():
            return basis(x) * np.subtract.outer(basis.centres, x - basis.origin).T / basis.width**2
        case OrthogonalPolynomials():
            return _of_polynomials(basis, x)
        case Splines():
            return _of_splines(basis, x) if basis.degree else None
    raise NotImplementedError(f"{type(basis).__name__} has no derivative.")


def _of_polynomials(basis: OrthogonalPolynomials, x: Array) -> Array:
    """By the product rule, norms[k+1] p′ₖ₊₁ = pₖ + (z − shifts[k]) p′ₖ − norms[k] p′ₖ₋₁."""
    z, norms = (x - basis.origin) / basis.unit, basis.norms
    values, slopes = [1 / norms[0], *basis(x).T], [0 * z, 0 * z]
    for k, shift in enumerate(basis.shifts):
        slopes.append((values[k] + (z - shift) * slopes[-1] - norms[k] * slopes[-2]) / norms[k + 1])
    return np.column_stack(slopes[2:]) / basis.unit


def _of_splines(basis: Splines, x: Array) -> Array:
    """Beyond a bound it is the slope there, and at a corner it is the slope to the right."""
    from scipy.interpolate import BSpline  # slow to import

    knots, degree = basis.knots, basis.degree
    padded = np.array([knots[0]] * degree + list(knots) + [knots[-1]] * degree)
    each = BSpline(padded, np.eye(len(padded) - degree - 1), degree)
    return each(np.clip(x - basis.origin, knots[0], knots[-1]), nu=1)[:, basis.numbering.start :]
