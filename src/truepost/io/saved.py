"""model.json: a fit as plain, versioned JSON. Loading one runs nothing that it holds."""

import hashlib
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from truepost.analytic.precision.refinement import Refined
from truepost.analytic.state import State
from truepost.analytic.summary import Summary
from truepost.arrays import Array
from truepost.features import Features
from truepost.io.files import replacing
from truepost.spec import (
    FlatPrior,
    GaussianPrior,
    IsotropicPrior,
    LearnedPrior,
    Prior,
    choose_noise_sd,
    choose_prior,
)

FILE_NAME = "model.json"
FORMAT, VERSION = "truepost-fit", 1
# Only a fit with varying noise has this version, so that a reader which would take its noise for
# constant refuses it.
VARYING_VERSION = 2

type Document = dict[str, Any]


def model_file(path: str | Path) -> Path:
    """A folder, or a new path with no suffix, stands for the model.json inside it."""
    path = Path(path)
    return path / FILE_NAME if path.is_dir() or not (path.suffix or path.exists()) else path


def write_state(state: State, path: str | Path) -> None:
    write_document(state_to_json(state), VERSION, path)


def write_document(content: Document, version: int, path: str | Path) -> None:
    document = {"format": FORMAT, "version": version} | content
    document["sha256"] = _checksum(document)
    with replacing(model_file(path)) as temporary:
        temporary.write_text(json.dumps(document, allow_nan=False) + "\n", encoding="utf-8")


def read_document[T](path: str | Path, readers: Mapping[int, Callable[[Document], T]]) -> T:
    """Verify a file, and hand it to the reader of its version, whose errors mean damage."""
    file = model_file(path)
    try:
        document = json.loads(file.read_bytes())
    except OSError as error:
        raise ValueError(f"Cannot read the saved fit {file}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise ValueError(f"{file} is damaged, or not a saved fit: it is not valid JSON.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{file} is not a fit that truepost saved.")
    if isinstance(version := document.get("version"), int) and version > max(readers):
        raise ValueError(
            f"{file} has format version {version}, and this truepost reads up to version "
            f"{max(readers)}: upgrade truepost."
        )
    try:
        if document.pop("sha256") != _checksum(document):
            raise ValueError("it has changed since it was saved. Restore it, or fit again.")
        if document["version"] not in readers:
            raise ValueError(f"there is no format version {version}.")
        return readers[document["version"]](document)
    except KeyError as error:
        raise ValueError(f"{file} is damaged: it has no {error}.") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{file} is damaged: {error}") from None


def state_to_json(state: State) -> Document:
    refined = [vars(each) | {"mean": each.mean.tolist()} for each in state.refined or ()]
    return {
        "features": state.features.to_json(),
        "prior": _prior_options(state.prior),
        "noise_sd": state.noise_sd,
        "weighted": state.weighted,
        "weights_column": state.weights_column,
        "dropped_rows": state.dropped_rows,
        "ranges": dict(state.ranges),
        "summary": summary_to_json(state.summary),
    } | ({"refined": refined} if refined else {})


def state_from_json(document: Document) -> State:
    features = Features.from_json(document["features"])
    size, outputs = len(features.names), len(features.responses)
    return State(
        features=features,
        prior=choose_prior(size, **document["prior"]),
        noise_sd=choose_noise_sd(document["noise_sd"], None),
        summary=summary_from_json(document["summary"], size + outputs),
        ranges=ranges_from_json(document["ranges"]),
        weighted=bool(document["weighted"]),
        weights_column=document["weights_column"],
        dropped_rows=int(document["dropped_rows"]),
        refined=_refined(document["refined"], size, outputs) if "refined" in document else None,
    )


def summary_to_json(summary: Summary) -> Document:
    return {
        "rows": summary.rows,
        "log_weight_sum": summary.log_weight_sum,
        "origin": summary.origin.tolist(),
        "factor": [row[i:].tolist() for i, row in enumerate(summary.factor)],
    }


def summary_from_json(saved: Document, width: int) -> Summary:
    origin = np.array(saved["origin"], dtype=float)
    if origin.shape != (width,) or [*map(len, saved["factor"])] != [*range(width + 1, 0, -1)]:
        raise ValueError("its summary does not have the size of its features.")
    factor = np.zeros((width + 1, width + 1))
    factor[np.triu_indices(width + 1)] = np.concatenate(saved["factor"])
    summary = Summary(int(saved["rows"]), float(saved["log_weight_sum"]), origin, factor)
    numbers = np.concatenate([origin, factor.ravel(), [summary.log_weight_sum]])
    if summary.rows < 0 or not np.isfinite(numbers).all():
        raise ValueError("its summary holds an impossible number.")
    return summary


def ranges_from_json(saved: Document) -> dict[str, tuple[float, float]]:
    return {name: (float(low), float(high)) for name, (low, high) in saved.items()}


def array_from_json(saved: Document, key: str, *shape: int) -> Array:
    values = np.array(saved[key], dtype=float)
    if values.shape != shape or not np.isfinite(values).all():
        raise ValueError(f"its {key!r} should hold finite numbers in the shape {shape}.")
    return values


def _refined(saved: list[Document], size: int, outputs: int) -> tuple[Refined, ...]:
    if len(saved) != outputs:
        raise ValueError("it does not have one refined mean for each response.")
    refined = []
    for each in saved:
        noise_sd, prior_sd, squares = (
            float(array_from_json(each, key)) for key in ("noise_sd", "prior_sd", "squares")
        )
        if noise_sd <= 0 or prior_sd <= 0 or squares < 0:
            raise ValueError("its refined mean comes with an impossible scale.")
        refined.append(Refined(noise_sd, prior_sd, array_from_json(each, "mean", size), squares))
    return tuple(refined)


def _checksum(document: dict[str, Any]) -> str:
    """Of the values, so that a tool may re-indent the file, sort its keys or write 1.0 as 1."""
    values = json.loads(json.dumps(document), parse_int=float)
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()


def _prior_options(prior: Prior) -> dict[str, Any]:
    """The arguments that make `choose_prior` give this prior."""
    match prior:
        case LearnedPrior():
            return {}
        case FlatPrior():
            return {"precision": 0}
        case IsotropicPrior(precision):
            return {"precision": precision}
        case GaussianPrior(mean, covariance):
            return {"mean": mean.tolist(), "covariance": covariance.tolist()}
