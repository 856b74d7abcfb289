"""Is the sampler right? The draws beside the posterior, and the chains beside each other."""

from itertools import cycle

import numpy as np
import pandas as pd
from arviz_stats.base import array_stats
from matplotlib.axes import Axes

from truepost.arrays import Array
from truepost.report import style
from truepost.report.panels import LOW, MOST_PANELS, Plate, new_axes
from truepost.report.sampled import Sampled
from truepost.verdict.judge import LARGEST_RHAT, LEAST_ESS
from truepost.wording import counted, fixed, number

_MOST_CHAIN_PANELS, _BINS = 6, 40
_FEWEST_THINNED, _MOST_RANKED = 10, 1000
# A heavy tail is cut off this many interquartile ranges out, or it would squeeze the rest.
_MOST_REACH = 4


def comparisons(sampled: Sampled) -> pd.DataFrame:
    """Tabulate the check's comparisons, each number down to its Monte Carlo error."""
    tests = sampled.verdict.comparisons
    tests = tests[~tests["quantity"].isin(sampled.hidden)]
    errors = ((tests["sampled"] - tests["exact"]) / tests["z"]).abs()
    cells = {
        "name": [sampled.minor.get(label, label) for label in tests["quantity"]],
        "statistic": tests["statistic"],
        sampled.verdict.expected: [*map(number, tests["exact"], errors)],
        "sampled": [*map(number, tests["sampled"], errors)],
        "error / MCSE": [fixed(z, 1) for z in tests["z"]],
    }
    return pd.DataFrame(cells).assign(flagged=tests["flagged"], interest=tests["z"].abs())


def summary(sampled: Sampled) -> pd.DataFrame:
    """Tabulate ArviZ's summary, and flag what is beyond the limits that the check sets."""
    table = sampled.summary.reset_index(names="name")
    steps = (table["eti90_ub"] - table["eti90_lb"]) / 10
    cells = {
        "name": table["name"],
        "mean": [*map(number, table["mean"], steps)],
        "sd": [*map(number, table["sd"], steps)],
        "MCSE": [number(error, error) for error in table["mcse_mean"]],
        "bulk ESS": [fixed(size, 0) for size in table["ess_bulk"]],
        "tail ESS": [fixed(size, 0) for size in table["ess_tail"]],
        "R-hat": [fixed(rhat, 3) for rhat in table["r_hat"]],
    }
    flagged = (table["r_hat"] > LARGEST_RHAT) | (table["least_ess"] < LEAST_ESS)
    return pd.DataFrame(cells).assign(flagged=flagged, interest=-table["least_ess"])


def densities(sampled: Sampled) -> Plate:
    """Draw each quantity's computed density over the histogram of its draws."""
    plate, word, levels = Plate(), sampled.verdict.expected, (0.001, 0.25, 0.75, 0.999)
    shown = sampled.worst(MOST_PANELS, with_density=True)
    for name, (draws, density, quantile, _) in shown.items():
        assert density is not None
        assert quantile is not None
        ranges = [_bulk(*map(quantile, levels)), _bulk(*np.quantile(draws, levels))]
        axes, edges = new_axes(LOW), np.linspace(np.min(ranges), np.max(ranges), _BINS + 1)
        # The draws may lie far from the exact density, which needs points of its own.
        x = np.union1d(np.linspace(*ranges[0], 120), edges)
        with np.errstate(all="ignore"):
            axes.plot(x, density(x), color=style.EXACT, lw=1.3, label=word)
        heights = np.histogram(draws, edges)[0] / (draws.size * np.ptp(edges) / _BINS)
        axes.stairs(heights, edges, fill=True, color=style.SAMPLED_FILL, label="sampled")
        axes.set(yticks=[], ylim=(0, None))
        axes.spines["left"].set_visible(False)
        medians = f"{number(np.median(draws))}, and the density’s is {number(float(quantile(0.5)))}"
        alt = f"The draws of {name} under its {word} density. Their median is {medians}."
        plate.add(axes, name, alt)
    return plate


def _bulk(least: float, lower: float, upper: float, most: float) -> tuple[float, float]:
    reach = _MOST_REACH * (upper - lower)
    return max(least, lower - reach), min(most, upper + reach)


