"""Fit one network in six ways, and predict with each."""

from dataclasses import dataclass

import numpy as np

from truepost.arrays import Array
from truepost.mcmc.nuts import Run
from truepost.studies.classify import approximations
from truepost.studies.classify.belief import Belief
from truepost.studies.classify.networks import Joint, logits
from truepost.studies.classify.sampling import Mixing, sample

METHODS = ("no prior", "MAP", "Laplace", "ADVI", "MC dropout", "NUTS")
POINT_ESTIMATES = METHODS[:2]
DROPOUT_RATE = 0.2


@dataclass(frozen=True)
class Effort:
    """Adam's steps, and the draws and tuning steps of each of NUTS's four chains.

    The other methods predict with as many draws as NUTS has in all. Mixing is judged on `probes`
    of the predictions, chosen at random.
    """

    steps: int
    draws: int
    tune: int
    probes: int


FULL = Effort(steps=4000, draws=400, tune=150, probes=100)
SMALL = Effort(steps=100, draws=6, tune=6, probes=3)


@dataclass(frozen=True, eq=False)
class Fitted:
    """Each method's belief, and for NUTS the mixing of its logits and each half of its chains."""

    beliefs: dict[str, Belief]
    mixing: Mixing
    halves: tuple[Belief, Belief]


def fit_all(joint: Joint, x: Array, effort: Effort, seed: int) -> Fitted:
    """Train on the joint's rows, and predict at x."""
    network, rng = joint.network, np.random.default_rng(seed)
    run = Run(seed, effort.draws, effort.tune)
    count = run.chains * run.draws

    def believe(weights: Array) -> Belief:
        return Belief.of(logits(network, weights, x))

    mode = approximations.find_map(joint, rng)
    # The Gauss-Newton curvature is that of the network made linear at the mode, so that predicts.
    shifts = approximations.laplace(joint, mode).draws(count, rng) - mode
    linearised = logits(network, mode, x) + shifts @ network.jacobian(mode, x).T
    dropout = approximations.train_with_dropout(joint, DROPOUT_RATE, effort.steps, rng)
    trace = sample(joint, run)
    sampled = logits(network, trace["posterior"]["w"].to_numpy(), x)
    first, second = (Belief.of(half) for half in np.split(sampled, 2))
    beliefs = {
        "no prior": believe(approximations.train_without_prior(joint, effort.steps, rng)),
        "MAP": believe(mode),
        "Laplace": Belief.of(linearised),
        "ADVI": believe(approximations.advi(joint, effort.steps, rng).draws(count, rng)),
        "MC dropout": believe(dropout.draws(count, rng)),
        "NUTS": Belief.of(sampled),
    }
    probes = rng.permutation(len(x))[: effort.probes]
    return Fitted(beliefs, Mixing.of(sampled[..., probes], trace), (first, second))
