"""The model in symbols, with the user's own names in it. Each part writes its own lines.

A line's pieces alternate between mathematics and a user's names, as `EquationLine` describes.
"""

import numpy as np

from truepost.model.equation import AND, EquationContext, EquationLine
from truepost.report.subject import Subject
from truepost.wording import counted

_MOST_TERMS = 6
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")


def lines(subject: Subject) -> list[EquationLine]:
    """Give the parts' lines, and then one for each gp term, whose weights have a prior above."""
    model, features = subject.model, subject.fit.features
    weighted, has_link = subject.state.weighted, not model.family.has_scale
    context = EquationContext(features, model.noise_features, weighted, has_link)
    found = [line for part in model.parts for line in part.lines(context)]
    for k, (term, columns) in enumerate(zip(features.length_scales, features.kernels, strict=True)):
        name = f"f{k + 1}".translate(_SUBSCRIPTS) if len(features.kernels) > 1 else "f"
        weights = counted(len(columns), "kernel weight")
        gloss = f"{weights} of prior sd τ, plus the variance that they miss"
        found.append(EquationLine((f"{name} ~ GP(0, τ² k){AND}k from ", term), gloss, (name,)))
    return found


def summands(subject: Subject) -> list[tuple[str, ...]]:
    """Give the pieces of everything that adds up to a row's response, or under a link to its η."""
    features, terms = subject.fit.features, []
    ordinary = np.flatnonzero(~subject.model.is_latent)
    for k, j in enumerate(ordinary, start=0 if features.has_intercept else 1):
        weight = f"w{k}".translate(_SUBSCRIPTS)
        terms.append((f"{weight}\N{NO-BREAK SPACE}", features.names[j]) if k else (weight,))
    if len(terms) > _MOST_TERMS:
        terms[3:-1] = [("…",)]
    terms += [line.summand for line in lines(subject) if line.summand]
    terms += [("", node.label) for node in features.formula.offsets]
    return [*terms, ("ε",)] if subject.model.family.has_scale else terms
