"""Eight schools: one posterior, written in two ways, and NUTS with its default tuning.

    mu ~ N(0, 5²)    tau ~ half-Cauchy(5)
    theta[j] ~ N(mu, tau²)
    effect[j] ~ N(theta[j], error[j]²)

The centred form samples theta itself, and NUTS cannot enter the funnel where tau is small. The
non-centred form samples z = (theta − mu) / tau. The exact posterior is derived from each model's
graph, so the verdicts test the sampler alone. The exit status is the non-centred form's.

The data are from Rubin (1981), Estimation in parallel randomized experiments.
"""

from pathlib import Path

import pymc as pm

import truepost
from truepost.report import write_check_report
from truepost.studies import FalseAlarmRate, Out, Seed, run, show_table

EFFECTS = [28.0, 8, -3, 7, -1, 1, 18, 12]
ERRORS = [15.0, 10, 16, 11, 9, 11, 10, 18]


def build(centred: bool = True) -> pm.Model:
    with pm.Model(coords={"school": list("ABCDEFGH")}) as model:
        mu = pm.Normal("mu", mu=0, sigma=5)
        tau = pm.HalfCauchy("tau", beta=5)
        if centred:
            theta = pm.Normal("theta", mu=mu, sigma=tau, dims="school")
        else:
            z = pm.Normal("z", mu=0, sigma=1, dims="school")
            theta = pm.Deterministic("theta", mu + tau * z, dims="school")
        pm.Normal("effect", mu=theta, sigma=ERRORS, observed=EFFECTS, dims="school")
    return model


def main(
    out: Out = Path("out/eight_schools"), seed: Seed = 0, false_alarm_rate: FalseAlarmRate = 0.01
) -> truepost.Verdict:
    models = {"centred": build(centred=True), "non-centred": build(centred=False)}
    exact = {form: truepost.derive(model) for form, model in models.items()}
    print(truepost.compare_posteriors(*exact.values()), end="\n\n")

    verdicts = {}
    for form, model in models.items():
        with model:
            trace = pm.sample(2000, chains=4, nuts_sampler="nutpie", random_seed=seed, quiet=True)
        verdicts[form] = verdict = truepost.check(
            trace, exact[form], false_alarm_rate=false_alarm_rate
        )
        tau, report = trace["posterior"]["tau"].to_numpy(), out / f"{form}.html"
        write_check_report(report, trace, exact[form], verdict, f"Eight schools, {form}")
        show_table(
            {
                form: ["exact", "NUTS"],
                "E[tau]": [exact[form].scale_moments("tau")[0], tau.mean()],
                "P(tau < 1)": [float(exact[form].scales.cdf("tau", 1)), (tau < 1).mean()],
            }
        )
        print(f"{verdict}\nWrote {report}\n")
    return verdicts["non-centred"]


if __name__ == "__main__":
    run(main)
