"""`truepost compare`: rank formulas on the same rows."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Annotated

from typer import Argument

import truepost
from truepost.cli.options import (
    Json,
    Noise,
    NoiseSd,
    Prior,
    PriorPrecision,
    PriorSd,
    Se,
    Seed,
    Shrink,
    Weights,
    noise_options,
    priors_of,
    row_column,
)
from truepost.cli.tables import DATA_HELP, open_for_formulas, reads_table
from truepost.cli.terminal import show, show_json, show_table, warn
from truepost.tables.options import TableOptions

_HEADINGS = {
    "columns": ("columns", ".0f"),
    "loo_log_density": ("leave-one-out", ".2f"),
    "loo_se": ("se", ".2f"),
    "loo_difference": ("difference", ".2f"),
    "difference_se": ("se", ".2f"),
    "log_evidence": ("log evidence", ".2f"),
    "evidence_rank": ("its rank", ".0f"),
}


@reads_table
def compare(
    data: Annotated[Path, Argument(metavar="DATA", help=DATA_HELP)],
    formulas: Annotated[list[str], Argument(metavar="FORMULA FORMULA", help="Each in quotes.")],
    noise_sd: NoiseSd = None,
    prior_sd: PriorSd = None,
    prior_precision: PriorPrecision = None,
    prior: Prior = None,
    shrink: Shrink = None,
    weights: Weights = None,
    se: Se = None,
    noise: Noise = None,
    seed: Seed = 1,
    as_json: Json = False,
    *,
    table_options: TableOptions,
) -> None:
    """Rank formulas on the same rows, by leave-one-out and by evidence."""
    paths, priors = [data], priors_of(prior)
    while len(formulas) > 1 and os.path.exists(formulas[0]):  # A shell has expanded a pattern.
        paths.append(Path(formulas.pop(0)))
    with open_for_formulas(
        paths, formulas, table_options, row_column(weights, se), noise=noise, held_for="compare"
    ) as parts:
        frame = parts.held()
    table = truepost.compare(
        formulas,
        frame,
        weights=weights,
        se=se,
        noise_sd=noise_sd,
        prior_sd=prior_sd,
        prior_precision=prior_precision,
        priors=priors,
        shrink=shrink,
        **noise_options(noise, noise_sd, seed),
    )
    for message in table.attrs["warnings"]:
        warn(message)
    models = table.reset_index().to_dict("records")
    if as_json:
        show_json({**table.attrs, "models": models})
        return

    rows = [
        [model["formula"]]
        + [
            "" if math.isnan(model[key]) else f"{model[key]:{form}}"
            for key, (_, form) in _HEADINGS.items()
        ]
        for model in models
    ]
    show_table([f"{table.attrs['rows']} rows", *(title for title, _ in _HEADINGS.values())], rows)
    if shrunk := table.attrs["shrunk"]:
        show(f"The weights are shrunk towards 0 in: {'; '.join(shrunk)}")
    if "note" in table.attrs:
        show(table.attrs["note"])
    best, second = models[:2]
    if not math.isnan(second["loo_difference"]):
        clear = -second["loo_difference"] > 2 * second["difference_se"]
        margin = (
            "by more than two standard errors"
            if clear
            else "but the next is within two standard errors"
        )
        show(f"\n{best['formula']} predicts best, {margin}.")
