"""A response as a function of the quantity y behind it: t = a · g(b·y + c) + d.

g is the natural log, the square root, the reciprocal, a logit link, or nothing. So log10(y),
I(log(y) / log(2)), log1p(y) and log(y + 1) are all one case.

A monotone map carries quantiles to quantiles, so medians and bounds can be undone exactly. A mean
need not exist: with the noise learned, that of exp(t) is infinite.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Literal

import numpy as np
from scipy import special

from truepost.arrays import Array
from truepost.effects.derivatives import PARTIALS
from truepost.features import Features
from truepost.features.bases import Rescaled
from truepost.features.interface import TermBasis
from truepost.features.nodes import ColumnNode, Node, Number, OperationNode

type ResponseScale = Literal["model", "response"]
type Nonlinearity = Literal["none", "log", "sqrt", "reciprocal", "logit"]

_LINES = (np.positive, np.negative, np.add, np.subtract, np.multiply)
_POWERS: dict[float, Nonlinearity] = {0.5: "sqrt", -1.0: "reciprocal"}
_BASES = {np.log: np.e, np.log2: 2.0, np.log10: 10.0}
_INVERSES = {"log": np.exp, "sqrt": np.square, "reciprocal": np.reciprocal, "logit": special.expit}


@dataclass(frozen=True)
class Transform:
    """A response as a function of its `source` y, which is what remains once it is undone."""

    source: Node
    curve: Nonlinearity = "none"
    inner: tuple[float, float] = (1.0, 0.0)  # b and c
    outer: tuple[float, float] = (1.0, 0.0)  # a and d
    name: str = ""  # of the response

    @classmethod
    def of(cls, node: Node, states: Mapping[str, TermBasis]) -> "Transform":
        if isinstance(state := states.get(node.label), Rescaled):
            return cls.of(node.arguments[0], states)._line(1, -state.origin)._line(1 / state.unit)
        if not isinstance(node, OperationNode):
            return cls(node)
        inner, *other = (cls.of(x, states) for x in node.arguments if not isinstance(x, Number))
        found = inner._joined(node.function, *other) if other else inner._through(node)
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

    def _through(self, node: OperationNode) -> "Transform | None":
        """Apply the node's function, of whose arguments this is the one that is no constant."""
        constants = [each.value if isinstance(each, Number) else None for each in node.arguments]
        function, position = node.function, constants.index(None)
        if function in _LINES or (function is np.divide and constants[1]):
            at_zero = [constant or 0.0 for constant in constants]
            return self._line(float(PARTIALS[function](*at_zero)[position]), function(*at_zero))
        match function, constants:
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

    def _curved(self, curve: Nonlinearity) -> "Transform":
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

    @property
    def has_differences(self) -> bool:
        """Whether a difference of the response is a difference, or else a ratio, of y."""
        return self.curve == "none" or self.has_ratios

    @property
    def has_ratios(self) -> bool:
        return self.curve in ("log", "logit")

    @property
    def ratios_of(self) -> str:
        """The quantity whose ratios are given, which is y + 1 under log(y + 1)."""
        shift, label = self.inner[1] / self.inner[0], self.source.label
        return f"{label} {'+' if shift > 0 else '-'} {abs(shift):g}" if shift else label

    @np.errstate(over="ignore", divide="ignore")
    def inverse(self, t: Array) -> Array:
        (a, d), (b, c) = self.outer, self.inner
        return (_INVERSES.get(self.curve, np.positive)((t - d) / a) - c) / b

    def bounds(self, lower: Array, upper: Array, place: Callable[[int], str]) -> Array:
        """Turn intervals of the response into (2, any) bounds of y. `place` names one in errors."""
        ends = np.array([lower, upper])
        low, high = np.sort((ends - self.outer[1]) / self.outer[0], axis=0)
        turns = {"sqrt": low < 0, "reciprocal": (low <= 0) & (high >= 0)}.get(self.curve, False)
        if np.any(turns):
            i = int(np.argmax(turns))
            raise ValueError(
                f"The interval of {self.name} for {place(i)} runs from {lower[i]:.4g} to "
                f"{upper[i]:.4g}, and the way back to {self.source.label} is not monotone there: "
                "ask for a narrower interval, or use the model's scale."
            )
        return np.sort(self.inverse(ends), axis=0)

    @np.errstate(over="ignore")
    def differences(self, values: Array) -> Array:
        """Turn differences or slopes of the response into those of y, or its ratios under a log."""
        if not self.has_differences:
            raise ValueError(
                f"A difference or slope of {self.name} is neither a difference nor a ratio of "
                f"{self.source.label}: use the model's scale, or ask for means."
            )
        return np.exp(values / self.outer[0]) if self.has_ratios else values / self.outer[0]

    @np.errstate(divide="ignore")
    def log_jacobian(self, y: Array) -> Array:
        """Give log |dt/dy|, which turns a log density of the response t into one of y."""
        (a, _), (b, c) = self.outer, self.inner
        if self.curve == "none":
            return np.full(len(y), np.log(abs(a * b)))
        factor, power = {"log": (1, -1), "sqrt": (0.5, -0.5), "reciprocal": (1, -2)}[self.curve]
        return np.log(abs(a * b) * factor) + power * np.log(np.abs(b * y + c))


def transforms_of(features: Features) -> dict[str, Transform]:
    """Read each response, by its name, as a transform of some quantity y."""
    found, link = {}, features.link.name
    for name, node in zip(features.responses, features.formula.responses, strict=True):
        own = Transform.of(node, features.states) if link == "identity" else Transform(node, link)
        found[name] = replace(own, name=name)
    return found


def transforms_on(features: Features, scale: str) -> dict[str, Transform]:
    """Give the transforms that must be undone for results on this `scale`."""
    if scale not in ("model", "response"):
        raise ValueError(f"The scale is 'model' or 'response', not {scale!r:.80}.")
    transforms = transforms_of(features) if scale == "response" else {}
    for name, transform in transforms.items():
        if not (features.link.undone or transform.reaches_the_data):
            raise ValueError(
                f"{name} cannot be undone, as a log, a square root or a reciprocal can: use the "
                "model's scale."
            )
    return transforms


def canonical(node: Node) -> str:
    """Give one spelling for log(y), np.log(y) and I(log(y))."""
    if isinstance(node, Number):
        return repr(node.value)
    if not isinstance(node, OperationNode):
        return node.label
    inside = ", ".join(map(canonical, node.arguments))
    return inside if node.function is np.positive else f"{node.function.__name__}({inside})"
