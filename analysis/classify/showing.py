"""The tables and marks that the classifier studies share. Importing this loads PyMC."""

from collections.abc import Mapping
from typing import Any, Literal

import numpy as np
from matplotlib.axes import Axes
from numpy.typing import ArrayLike

from classify import penguins
from classify.methods import METHODS, POINT_ESTIMATES
from classify.metrics import Estimate
from truepost.arrays import Array
from truepost.report.style import DATA
from truepost.studies import show_table

DETECTORS: dict[Literal["entropy", "epistemic"], str] = {
    "entropy": "total entropy",
    "epistemic": "mutual information",
}


def mean_and_error(values: ArrayLike) -> str:
    """The mean of independent values, and its standard error."""
    values = np.asarray(values, dtype=float)
    return f"{values.mean():.3f} ± {values.std(ddof=1) / np.sqrt(len(values)):.3f}"


def draw_classes(axes: Axes, x: Array, y: Array, size: float = 3.5) -> None:
    """Draw rows that have two inputs. Class 0 is hollow and class 1 is filled."""
    for label, face in enumerate(("white", DATA)):
        style = {"ms": size, "mew": 0.5, "mec": DATA, "mfc": face, "label": f"class {label}"}
        axes.plot(*x[y == label].T, "o", **style)


def draw_estimates(
    axes: Axes, estimates: Mapping[str, Estimate], shift: float = 0, **style: Any
) -> None:
    """Draw a row for each method, with a bar of two standard errors each way."""
    rows = [METHODS.index(method) + shift for method in estimates]
    values, errors = np.array([(e.value, e.standard_error) for e in estimates.values()]).T
    style.setdefault("color", DATA)
    axes.errorbar(values, rows, xerr=2 * errors, fmt="o", ms=4, lw=1, **style)
    axes.set_yticks(range(len(METHODS)), METHODS)
    axes.set_ylim(len(METHODS) - 0.5, -0.5)


def show_scores(trial: penguins.Trial) -> None:
    """Print every method's scores, with their bootstrap standard errors."""
    scores = {name: scores_of(trial, name) for name in penguins.SCORES}
    print(f"Held-out birds of the two species seen, in {trial.seen.sum()} predictions")
    _show(scores)
    print("Each method less NUTS, on the same birds")
    _show({name: {m: s[m] - s["NUTS"] for m in METHODS[:-1]} for name, s in scores.items()})
    for by, words in DETECTORS.items():
        print(f"AUROC for the species left out, by {words}")
        _show({name: detections_of(trial, by, name) for name in penguins.SPECIES})


def scores_of(trial: penguins.Trial, name: str) -> dict[str, Estimate]:
    return {method: trial.score(method, penguins.SCORES[name]) for method in METHODS}


def detections_of(
    trial: penguins.Trial, by: Literal["entropy", "epistemic"], left_out: str
) -> dict[str, Estimate]:
    """Each method's AUROC for the species left out. A point estimate has no mutual information."""
    methods = [method for method in METHODS if by == "entropy" or method not in POINT_ESTIMATES]
    return {method: trial.detection(method, by, left_out) for method in methods}


def _show(columns: Mapping[str, Mapping[str, Estimate]]) -> None:
    cells = {name: list(map(str, column.values())) for name, column in columns.items()}
    show_table({"method": list(next(iter(columns.values())))} | cells)
