"""The command line. It may import anything but `studies`.

Each command imports what it needs when it runs, so that --help is quick.
"""

import sys
import traceback
import warnings
from importlib.metadata import version
from typing import Annotated

import typer

from truepost.cli.checking import check, exact
from truepost.cli.effects import effects, summary
from truepost.cli.fitting import compare, demo, fit, update
from truepost.cli.options import as_command
from truepost.cli.predicting import plan, predict
from truepost.cli.terminal import complain

BAD_INPUT, INTERNAL_ERROR = 2, 70

app = typer.Typer(
    help="Bayesian regression in PyMC, checked against the exact answer.",
    epilog="Exit status: 0 agrees, 1 disagrees, 2 bad input, 3 inconclusive, 4 consistent.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
)
for command in (demo, fit, summary, predict, effects, plan, update, compare, exact, check):
    app.command(short_help=command.__doc__)(as_command(command))


@app.callback(invoke_without_command=True)
def _options(
    show_version: Annotated[bool, typer.Option("--version", help="Print the version.")] = False,
) -> None:
    if show_version:
        print(f"truepost {version('truepost')}")
        raise typer.Exit


def main(arguments: list[str] | None = None) -> None:
    try:
        # A fit's own warnings are printed plainly, and a library's are not for its users.
        with warnings.catch_warnings(action="ignore"):
            app(arguments, prog_name="truepost")
    except ValueError as error:
        complain(str(error))
        sys.exit(BAD_INPUT)
    except OSError as error:
        complain(f"{error.filename}: {error.strerror}." if error.filename else str(error))
        sys.exit(BAD_INPUT)
    except Exception:
        # Python's own status for a crash, 1, would read as `disagrees`.
        traceback.print_exc()
        complain("This is a fault in truepost, not in your input.")
        sys.exit(INTERNAL_ERROR)
