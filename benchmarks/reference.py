"""How long does `reference` take, and is its `standard_error` honest?

Times are CPU seconds for a second call, when all is compiled. NUTS runs 4 chains of 1000 draws,
also after compiling, and its time is scaled to as many effective draws as that error is worth.

For honesty, the importance sampler is made to do models that `derive` knows exactly.
"""

import argparse
import time
from functools import partial

import doubted_models
import numpy as np
import nutpie
import pymc as pm
from arviz_stats import ess

import truepost
from truepost.graph.derivation import importance_sampled
from truepost.mcmc.nuts import run_nuts
from truepost.mcmc.run import Run

TIMED = {
    "logistic, 20 weights, 1,000 rows": partial(doubted_models.logistic, 20, 1000),
    "logistic, 50 weights, 1,000 rows": partial(doubted_models.logistic, 50, 1000),
    "Student-t noise": doubted_models.student_noise,
    "varying slopes, LKJ": doubted_models.varying_slopes,
    "horseshoe, 15 weights": doubted_models.horseshoe,
    "counts, 12 groups": partial(doubted_models.counts_by_group, 12),
    "mixture, two modes": doubted_models.mixture,
}


def eight_schools() -> pm.Model:
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 5), pm.HalfCauchy("tau", 5), shape=8)
        errors = [15, 10, 16, 11, 9, 11, 10, 18]
        pm.Normal("y", theta, errors, observed=[28, 8, -3, 7, -1, 1, 18, 12])
    return model


def two_modes() -> pm.Model:
    with pm.Model() as model:
        mean = pm.Normal("a", 0.5, 2) ** 2 + pm.Logistic("b", 0, 0.2)
        pm.Normal("y", mean, pm.HalfNormal("sigma"), observed=[3.5, 4.4, 4.1, 3.2])
    return model


KNOWN = {
    "eight schools": eight_schools,
    "logistic, 3 weights, 15 rows": partial(doubted_models.logistic, 3, 15),
    "two modes and a funnel": two_modes,
}


def timings() -> None:
    print("| model | values sampled | error | seconds | NUTS's seconds | ratio |\n|" + "---|" * 6)
    for name, build in TIMED.items():
        model = build()
        truepost.reference(model, seed=1)
        start = time.process_time()
        found = truepost.reference(model)
        seconds, compiled = time.process_time() - start, nutpie.compile_pymc_model(model)
        start = time.process_time()
        trace = run_nuts(compiled, Run(0, tune=400), cores=1)
        nuts = time.process_time() - start
        sizes = ess(trace["posterior"].to_dataset()[[rv.name for rv in model.free_RVs]])
        nuts *= found.standard_error**-2 / min(float(each.min()) for each in sizes.values())  # type: ignore[union-attr]
        size = found.scales.chart.free(found.scales.nodes[:1]).size  # type: ignore[attr-defined]
        cells = f"{size} | {found.standard_error:.3f} | {seconds:.1f} | {nuts:.1f}"
        print(f"| {name} | {cells} | {seconds / nuts:.2g} |", flush=True)


def honesty(seeds: int) -> None:
    """Errors in stated standard errors: of the means, and of the log evidence."""
    print("\n| model | refused | rms | largest | evidence: rms | largest |\n|" + "---|" * 6)
    for name, build in KNOWN.items():
        model, means, evidences = build(), [], []
        exact = truepost.derive(model)
        summary = exact.summary()
        for seed in range(seeds):
            try:
                found = importance_sampled(model, seed)
            except truepost.UnsupportedModel:
                continue
            errors = (found.summary()["mean"] - summary["mean"]) / summary["sd"]
            means.append(errors.to_numpy() / found.standard_error)
            evidences.append((found.log_evidence - exact.log_evidence) / found.log_evidence_error)  # type: ignore[operator]
        worst = np.sqrt(np.mean(np.square(means), axis=0)).max()
        numbers = (
            worst,
            np.abs(means).max(),
            np.sqrt(np.mean(np.square(evidences))),
            np.abs(evidences).max(),
        )
        cells = " | ".join(f"{number:.2f}" for number in numbers)
        print(f"| {name} | {seeds - len(means)} of {seeds} | {cells} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=30)
    timings()
    honesty(parser.parse_args().seeds)
