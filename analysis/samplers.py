"""How far is each sampler from the exact posterior, and would R-hat have told you?

Each method runs at its default settings on two models. The exact posterior is derived from the
same graph, so the verdicts test the method alone. An ADVI fit is drawn from as four chains, whose
independent draws look perfect to R-hat and ESS whatever the fit is like. Times are CPU seconds,
with tuning and without compiling.
"""

import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import nutpie
import pandas as pd
import pymc as pm
from matplotlib import pyplot as plt

import truepost
from truepost.report.style import GUIDE, SAMPLED, WRONG
from truepost.studies import LINE, Out, Seed, Small, run, save_figure, shared_legend, show_table

CHAINS, DRAWS, ADVI_STEPS = 4, 1000, 30_000
COLOURS = {"agrees": SAMPLED, "inconclusive": GUIDE, "disagrees": WRONG}


def line(seed: int) -> pm.Model:
    """x is not centred, so the intercept and slope are correlated."""
    data = LINE.draw(seed)
    with pm.Model() as model:
        mean = pm.Normal("intercept", 0, 1) + pm.Normal("slope", 0, 1) * data["x"].to_numpy()
        pm.Normal("y", mean, pm.HalfNormal("noise_sd", 1), observed=data["y"].to_numpy())
    return model


def hierarchy(seed: int) -> pm.Model:
    """Eight groups that barely differ, in the centred form, which makes a funnel."""
    y = np.random.default_rng(seed).normal(0, 1.1, 8)
    with pm.Model() as model:
        theta = pm.Normal("theta", pm.Normal("mu", 0, 1), pm.HalfNormal("tau", 1), shape=8)
        pm.Normal("y", theta, 1, observed=y)
    return model


class Stopwatch:
    """As a callback it starts at the first step, and so leaves compiling out."""

    def __init__(self) -> None:
        self.start: float | None = None

    def __call__(self, *_: Any, **__: Any) -> None:
        self.start = self.start or time.process_time()

    def seconds(self) -> float:
        return time.process_time() - (self.start or np.nan)


def by_nutpie(model: pm.Model, seed: int, watch: Stopwatch) -> tuple[Any, float]:
    compiled = nutpie.compile_pymc_model(model)
    watch()
    trace = nutpie.sample(compiled, draws=DRAWS, chains=CHAINS, seed=seed, progress_bar=False)
    return trace, watch.seconds()


def by_step(step: Any, model: pm.Model, seed: int, watch: Stopwatch) -> tuple[Any, float]:
    """With no step method named, PyMC initialises its own NUTS."""
    options: dict[str, Any] = {"step": step(model=model)} if step else {"nuts_sampler": "pymc"}
    options |= {"cores": 1, "quiet": True, "compute_convergence_checks": False}
    trace = pm.sample(
        DRAWS, chains=CHAINS, random_seed=seed, callback=watch, model=model, **options
    )
    return trace, watch.seconds()


def by_advi(method: str, model: pm.Model, seed: int, watch: Stopwatch) -> tuple[Any, float]:
    with model:
        fit = pm.fit(ADVI_STEPS, method, random_seed=seed, callbacks=[watch], progressbar=False)
        seconds = watch.seconds()
        draws = fit.sample(CHAINS * DRAWS, random_seed=seed)["posterior"].to_dataset()
    return {n: v.to_numpy().reshape(CHAINS, DRAWS, *v.shape[2:]) for n, v in draws.items()}, seconds


type Method = Callable[[pm.Model, int, Stopwatch], tuple[Any, float]]
SMALL = "NUTS (nutpie)", "Metropolis", "ADVI, mean-field"
METHODS: dict[str, Method] = {
    "NUTS (nutpie)": by_nutpie,
    "NUTS (PyMC)": partial(by_step, None),
    "Slice": partial(by_step, pm.Slice),
    "Metropolis": partial(by_step, pm.Metropolis),
    "ADVI, mean-field": partial(by_advi, "advi"),
    "ADVI, full-rank": partial(by_advi, "fullrank_advi"),
}


def score(model: pm.Model, seed: int, methods: dict[str, Method]) -> pd.DataFrame:
    """Errors are the worst over the parameters: of a mean in sds, and of an sd as a share."""
    exact, rows = truepost.derive(model), []
    for name, method in methods.items():
        trace, seconds = method(model, seed, Stopwatch())
        verdict = truepost.check(trace, exact)
        table = verdict.comparisons.set_index(["statistic", "quantity"]).sort_index()
        error = (table["sampled"] - table["exact"]).abs()
        rows.append(
            {
                "method": name,
                "mean error": (error["mean"] / table["exact"]["sd"]).max(),
                "sd error": (error["sd"] / table["exact"]["sd"]).max(),
                "ESS a second": verdict.mixing.least_ess / seconds,
                "R-hat": verdict.mixing.largest_rhat,
                "verdict": verdict.status,
            }
        )
    return pd.DataFrame(rows)


def draw(panels: Any, title: str, table: pd.DataFrame) -> None:
    columns = {
        "mean error": "worst error of a mean (sds)",
        "sd error": "worst relative error of an sd",
        "ESS a second": "effective draws a second",
        "R-hat": "largest R-hat",
    }
    for axes, (column, label) in zip(panels, columns.items(), strict=True):
        for status, colour in COLOURS.items():
            chosen = table[table["verdict"] == status]
            marker = {"agrees": "o", "inconclusive": "s", "disagrees": "X"}[status]
            axes.plot(chosen[column], chosen.index, marker, color=colour, ms=7, label=status)
        axes.set(xlabel=label, xscale="linear" if column == "R-hat" else "log")
        axes.grid(axis="y", color=GUIDE, lw=0.3)
        axes.label_outer()
    panels[-1].axvline(1.01, color=GUIDE, ls="--", lw=1, label="R-hat's limit, 1.01")
    panels[0].set_yticks(table.index, table["method"])
    panels[0].set(title=title, ylim=(len(table) - 0.5, -0.5))


def main(out: Out = Path("out"), seed: Seed = 0, small: Small = False) -> None:
    models = {"A straight line": line(seed), "A centred hierarchy": hierarchy(seed)}
    methods = {name: METHODS[name] for name in SMALL} if small else METHODS
    figure, panels = plt.subplots(2, 4, figsize=(9.5, 4.8), sharex="col", sharey=True)
    for row, (title, model) in zip(panels, models.items(), strict=True):
        table = score(model, seed, methods)
        print(title)
        show_table(table)
        draw(row, title, table)
    shared_legend(figure)
    save_figure(figure, out / "samplers.png")


if __name__ == "__main__":
    run(main)
