"""The files that a path, a folder or a pattern names."""

import glob
import re
from collections.abc import Sequence
from pathlib import Path

from truepost.tables.cells import Say
from truepost.tables.names import listing

_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".dat", ".part", ".parquet", ".pq", ".xlsx", ".gz", ""}
# Hidden files, the markers and checksums of Spark and Dask, and Excel's locks.
_NOT_DATA = (".", "_", "~$")
# Such a table's folder keeps the files of earlier versions, and only its log tells them apart.
_LOGS = {"Delta": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json"}


def files_at(paths: Sequence[Path], say: Say) -> list[Path]:
    """List the files in the order given. A folder or pattern gives part.2 before part.10."""
    files = [file for path in paths for each in _matches(path) for file in _inside(each, say)]
    if len(files) > 1 or files != list(paths):
        _require_no_log(files)
    seen: dict[Path, Path] = {}
    for file in files:
        if file.resolve() in seen:
            raise ValueError(f"{file} is named twice, so its rows would count twice; name it once.")
        seen[file.resolve()] = file
    return files


def _require_no_log(files: Sequence[Path]) -> None:
    for folder in {folder for file in files for folder in file.absolute().parents}:
        for kind, log in _LOGS.items():
            if any(folder.glob(log)):
                raise ValueError(
                    f"{folder} is a table in the {kind} format, whose files may hold rows that "
                    "were removed; export its current rows as Parquet or CSV."
                )


def _matches(path: Path) -> list[Path]:
    """Expand a pattern. Any other path stands for itself."""
    if not re.search(r"[*?\[]", str(path)) or path.exists():
        return [path]
    found = [Path(match) for match in glob.glob(str(path), recursive=True)]
    # With **, a folder matches as well as the files in it.
    found = [match for match in found if "**" not in str(path) or not match.is_dir()]
    if not (found := [match for match in found if match.name != "_SUCCESS"]):
        raise ValueError(f"No file matches {path}; check the pattern and the current folder.")
    return sorted(found, key=_natural)


def _inside(path: Path, say: Say) -> list[Path]:
    """List the tables in a folder and its subfolders. A file stands for itself."""
    if str(path) == "-" or not path.is_dir():
        return [path]
    everything = glob.glob(f"{glob.escape(str(path))}/**", recursive=True)
    files = [
        file
        for file in sorted(map(Path, everything), key=_natural)
        if not file.is_dir()
        and not any(part.startswith(_NOT_DATA) for part in file.relative_to(path).parts)
    ]
    if others := [file.name for file in files if file.suffix.lower() not in _SUFFIXES]:
        say(f"{path}: left out {listing(others)}, going by the ending; name a file to read it")
    if not (tables := [file for file in files if file.suffix.lower() in _SUFFIXES]):
        raise ValueError(f"{path} is a folder with no table in it; name a CSV or Parquet file.")
    return tables


def _natural(path: Path) -> list[str | int]:
    pieces = re.split(r"([0-9]+)", str(path))
    return [int(piece) if i % 2 else piece for i, piece in enumerate(pieces)]
