"""The model in symbols, with the user's own names in it."""

import numpy as np

from truepost.report import gp
from truepost.report.page import Line, subscript
from truepost.report.priors import with_named
from truepost.report.subject import Model
from truepost.spec import (
    NOISE_PRIOR_SD,
    PRIOR_SD,
    WEAK_PRIOR_SD,
    FlatPrior,
    GaussianPrior,
    IsotropicPrior,
    LearnedPrior,
    Spec,
    WeakPrior,
)

_MOST_TERMS = 6
_RECODED = "for sum-to-zero contrasts and centred products"
_TIMES = "\N{NO-BREAK SPACE}"


def equation(model: Model) -> tuple[Line, ...]:
    return (
        _mean(model.spec),
        *_noise(model),
        *with_named(model.spec, _prior(model.spec)),
        *_groups(model.spec),
        *gp.processes(model),
    )


def _groups(spec: Spec) -> list[Line]:
    lines = []
    for k, grouping in enumerate(spec.groupings, start=1):
        correlated = any(len(block) > 1 for block in grouping.blocks)
        learned = "each sd in D is Exponential" + ", and Ω is LKJ(2)" * correlated
        held = [
            f"{name} = {value:g}"
            for name, value in grouping.held.items()
            if any(name in grouping.scales(term) for term in grouping.terms)
        ]
        priors = [learned] * bool(grouping.learned) + held
        pieces = (
            f"b{subscript(k)} ~ N(0, {'DΩD' if correlated else 'D²'}) for each of "
            f"{len(grouping.levels):,} levels of ",
            grouping.name,
            "",
        )
        lines.append(Line(pieces, f"effects on {', '.join(grouping.effects)}; {'; '.join(priors)}"))
    return lines


def _noise(model: Model) -> list[Line]:
    state, gap = model.state, ",\N{EM SPACE}"
    epsilon = "ε ~ N(0, σ² / row weight)" if state.weighted else "ε ~ N(0, σ²)"
    prior = f"sd(y){' √(mean row weight)' * state.weighted} × Exponential(1)"
    if state.se:
        return [Line(("ε ~ N(0, se²)",), "Gaussian noise, of each row’s known standard error")]
    if state.noise_sd is not None:
        return [Line((f"{epsilon}{gap}σ = {state.noise_sd:.6g}",), "Gaussian noise of a given sd")]
    if not state.noise:
        return [Line((f"{epsilon}{gap}σ ~ {prior}",), "Gaussian noise; σ (noise_sd) is learned")]
    slope, recoded = ("δⱼ", f"δ is γ {_RECODED}; ") if model.spec.noise_factors else ("γⱼ", "")
    return [
        Line(
            (f"{epsilon}{gap}log σ = ψᵀγ",),
            f"Gaussian noise; ψ holds the features of {state.noise.formula}",
        ),
        Line(
            (f"σ̄ ~ {prior}{gap}{slope} ~ N(0, {NOISE_PRIOR_SD:g}² / rⱼ²)",),
            f"σ̄ is σ at the mean of ψ; {recoded}rⱼ is column j’s range",
        ),
    ]


def _mean(spec: Spec) -> Line:
    linear = np.flatnonzero(~spec.is_latent).tolist()
    several, last = len(spec.responses) > 1, len(linear) - 1
    shown = [*range(last + 1)] if last < _MOST_TERMS else [0, 1, 2, last]
    pieces = ["y"] if several else ["", spec.responses[0], ""]
    for j in shown:
        gap = " + …" if j and j - 1 not in shown else ""
        pieces[-1] += f"{gap} {'+' if j else '='} w{subscript(j + (not spec.has_intercept))}"
        if j or not spec.has_intercept:
            pieces[-1] += _TIMES
            pieces += [spec.features[linear[j]], ""]
    for k, name in enumerate(gp.process_names(spec)):
        pieces[-1] += f" {'+' if k or linear else '='} {name}"
    for k in range(1, len(spec.groupings) + 1):
        pieces[-1] += f" + Z{subscript(k)}b{subscript(k)}"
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
        case WeakPrior() if spec.is_shrunk.any():
            parts = ["w₀ flat"] * spec.has_default_intercept + [
                f"vⱼ ~ N(0, ({WEAK_PRIOR_SD:g} u)²)"
            ]
            gloss = "a weak prior: v is w for orthonormal columns, and u is the spread of y"
            return [Line((",\N{EM SPACE}".join(parts),), gloss)]
        case LearnedPrior() | WeakPrior() if PRIOR_SD not in spec.learned_scales:
            return [Line(("w₀ flat",), "")] * spec.has_default_intercept
        case _:
            scaled = not (spec.latent and spec.is_latent[spec.has_intercept :].all())
            weight = "vⱼ" if spec.factors else "wⱼ"
            parts = ["w₀ flat"] * spec.has_default_intercept
            parts += [f"{weight} ~ N(0, τ² / sⱼ²)"] * scaled
            symbols = ",\N{EM SPACE}".join([*parts, "τ ~ sd(y) × half‑Cauchy(1)"])
            gloss = "sⱼ is column j’s scale; " * scaled + "τ (prior_sd) is learned"
            gloss += ", so the weights are shrunk" * bool((spec.is_shrunk & ~spec.is_latent).any())
            return [Line((symbols,), f"v is w {_RECODED}; " * bool(spec.factors) + gloss)]
