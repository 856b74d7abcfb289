"""A PyTensor graph with its constants worked out, evaluated by NumPy.

Only a loop is ever compiled, so the operations here are the ones that the user wrote.
"""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from typing import Any

import numpy as np
import pytensor
from pymc.logprob.abstract import MeasurableOp
from pytensor import scalar
from pytensor.compile.builders import OpFromGraph
from pytensor.compile.sharedvalue import SharedVariable
from pytensor.conditional.op import IfElse
from pytensor.graph.basic import Apply, Constant
from pytensor.graph.op import HasInnerGraph
from pytensor.graph.traversal import ancestors, toposort, walk_toposort
from pytensor.raise_op import CheckAndRaise
from pytensor.tensor import basic, extra_ops, math
from pytensor.tensor.blockwise import Blockwise
from pytensor.tensor.elemwise import DimShuffle, Elemwise
from pytensor.tensor.random.type import RandomType
from pytensor.tensor.shape import Shape, Shape_i
from scipy import special

from truepost.graph.limits import UnreadableOperation, UnsupportedModel, not_fixed

# PyTensor would call Python once for each element of these.
_ARRAY_FUNCTIONS: dict[type, Any] = {
    scalar.Cast: np.asarray,
    scalar.Clip: lambda x, low, high: np.where(x < low, low, np.where(x > high, high, x)),
    scalar.Second: lambda first, second: np.broadcast_arrays(first, second)[1],
    scalar.Softplus: lambda x: np.logaddexp(0, x),
    scalar.Log1mexp: lambda x: np.where(x < -0.7, np.log1p(-np.exp(x)), np.log(-np.expm1(x))),
}


@dataclass(frozen=True, eq=False, repr=False)
class Expression:
    """A constant, a free variable, or one output of an operation on other expressions.

    `depends` names the free variables that its value depends on. `sample` is its value if there
    are none, and otherwise its value at an arbitrary point, which gives its shape and type.
    """

    sample: Any
    depends: frozenset[str] = frozenset()
    node: Any = None
    inputs: tuple["Expression", ...] = ()
    output: int = 0

    @property
    def shape(self) -> tuple[int, ...]:
        return np.shape(self.sample)

    @property
    def size(self) -> int:
        return int(np.prod(self.shape))

    @property
    def positions(self) -> np.ndarray:
        """An array of its shape that numbers its elements."""
        return np.arange(self.size).reshape(self.shape)


def core_of(op: Any) -> Any:
    """Give the operation that is applied to each element or block, or else the operation itself."""
    return op.scalar_op if isinstance(op, Elemwise) else getattr(op, "core_op", op)


def describe(op: Any) -> str:
    """Name an operation, as nearly as may be after the function that made it."""
    return str(op.scalar_op).lower() if isinstance(op, Elemwise) else type(core_of(op)).__name__


def is_random(tensors: Iterable[Any], given: Iterable[Any] = ()) -> bool:
    """Tell whether the tensors use random numbers, other than through the `given` variables."""
    return any(isinstance(each.type, RandomType) for each in ancestors(tensors, list(given)))


def free_variable(name: str, shape: tuple[int, ...]) -> Expression:
    """Make the expression for one of the model's unknowns."""
    return Expression(np.random.default_rng(0).uniform(0.3, 0.7, shape), frozenset([name]))


class Translator:
    """Turns PyTensor variables into expressions, given those of the model's own variables."""

    def __init__(self, known: Mapping[Any, Expression]) -> None:
        self.known = dict(known)

    def __call__(self, variable: Any, owner: str) -> Expression:
        """Translate a tensor. `owner` is the model's variable that a refusal names."""
        if variable not in self.known:
            for node in toposort([variable], blockers=list(self.known)):
                inputs = tuple(self._look_up(each, owner) for each in node.inputs)
                for each, result in zip(node.outputs, _apply(node, inputs, owner), strict=True):
                    self.known.setdefault(each, result)
        return self._look_up(variable, owner)

    def _look_up(self, variable: Any, owner: str) -> Expression:
        if variable in self.known:
            return self.known[variable]
        if isinstance(variable, Constant):
            return Expression(variable.data)
        if isinstance(variable, SharedVariable):
            return Expression(variable.get_value())
        raise UnsupportedModel(f"{owner} depends on {variable}, which is not part of the model.")


