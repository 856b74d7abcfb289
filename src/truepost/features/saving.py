"""Frozen features as plain JSON. Loading parses the formula again and checks every value."""

import math
from collections.abc import Mapping
from dataclasses import fields
from typing import Any, get_args, get_origin

from truepost.features.bases import (
    Gaussians,
    OrthogonalPolynomials,
    Powers,
    Splines,
    Standardised,
)
from truepost.features.categories import Levels
from truepost.features.evaluation import State
from truepost.features.formula import Formula
from truepost.features.gp.basis import KernelBasis
from truepost.features.nodes import Column, Match, Node, Placed, gp_calls
from truepost.tables.kinds import Level

_STATE_TYPES: dict[str, type[State]] = {
    "C": Levels,
    "center": Standardised,
    "scale": Standardised,
    "poly": OrthogonalPolynomials,
    "bs": Splines,
    "rbf": Gaussians,
    "gp": KernelBasis,
}


def states_to_json(states: Mapping[str, State]) -> dict[str, Any]:
    def plain(value: Any) -> Any:
        return list(map(plain, value)) if isinstance(value, tuple) else value

    return {
        label: {field.name: plain(getattr(state, field.name)) for field in fields(state)}
        for label, state in states.items()
    }


def states_from_json(saved: Any, formula: Formula) -> dict[str, State]:
    """The formula says which states there must be, and of which type; the file only fills them."""
    if not isinstance(saved, dict):
        raise ValueError("'states' is not an object")
    types: dict[str, type[State]] = {
        factor.label: Levels
        for factor in formula.factors
        if isinstance(factor, Column) and factor.label in saved
    }
    for root in (*formula.responses, *formula.factors):
        types |= {node.label: kind for node in root.walk() if (kind := _state_type(node))}
    if unmatched := set(saved) ^ set(types):
        raise ValueError(f"the state of {unmatched.pop()} is missing or unexpected")
    states = {label: _state(kind, saved[label], label) for label, kind in types.items()}
    for call in gp_calls(formula.factors):
        if len(saved[call.label]["origins"]) != len(call.arguments):
            raise ValueError(f"the state of {call.label} has the wrong number of inputs")
    return states


def _state_type(node: Node) -> type[State] | None:
    if isinstance(node, Placed):
        return Powers if node.options.get("raw") else _STATE_TYPES[node.function]
    return Levels if isinstance(node, Match) else None


def _state(kind: type[State], saved: Any, label: str) -> State:
    types = {field.name: field.type for field in fields(kind)}
    if not isinstance(saved, dict) or set(saved) != set(types):
        raise ValueError(f"the state of {label} must hold {', '.join(types)}")
    return kind(**{name: checked(saved[name], types[name], name) for name in types})


def checked(value: Any, expected: Any, name: str) -> Any:
    """`value` as the annotation `expected` describes it: a scalar, or tuples of scalars."""
    if get_origin(expected) is tuple:
        if not isinstance(value, list):
            raise ValueError(f"{name!r} is not a list")
        return tuple(checked(item, get_args(expected)[0], name) for item in value)
    if expected is float and type(value) is int and value.bit_length() < 1000:
        return float(value)  # some JSON writers print 1.0 as 1
    allowed = get_args(Level.__value__) if expected is Level else (expected,)
    if type(value) not in allowed or (isinstance(value, float) and not math.isfinite(value)):
        raise ValueError(f"{name!r} cannot hold {value!r:.40}")
    return value
