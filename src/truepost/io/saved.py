"""model.json: a fit as plain, versioned JSON. Loading one runs nothing that it holds."""

import hashlib
import json
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from truepost.analytic.state import State
from truepost.io.files import replacing
from truepost.io.migration import migrated
from truepost.io.schema import VERSION, Document, decoded, encoded, state_of

FILE_NAME, FORMAT = "model.json", "truepost-fit"


def model_file(path: str | Path) -> Path:
    """A folder, or a new path with no suffix, stands for the model.json inside it."""
    path = Path(path)
    return path / FILE_NAME if path.is_dir() or not (path.suffix or path.exists()) else path


def write_fit(state: State, warnings: Sequence[str], path: str | Path) -> None:
    """Save a state, with any `warnings` that could not be worked out again from the file."""
    document = {"format": FORMAT, "version": VERSION} | encoded(state, list(warnings) or None)
    document["sha256"] = _checksum(document)
    with replacing(model_file(path)) as temporary:
        temporary.write_text(json.dumps(document, allow_nan=False) + "\n", encoding="utf-8")


def read_fit(path: str | Path) -> tuple[State, tuple[str, ...]]:
    """Read the state, and any warnings that were kept with it."""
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
            f"{file} has format version {version}, and this truepost reads up to version "
            f"{VERSION}: upgrade truepost."
        )
    try:
        if document.pop("sha256", None) != _checksum(document):
            raise ValueError("it has changed since it was saved. Restore it, or fit again.")
        if version not in range(1, VERSION + 1):
            raise ValueError(f"there is no format version {version!r:.20}.")
        content = decoded(document if version == VERSION else migrated(document), Document)
        return state_of(content), tuple(content.warnings or ())
    except (ValueError, OverflowError, RecursionError, TypeError, AttributeError) as error:
        raise ValueError(f"{file} is damaged: {error}") from None
    except LookupError as error:
        raise ValueError(f"{file} is damaged: it lacks an entry ({error}).") from None


def _checksum(document: dict[str, Any]) -> str:
    """Hash the values, so that a tool may re-indent the file, sort its keys or write 1.0 as 1."""
    values = json.loads(json.dumps(document), parse_int=float)
    return hashlib.sha256(json.dumps(values, sort_keys=True).encode()).hexdigest()
