"""How often does the check err, where the noise is held to an importance sample?

NUTS samples the plain PyMC model of a line whose noise grows. Each run meets a new importance
sample, so that the errors of both count. The faults are applied to the noise weights of right
runs, and the weights are then drawn again given that noise, so that only the noise is wrong.
"""

import argparse
from collections import Counter, defaultdict

import numpy as np
import nutpie
import pandas as pd

import truepost
from truepost.arrays import Array
from truepost.mcmc.nuts import run_nuts
from truepost.mcmc.run import Run


def faults(gamma: Array) -> dict[str, Array]:
    mean, covariance = gamma.mean(axis=(0, 1)), np.cov(np.concatenate(gamma).T)
    return {
        "the noise's slope shifted by 0.15 sd": gamma
        + 0.15 * covariance[1] / covariance[1, 1] ** 0.5,
        "both noise weights' sds 15% too small": mean + 0.85 * (gamma - mean),
    }


def main(runs: int) -> None:
    rng, counts = np.random.default_rng(0), defaultdict(Counter)
    x = rng.uniform(0, 2, 40)
    data = {"x": x, "y": rng.normal(x / 2, np.exp(x - 2))}
    model = truepost.fit("y ~ x", data, noise="x", prior_sd=1).to_pymc()
    compiled = nutpie.compile_pymc_model(model, freeze_model=True)
    for seed in range(runs):
        posterior = truepost.fit("y ~ x", data, noise="x", prior_sd=1, seed=seed).posterior
        assert isinstance(posterior, truepost.Posterior)
        trace = run_nuts(compiled, Run(seed), adaptation="low_rank")
        counts["right"][truepost.check(trace, posterior).status] += 1
        if seed % 4 == 0:
            for name, gamma in faults(trace["posterior"]["noise_weights"].to_numpy()).items():
                theta = np.concatenate(gamma)
                w = posterior.given(theta).colour(rng.standard_normal(theta.shape))
                draws = {"w": w.reshape(gamma.shape), "noise_weights": gamma}
                counts[name][truepost.check(draws, posterior).status] += 1
    print(pd.DataFrame(counts).fillna(0).astype(int).T.to_string())


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    main(**vars(parser.parse_args()))
