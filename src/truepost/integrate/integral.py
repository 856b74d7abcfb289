"""The one way in: from a `Conditional` to the `Nodes` that stand for θ, and the evidence."""

from collections.abc import Callable

import numpy as np

from truepost.arrays import Array
from truepost.integrate.effort import Effort
from truepost.integrate.errors import EndlessTail, IntegrationError
from truepost.integrate.importance import MOST_VALUES, importance_sample
from truepost.integrate.lattice import Lattice
from truepost.integrate.modes import find_modes
from truepost.integrate.quadrature import quadrature
from truepost.integrate.sampled import GivenDraws
from truepost.posterior import Conditional, Nodes

# Pareto smoothing, by which rows are left out, needs this many.
_FEWEST_DRAWS = 30


def integrate(
    conditional: Conditional,
    seed: int = 0,
    draws: Array | None = None,
    *,
    effort: Effort | None = None,
    keep: Callable[[Array], Array] | None = None,
) -> tuple[Nodes, float | None]:
    """Find the posterior of θ, and the log of the integral of the conditional's density.

    The nodes are one point if there is no θ, a lattice if that is affordable, and otherwise an
    importance sample. A mode that none of the conditional's starts leads to may be missed.

    Args:
        conditional: The model.
        seed: The seed of an importance sample.
        draws: A sampler's (K, S) values of θ, in order. Evenly spaced ones of them are then the
            nodes, and the evidence is None.
        effort: Limits to use in place of those that follow from the conditional's work.
        keep: A map from (K, coordinates) to (K, any) values, whose means the few nodes of an
            importance sample should keep exactly. By default they are the squares of the
            positive, light-tailed scalars, since those are the variances that predictions add.

    Raises:
        IntegrationError: If the posterior is improper, or no method reaches a known error.

    >>> from truepost.posterior.parts import Assembled
    >>> from truepost.posterior.scale import Intervals, Scale, on_free_values
    >>> density = on_free_values(lambda sd: -sd[:, 0] / 2, scalars := [Scale("sd")])
    >>> exponential = Assembled(Intervals(scalars), density, starts=lambda: np.zeros((1, 1)))
    >>> nodes, log_integral = integrate(exponential)
    >>> nodes.method, nodes.expect(nodes.nodes).round(6).item(), round(log_integral, 6)
    ('quadrature', 2.0, 0.693147)
    """
    scalars, effort = conditional.chart.scalars, effort or Effort.of(conditional)
    if not scalars:
        return Lattice.of((), np.ones(()), 0.0), conditional.log_density(np.empty((1, 0))).item()
    if draws is not None:
        if len(draws) < _FEWEST_DRAWS:
            raise IntegrationError(f"it needs at least {_FEWEST_DRAWS} draws, not {len(draws)}")
        kept = np.unique(np.linspace(0, len(draws) - 1, effort.nodes).astype(int))
        return GivenDraws.of(scalars, draws[kept]), None
    starts = conditional.starts()
    if starts.shape[1] > MOST_VALUES:
        raise IntegrationError(f"it takes at most {MOST_VALUES} values, not {starts.shape[1]}")
    modes = find_modes(conditional.log_density, starts)
    if effort.most_cells:
        try:
            return quadrature(conditional.log_density, scalars, modes, effort)
        except IntegrationError as error:
            if isinstance(error, EndlessTail) or not effort.points:
                raise
    return importance_sample(conditional, modes, effort, np.random.default_rng(seed), keep)
