"""A script's verdict, printed in full."""

from pathlib import Path

from truepost.verdict import Verdict


def announce(verdict: Verdict, report: Path) -> Verdict:
    """Print the expected and sampled values, the verdict, and where its report is."""
    table = verdict.comparisons.set_index(["quantity", "statistic"])
    table = table[["exact", "sampled", "z"]].rename(columns={"exact": verdict.expected})
    print(table.to_string(float_format="{:.4g}".format, na_rep=""))
    print(f"\n{verdict}\nWrote {report}")
    return verdict
