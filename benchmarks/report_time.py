"""How long does `truepost fit` take to a finished report, beside a Bambi and ArviZ script?

Both fit the same model to the penguins with nutpie (4 chains of 400 + 1000 steps), save the trace,
and save the same 26 panels as SVG at the same sizes. Each runs in a process of its own, once to
fill the caches and then in turns. The peer computes nothing exactly and checks nothing.

    python benchmarks/report_time.py [REPEATS]
"""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from importlib.resources import files
from pathlib import Path
from typing import Any

PENGUINS = str(files("truepost") / "data" / "penguins.csv")
RESPONSE, FLIPPER = "body_mass_g", "flipper_length_mm"
FORMULA = f"{RESPONSE} ~ {FLIPPER} + species"


def bambi_model(data: Any) -> Any:
    """The priors of `--shrink`, but on indicators and not contrasts, which these rows cannot tell.

    Bambi's own cannot share a learned scale between terms.
    """
    import bambi as bmb
    import pandas as pd
    import pymc as pm

    unit = data[RESPONSE].std()

    def shrunk(name: str, scale: Any, **options: Any) -> Any:
        known = pm.modelcontext(None).named_vars
        tau = known["prior_sd"] if "prior_sd" in known else pm.HalfCauchy("prior_sd", unit)
        return pm.Normal(name, 0, tau / scale, **options)

    dummies = pd.get_dummies(data["species"], drop_first=True)
    priors = {
        "Intercept": bmb.Prior("Flat"),
        FLIPPER: bmb.Prior("Shrunk", scale=data[FLIPPER].std(), dist=shrunk),
        "species": bmb.Prior("Shrunk", scale=dummies.std().to_numpy(), dist=shrunk),
        "sigma": bmb.Prior("Exponential", lam=1 / unit),
    }
    return bmb.Model(FORMULA, data, priors=priors)


def peer(out: Path) -> None:
    import arviz as az
    import matplotlib.pyplot as plt
    import pandas as pd
    from scipy.special import ndtri

    plt.switch_backend("svg")
    plt.rcParams |= {"svg.fonttype": "none", "figure.constrained_layout.use": True}
    data = pd.read_csv(PENGUINS).dropna(subset=[RESPONSE, FLIPPER, "species"])
    model = bambi_model(data)
    trace = model.fit(
        draws=1000, tune=400, chains=4, inference_method="nutpie", random_seed=1, progressbar=False
    )
    names = ["Intercept", FLIPPER, "species", "sigma", "prior_sd"]
    print(az.summary(trace, var_names=names, ci_prob=0.9))
    draw_predictions(model, trace, data, out)
    model.predict(trace, kind="response")
    model.compute_log_likelihood(trace)
    trace.to_netcdf(out / "trace.nc", engine="h5netcdf")

    def sized(width: float, height: float) -> dict[str, Any]:
        return {"backend": "matplotlib", "figure_kwargs": {"figsize": (width, height)}}

    six: dict[str, Any] = {"var_names": names, "col_wrap": 3}
    az.plot_dist(trace, kind="hist", **six, **sized(9.3, 3.2)).savefig(out / "densities.svg")
    az.plot_trace(trace, **six, **sized(9.3, 3.4)).savefig(out / "traces.svg")
    az.plot_rank(trace, thin=True, **six, **sized(9.3, 3.4)).savefig(out / "ranks.svg")
    az.plot_energy(trace, show_bfmi=False, **sized(4.2, 2.7)).savefig(out / "energy.svg")
    az.plot_ppc_dist(trace, **sized(4.2, 2.7)).savefig(out / "predictive.svg")

    # One importance sampling serves both of these, as in the report.
    pit: Any = az.loo_pit(trace)
    values = pit[RESPONSE].to_numpy()
    figure, (residuals, uniform) = plt.subplots(1, 2, figsize=(8.4, 2.7))
    residuals.plot(trace["posterior"]["mu"].mean(["chain", "draw"]), ndtri(values), ".")
    uniform.ecdf(values)
    figure.savefig(out / "leave-one-out.svg")


