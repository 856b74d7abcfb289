"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

Model = Annotated[Path, Argument(metavar="MODEL", help="A fit's folder, or its model.json.")]
Out = Annotated[
    Path, Option("--out", metavar="DIR", help="Folder for model.json, report.html and trace.nc.")
]
Seed = Annotated[int, Option("--seed", metavar="N", min=0, max=2**32, help="The sampler's seed.")]
Json = Annotated[bool, Option("--json", help="Print the results as JSON.")]
NoiseSd = Annotated[
    float | None, Option(metavar="S", help="The noise sd, if known. It is learned otherwise.")
]
Noise = Annotated[
    str | None,
    Option(metavar="FORMULA", help='Make log sigma linear in features, such as "~ rbf(x, 6)".'),
]
PriorSd = Annotated[
    float | None, Option(metavar="T", help="A N(0, T^2) prior on every raw weight.")
]
PriorPrecision = Annotated[
    float | None, Option(metavar="A", help="The same prior, as 1/T^2. 0 makes it flat.")
]
Prior = Annotated[
    list[str] | None,
    Option(
        metavar="NAME=MEAN,SD",
        help="A Normal prior on a coefficient or a term, or NAME=flat. It may be repeated.",
    ),
]
Shrink = Annotated[
    bool | None,
    Option(
        "--shrink/--no-shrink",
        help="Shrink the weights by a learned scale. By default, only with too few rows.",
        show_default=False,
    ),
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Share the files among this Dask cluster's workers.")
]
Weights = Annotated[
    str | None, Option(metavar="COLUMN", help="Row weights: precisions, not counts.")
]
Se = Annotated[
    str | None, Option("--se", metavar="COLUMN", help="Each row's known standard error.")
]


def row_column(weights: str | None, se: str | None) -> str | None:
    """The column that sets each row's noise."""
    if weights is not None and se is not None:
        raise ValueError("--se gives each row the weight 1/se^2, so it cannot go with --weights.")
    return weights if se is None else se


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


def noise_options(noise: str | None, noise_sd: float | None, seed: int) -> dict[str, Any]:
    """Only a fit with a noise formula draws anything."""
    if noise is not None and noise_sd is not None:
        raise ValueError("--noise learns the noise sd, so it cannot go with --noise-sd.")
    return {} if noise is None else {"noise": noise, "seed": seed}
