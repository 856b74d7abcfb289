"""Each coefficient's prior beside its posterior, where some priors were given by name."""

import numpy as np
from scipy import special

from truepost.analytic.spectrum import Units, prior_coordinates
from truepost.arrays import Array
from truepost.posterior.mixture import Mixture
from truepost.report import style
from truepost.report.page import Key, Line, Panel, Plate, counted, number
from truepost.report.panels import new_axes, panel, size_for
from truepost.report.subject import Model, Output
from truepost.spec import PRIOR_SD, NamedPrior, Spec

_MOST_PANELS, _MOST_LINES = 12, 6
_POINTS, _TAIL = 100, 0.001
# A prior is shown whole if that leaves the posterior at least this share of the width.
_LEAST_SHARE = 0.06


def prior_plates(model: Model) -> list[Plate]:
    """The named coefficients come first."""
    spec = model.spec
    if not spec.named:
        return []
    others = np.flatnonzero(~spec.is_named & ~spec.is_latent).tolist()
    features = [each.feature for each in spec.named] + others
    drawn = features[: _MOST_PANELS // len(model.drawn_outputs)]
    size = size_for(max(len(drawn) * len(model.drawn_outputs), 2))
    panels = [_panel(model, output, j, size) for output in model.drawn_outputs for j in drawn]
    left_out = len(features) - len(drawn)
    plate = Plate(
        "Priors and posteriors",
        "Both curves are densities on one scale. A posterior that looks like its prior has learned "
        "little from the data. A flat prior is dashed, at a height that means nothing.",
        tuple(panels),
        (Key("prior", style.DATA, "line"), Key("posterior", style.EPISTEMIC_FILL)),
        (f"Not drawn: {counted(left_out, 'more coefficient')}.",) * bool(left_out),
    )
    return [plate]


def with_named(spec: Spec, common: list[Line]) -> list[Line]:
    """The equation's lines on w's prior, given those that it has without names."""
    if not spec.named:
        return common
    lines = [
        Line(("weight of ", spec.features[each.feature], f" ~ {_symbols(each)}"), "a prior by name")
        for each in spec.named[:_MOST_LINES]
    ]
    if (more := len(spec.named) - len(lines)) > 0:
        lines.append(Line(("…",), f"and {counted(more, 'more prior')} by name"))
    for line in () if spec.is_named.all() else common:
        (first, *rest), gloss = line.pieces, line.gloss and f"; {line.gloss}"
        lines.append(Line((f"the others: {first}", *rest), f"they keep their marginal{gloss}"))
    return lines


def _symbols(prior: NamedPrior) -> str:
    normal = f"N({prior.mean:.6g}, {prior.sd:.6g}²)".replace("-", "\N{MINUS SIGN}")
    return normal if prior.sd < np.inf else "flat"


def _panel(model: Model, output: Output, j: int, size: tuple[float, float]) -> Panel:
    spec, axes, prior = model.spec, new_axes(size), marginal_prior(model, output, j)
    posterior = output.posterior.marginals(np.eye(1, len(spec.features), j))
    low, high = ends = np.append(posterior.quantile(_TAIL), posterior.quantile(1 - _TAIL))
    x = np.linspace(low, high, _POINTS)
    if prior is not None:
        ends = np.concatenate([ends, prior.quantile(0.02), prior.quantile(0.98)])
    if prior is None or high - low < _LEAST_SHARE * np.ptp(ends):
        ends = np.array([1.5 * low - 0.5 * high, 1.5 * high - 0.5 * low])
    x = np.union1d(x, np.linspace(ends.min(), ends.max(), _POINTS))
    density = np.exp(posterior.log_density(x[:, None]))[:, 0]
    axes.fill_between(x, density, facecolor=style.EPISTEMIC_FILL, edgecolor=style.EPISTEMIC)
    if prior is None:
        axes.axhline(density.max() / 10, color=style.DATA, linestyle="--")
    else:
        axes.plot(x, np.exp(prior.log_density(x[:, None]))[:, 0], color=style.DATA)
    axes.set(yticks=[], ylim=(0, None), xlim=(x[0], x[-1]))

    named = [_symbols(each) for each in spec.named if each.feature == j]
    (kind,) = named or ["flat" if prior is None else "not named"]
    title = model.about(output, f"{spec.features[j]}: {kind}")
    median = number(float(posterior.quantile(0.5)[0]))
    return panel(axes, title, f"{title}. Prior and posterior; the posterior median is {median}.")


def marginal_prior(model: Model, output: Output, j: int) -> Mixture | None:
    """Of feature j's weight, over any τ. None if it is flat."""
    spec = model.spec
    if spec.is_flat[j]:
        return None
    at, means, sds = spec.normal_priors
    if j in at:
        return Mixture(np.ones(1), means[None, at == j], sds[None, at == j] ** 2)
    units = Units.of(model.state.summary, spec)
    means, root = prior_coordinates(spec, units)
    place, weights, tau = int(spec.is_shrunk[:j].sum()), np.ones(1), units.stretch[[output.index]]
    if PRIOR_SD in spec.learned_scales:
        weights, tau = _half_cauchy(units.response_sd[output.index])
    variances = np.square(tau[:, None] * np.linalg.norm(root[place]))
    return Mixture(weights, np.full_like(variances, means[place]), variances)


def _half_cauchy(scale: float) -> tuple[Array, Array]:
    """Weights and nodes, even in log τ. The density at 0 is infinite, but for the least τ."""
    logs = np.arange(-6, 10, 0.2)
    return special.softmax(-np.log(np.cosh(logs))), scale * np.exp(logs)
