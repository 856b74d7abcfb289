"""ArviZ's own diagnostics, which ask whether the chains agree with each other.

ArviZ sees quantities by number and draws on axes that we give it, so no name can trouble it.
"""

import warnings
from collections.abc import Sequence
from typing import Any

import arviz_plots as azp
import arviz_stats as azs
import numpy as np
import xarray as xr
from matplotlib.axes import Axes

from truepost.report import style
from truepost.report.page import LegendKey, PageRow, PageTable, Plate, fixed, number
from truepost.report.panels import HALF, THIRD, new_axes, panel
from truepost.report.quantities import Quantity
from truepost.verdict.judge import LARGEST_RHAT, LEAST_ESS
from truepost.wording import counted

_MOST_PANELS = 6
_FEWEST_THINNED = 10
_MOST_RANKED = 1000
_ENERGIES = {"marginal": style.SERIES[0], "transition": style.SERIES[1]}


def diagnostics(
    found: Sequence[Quantity], ranked: Sequence[Quantity], stats: xr.Dataset
) -> tuple[Plate | PageTable, ...]:
    """The summary covers all that were `found`, and the plots the first of the `ranked`."""
    shown = [quantity for quantity in found if quantity in ranked[:_MOST_PANELS]]
    notes = left_out_note(shown, found)
    labels, draws = [quantity.label for quantity in shown], _numbered(shown)
    # The warnings are about ArviZ's own use of xarray.
    with (
        warnings.catch_warnings(action="ignore", category=FutureWarning),
        np.errstate(all="ignore"),
    ):
        return (
            _summary([quantity.label for quantity in found], _numbered(found)),
            _traces(labels, draws, stats, notes),
            _ranks(labels, draws, notes),
            _energy(stats),
        )


def left_out_note(shown: Sequence[Quantity], found: Sequence[Quantity]) -> tuple[str, ...]:
    note = f"Of {len(found)} quantities, these are the scales and those with the largest errors."
    return (note,) * (len(shown) < len(found))


def _summary(labels: Sequence[str], draws: xr.Dataset) -> PageTable:
    table: Any = azs.summary(draws, ci_prob=0.9, ci_kind="eti", round_to="none")
    rows = []
    for label, row in zip(labels, table.to_dict("records"), strict=True):
        ess, rhat = (row["ess_bulk"], row["ess_tail"]), row["r_hat"]
        cells = (
            label,
            *(
                number(row[name], (row["eti90_ub"] - row["eti90_lb"]) / 10)
                for name in ("mean", "sd")
            ),
            number(row["mcse_mean"], row["mcse_mean"]),
            *(fixed(value, 0) for value in ess),
            fixed(rhat, 3),
        )
        rows.append(PageRow(cells, rhat > LARGEST_RHAT or min(ess) < LEAST_ESS, -min(ess)))
    return PageTable(
        "ArviZ’s summary",
        f"From the draws alone. R-hat should be at most {LARGEST_RHAT} and each effective sample "
        f"size (ESS) at least {LEAST_ESS}. Chains can pass both and all be wrong in the same way.",
        ("", "mean", "sd", "MCSE", "bulk ESS", "tail ESS", "R-hat"),
        tuple(rows),
        ranking="with the fewest effective draws",
    )


def _traces(
    labels: Sequence[str], draws: xr.Dataset, stats: xr.Dataset, notes: tuple[str, ...]
) -> Plate:
    groups = {}
    if "diverging" in stats and stats["diverging"].shape == draws["value"].shape[:2]:
        diverging = stats["diverging"].to_numpy().astype(bool)
        groups["sample_stats"] = draws.coords.to_dataset().assign(
            diverging=(("chain", "draw"), diverging)
        )
        notes = (f"The sampler reported {counted(diverging.sum(), 'divergence')}.", *notes)
    axes = [new_axes((THIRD[0], 1.7)) for _ in labels]
    azp.plot_trace(
        xr.DataTree.from_dict({"posterior": draws, **groups}),
        plot_collection=_by_chain(draws, axes),
        backend="matplotlib",
        visuals={"title": False, "trace": {"width": 0.4, "alpha": 0.7}},
    )
    return Plate(
        "Traces",
        "Each chain’s draws in order. They should overlap as one even band, with no drift and no "
        "flat stretch. Black ticks along the bottom, if any, are divergences.",
        tuple(
            panel(one, label, f"The draws of {label} in order, by chain.")
            for one, label in zip(axes, labels, strict=True)
        ),
        _chain_keys(draws),
        notes,
    )


