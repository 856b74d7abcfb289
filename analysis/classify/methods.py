"""Fit a network in five ways beside NUTS, and predict with all six."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pymc as pm
import xarray as xr
from numpy.random import Generator

from classify import approximations
from classify.networks import linearised, logits
from truepost.arrays import Array
from truepost.studies.classify.belief import Belief
from truepost.studies.classify.mixing import Mixing

METHODS = ("no prior", "MAP", "Laplace", "ADVI", "MC dropout", "NUTS")
POINT_ESTIMATES = METHODS[:2]
DROPOUT_RATE = 0.2


@dataclass(frozen=True)
class Training:
    """Adam's steps, the options of `pm.sample`, and how many random predictions judge mixing."""

    steps: int
    nuts: dict[str, Any]
    probes: int


FULL = Training(4000, {"nuts_sampler": "nutpie", "draws": 500, "tune": 200}, probes=100)
# nutpie always compiles, which would take most of a trial's time.
SMALL = Training(20, {"nuts_sampler": "pymc", "draws": 6, "tune": 6, "cores": 1}, probes=3)


@dataclass(frozen=True, eq=False)
class Fitted:
    """Each method's belief, and for NUTS the mixing of its logits and each half of its chains."""

    beliefs: dict[str, Belief]
    mixing: Mixing
    halves: tuple[Belief, Belief]


def beside_nuts(
    model: pm.Model, trace: xr.DataTree, x: Array, training: Training, rng: Generator
) -> Fitted:
    """Predict at x from NUTS's trace of the model, and from as many draws of each other method."""
    sampled = logits(model, trace["posterior"].to_dataset(), x)
    steps, draws = training.steps, len(sampled) * sampled.shape[1]
    mode = approximations.find_map(model, rng)
    # A network's own Hessian can be singular at a mode. The network made linear there has the same
    # mode, and its Hessian (the Gauss-Newton matrix) curves at least as much as the prior.
    linear = linearised(model, mode)
    fits = {
        "no prior": (model, approximations.train_without_prior(model, steps, rng)),
        "MAP": (model, mode),
        "Laplace": (linear, approximations.laplace(linear, mode, draws, rng)),
        "ADVI": (model, approximations.advi(model, steps, draws, rng)),
        "MC dropout": (model, approximations.dropout(model, DROPOUT_RATE, steps, draws, rng)),
    }
    beliefs = {method: Belief.of(logits(*fit, x)) for method, fit in fits.items()}
    first, second = (Belief.of(half) for half in np.split(sampled, 2))
    mixing = Mixing.of(sampled[..., rng.permutation(len(x))[: training.probes]], trace)
    return Fitted(beliefs | {"NUTS": Belief.of(sampled)}, mixing, (first, second))
