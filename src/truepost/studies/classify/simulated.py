"""Simulated classes. Each function gives x, (rows, inputs), and y, (rows,) of 0 and 1."""

import numpy as np
from numpy.random import Generator
from scipy import special

from truepost.arrays import Array

SPAN = (-3.0, 2.0)
_CLASSES: Array = np.array([0.0, 1.0])


def chance_on_span(x: Array) -> Array:
    """The true P(y = 1), which rises from 0.7% to 99.3% across the span."""
    return special.expit(2 * x + 1)


def span(rows: int, rng: Generator) -> tuple[Array, Array]:
    """Simulate rows with one input, which is uniform on the lecture's [−3, 2]."""
    x = rng.uniform(*SPAN, rows)
    return x[:, None], (rng.random(rows) < chance_on_span(x)).astype(float)


def blobs(rows: int, sd: float, rng: Generator) -> tuple[Array, Array]:
    """Simulate two Gaussian classes, centred at ±(2, 2)."""
    y = np.resize(_CLASSES, rows)
    return rng.normal((4 * y - 2)[:, None], sd, (rows, 2)), y


def moons(rows: int, sd: float, rng: Generator) -> tuple[Array, Array]:
    """Simulate two interlocking half circles of radius 1 around 0, with Gaussian noise."""
    y, angle = np.resize(_CLASSES, rows), rng.uniform(0, np.pi, rows)
    upper = np.column_stack([np.cos(angle) - 0.5, np.sin(angle) - 0.25])
    return rng.normal((1 - 2 * y)[:, None] * upper, sd), y
