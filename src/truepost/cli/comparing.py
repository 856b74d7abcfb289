"""`truepost compare`: rank formulas on the same rows."""

from __future__ import annotations

import math
import os
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

import truepost
from truepost.cli.options import DATA_HELP, AsJson, SamplerSeed, describes_model, reads_table
from truepost.cli.tables import open_for_formulas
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
@describes_model
def compare(
    data: Annotated[Path, Argument(metavar="DATA", help=DATA_HELP)],
    formulas: Annotated[list[str], Argument(metavar="FORMULA FORMULA", help="Each in quotes.")],
    leave_out: Annotated[
        str | None, Option(metavar="COLUMN", help="Leave out each of its groups, not each row.")
    ] = None,
    seed: SamplerSeed = 1,
    as_json: AsJson = False,
    *,
    model: dict[str, Any],
    table_options: TableOptions,
) -> None:
    """Rank formulas on the same rows, by leave-one-out and by evidence."""
    paths = [data]
    while len(formulas) > 1 and os.path.exists(formulas[0]):  # A shell has expanded a pattern.
        paths.append(Path(formulas.pop(0)))
    read = formulas
    if leave_out is not None:  # A group term has its column read, as ids.
        read = [*formulas, f"{formulas[0].partition('~')[0]}~ (1 | `{leave_out}`)"]
    with open_for_formulas(paths, read, table_options, model, held_for="compare") as parts:
        frame = parts.held()
    options = model | {"leave_out": leave_out, "seed": seed}
    table = truepost.compare(formulas, frame, **options)
    for message in table.attrs["warnings"]:
        warn(message)
    models = table.reset_index().to_dict("records")
    if as_json:
        show_json({**table.attrs, "models": models})
        return

    rows = [
        [each["formula"], *(_cell(each[key], form) for key, (_, form) in _HEADINGS.items())]
        for each in models
    ]
    unit = "one" if leave_out is None else "group"
    titles = [title.replace("-one-", f"-{unit}-") for title, _ in _HEADINGS.values()]
    show_table([f"{table.attrs['rows']} rows", *titles], rows)
    if leave_out is not None:
        show(f"Each of the {table.attrs['groups']} groups of {leave_out} is left out whole.")
    if shrunk := table.attrs["shrunk"]:
        show(f"The weights are shrunk towards 0 in: {'; '.join(shrunk)}")
    if "note" in table.attrs:
        show(table.attrs["note"])
    best, second = models[:2]
    if not math.isnan(second["loo_difference"]):
        clear = -second["loo_difference"] > 2 * second["difference_se"]
        margin = "by more than" if clear else "but the next is within"
        show(f"\n{best['formula']} predicts best, {margin} two standard errors.")


def _cell(value: float, form: str) -> str:
    return "" if math.isnan(value) else format(value, form)
