"""Each coefficient's prior beside its posterior, where some priors were given by name."""

import numpy as np
from matplotlib.axes import Axes

from truepost.analytic.solution import Solution
from truepost.model.given import ByName, Flat
from truepost.posterior.mixture import Mixture
from truepost.report import style
from truepost.report.panels import Plate
from truepost.report.subject import Subject
from truepost.wording import number

_PRIOR_DRAWS, _POINTS, _TAIL = 2000, 100, 0.001
# A prior is shown whole if that leaves the posterior at least this share of the width.
_LEAST_SHARE = 0.06


def prior_plates(subject: Subject) -> list[Plate]:
    """Draw the plate, if any prior has a name. The named coefficients come first."""
    model, plate = subject.model, Plate()
    # A flat prior that comes first is the one that the weights have without a name.
    parts = [each for each in model.priors[1:] if isinstance(each, Flat)]
    parts += [each for each in model.priors if isinstance(each, ByName)]
    if not (named := sorted(j for each in parts for j in each.columns)):
        return []
    columns = list(dict.fromkeys([*named, *np.flatnonzero(~model.is_latent).tolist()]))
    for axes, output, j in plate.grid(subject.drawn_outputs, columns, "coefficients"):
        solution, owner = output.solution, model.weight_priors[model.owners[j]]
        posterior = solution.posterior.marginals(np.eye(1, len(model.features.names), j)).smoothed()
        _draw_densities(axes, prior := marginal_prior(solution, j), posterior)
        kind = owner.symbols(j) if isinstance(owner, ByName) else "not named" if prior else "flat"
        title = subject.about(output, f"{model.features.names[j]}: {kind}")
        median = number(float(posterior.quantile(0.5)[0]))
        plate.add(axes, title, f"{title}. Prior and posterior; the posterior median is {median}.")
    return [plate]


def _draw_densities(axes: Axes, prior: Mixture | None, posterior: Mixture) -> None:
    low, high = ends = np.append(posterior.quantile(_TAIL), posterior.quantile(1 - _TAIL))
    if prior is not None:
        ends = np.concatenate([ends, prior.quantile(0.02), prior.quantile(0.98)])
    if prior is None or high - low < _LEAST_SHARE * np.ptp(ends):
        ends = np.array([1.5 * low - 0.5 * high, 1.5 * high - 0.5 * low])
    x = np.union1d(np.linspace(low, high, _POINTS), np.linspace(ends.min(), ends.max(), _POINTS))
    density = np.exp(posterior.log_density(x[:, None]))[:, 0]
    if prior is None:
        axes.axhline(density.max() / 10, color=style.DATA, linestyle="--", label="prior")
    else:
        axes.plot(x, np.exp(prior.log_density(x[:, None]))[:, 0], color=style.DATA, label="prior")
    axes.fill_between(x, density, fc=style.EPISTEMIC_FILL, ec=style.EPISTEMIC, label="posterior")
    axes.set(yticks=[], ylim=(0, None), xlim=(x[0], x[-1]))


def marginal_prior(solution: Solution, j: int) -> Mixture | None:
    """Give the prior of weight j, over draws of any learned sds from theirs. It is None if flat."""
    if solution.model.is_flat[j]:
        return None
    spectrum, scales = solution.spectrum, solution.scales
    sds = scales(scales.draw(_PRIOR_DRAWS, np.random.default_rng(0))).sds[:, spectrum.owners]
    each = np.square(np.nan_to_num(sds, posinf=0)) @ np.square(spectrum.coordinates.matrix[j])
    variances, counts = np.unique(each, return_counts=True)
    mean = spectrum.coordinates.values(np.zeros_like(sds[:1]))[0, j]
    return Mixture(counts / _PRIOR_DRAWS, np.full((len(counts), 1), mean), variances[:, None])
