"""How often does the check raise a false alarm, and how often does it catch a fault?

Every run is real NUTS, 4 chains of 1000 draws, on a regression with six weights and 30 rows. The
slide's β is sampled as such. The other faults are applied to the draws of a right run.
"""

import argparse
from collections import Counter
from collections.abc import Callable

import numpy as np
import nutpie
import pandas as pd
import xarray as xr

import truepost
from truepost.arrays import Array
from truepost.mcmc.nuts import run_nuts
from truepost.mcmc.run import Run
from truepost.posterior import Posterior

FORMULA, NOISE_SD = "y ~ a + b + c + d + e", 0.5


def table() -> pd.DataFrame:
    rng = np.random.default_rng(0)
    x = rng.normal(size=(30, 5))
    y = 1 + x @ rng.normal(size=5) + rng.normal(0, NOISE_SD, 30)
    return pd.DataFrame(x, columns=list("abcde")).assign(y=y)


def faults(exact: Posterior) -> dict[str, Callable[[Array], Array]]:
    mean, sd, covariance = exact.mean, exact.sd, exact.covariance
    one = np.arange(6) == 1
    wrong = covariance.copy()
    wrong[[1, 2], [2, 1]] += 0.15 * sd[1] * sd[2]
    mixing = np.linalg.solve(np.linalg.cholesky(covariance).T, np.linalg.cholesky(wrong).T)

    def cut(w: Array) -> Array:
        chains = [chain[np.abs(chain[:, 1] - mean[1]) < 2.5 * sd[1]] for chain in w]
        return np.array([chain[: min(map(len, chains))] for chain in chains])

    return {
        "one weight shifted by 0.15 sd": lambda w: w + 0.15 * sd * one,
        "every variance 12% too large": lambda w: mean + (w - mean) * 1.12**0.5,
        "every variance 12% too small": lambda w: mean + (w - mean) * 0.88**0.5,
        "one variance 12% too large": lambda w: mean + (w - mean) * (1 + 0.12 * one) ** 0.5,
        "one variance 20% too large": lambda w: mean + (w - mean) * (1 + 0.2 * one) ** 0.5,
        "one correlation off by 0.15, marginals right": lambda w: mean + (w - mean) @ mixing,
        "one weight's tails cut at 2.5 sd": cut,
    }


def plain_sampler(fit: truepost.Fit) -> Callable[[int], xr.DataTree]:
    compiled = nutpie.compile_pymc_model(fit.to_pymc(), freeze_model=True)
    return lambda seed: run_nuts(compiled, Run(seed, tune=400))


def show(name: str, statuses: list[str]) -> None:
    counts = Counter(statuses)
    cells = (len(statuses), counts["disagrees"], counts["inconclusive"], counts["agrees"])
    print(f"| {name} | {' | '.join(map(str, cells))} |", flush=True)


def main(right_runs: int, faulty_runs: int) -> None:
    given = truepost.fit(FORMULA, table(), prior_sd=1, noise_sd=NOISE_SD)
    learned = truepost.fit(FORMULA, table())
    slide = truepost.fit(FORMULA, table(), prior_sd=1, noise_precision=1 / (2 * NOISE_SD**2))
    exact = given.posteriors["y"]
    print("| draws | runs | disagrees | inconclusive | agrees |\n|---|---|---|---|---|")

    sample = plain_sampler(given)
    runs = [sample(seed)["posterior"]["w"].to_numpy() for seed in range(right_runs)]
    show("right, scales given, plain model", [truepost.check({"w": w}, exact).status for w in runs])
    for name, fault in faults(exact).items():
        show(name, [truepost.check({"w": fault(w)}, exact).status for w in runs[:faulty_runs]])

    for name, sample, reference, count in [
        ("β = 1/(2σ²)", plain_sampler(slide), exact, faulty_runs),
        (
            "right, scales learned, plain model",
            plain_sampler(learned),
            learned.posterior,
            right_runs,
        ),
        (
            "right, scales learned, fast sampler",
            lambda seed: learned.sample(seed=seed),
            learned.posterior,
            right_runs,
        ),
    ]:
        show(name, [truepost.check(sample(seed), reference).status for seed in range(count)])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--right-runs", type=int, default=400)
    parser.add_argument("--faulty-runs", type=int, default=100)
    main(**vars(parser.parse_args()))
