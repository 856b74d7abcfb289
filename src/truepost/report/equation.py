"""The model in symbols, with the user's own names in it."""

import numpy as np

from truepost.report.page import Line, counted
from truepost.report.subject import Model
from truepost.spec import FlatPrior, GaussianPrior, IsotropicPrior, LearnedPrior, Spec

_MOST_TERMS = 6
_SUBSCRIPTS = str.maketrans("0123456789", "₀₁₂₃₄₅₆₇₈₉")
_TIMES = "\N{NO-BREAK SPACE}"


def equation(model: Model) -> tuple[Line, ...]:
    spec = model.spec
    variance = "σ² / row weight" if model.weighted else "σ²"
    if spec.noise_sd is not None:
        scale, gloss = f"σ = {spec.noise_sd:.6g}", "Gaussian noise of a given sd"
    else:
        unit = "sd(y) √(mean row weight)" if model.weighted else "sd(y)"
        scale, gloss = f"σ ~ {unit} × Exponential(1)", "Gaussian noise; σ (noise_sd) is learned"
    noise = Line((f"ε ~ N(0, {variance}),\N{EM SPACE}{scale}",), gloss)
    return (_mean(spec), noise, *_prior(spec), *_processes(model))


def _mean(spec: Spec) -> Line:
    linear = np.flatnonzero(~spec.is_kernel).tolist()
    several, last = len(spec.responses) > 1, len(linear) - 1
    shown = [*range(last + 1)] if last < _MOST_TERMS else [0, 1, 2, last]
    pieces = ["y"] if several else ["", spec.responses[0], ""]
    for j in shown:
        gap = " + …" if j and j - 1 not in shown else ""
        pieces[-1] += f"{gap} {'+' if j else '='} w{_subscript(j + (not spec.has_intercept))}"
        if j or not spec.has_intercept:
            pieces[-1] += _TIMES
            pieces += [spec.features[linear[j]], ""]
    for k, name in enumerate(_process_names(spec)):
        pieces[-1] += f" {'+' if k or linear else '='} {name}"
    pieces[-1] += " + ε"
    each = f"y is each of {', '.join(spec.responses)}, with its own weights and scales"
    return Line(tuple(pieces), each if several else "")


def _prior(spec: Spec) -> list[Line]:
    match spec.prior:
        case FlatPrior():
            return [Line(("p(w) ∝ 1",), "a flat prior")]
        case IsotropicPrior(precision):
            symbols = f"w ~ N(0, α⁻¹I),\N{EM SPACE}α = {precision:.6g}"
            return [Line((symbols,), f"each weight has a prior sd of {precision**-0.5:.4g}")]
        case GaussianPrior():
            return [Line(("w ~ N(m₀, S₀)",), "a prior with a given mean and covariance")]
        case LearnedPrior():
            scaled = not (spec.kernels and spec.is_kernel[spec.has_intercept :].all())
            parts = ["w₀ flat"] * spec.has_intercept + ["wⱼ ~ N(0, τ² / sⱼ²)"] * scaled
            symbols = ",\N{EM SPACE}".join([*parts, "τ ~ sd(y) × half‑Cauchy(1)"])
            gloss = "sⱼ is column j’s scale; " * scaled + "τ (prior_sd) is learned"
            return [Line((symbols,), gloss)]


def _processes(model: Model) -> list[Line]:
    spec, lines = model.spec, []
    variance = "τ²" if isinstance(spec.prior, LearnedPrior) else "α⁻¹"
    terms = zip(_process_names(spec), model.features.length_scales, spec.kernels, strict=True)
    for name, term, columns in terms:
        symbols = f"{name} ~ GP(0, {variance} k),\N{EM SPACE}k from "
        gloss = f"{counted(len(columns), 'kernel weight')}, plus the variance that they miss"
        lines.append(Line((symbols, term, ""), gloss))
    return lines


def _process_names(spec: Spec) -> list[str]:
    count = len(spec.kernels)
    return ["f"] if count == 1 else [f"f{_subscript(k + 1)}" for k in range(count)]


def _subscript(number: int) -> str:
    return str(number).translate(_SUBSCRIPTS)
