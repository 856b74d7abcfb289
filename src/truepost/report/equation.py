"""The model in symbols, with the user's own names in it."""

from truepost.report.page import Line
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
    return (_mean(spec), Line((f"ε ~ N(0, {variance}),\N{EM SPACE}{scale}",), gloss), *_prior(spec))


def _mean(spec: Spec) -> Line:
    several, last = len(spec.responses) > 1, len(spec.features) - 1
    shown = [*range(last + 1)] if last < _MOST_TERMS else [0, 1, 2, last]
    pieces = ["y"] if several else ["", spec.responses[0], ""]
    for j in shown:
        gap = " + …" if j and j - 1 not in shown else ""
        pieces[-1] += (
            f"{gap} {'+' if j else '='} w{str(j + (not spec.has_intercept)).translate(_SUBSCRIPTS)}"
        )
        if j or not spec.has_intercept:
            pieces[-1] += _TIMES
            pieces += [spec.features[j], ""]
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
            flat = "w₀ flat,\N{EM SPACE}" if spec.has_intercept else ""
            symbols = f"{flat}wⱼ ~ N(0, τ² / sⱼ²),\N{EM SPACE}τ ~ sd(y) × half‑Cauchy(1)"
            return [Line((symbols,), "sⱼ is column j’s scale; τ (prior_sd) is learned")]
