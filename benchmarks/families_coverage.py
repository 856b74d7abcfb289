"""How often do the 90% intervals of other families hold the truth, under the default priors?

The true values are fixed, and are not drawn from the priors. `misfit` is the share of fits that the
judgement of fit rejects, though the model is right, and `by draws` the share that rest on NUTS.
"""

import argparse
import warnings
from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

import truepost

SLOPES = {"x": 0.6, "z": -0.4}


@dataclass(frozen=True)
class Case:
    family: str
    rows: int
    intercept: float
    groups: int = 0
    group_sd: float = 0.0

    def table(self, rng: np.random.Generator) -> pd.DataFrame:
        x, z, g = rng.normal(size=self.rows), np.arange(self.rows) % 2, np.arange(self.rows)
        g, eta = g * self.groups // self.rows, self.intercept + SLOPES["x"] * x + SLOPES["z"] * z
        eta += rng.normal(0, self.group_sd, self.groups + 1)[g]
        y = {
            "bernoulli": lambda: rng.binomial(1, special.expit(eta)),
            "poisson": lambda: rng.poisson(np.exp(eta)),
            "negativebinomial": lambda: rng.poisson(np.exp(eta) * rng.gamma(2, 1 / 2, self.rows)),
            "t": lambda: eta + rng.standard_t(4, self.rows),
        }[self.family]()
        return pd.DataFrame({"x": x, "z": z, "g": g, "y": y})

    def score(self, seed: int) -> dict[str, float]:
        formula = "y ~ x + z" + " + (1 | g)" * bool(self.groups)
        table = self.table(np.random.default_rng(seed))
        with warnings.catch_warnings(action="ignore", category=truepost.FitWarning):
            fit = truepost.fit(formula, table, family=self.family, seed=seed)
        truth = pd.Series({"Intercept": self.intercept, **SLOPES, "sd(1|g)": self.group_sd})
        found = fit.summary().reindex(truth.index)
        held = truth.between(found["lower"], found["upper"])
        return {
            "coefficients": held.iloc[:3].mean(),
            "group sd": held.iloc[3] if self.groups else np.nan,
            "misfit": (fit.adequacy or {})["y"].fits is False,
            "by draws": fit.posterior.method == "given draws",
        }


CASES = {
    "Bernoulli, 40 rows": Case("bernoulli", 40, 0.0),
    "Bernoulli, 300 rows, about 8 events": Case("bernoulli", 300, -3.6),
    "Bernoulli, 20 groups of 4": Case("bernoulli", 80, -0.5, 20, 1.0),
    "Poisson, 8 groups of 3": Case("poisson", 24, 0.7, 8, 0.6),
    "negative binomial, 40 rows": Case("negativebinomial", 40, 1.0),
    "t, 30 rows": Case("t", 30, 1.0),
}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fits", type=int, default=100, help="How many tables each case has.")
    fits = parser.parse_args().fits
    for name, case in CASES.items():
        shares = pd.DataFrame(map(case.score, range(fits))).astype(float).mean().dropna()
        print(f"{name}: " + ", ".join(f"{k} {v:.1%}" for k, v in shares.items()), flush=True)


if __name__ == "__main__":
    main()
