"""A script's verdicts, printed: one in full, or several under one false-alarm rate."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from truepost.arrays import Array
from truepost.checking import check
from truepost.regression import Fit
from truepost.verdict import Verdict


def announce(verdict: Verdict, report: Path) -> Verdict:
    """Print the expected and sampled values, the verdict, and where its report is."""
    table = verdict.comparisons.set_index(["quantity", "statistic"])
    table = table[["exact", "sampled", "z"]].rename(columns={"exact": verdict.expected})
    print(table.to_string(float_format="{:.4g}".format, na_rep=""))
    print(f"\n{verdict}\nWrote {report}")
    return verdict


def check_each(
    traces: Sequence[Any], fits: Sequence[Fit], false_alarm_rate: float
) -> list[Verdict]:
    """Check each trace against its fit. `false_alarm_rate` is the chance of any false alarm."""
    verdicts = [
        check(trace, fit.posterior, false_alarm_rate=false_alarm_rate / len(fits))
        for trace, fit in zip(traces, fits, strict=True)
    ]
    print(f"NUTS against the closed form: {', '.join(verdict.status for verdict in verdicts)}.\n")
    for verdict in verdicts:
        if verdict.exit_status:
            print(verdict, end="\n\n")
    return verdicts


def weights_in(trace: Any) -> Array:
    """The draws of w from all the chains, as (draw, feature) or (draw, feature, output)."""
    draws = trace["posterior"]["w"].to_numpy()
    return draws.reshape(-1, *draws.shape[2:])
