"""The arguments and options that several commands take."""

from pathlib import Path
from typing import Annotated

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
PriorSd = Annotated[
    float | None, Option(metavar="T", help="A N(0, T^2) prior on every raw weight.")
]
PriorPrecision = Annotated[
    float | None, Option(metavar="A", help="The same prior, as 1/T^2. 0 makes it flat.")
]
Scheduler = Annotated[
    str | None, Option(metavar="ADDRESS", help="Share the files among this Dask cluster's workers.")
]
Weights = Annotated[
    str | None, Option(metavar="COLUMN", help="Row weights: precisions, not counts.")
]
