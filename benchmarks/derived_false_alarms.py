"""How often do right draws get `disagrees` where scales are learned and tails are heavy?

Every run is NUTS, 4 chains of 1000 draws at target_accept 0.95, checked at the default rate of 1%.
"""

import argparse
from collections import Counter

import numpy as np
import nutpie
import pymc as pm

import truepost
from truepost.mcmc.nuts import run_nuts
from truepost.mcmc.run import Run


def hierarchy() -> None:
    """With three groups, the half-Cauchy's tail leaves tau no fourth moment."""
    theta = pm.Normal("mu", 0, 5) + pm.HalfCauchy("tau", 5) * pm.Normal("z", shape=3)
    pm.Normal("y", pm.Deterministic("theta", theta), 15, observed=[28.0, 8, -3])


def regression() -> None:
    """Flat priors and seven rows make the weights Student-t with 4 degrees of freedom."""
    x, y = np.linspace(-1, 1, 7), [-0.9, -0.2, -0.5, 0.3, 0.1, 0.9, 0.6]
    pm.Normal("y", pm.Flat("a") + pm.Flat("b") * x, pm.HalfFlat("sigma"), observed=y)


def main(runs: int) -> None:
    print("| model | runs | disagrees | inconclusive | agrees |\n|---|---|---|---|---|")
    for build in (regression, hierarchy):
        with pm.Model() as model:
            build()
        exact, compiled = truepost.derive(model), nutpie.compile_pymc_model(model)
        traces = (run_nuts(compiled, Run(seed), target_accept=0.95) for seed in range(runs))
        counts = Counter(truepost.check(trace, exact).status for trace in traces)
        cells = (runs, counts["disagrees"], counts["inconclusive"], counts["agrees"])
        print(f"| {build.__name__} | {' | '.join(map(str, cells))} |", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    main(parser.parse_args().runs)
