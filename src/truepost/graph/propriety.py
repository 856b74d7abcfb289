"""Improper posteriors that a converged integral would not reveal."""

from collections.abc import Sequence

import numpy as np

from truepost.arrays import EPSILON, Array
from truepost.graph.limits import UnsupportedModel
from truepost.graph.rules import listing
from truepost.graph.system import System
from truepost.integrate.lattice import Lattice
from truepost.posterior.scale import Scale, on_free_values

# Two distances from the mode, in logs, between which every tail must still be falling.
_FAR = np.array([30.0, 60.0])
_TAIL = 1e-4


def require_determined_block(system: System, scales: Sequence[Scale], modes: Array) -> None:
    """A flat direction is flat at all values of the scalars, and an extreme one can mimic it."""
    plain = np.array([scale.constrain(np.array(0.3)) for scale in scales])
    verdicts = [system.undetermined(point) for point in (plain, *modes[:1])]
    flat = [names for names in verdicts if names is not None]
    if flat and all(flat):
        raise UnsupportedModel(
            f"The posterior is improper, because nothing determines {listing(flat[-1])} in some "
            "direction: use a proper prior, or drop a collinear term."
        )


def require_falling_tails(system: System, lattice: Lattice) -> None:
    """A plateau, as from p(τ) ∝ 1/τ on a hierarchy's sd, can lie too low for the lattice."""
    density = on_free_values(system.log_density, lattice.scalars)
    centre = np.array([axis.centre for axis in lattice.axes])
    for axis, direction in zip(lattice.axes, np.eye(len(centre)), strict=True):
        # An unbounded scalar may be the log of an sd, or may have a tail like 1/x.
        probes = [(_FAR * max(axis.width, 1), np.zeros(2))]
        if not np.isfinite([axis.scale.lower, axis.scale.upper]).any():
            probes.append((axis.width * np.exp(_FAR / 2), _FAR / 2))
        for steps, stretch in probes:
            for side in (-1, 1):
                near, far = density(centre + side * np.outer(steps, direction)) + stretch
                if np.isfinite(far) and far > near - 1e-3:
                    raise UnsupportedModel(
                        f"The posterior of {axis.scale.name} does not die away, so it is "
                        "improper: give it a proper prior."
                    )


def require_noise_above_rounding(system: System, lattice: Lattice) -> None:
    """A perfect fit drives a noise sd towards 0, and only rounding would stop it."""
    for i, name in enumerate(lattice.names):
        points = np.tile(lattice.mode, (2, 1))
        points[:, i] = lattice.quantile(name, [_TAIL, 1 - _TAIL])
        if EPSILON * np.abs(system.whitened(points)[0][..., -1]).max(initial=0) > 1e-2:
            raise UnsupportedModel(
                "The model fits the data to within rounding, so its posterior is improper or "
                "beyond double precision: fix the noise sd, or subtract any large offset."
            )