def draw_predictions(model: Any, trace: Any, data: Any, out: Path) -> None:
    """The two bands and the variance split, along each predictor, from one call of predict."""
    import matplotlib.pyplot as plt
    import numpy as np
    import pandas as pd

    paths = {FLIPPER: np.linspace(157, 246, 161), "species": sorted(set(data["species"]))}
    typical = {FLIPPER: data[FLIPPER].median(), "species": "Adelie"}
    grid = pd.concat([pd.DataFrame(typical | {name: path}) for name, path in paths.items()])
    new = model.predict(trace, kind="response", data=grid, inplace=False)
    group = next(name for name in ("predictions", "posterior_predictive") if name in new)
    y = new[group][RESPONSE].to_numpy().reshape(-1, len(grid))
    mu = new[group if "mu" in new[group] else "posterior"]["mu"].to_numpy().reshape(-1, len(grid))
    figure, axes = plt.subplots(2, 2, figsize=(8.4, 5.4))
    parts = slice(161), slice(161, None)
    for (name, x), part, (fit, split) in zip(paths.items(), parts, axes.T, strict=True):
        for draws in (y[:, part], mu[:, part]):
            fit.fill_between(x, *np.quantile(draws, [0.05, 0.95], axis=0))
        fit.plot(x, mu[:, part].mean(axis=0))
        fit.plot(data[name], data[RESPONSE], ".")
        fit.set(xlabel=name, ylabel=RESPONSE)
        epistemic = mu[:, part].var(axis=0)
        split.stackplot(x, y[:, part].var(axis=0) - epistemic, epistemic)
        split.set(xlabel=name, ylabel="variance")
    figure.savefig(out / "fit.svg")


def verdict_on_peer(ours: Path, theirs: Path) -> str:
    """Whether the peer's draws are from truepost's posterior, and so whether it is one model."""
    import numpy as np
    import xarray as xr

    import truepost

    with xr.open_datatree(theirs / "trace.nc", engine="h5netcdf") as trace:
        found = {name: values.to_numpy() for name, values in trace["posterior"].data_vars.items()}
    w = np.dstack([found[name] for name in ("Intercept", FLIPPER, "species")])
    draws = {"w": w, "noise_sd": found["sigma"], "prior_sd": found["prior_sd"]}
    return truepost.check(draws, truepost.load(ours).posterior).status


def timed(command: list[str]) -> tuple[float, float]:
    """Wall and CPU seconds, the command's own children included. Windows gives no CPU time."""
    before, start = os.times(), time.perf_counter()
    run = subprocess.run(command, capture_output=True, text=True)
    wall, after = time.perf_counter() - start, os.times()
    if run.returncode:
        sys.exit(f"{command} failed:\n{run.stdout}{run.stderr}")
    user = after.children_user - before.children_user
    return wall, user + after.children_system - before.children_system


def main(repeats: int) -> None:
    with tempfile.TemporaryDirectory() as scratch:
        ours, theirs = Path(scratch, "truepost"), Path(scratch)
        truepost = [sys.executable, "-m", "truepost"]
        commands = {
            "truepost fit": [*truepost, "fit", PENGUINS, FORMULA, "--shrink", "--out", str(ours)],
            "Bambi and ArviZ": [sys.executable, __file__, "--peer", str(theirs)],
            "truepost --help": [*truepost, "--help"],
        }
        rounds = [{name: timed(c) for name, c in commands.items()} for _ in range(1 + repeats)]
        verdict = verdict_on_peer(ours, theirs)

    print("| command | wall seconds | range | CPU seconds |\n|---|---|---|---|")
    medians = []
    for name in commands:
        walls, cpus = zip(*(each[name] for each in rounds[1:]), strict=True)
        wall, cpu = statistics.median(walls), statistics.median(cpus)
        medians.append((wall, cpu))
        print(f"| {name} | {wall:.2f} | {min(walls):.2f} to {max(walls):.2f} | {cpu:.2f} |")
    (wall, cpu), (peer_wall, peer_cpu), _ = medians
    print(f"\nMedians of {repeats} runs on {os.cpu_count()} cores.")
    print(f"truepost takes {wall / peer_wall:.2f} of the peer's wall time.")
    if peer_cpu:
        print(f"It takes {cpu / peer_cpu:.2f} of the peer's CPU time.")
    print(f"The peer's draws, against truepost's exact posterior: {verdict}.")


if __name__ == "__main__":
    if sys.argv[1:2] == ["--peer"]:
        peer(Path(sys.argv[2]))
    else:
        main(int(sys.argv[1]) if sys.argv[1:] else 5)
