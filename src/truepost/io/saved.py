"""model.json: a fit as plain, versioned JSON. Loading one runs nothing that it holds."""

import hashlib
import json
from pathlib import Path
from typing import Any

import numpy as np

from truepost.analytic.summary import Summary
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
from truepost.state import State

FILE_NAME = "model.json"
FORMAT, VERSION = "truepost-fit", 1


def model_file(path: str | Path) -> Path:
    """A folder, or a new path with no suffix, stands for the model.json inside it."""
    path = Path(path)
    return path / FILE_NAME if path.is_dir() or not (path.suffix or path.exists()) else path


def write_state(state: State, path: str | Path) -> None:
    summary = state.summary
    document = {
        "format": FORMAT,
        "version": VERSION,
        "features": state.features.to_json(),
        "prior": _prior_options(state.prior),
        "noise_sd": state.noise_sd,
        "weighted": state.weighted,
        "weights_column": state.weights_column,
        "dropped_rows": state.dropped_rows,
        "ranges": dict(state.ranges),
        "summary": {
            "rows": summary.rows,
            "log_weight_sum": summary.log_weight_sum,
            "origin": summary.origin.tolist(),
            "factor": [row[i:].tolist() for i, row in enumerate(summary.factor)],
        },
    }
    document["sha256"] = _checksum(document)
    with replacing(model_file(path)) as temporary:
        temporary.write_text(json.dumps(document, allow_nan=False) + "\n", encoding="utf-8")


def read_state(path: str | Path) -> State:
    file = model_file(path)
    try:
        document = json.loads(file.read_bytes())
    except OSError as error:
        raise ValueError(f"Cannot read the saved fit {file}: {error.strerror}.") from None
    except (ValueError, RecursionError):
        raise ValueError(f"{file} is damaged, or not a saved fit: it is not valid JSON.") from None
    if not isinstance(document, dict) or document.get("format") != FORMAT:
        raise ValueError(f"{file} is not a fit that truepost saved.")
    if isinstance(version := document.get("version"), int) and version > VERSION:
        raise ValueError(
            f"{file} has format version {version}, and this truepost reads version {VERSION}: "
            "upgrade truepost."
        )
    try:
        if document.pop("sha256") != _checksum(document):
            raise ValueError("it has changed since it was saved. Restore it, or fit again.")
        return _state(document)
    except KeyError as error:
        raise ValueError(f"{file} is damaged: it has no {error}.") from None
    except (ValueError, TypeError, AttributeError, OverflowError, RecursionError) as error:
        raise ValueError(f"{file} is damaged: {error}") from None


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


def _state(document: dict[str, Any]) -> State:
    features = Features.from_json(document["features"])
    size = len(features.names)
    return State(
        features=features,
        prior=choose_prior(size, **document["prior"]),
        noise_sd=choose_noise_sd(document["noise_sd"], None),
        summary=_summary(document["summary"], size + len(features.responses)),
        ranges={name: (float(lo), float(hi)) for name, (lo, hi) in document["ranges"].items()},
        weighted=bool(document["weighted"]),
        weights_column=document["weights_column"],
        dropped_rows=int(document["dropped_rows"]),
    )


def _summary(saved: dict[str, Any], width: int) -> Summary:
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
