"""Conditionals for tests, from densities that are written in terms of θ itself."""

from functools import partial

import numpy as np

from truepost.posterior.parts import Assembled, no_gaussians
from truepost.posterior.scale import Intervals, on_free_values


def on_intervals(scalars, log_density, starts, given=no_gaussians):
    chart, theta = Intervals(scalars), np.asarray(starts, dtype=float)
    return Assembled(chart, on_free_values(log_density, scalars), partial(chart.free, theta), given)