def _ranks(labels: Sequence[str], draws: xr.Dataset, notes: tuple[str, ...]) -> Plate:
    title = "Ranks"
    reading = (
        "How far each chain’s ranks among all the draws are from uniform. The lines should wander "
        "near zero, with p above α. The draws are thinned first, as the test needs."
    )
    if draws.sizes["chain"] < 2:
        return Plate(title, "Ranks compare chains, and there is only one.", ())
    # The test takes draws to be independent, and its time grows with their number.
    sizes: Any = azs.ess(draws, method="bulk"), azs.ess(draws, method="tail", prob=(0.05, 0.95))
    kept = min(_MOST_RANKED, *(float(ess["value"].min()) for ess in sizes))
    step = int(np.ceil(draws.sizes["chain"] * draws.sizes["draw"] / max(kept, 1)))
    draws = draws.isel(draw=slice(None, None, step))
    if draws.sizes["draw"] < _FEWEST_THINNED:
        return Plate(title, "Once thinned, the chains have too few draws to compare.", ())
    axes = [new_axes((THIRD[0], 1.7)) for _ in labels]
    azp.plot_rank(
        xr.DataTree.from_dict({"posterior": draws}),
        plot_collection=_by_chain(draws, axes),
        backend="matplotlib",
        thin=False,
        visuals={"title": False, "ecdf_lines": {"width": 0.9}},
    )
    panels = tuple(
        panel(one, label, f"Each chain’s ranks of {label} against uniform ones.")
        for one, label in zip(axes, labels, strict=True)
    )
    return Plate(title, reading, panels, _chain_keys(draws), (f"1 draw in {step} is kept.", *notes))


def _energy(stats: xr.Dataset) -> Plate:
    energy = stats["energy"].to_numpy() if "energy" in stats else np.zeros(1)
    if not np.isfinite(energy).all() or np.ptp(energy) == 0:
        return Plate("Energy", "The trace has no energies to draw: only samplers like NUTS do.", ())
    axes, tree = new_axes(HALF), xr.DataTree.from_dict({"sample_stats": stats[["energy"]]})
    layout = xr.Dataset({"Energy": ("energy", [0, 0])}, {"energy": list(_ENERGIES)})
    azp.plot_energy(
        tree,
        show_bfmi=False,
        plot_collection=_collection(
            layout, [axes], {"column": ["energy"]}, {"color": ["energy"]}, list(_ENERGIES.values())
        ),
        backend="matplotlib",
        visuals={"legend": False, "title": False},
    )
    axes.set_xlabel("energy, about its mean")
    bfmi: Any = azs.bfmi(tree)
    title = f"BFMI by chain: {', '.join(fixed(v, 2) for v in bfmi['energy'].to_numpy())}"
    return Plate(
        "Energy",
        "The two curves should be about equally wide. Much narrower transitions, or a BFMI under "
        "0.3, mean that NUTS is slow to reach the tails.",
        (panel(axes, title, "The distributions of the energy and of its changes between draws."),),
        tuple(LegendKey(name, colour, "line") for name, colour in _ENERGIES.items()),
    )


def _numbered(found: Sequence[Quantity]) -> xr.Dataset:
    values = np.stack([quantity.draws for quantity in found], axis=-1)
    dims = ("chain", "draw", "quantity")
    coords = dict(zip(dims, map(np.arange, values.shape), strict=True))
    return xr.Dataset({"value": (dims, values)}, coords)


def _by_chain(draws: xr.Dataset, axes: Sequence[Axes]) -> azp.PlotCollection:
    colours = [style.SERIES[chain % len(style.SERIES)] for chain in range(draws.sizes["chain"])]
    aes = {"color": ["chain"], "overlay": ["chain"]}
    return _collection(draws, axes, {"quantity": list(range(len(axes)))}, aes, colours)


def _collection(
    data: xr.Dataset,
    axes: Sequence[Axes],
    coords: dict[str, list[Any]],
    aes: dict[str, list[str]],
    colours: list[str],
) -> azp.PlotCollection:
    targets = xr.DataArray(np.array(axes, dtype=object), coords, dims=list(coords))
    viz = xr.DataTree(xr.Dataset({"plot": targets}))
    return azp.PlotCollection(data, viz, aes=aes, backend="matplotlib", color=colours)


def _chain_keys(draws: xr.Dataset) -> tuple[LegendKey, ...]:
    chains = range(draws.sizes["chain"]) if draws.sizes["chain"] <= len(style.SERIES) else ()
    return tuple(LegendKey(f"chain {chain}", style.SERIES[chain], "line") for chain in chains)
