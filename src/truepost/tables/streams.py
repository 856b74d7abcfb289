"""From a path, folder or pattern to files, from a file to bytes, and from bytes to text."""

import codecs
import glob
import gzip
import io
import os
import re
import shutil
import sys
import tempfile
import zlib
from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import partial
from itertools import product
from pathlib import Path
from typing import IO

import chardet

from truepost.tables.cells import Say
from truepost.tables.names import listing

_SUFFIXES = {".csv", ".tsv", ".tab", ".txt", ".dat", ".part", ".parquet", ".pq", ".xlsx", ".gz", ""}
# Hidden files, the markers and checksums of Spark and Dask, and Excel's locks.
_NOT_DATA = (".", "_", "~$")
# Such a table's folder keeps the files of earlier versions, and only its log tells them apart.
_LOGS = {"Delta": "_delta_log", "Hudi": ".hoodie", "Iceberg": "metadata/*.metadata.json"}

# Real tables shrink 3 to 30 times; deflate can reach 1,000.
_MAX_EXPANSION, _ALWAYS_ALLOWED = 200, 20_000_000
_BLOCK = 1 << 20

# chardet needs its bytes in memory. An accent that first comes later is read as UTF-8, or refused.
_DETECTED_BYTES = 32_000_000
# Without ascii among them, chardet may call plain digits cp1252, and garble a later accent.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *(f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")),
)


def files_at(paths: Sequence[Path], say: Say) -> list[Path]:
    """List the files in the order given. A folder or pattern gives part.2 before part.10."""
    files = [file for path in paths for file in _files_at(path, say)]
    is_one_file = len(files) == 1 and files == list(paths)
    folders = set() if is_one_file else {up for file in files for up in file.absolute().parents}
    for folder, (kind, log) in product(folders, _LOGS.items()):
        if any(folder.glob(log)):
            raise ValueError(
                f"{folder} is a table in the {kind} format, whose files may hold rows that were "
                "removed; export its current rows as Parquet or CSV."
            )
    if twice := [file for file, count in Counter(map(Path.resolve, files)).items() if count > 1]:
        raise ValueError(f"{twice[0]} is named twice, so its rows would count twice; name it once.")
    return files


def _files_at(path: Path, say: Say) -> list[Path]:
    """Expand a pattern, or list the tables in a folder and below. A file stands for itself."""
    if re.search(r"[*?\[]", str(path)) and not os.path.lexists(path):
        # With **, a folder matches as well as the files in it.
        found = [each for each in _glob(str(path)) if "**" not in str(path) or not each.is_dir()]
        if not (found := [each for each in found if each.name != "_SUCCESS"]):
            raise ValueError(f"No file matches {path}; check the pattern and the current folder.")
        return [file for each in found for file in _files_at(each, say)]
    if str(path) == "-" or not path.is_dir():
        return [path]
    inside = (each.relative_to(path) for each in _glob(f"{glob.escape(str(path))}/**"))
    shown = (path / each for each in inside if not any(p.startswith(_NOT_DATA) for p in each.parts))
    files = [each for each in shown if not each.is_dir()]
    if others := [file.name for file in files if file.suffix.lower() not in _SUFFIXES]:
        say(f"{path}: left out {listing(others)}, going by the ending; name a file to read it")
    if not (tables := [file for file in files if file.suffix.lower() in _SUFFIXES]):
        raise ValueError(f"{path} is a folder with no table in it; name a CSV or Parquet file.")
    return tables


def _glob(pattern: str) -> list[Path]:
    """List the paths that match, with the numbers in their names in numerical order."""
    found = glob.glob(pattern, recursive=True)
    return [*map(Path, sorted(found, key=partial(re.sub, "[0-9]+", lambda n: n[0].zfill(40))))]


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file's contents, unpacked if they are gzipped. `-` is standard input."""
    with ExitStack() as stack:
        try:
            stream = sys.stdin.buffer if str(path) == "-" else stack.enter_context(path.open("rb"))
        except OSError as error:
            raise ValueError(f"Cannot read {path}: {error.strerror}.") from None
        if str(path) == "-" or not stream.seekable():
            piped, stream = stream, stack.enter_context(tempfile.TemporaryFile())
            shutil.copyfileobj(piped, stream)
        if start_of(stream, 2) == b"\x1f\x8b":
            packed, stream = stream, stack.enter_context(tempfile.TemporaryFile())
            _unpack(packed, stream)
        stream.seek(0)
        yield stream


def start_of(stream: IO[bytes], count: int) -> bytes:
    stream.seek(0)
    start = stream.read(count)
    stream.seek(0)
    return start


def require_modest_expansion(unpacked: int, packed: int) -> None:
    if unpacked > max(_ALWAYS_ALLOWED, _MAX_EXPANSION * packed):
        raise ValueError(
            f"The file expands past the limit of {_MAX_EXPANSION} times its size; "
            "if it really is a table, give it as plain CSV."
        )


def _unpack(packed: IO[bytes], unpacked: IO[bytes]) -> None:
    try:
        with gzip.GzipFile(fileobj=packed) as contents:
            while block := contents.read(_BLOCK):
                unpacked.write(block)
                require_modest_expansion(unpacked.tell(), packed.tell())
    except (EOFError, gzip.BadGzipFile, zlib.error):
        raise ValueError("The gzip file is cut short or damaged; copy or pack it again.") from None


def encoding_of(stream: IO[bytes]) -> str:
    """Detect the encoding of a text, and refuse bytes that are no text at all."""
    found = chardet.detect(
        start_of(stream, _DETECTED_BYTES),
        max_bytes=_DETECTED_BYTES,
        include_encodings=_ENCODINGS,
        compat_names=False,
    )["encoding"]
    if found is None:
        raise ValueError("The file is binary, and neither xlsx, Parquet nor gzip; save it as CSV.")
    return "utf-8" if found == "ascii" else found


@contextmanager
def decoded(stream: IO[bytes], encoding: str) -> Iterator[IO[str]]:
    """Read the stream as text, from its start. Bytes that do not fit the encoding are an error."""
    stream.seek(0)
    try:
        name = codecs.lookup(encoding).name
        text = io.TextIOWrapper(stream, "utf-8-sig" if name == "utf-8" else name)
    except LookupError:
        raise ValueError(f"There is no encoding {encoding!r}; try utf-8 or cp1252.") from None
    try:
        yield text
    except UnicodeError as error:
        raise ValueError(
            f"Line {_line_of(error, stream)} is not valid {name.removesuffix('-sig')}; correct it, "
            "save the file as UTF-8, or name its encoding with --encoding."
        ) from None
    finally:
        if not stream.closed:
            text.detach()  # or it would close the stream, which is read again


def _line_of(error: UnicodeError, stream: IO[bytes]) -> int:
    if not isinstance(error, UnicodeDecodeError):  # UTF-16, with no mark to give the byte order
        return 1
    end = stream.tell() - len(error.object) + error.start
    stream.seek(0)
    return 1 + sum(stream.read(min(_BLOCK, end - at)).count(b"\n") for at in range(0, end, _BLOCK))
