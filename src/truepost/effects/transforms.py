"""A response as a function of the quantity y behind it: t = a · g(b·y + c) + d.

g is the natural log, the square root, the reciprocal, a logit link, or nothing.
So log10(y), I(log(y) / log(2)),
log1p(y) and log(y + 1) are all one case.
"""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from numpy.typing import NDArray
from scipy import special

from truepost.arrays import Array
from truepost.features.bases import Rescaled
from truepost.features.interface import TermBasis
from truepost.features.nodes import ColumnNode, Node, Number, OperationNode

type Curve = Literal["none", "log", "sqrt", "reciprocal", "logit"]

_POWERS: dict[float, Curve] = {0.5: "sqrt", -1.0: "reciprocal"}
_BASES = {np.log: np.e, np.log2: 2.0, np.log10: 10.0}


@dataclass(frozen=True)
class Transform:
    """A response as a function of its `source` y, which is what remains once it is undone."""

    source: Node
    curve: Curve = "none"
    inner: tuple[float, float] = (1.0, 0.0)  # b and c
    outer: tuple[float, float] = (1.0, 0.0)  # a and d

    @classmethod
    def of(cls, node: Node, states: Mapping[str, TermBasis]) -> "Transform":
        if isinstance(state := states.get(node.label), Rescaled):
            return cls.of(node.arguments[0], states)._line(1, -state.origin)._line(1 / state.unit)
        variables = [each for each in node.arguments if not isinstance(each, Number)]
        if not isinstance(node, OperationNode):
            return cls(node)
        if len(variables) == 2:
            first, second = (cls.of(each, states) for each in variables)
            return first._joined(node.function, second) or cls(node)
        inner = cls.of(variables[0], states)
        constants = [each.value if isinstance(each, Number) else None for each in node.arguments]
        found = inner._through(node.function, constants)
        return found if found and found.outer[0] else cls(node)

    def _joined(self, function: np.ufunc, other: "Transform") -> "Transform | None":
        """Read log(y) - log(e) as log(y / e), and log(y) + log(e) as log(y * e)."""
        if function not in (np.add, np.subtract):
            return None
        other = other._line(1 if function is np.add else -1)
        if self.outer[0] < 0 < other.outer[0]:
            return other._joined(np.add, self)
        power = other.outer[0] / self.outer[0]
        if abs(power) != 1 or any(each.curve != "log" or each.inner[1] for each in (self, other)):
            return None
        sources = (self.source, other.source)
        labels = (x.label if isinstance(x, ColumnNode) else f"({x.label})" for x in sources)
        sign, joined = (" * ", np.multiply) if power > 0 else (" / ", np.divide)
        return Transform(
            OperationNode(sign.join(labels), sources, joined),
            "log",
            (self.inner[0] * other.inner[0] ** power, 0.0),
            (self.outer[0], self.outer[1] + other.outer[1]),
        )

    def _through(self, function: np.ufunc, constants: list[float | None]) -> "Transform | None":
        """Apply `function`, with this as the one argument that is None in `constants`."""
        match function, constants:
            case np.positive, _:
                return self
            case np.negative, _:
                return self._line(-1)
            case np.add, [None, float(k)] | [float(k), None]:
                return self._line(1, k)
            case np.subtract, [None, float(k)]:
                return self._line(1, -k)
            case np.subtract, [float(k), None]:
                return self._line(-1, k)
            case np.multiply, [None, float(k)] | [float(k), None]:
                return self._line(k)
            case np.divide, [None, float(k)] if k:
                return self._line(1 / k)
            case _ if self.curve != "none":
                return None
            case np.divide, [float(k), None]:
                return self._curved("reciprocal")._line(k)
            case np.power, [None, float(k)] if k in _POWERS:
                return self._curved(_POWERS[k])
            case np.sqrt, _:
                return self._curved("sqrt")
            case np.log1p, _:
                return self._line(1, 1)._curved("log")
            case np.log | np.log2 | np.log10, _:
                return self._curved("log")._line(1 / np.log(_BASES[function]))
        return None

    def _line(self, slope: float, shift: float = 0.0) -> "Transform":
        return replace(self, outer=(slope * self.outer[0], slope * self.outer[1] + shift))

    def _curved(self, curve: Curve) -> "Transform":
        return Transform(self.source, curve, self.outer)

    @property
    def reaches_the_data(self) -> bool:
        """Whether y is a column, or is made of several as y / n is, with no curve left to undo."""
        source = self.source
        if isinstance(source, ColumnNode):
            return True
        if len(source.columns) < 2 or sum(bool(each.columns) for each in source.arguments) < 2:
            return False
        inside = (Transform.of(node, {}).curve for node in source.walk())
        return self.curve != "none" or set(inside) == {"none"}

    def inverse(self, t: Array) -> Array:
        (a, d), (b, c) = self.outer, self.inner
        undo = {"none": np.positive, "log": np.exp, "sqrt": np.square, "reciprocal": np.reciprocal}
        undo["logit"] = special.expit
        with np.errstate(over="ignore", divide="ignore"):
            return (undo[self.curve]((t - d) / a) - c) / b

    def turns_between(self, lower: Array, upper: Array) -> NDArray[np.bool_]:
        """Say whether the inverse fails to be monotone in each interval (False for NaN)."""
        low, high = np.sort((np.array([lower, upper]) - self.outer[1]) / self.outer[0], axis=0)
        if self.curve == "reciprocal":
            return (low <= 0) & (high >= 0)
        return (low < 0) & (self.curve == "sqrt")

    def log_jacobian(self, y: Array) -> Array:
        """Give log |dt/dy|, which turns a log density of the response t into one of y."""
        (a, _), (b, c) = self.outer, self.inner
        if self.curve == "none":
            return np.full(len(y), np.log(abs(a * b)))
        factor, power = {"log": (1, -1), "sqrt": (0.5, -0.5), "reciprocal": (1, -2)}[self.curve]
        with np.errstate(divide="ignore"):
            return np.log(abs(a * b) * factor) + power * np.log(np.abs(b * y + c))


def canonical(node: Node) -> str:
    """Give one spelling for log(y), np.log(y) and I(log(y))."""
    if isinstance(node, Number):
        return repr(node.value)
    if not isinstance(node, OperationNode):
        return node.label
    inside = ", ".join(map(canonical, node.arguments))
    return inside if node.function is np.positive else f"{node.function.__name__}({inside})"
