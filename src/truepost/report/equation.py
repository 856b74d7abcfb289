"""The model in symbols, with the user's own names in it. Each part writes its own lines."""

from collections.abc import Sequence

import numpy as np

from truepost.model import Model
from truepost.model.equation import EquationContext, EquationLine
from truepost.report import gp
from truepost.report.page import subscript
from truepost.report.subject import Subject
from truepost.wording import listed

_MOST_TERMS = 6
_TIMES = "\N{NO-BREAK SPACE}"


def equation(subject: Subject) -> tuple[EquationLine, ...]:
    model = subject.model
    weighted, has_link = subject.state.weighted, not model.family.has_scale
    context = EquationContext(model.features, model.noise_features, weighted, has_link)
    lines = [line for part in model.parts for line in part.lines(context)]
    lines += gp.processes(subject.state.features)
    offsets = [("", node.label, "") for node in subject.state.features.formula.offsets]
    return _mean(model, [*(line.summand for line in lines if line.summand), *offsets]), *lines


def _mean(model: Model, summands: Sequence[tuple[str, ...]]) -> EquationLine:
    features, terms = model.features, []
    for place, j in enumerate(np.flatnonzero(~model.is_latent)):
        weight = f"w{subscript(place + (not features.has_intercept))}"
        is_intercept = features.has_intercept and j == 0
        terms.append((weight,) if is_intercept else (weight + _TIMES, features.names[j], ""))
    if len(terms) > _MOST_TERMS:
        terms[3:-1] = [("…",)]
    several = len(features.responses) > 1
    pieces = ["y = "] if several else ["", features.responses[0], " = "]
    pieces = pieces if model.family.has_scale else ["η = "]
    for first, *rest in (*terms, *summands):
        pieces[-1] += first
        pieces += rest
        pieces[-1] += " + "
    pieces[-1] = pieces[-1] + "ε" if model.family.has_scale else pieces[-1].removesuffix(" + ")
    each = f"y is each of {listed(features.responses)}, with its own weights and scales"
    return EquationLine(tuple(pieces), each if several else "")
