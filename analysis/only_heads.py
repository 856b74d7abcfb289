"""What should one believe about a coin after a few heads and no tail?

Maximum likelihood rules a tail out after the first head. A Beta prior never does.
"""

from pathlib import Path

import numpy as np
import pymc as pm
from matplotlib import pyplot as plt
from scipy import stats

import truepost
from shared.nuts import mark_sampled
from truepost.report.style import EXACT, GUIDE, SAMPLED_FILL, WRONG
from truepost.studies import FalseAlarmRate, Out, Seed, run, save_figure, shared_legend, show_table

A, B, HEADS = 2, 2, 3


def main(
    out: Out = Path("out"), seed: Seed = 0, false_alarm_rate: FalseAlarmRate = 0.01
) -> truepost.Verdict:
    with pm.Model():
        pm.Bernoulli("is_head", p=pm.Beta("p", alpha=A, beta=B), observed=[1] * HEADS)
        trace = pm.sample(3000, chains=4, nuts_sampler="nutpie", random_seed=seed, quiet=True)
    verdict = truepost.check(
        trace, {"p": stats.beta(A + HEADS, B)}, false_alarm_rate=false_alarm_rate
    )
    print(verdict, end="\n\n")
    draws = trace["posterior"]["p"].to_numpy().ravel()

    heads, p = np.arange(1, 21), np.linspace(0, 1, 201)
    most_likely = p[stats.binom.pmf(heads, heads, p[:, None]).argmax(axis=0)]
    tail = 1 - stats.beta(A + heads, B).mean()
    shown = np.array([1, HEADS, 10, 20]) - 1
    show_table(
        {
            "heads in a row": heads[shown],
            "P(tail), maximum likelihood": 1 - most_likely[shown],
            "P(tail), posterior": tail[shown],
        }
    )

    figure, (left, right) = plt.subplots(1, 2, figsize=(8, 3.2))
    left.hist(draws, bins=25, range=(0, 1), density=True, color=SAMPLED_FILL, label="NUTS draws")
    left.plot(p, stats.beta.pdf(p, A, B), color=GUIDE, ls="--", label=f"prior, Beta({A}, {B})")
    left.plot(p, stats.beta.pdf(p, A + HEADS, B), color=EXACT, label="exact posterior")
    left.axvline(most_likely[HEADS - 1], color=WRONG, label="maximum likelihood")
    left.set(title=f"After {HEADS} heads", xlabel="chance of a head, p", ylabel="density")

    right.plot(heads, tail, color=EXACT)
    right.plot(heads, 1 - most_likely, color=WRONG)
    mark_sampled(right, HEADS, 1 - draws.mean())
    right.set(title="The next toss", xlabel="heads in a row", ylabel="chance of a tail")
    right.set_xticks([1, 5, 10, 15, 20])
    shared_legend(figure)
    save_figure(figure, out / "only_heads.png")
    return verdict


if __name__ == "__main__":
    run(main)
