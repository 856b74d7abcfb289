"""False alarms and power against a reference posterior, and against the score identities.

Every run is real NUTS, 4 chains of 1000 draws. Each has a reference from another seed, or shares
one with a few others. The faults are applied to the draws of right runs, in unconstrained space:
one value, in turn, is shifted by 0.15 sd, or all the variances are scaled by 12%.
"""

import argparse
from collections import Counter
from collections.abc import Callable
from functools import partial

import doubted_models
import numpy as np
import nutpie
import pymc as pm

import truepost
from truepost.arrays import Array
from truepost.graph.evaluation import split
from truepost.graph.space import Space
from truepost.mcmc.nuts import run_nuts
from truepost.mcmc.run import Run
from truepost.verdict.judge import judge_scores

RUNS_A_REFERENCE = 20
CASES = {
    "logistic, 8": (doubted_models.logistic, "reference"),
    "Student-t noise": (doubted_models.student_noise, "reference"),
    "varying slopes": (doubted_models.varying_slopes, "reference"),
    "logistic, 100": (partial(doubted_models.logistic, 100, 500), "score"),
    "counts, 80 groups": (doubted_models.counts_by_group, "score"),
    "Student-t noise, by the score": (doubted_models.student_noise, "score"),
}


def faults(free: Array, run: int) -> dict[str, Array]:
    mean, sd = free.mean(axis=(0, 1)), free.std(axis=(0, 1))
    one = np.arange(len(sd)) == run % len(sd)
    return {
        "shifted": free + 0.15 * sd * one,
        "wide": mean + (free - mean) * 1.12**0.5,
        "narrow": mean + (free - mean) * 0.88**0.5,
    }


def judge(model: pm.Model, space: Space, basis: str, seed: int) -> Callable[[Array, int], str]:
    def by_score(free: Array, divergences: int) -> str:
        slopes = space.with_gradient(np.concatenate(free))[1].reshape(free.shape)
        return judge_scores(space.labels, free, slopes, divergences, 0.01).status

    if basis == "score":
        return by_score
    reference = truepost.reference(model, seed=seed)

    def by_reference(free: Array, _: int) -> str:
        theta = space.values(np.concatenate(free)).reshape(*free.shape[:2], -1)
        return truepost.check(split(space.shapes, theta), reference).status

    return by_reference


def main(right_runs: int, faulty_runs: int, only: list[str]) -> None:
    print("| model | basis | right runs | disagree | inconclusive | shifted | wide | narrow |")
    print("|---|---|---|---|---|---|---|---|")
    for name in only or CASES:
        build, basis = CASES[name]
        model, right, caught = build(), Counter(), Counter()
        space, compiled = Space(model), nutpie.compile_pymc_model(model, freeze_model=True)
        for first in range(0, right_runs, RUNS_A_REFERENCE):
            status = judge(model, space, basis, first)
            for seed in range(first, min(first + RUNS_A_REFERENCE, right_runs)):
                trace = run_nuts(compiled, Run(seed, tune=400), cores=1)
                draws = [trace["posterior"][each].to_numpy() for each in space.shapes]
                theta = np.hstack([each.reshape(4000, -1) for each in draws])
                free = space.free(theta).reshape(4, 1000, -1)
                right[status(free, int(trace["sample_stats"]["diverging"].to_numpy().sum()))] += 1
                for fault, wrong in faults(free, seed).items() if seed < faulty_runs else ():
                    caught[fault] += status(wrong, 0) == "disagrees"
        found = (f"{count}/{faulty_runs}" for count in caught.values())
        cells = (name, basis, right_runs, right["disagrees"], right["inconclusive"], *found)
        print(f"| {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--right-runs", type=int, default=100)
    parser.add_argument("--faulty-runs", type=int, default=34)
    parser.add_argument("--only", nargs="*", choices=CASES, default=[])
    main(**vars(parser.parse_args()))
