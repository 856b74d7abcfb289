"""How fast do NUTS's estimates approach the exact answer?

With the exact mean known, the error of each of many independent chains can be measured. In
posterior sds it should be 1/√ESS, where the effective sample size is estimated without that answer.
"""

from pathlib import Path

import arviz as az
import numpy as np
import pymc as pm
from matplotlib import pyplot as plt

from shared.nuts import mark_sampled
from truepost import conjugate
from truepost.report.style import EXACT, GUIDE
from truepost.studies import LINE, Out, Seed, run, save_figure, shared_legend, show_table

CHAINS, LENGTHS = 100, 2 ** np.arange(5, 12)


def main(out: Out = Path("out"), seed: Seed = 0) -> None:
    data, alpha, beta = LINE.draw(seed), LINE.prior_precision, LINE.noise_sd**-2
    phi, y = np.vander(data["x"], 2, increasing=True), data["y"].to_numpy()
    exact = conjugate.posterior(phi, y, prior_precision=alpha, noise_precision=beta)

    # The default adaptation: low-rank draws are nearly independent, which would hide the point.
    with pm.Model():
        w = pm.Normal("w", mu=0, tau=alpha, shape=2)
        pm.Normal("y", mu=phi @ w, tau=beta, observed=y)
        trace = pm.sample(
            int(LENGTHS[-1]), chains=CHAINS, nuts_sampler="nutpie", random_seed=seed, quiet=True
        )
    errors = (trace["posterior"]["w"].to_numpy() - exact.mean) / np.sqrt(np.diag(exact.covariance))

    figure, panels = plt.subplots(1, 2, figsize=(8, 3.4), sharey=True)
    for axes, name, error in zip(
        panels, ("intercept", "slope"), np.moveaxis(errors, -1, 0), strict=True
    ):
        measured = np.sqrt([np.mean(error[:, :n].mean(axis=1) ** 2) for n in LENGTHS])
        ess = np.array([az.ess(error[:, :n], method="mean") for n in LENGTHS]) / CHAINS
        print(f"The mean of the {name}: root mean square error over {CHAINS} chains, in sds")
        show_table({"draws": LENGTHS, "ESS": ess, "1/√ESS": ess**-0.5, "measured": measured})

        axes.loglog(LENGTHS, LENGTHS**-0.5, color=GUIDE, ls="--", lw=1, label="1/√draws")
        axes.loglog(LENGTHS, ess**-0.5, color=EXACT, label="1/√ESS")
        mark_sampled(axes, LENGTHS, measured)
        axes.set(title=f"Mean of the {name}", xlabel="draws in a chain")
        axes.minorticks_off()
        axes.set_xticks(LENGTHS, map(str, LENGTHS))
        axes.set_yticks(ticks := (0.05, 0.1, 0.2, 0.3), map(str, ticks))
    panels[0].set_ylabel("root mean square error (posterior sds)")
    shared_legend(figure)
    save_figure(figure, out / "monte_carlo_error.png")


if __name__ == "__main__":
    run(main)
