"""Each coefficient's prior beside its posterior, where some priors were given by name."""

import numpy as np

from truepost.analytic.solution import Solution
from truepost.model.given import ByName, Flat
from truepost.posterior.mixture import Mixture
from truepost.report import style
from truepost.report.page import LegendKey, Panel, Plate, number
from truepost.report.panels import new_axes, panel, size_for
from truepost.report.subject import Output, Subject
from truepost.wording import counted

_MOST_PANELS, _PRIOR_DRAWS = 12, 2000
_POINTS, _TAIL = 100, 0.001
# A prior is shown whole if that leaves the posterior at least this share of the width.
_LEAST_SHARE = 0.06


def prior_plates(subject: Subject) -> list[Plate]:
    """The plate, if any prior has a name. The named coefficients come first."""
    model = subject.model
    # A flat prior that comes first is the one that the weights have without a name.
    parts = [each for each in model.priors[1:] if isinstance(each, Flat)]
    parts += [each for each in model.priors if isinstance(each, ByName)]
    if not (named := sorted(j for each in parts for j in each.columns)):
        return []
    features = list(dict.fromkeys([*named, *np.flatnonzero(~model.is_latent).tolist()]))
    drawn = features[: _MOST_PANELS // len(subject.drawn_outputs)]
    size = size_for(len(drawn) * len(subject.drawn_outputs))
    panels = [_panel(subject, output, j, size) for output in subject.drawn_outputs for j in drawn]
    left_out = len(features) - len(drawn)
    plate = Plate(
        "Priors and posteriors",
        "Both curves are densities on one scale. A posterior that looks like its prior has learned "
        "little from the data. A flat prior is dashed, at a height that means nothing.",
        tuple(panels),
        (LegendKey("prior", style.DATA, "line"), LegendKey("posterior", style.EPISTEMIC_FILL)),
        (f"Not drawn: {counted(left_out, 'more coefficient')}.",) * bool(left_out),
    )
    return [plate]


def _panel(subject: Subject, output: Output, j: int, size: tuple[float, float]) -> Panel:
    model, axes, prior = subject.model, new_axes(size), marginal_prior(output.solution, j)
    posterior = output.posterior.marginals(np.eye(1, len(model.features.names), j)).smoothed()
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

    owner = model.weight_priors[model.owners[j]]
    kind = owner.symbols(j) if isinstance(owner, ByName) else "not named" if prior else "flat"
    title = subject.about(output, f"{model.features.names[j]}: {kind}")
    median = number(float(posterior.quantile(0.5)[0]))
    return panel(axes, title, f"{title}. Prior and posterior; the posterior median is {median}.")


def marginal_prior(solution: Solution, j: int) -> Mixture | None:
    """The prior of weight j, over draws of any learned sds from theirs. It is None if flat."""
    if solution.model.is_flat[j]:
        return None
    spectrum, scales = solution.spectrum, solution.scales
    sds = scales(scales.draw(_PRIOR_DRAWS, np.random.default_rng(0))).sds[:, spectrum.owners]
    each = np.square(np.nan_to_num(sds, posinf=0)) @ np.square(spectrum.coordinates.matrix[j])
    variances, counts = np.unique(each, return_counts=True)
    mean = spectrum.coordinates.values(np.zeros_like(sds[:1]))[0, j]
    return Mixture(counts / _PRIOR_DRAWS, np.full((len(counts), 1), mean), variances[:, None])