def traces(sampled: Sampled) -> Plate:
    """Draw each chain's draws in order, with a tick at each divergence."""
    plate, diverging = Plate(), sampled.group("sample_stats").get("diverging")
    if diverging is not None:
        plate.notes.append(f"The sampler reported {counted(int(diverging.sum()), 'divergence')}.")
    for name, (draws, *_) in sampled.worst(_MOST_CHAIN_PANELS).items():
        _draw_chains(axes := new_axes(LOW), np.arange(draws.shape[1]), draws, width=0.4)
        if diverging is not None and diverging.shape == draws.shape:
            at = np.flatnonzero(diverging.to_numpy().any(axis=0))
            axes.vlines(at, 0, 0.06, color="black", lw=1, transform=axes.get_xaxis_transform())
        axes.set_xlabel("draw")
        plate.add(axes, name, f"The draws of {name} in order, by chain.")
    return plate


def ranks(sampled: Sampled) -> Plate:
    """Draw how far each chain's ranks are from uniform, with ArviZ's test of that."""
    shown, chains = sampled.worst(_MOST_CHAIN_PANELS), sampled.verdict.mixing.chains
    if chains < 2:
        return Plate(notes=["Ranks compare chains, and there is only one."])
    # The test takes draws to be independent, and its time grows with their number.
    length, kept = sampled.verdict.mixing.draws, sampled.summary["least_ess"][list(shown)].min()
    step = int(np.ceil(chains * length / max(min(_MOST_RANKED, kept), 1)))
    if length / step < _FEWEST_THINNED:
        return Plate(notes=["Once thinned, the chains have too few draws to compare."])
    plate, grid = Plate(notes=[f"1 draw in {step} is kept."]), np.linspace(0, 1, 101)
    for name, (draws, *_) in shown.items():
        thinned = draws[:, ::step]
        shares = np.reshape(array_stats.compute_ranks(thinned.ravel(), relative=True), (chains, -1))
        with np.errstate(all="ignore"):
            p = float(array_stats.mchain_uniformity_test(shares)[0])
        below = np.mean(shares[..., None] <= grid, axis=1)
        _draw_chains(axes := new_axes(LOW), grid, below - grid, width=1)
        # Chance seldom takes a chain further than this, by the DKW inequality.
        limit = max(2 / np.sqrt(thinned.shape[1]), 1.05 * np.abs(below - grid).max())
        axes.set(xlabel=f"rank (p = {p:.2g})", xlim=(0, 1), ylim=(-limit, limit))
        plate.add(axes, name, f"Each chain’s ranks of {name} against uniform ones: p = {p:.2g}.")
    return plate


def _draw_chains(axes: Axes, x: Array, chains: Array, width: float) -> None:
    """Draw a line for each chain. They get keys if each has a colour of its own."""
    for k, (y, colour) in enumerate(zip(chains, cycle(style.SERIES))):
        label = f"chain {k}" if len(chains) <= len(style.SERIES) else ""
        axes.plot(x, y, color=colour, lw=width, alpha=0.75, label=label)


def energy(sampled: Sampled) -> Plate:
    """Draw the density of the sampler's energy, and that of its change from draw to draw."""
    values = np.atleast_2d(sampled.group("sample_stats").get("energy", 0))
    if not np.isfinite(values).all() or not np.diff(values).any():
        return Plate(notes=["The trace has no energies to draw: only samplers like NUTS do."])
    plate, axes = Plate(), new_axes()
    centred = values - values.mean(axis=1, keepdims=True)
    for label, each in (("marginal", centred), ("transition", np.diff(values))):
        x, density, _ = array_stats.kde(each.ravel(), grid_len=200)
        axes.fill_between(x, density, alpha=0.5, lw=0, label=label)
    axes.set(xlabel="energy, about its mean", yticks=[], ylim=(0, None))
    with np.errstate(all="ignore"):
        fractions = np.ravel(array_stats.bfmi(values))
    title = f"BFMI by chain: {', '.join(fixed(x, 2) for x in fractions)}"
    plate.add(axes, title, "The distributions of the energy and of its changes between draws.")
    return plate
