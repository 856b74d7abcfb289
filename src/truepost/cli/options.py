"""The arguments and options that several commands take."""

import functools
import inspect
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from truepost.cli.folder import interruptible
from truepost.tables.options import TableOptions

type _Command = Callable[..., None]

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
    "prior": (
        list[str],
        "NAME=MEAN,SD",
        "A Normal prior on a coefficient or a term, or NAME=flat. Repeatable.",
    ),
    "shrink": (
        bool,
        None,
        "Shrink the weights by a learned scale. By default, only with few rows.",
    ),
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


def describes_model(command: _Command) -> _Command:
    """Give a command the options of a model, and pass them on as `fit` takes them, in `model`."""
    return _with_options(command, "model", _OF_MODEL, _model_options)


def reads_table(command: _Command) -> _Command:
    """Give a command the reader's options, and pass them on as its `table_options` argument."""
    return _with_options(command, "table_options", _OF_TABLE, _table_options)


def _with_options(
    command: _Command, argument: str, options: dict[str, Any], gather: Callable[..., Any]
) -> _Command:
    """Replace one of a command's arguments with the `options`, from which `gather` makes it."""

    @functools.wraps(command)
    def with_options(**arguments: Any) -> None:
        gathered = gather(**{name: arguments.pop(name) for name in options})
        with interruptible():
            command(**arguments, **{argument: gathered})

    own = inspect.signature(command, eval_str=True).parameters.values()
    parameters = [parameter for parameter in own if parameter.name != argument]
    for name, (kind, metavar, text) in options.items():
        hint = Annotated[kind | None, Option(metavar=metavar, help=text, show_default=False)]
        keyword = inspect.Parameter.KEYWORD_ONLY
        parameters.append(inspect.Parameter(name, keyword, default=None, annotation=hint))
    # Typer reads a command's options from these two.
    vars(with_options)["__signature__"] = inspect.Signature(parameters)
    with_options.__annotations__ = {each.name: each.annotation for each in parameters}
    return with_options


def _table_options(missing: list[str], real: list[float], **others: Any) -> TableOptions:
    return TableOptions(missing=tuple(missing or ()), real=tuple(real or ()), **others)


def _model_options(prior: list[str] | None, **model: Any) -> dict[str, Any]:
    if model["weights"] is not None and model["se"] is not None:
        raise ValueError("--se gives each row the weight 1/se^2, so it cannot go with --weights.")
    if model["noise"] is not None and model["noise_sd"] is not None:
        raise ValueError("--noise learns the noise sd, so it cannot go with --noise-sd.")
    given = model | {"priors": priors_of(prior)}
    return {name: value for name, value in given.items() if value is not None}


def priors_of(options: list[str] | None) -> dict[str, Any] | None:
    """A name may hold = and commas, as bs(x, df=4) does, so it runs to the last =."""
    priors: dict[str, Any] = {}
    for text in options or ():
        name, _, value = (part.strip() for part in text.rpartition("="))
        try:
            prior = value if value == "flat" else tuple(map(float, value.strip("()").split(",")))
        except ValueError:
            prior = ()
        if not name or (prior != "flat" and len(prior) != 2):
            raise ValueError(f"--prior takes NAME=MEAN,SD or NAME=flat, not {text!r}.")
        if name in priors:
            raise ValueError(f"{name} has two priors: give one.")
        priors[name] = prior
    return priors or None
