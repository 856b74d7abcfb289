"""A coin that has so far shown only heads.

    p ~ Beta(a, b)
    toss ~ Bernoulli(p)

Maximum likelihood says p = 1, and is certain of heads for ever. The posterior is
Beta(a + heads, b + tails), which is not. NUTS is checked against it.
"""

from pathlib import Path
from typing import Annotated, Any

import pymc as pm
from scipy import stats
from typer import Option

import truepost
from truepost.report import write_check_report
from truepost.studies import FalseAlarmRate, Out, Seed, announce, run

HEADS, TAILS, A, B = 3, 0, 2.0, 2.0


def build(heads: int = HEADS, tails: int = TAILS, a: float = A, b: float = B) -> pm.Model:
    with pm.Model(coords={"toss": range(heads + tails)}) as model:
        p = pm.Beta("p", alpha=a, beta=b)
        pm.Bernoulli("is_head", p=p, observed=[1] * heads + [0] * tails, dims="toss")
    return model


def closed_form(heads: int, tails: int, a: float, b: float) -> dict[str, Any]:
    return {"p": stats.beta(a + heads, b + tails)}


def main(
    out: Out = Path("out/coin_toss"),
    seed: Seed = 0,
    heads: Annotated[int, Option(min=0, max=10_000, help="Heads seen.")] = HEADS,
    tails: Annotated[int, Option(min=0, max=10_000, help="Tails seen.")] = TAILS,
    a: Annotated[float, Option(min=0.5, max=10_000, help="The prior's imagined heads.")] = A,
    b: Annotated[float, Option(min=0.5, max=10_000, help="The prior's imagined tails.")] = B,
    false_alarm_rate: FalseAlarmRate = 0.01,
) -> truepost.Verdict:
    if heads + tails == 0:
        raise ValueError("Maximum likelihood needs a toss: raise --heads or --tails.")
    exact = closed_form(heads, tails, a, b)
    print(f"The chance of a tail next, by maximum likelihood: {tails / (heads + tails):.3g}")
    print(f"The chance of a tail next, under the posterior:   {1 - exact['p'].mean():.3g}\n")

    with build(heads, tails, a, b):
        trace = pm.sample(3000, chains=4, nuts_sampler="nutpie", random_seed=seed, quiet=True)

    verdict = truepost.check(trace, exact, false_alarm_rate=false_alarm_rate)
    write_check_report(out / "report.html", trace, exact, verdict, "A coin toss")
    return announce(verdict, out / "report.html")


if __name__ == "__main__":
    run(main)
