"""The arguments and options that several commands take."""

import functools
import inspect
from collections.abc import Callable
from contextlib import suppress
from inspect import Parameter
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from truepost.cli.outputs import interruptible
from truepost.tables.options import TableOptions

DATA_HELP = "CSV, TSV, xlsx or Parquet files, a folder or pattern of them, or - for standard input."
DataPaths = Annotated[list[Path], Argument(metavar="DATA", help=DATA_HELP)]
FitPath = Annotated[Path, Argument(metavar="MODEL", help="A fit's folder, or its model.json.")]
OutFolder = Annotated[
    Path, Option(metavar="DIR", help="Folder for model.json, report.html and trace.nc.")
]
OutFile = Annotated[
    Path | None, Option(metavar="FILE", help="The CSV file to write. Else standard output.")
]
SamplerSeed = Annotated[
    int,
    Option(metavar="N", min=0, max=2**32, help="The seed of NUTS and of any importance sample."),
]
AsJson = Annotated[bool, Option("--json", help="Print the results as JSON.")]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Share the files among this Dask cluster's workers.")
]
Probability = Annotated[float, Option(metavar="P", help="The probability between lower and upper.")]
OnScale = Annotated[
    str, Option(metavar="model|response", help="response undoes a log, sqrt or 1/y.")
]
NewGroup = Annotated[
    bool, Option("--new-group", help="Take a missing column of ids for one new group.")
]

# Options that come together. Each has its type, its value's name in the help, and its help.
_OF_MODEL = {
    "family": (str, "NAME", "gaussian, bernoulli, binomial, poisson, negativebinomial or t."),
    "trials": (str, "COLUMN", "Each row's number of trials, in a binomial fit."),
    "family_shape": (float, "K", "The t's degrees of freedom or the negative binomial's shape."),
    "noise_sd": (float, "S", "The noise sd, if known. It is learned otherwise."),
    "prior_sd": (float, "T", "A N(0, T^2) prior on every raw weight."),
    "prior_precision": (float, "A", "The same prior, as 1/T^2. 0 makes it flat."),
    "prior": (list[str], "NAME=MEAN,SD", "A coefficient's or a term's, or NAME=flat. Repeatable."),
    "shrink": (bool, None, "Shrink the weights by a learned sd. By default, only with few rows."),
    "weights": (str, "COLUMN", "Row weights: precisions, not counts."),
    "se": (str, "COLUMN", "Each row's known standard error."),
    "noise": (str, "FORMULA", 'Make log sigma linear in features, such as "~ rbf(x, 6)".'),
    "noise_corr": (float, "R", "The correlation of an ar term, if known. It is learned otherwise."),
}
_OF_TABLE = {
    "sheet": (str, "NAME", "The sheet of a workbook, by name or number."),
    "encoding": (str, "NAME", "The text encoding, such as cp1251."),
    "delimiter": (str, "CHAR", "What separates fields: a character, tab or space."),
    "header_line": (int, "N", "The line that holds the column names."),
    "decimal": (str, "MARK", "The decimal mark: . or ,"),
    "date_order": (str, "ORDER", "How to read 03/04/25: dmy, mdy or ymd."),
    "missing": (list[str], "TEXT", "What means missing, in place of NA and the like. Repeatable."),
    "real": (list[float], "NUMBER", "A true value that looks like a code, as -999. Repeatable."),
}


def as_command(command: Callable[..., None]) -> Callable[..., None]:
    """Make a function a command that can be interrupted, with the options that come together.

    Its arguments `model_options`, which are those of `fit`, and `table_options` are each replaced
    by their flags, and gathered from those again when it is called.
    """
    own = inspect.signature(command, eval_str=True).parameters
    bundles = {name: bundle for name, bundle in _BUNDLES.items() if name in own}

    @functools.wraps(command)
    def run(**arguments: Any) -> None:
        for name, (options, gather) in bundles.items():
            arguments[name] = gather(**{option: arguments.pop(option) for option in options})
        with interruptible():
            command(**arguments)

    parameters = [parameter for name, parameter in own.items() if name not in bundles]
    for options, _ in bundles.values():
        for name, (kind, metavar, text) in options.items():
            hint = Annotated[kind | None, Option(metavar=metavar, help=text, show_default=False)]
            parameters.append(
                Parameter(name, Parameter.KEYWORD_ONLY, default=None, annotation=hint)
            )
    # Typer reads a command's options from these two.
    vars(run)["__signature__"] = inspect.Signature(parameters)
    run.__annotations__ = {each.name: each.annotation for each in parameters}
    return run


def numbers_by_name(texts: list[str] | None, usage: str) -> dict[str, Any]:
    """Read options of the form NAME=1,2,3 or NAME=flat. An error says the option's `usage`.

    A name may hold = and commas, as bs(x, df=4) does, so it runs to the last =.
    """
    found: dict[str, Any] = {}
    for text in texts or ():
        name, _, value = (part.strip() for part in text.rpartition("="))
        if name in found:
            raise ValueError(f"{usage}, once for each name, and {name} comes twice.")
        with suppress(ValueError):
            found[name] = value if value == "flat" else [*map(float, value.strip("()").split(","))]
        if not name or name not in found:
            raise ValueError(f"{usage}, not {text!r}.")
    return found


def _model_options(prior: list[str] | None, **others: Any) -> dict[str, Any]:
    priors = numbers_by_name(prior, "--prior takes NAME=MEAN,SD or NAME=flat") or None
    return {name: x for name, x in (others | {"priors": priors}).items() if x is not None}


def _table_options(missing: list[str], real: list[float], **others: Any) -> TableOptions:
    return TableOptions(missing=tuple(missing or ()), real=tuple(real or ()), **others)


_BUNDLES = {
    "model_options": (_OF_MODEL, _model_options),
    "table_options": (_OF_TABLE, _table_options),
}
