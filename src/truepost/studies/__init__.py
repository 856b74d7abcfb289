"""What the scripts in models/ and analysis/ share: flags, the lecture's data, tables and figures.

The parameters of a script's `main` are its flags, and its verdict is its exit status:

    def main(out: Out = Path("out/line"), seed: Seed = 0) -> Verdict: ...

    if __name__ == "__main__":
        run(main)

A script's model and its sampling stay in the script. This package may import anything but `cli`.
"""

import inspect
import io
import sys
import traceback
import warnings
from collections.abc import Callable, Iterable, Mapping
from functools import wraps
from pathlib import Path
from typing import Annotated, Any, NoReturn

import pandas as pd
import typer
from matplotlib import pyplot as plt
from matplotlib.figure import Figure, SubFigure
from PIL import Image
from typer import Option

from truepost.report.style import figure_style
from truepost.studies.problems import GAP as GAP
from truepost.studies.problems import LINE as LINE
from truepost.studies.problems import SINE as SINE
from truepost.studies.problems import SINUSOID as SINUSOID
from truepost.studies.problems import Problem as Problem
from truepost.verdict import Verdict

Out = Annotated[Path, Option(metavar="DIR", file_okay=False, help="The folder to write to.")]
Seed = Annotated[int, Option(min=0, max=2**32 - 1, help="Seeds the data and the sampler.")]
RowCount = Annotated[int, Option(min=1, max=10_000, help="How many rows to simulate.")]
NoiseSd = Annotated[float, Option(min=1e-6, max=1e6, help="The noise sd, sigma.")]
PriorPrecision = Annotated[float, Option(min=1e-12, max=1e12, help="The prior precision, alpha.")]
Small = Annotated[bool, Option("--small", help="A quick run, which only shows that it works.")]
FalseAlarmRate = Annotated[
    float, Option(min=1e-12, max=0.5, help="How often right draws may get disagrees, in all.")
]

_BAD_INPUT, _CRASH = 2, 70


def run(main: Callable[..., Verdict | Iterable[Verdict] | None]) -> NoReturn:
    """Call `main` with the command line's flags, and exit with the status of its worst verdict.

    The folder `out` is made first, and figures take the report's style. The help is the script's
    docstring.
    """

    @wraps(main)
    def command(**flags: Any) -> int:
        for name, value in flags.items():
            if value != value:  # NaN passes every range.
                raise ValueError(f"--{name.replace('_', '-')} must be a number, not nan.")
        flags["out"].mkdir(parents=True, exist_ok=True)
        # ArviZ's notices of xarray's future are not for a script's reader.
        with figure_style(), warnings.catch_warnings(action="ignore", category=FutureWarning):
            warnings.showwarning = lambda message, *_: print(f"Warning: {message}", file=sys.stderr)
            result = main(**flags)
        verdicts = [result] if isinstance(result, Verdict) else result or ()
        # A discrepancy (1) is worse than a lack of evidence (3).
        return min((v.exit_status for v in verdicts if v.exit_status), default=0)

    if isinstance(sys.stdout, io.TextIOWrapper):  # A σ must not crash an ASCII terminal.
        sys.stdout.reconfigure(errors="backslashreplace")
    app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, rich_markup_mode=None)
    about = inspect.cleandoc(main.__globals__.get("__doc__") or "")
    app.command(help=about.replace("\n\n", "\n\n\b\n"))(command)  # \b keeps the line breaks.
    try:
        sys.exit(app(standalone_mode=False))
    except (typer.TyperException, ValueError, OSError) as error:
        message = getattr(error, "format_message", error.__str__)()
        print(f"Error: {message}", file=sys.stderr)
        sys.exit(_BAD_INPUT)
    except Exception:
        traceback.print_exc()
        sys.exit(_CRASH)  # Python's own status for a crash, 1, would read as `disagrees`.


def announce(verdict: Verdict, report: Path) -> Verdict:
    """Print the expected and sampled values, the verdict, and where its report is."""
    table = verdict.comparisons.set_index(["quantity", "statistic"])
    table = table[["exact", "sampled", "z"]].rename(columns={"exact": verdict.expected})
    print(table.to_string(float_format="{:.4g}".format, na_rep=""))
    print(f"\n{verdict}\nWrote {report}")
    return verdict


def show_table(columns: Mapping[str, Any] | pd.DataFrame) -> None:
    """Print named columns to four digits, and then a blank line."""
    print(pd.DataFrame(columns).to_string(index=False, float_format="{:.4g}".format), end="\n\n")


def save_figure(figure: Figure, path: Path) -> None:
    """Write a PNG with a palette, which keeps it small, and close the figure."""
    rendered = io.BytesIO()
    figure.savefig(rendered, format="png", dpi=130)
    plt.close(figure)
    Image.open(rendered).convert("RGB").quantize(256).save(path, optimize=True)
    print(f"Wrote {path}")


def shared_legend(figure: Figure | SubFigure, columns: int = 5) -> None:
    """Put one legend under all the panels, with each label once."""
    entries = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    figure.legend(entries.values(), entries, loc="outside lower center", ncols=columns)