def _apply(node: Apply, inputs: tuple[Expression, ...], owner: str) -> list[Expression]:
    """Make the expressions for a node's outputs, which are constants if its inputs all are."""
    op: Any = node.op
    if any(isinstance(each.type, RandomType) for each in node.inputs):
        raise UnsupportedModel(not_fixed(owner))
    if isinstance(op, OpFromGraph) and not isinstance(op, MeasurableOp):
        inner = Translator(dict(zip(op.inner_inputs, inputs, strict=True)))
        return [inner(each, owner) for each in op.inner_outputs]
    if isinstance(op, CheckAndRaise) and all(x.sample and not x.depends for x in inputs[1:]):
        return [inputs[0]]
    if isinstance(op, Shape | Shape_i):
        inputs = (Expression(inputs[0].sample),)
    elif isinstance(core_of(op), scalar.Second):  # It lends only a shape.
        inputs = (Expression(np.zeros(inputs[0].shape)), inputs[1])
    depends = frozenset().union(*(each.depends for each in inputs))
    if depends and not _keeps_its_shape(node, inputs):
        raise UnsupportedModel(
            f"{owner} uses {describe(op)} with an index or a shape that depends on "
            f"{' and '.join(sorted(depends))}, so its density is not smooth."
        )
    samples = perform(node, [each.sample for each in inputs])
    if not depends:
        return [Expression(sample) for sample in samples]
    return [Expression(sample, depends, node, inputs, i) for i, sample in enumerate(samples)]


def _keeps_its_shape(node: Apply, inputs: tuple[Expression, ...]) -> bool:
    """Tell whether the shape of the node's result is the same whatever the unknowns are."""
    op = node.op
    if isinstance(op, Elemwise | DimShuffle | basic.MakeVector | CheckAndRaise):
        return True
    if isinstance(op, basic.ARange | basic.Nonzero | extra_ops.Unique):
        return False
    # Only whole numbers and masks set shapes, and they come after the array that they act on.
    later = () if isinstance(op, math.Dot | Blockwise | basic.Join) else inputs[1:]
    return all(np.asarray(each.sample).dtype.kind == "f" for each in later if each.depends)


def perform(node: Apply, values: Sequence[Any], *, often: bool = False) -> list[Any]:
    """Work out one operation's outputs. Where a check on a parameter fails, they are NaN.

    A loop that is performed `often` is worth compiling.
    """
    try:
        return _outputs(node, values, often)
    except Exception as error:  # An operation may be anyone's code, and raise anything.
        if often and isinstance(error, np.linalg.LinAlgError):
            raise  # A search tries extreme points, and the matrix may be singular only there.
        raise UnreadableOperation(
            f"The model's {describe(node.op)} could not be worked out with NumPy: {error}."
        ) from error


@np.errstate(all="ignore")
def _outputs(node: Apply, values: Sequence[Any], often: bool) -> list[Any]:
    op: Any = node.op
    if isinstance(op, Elemwise) and len(node.outputs) == 1:
        return [_elementwise(op.scalar_op, values, np.dtype(node.outputs[0].type.dtype))]
    if isinstance(op, CheckAndRaise):
        return [values[0] if all(values[1:]) else np.full(np.shape(values[0]), np.nan)]
    if isinstance(op, basic.AllocEmpty):
        return [np.zeros([int(size) for size in values], op.dtype)]
    if isinstance(op, HasInnerGraph | IfElse):
        return _as_function(node, None if often else "FAST_COMPILE")(*values)
    storage: list[list[Any]] = [[None] for _ in node.outputs]
    op.perform(node, list(values), storage)
    return [cell[0] for cell in storage]


def _as_function(node: Apply, mode: str | None) -> Any:
    """Compile a loop or a branch, which PyTensor must run itself, and keep it with the node."""
    if mode not in (functions := vars(node.tag).setdefault("truepost_functions", {})):
        inputs = [each.type() for each in node.inputs]
        outputs = node.op.make_node(*inputs).outputs
        functions[mode] = pytensor.function(inputs, outputs, mode=mode, on_unused_input="ignore")
    return functions[mode]


def _elementwise(op: Any, values: Sequence[Any], dtype: np.dtype) -> np.ndarray:
    """Apply an elementwise operation to whole arrays, by NumPy's or SciPy's own function for it."""
    # NumPy would take the log of a small integer in half precision.
    arrays = [np.asarray(value, float if dtype.kind == "f" else None) for value in values]
    if function := _ARRAY_FUNCTIONS.get(type(op)):
        result = function(*arrays)
    elif spec := getattr(op, "nfunc_spec", None):
        function = getattr(special if spec[0].startswith("scipy") else np, spec[0].split(".")[-1])
        result = function(*arrays) if len(arrays) == spec[1] else reduce(function, arrays)
    else:
        result = np.vectorize(op.impl, otypes=[dtype])(*arrays)
    return np.asarray(result).astype(dtype, copy=False)


def in_order(roots: Iterable[Expression], wanted: Callable[[Any], Any] = bool) -> list[Expression]:
    """List each expression after its inputs. The walk stops short of any that is not `wanted`."""
    first: list[Any] = [*filter(wanted, roots)]
    return list(walk_toposort(first, lambda each: [*filter(wanted, each.inputs)]))
