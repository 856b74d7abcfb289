"""From a path to bytes that can be read twice, and from bytes to text."""

import codecs
import gzip
import io
import shutil
import sys
import tempfile
import zlib
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import IO

import chardet

# Real tables shrink 3 to 30 times; deflate can reach 1,000.
MAX_EXPANSION, ALWAYS_ALLOWED = 200, 20_000_000
BLOCK = 1 << 20

# chardet needs its bytes in memory. An accent that first comes later is read as UTF-8, or refused.
_DETECTED_BYTES = 32_000_000
# Without ascii among them, chardet may call plain digits cp1252, and garble a later accent.
_ENCODINGS = (
    *("ascii", "utf-8", "utf-8-sig", "cp1252"),
    *(f"utf-{bits}{order}" for bits in (16, 32) for order in ("", "-le", "-be")),
)


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """Open a file's contents, unpacked if they are gzipped. `-` is standard input."""
    with ExitStack() as stack:
        if str(path) == "-":
            stream = sys.stdin.buffer
        else:
            try:
                stream = stack.enter_context(path.open("rb"))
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
    if unpacked > max(ALWAYS_ALLOWED, MAX_EXPANSION * packed):
        raise ValueError(
            f"The file expands past the limit of {MAX_EXPANSION} times its size; "
            "if it really is a table, give it as plain CSV."
        )


def _unpack(packed: IO[bytes], unpacked: IO[bytes]) -> None:
    try:
        with gzip.GzipFile(fileobj=packed) as contents:
            while block := contents.read(BLOCK):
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
        raise ValueError(
            "The file is binary, and neither xlsx, Parquet nor gzip; save the table as CSV."
        )
    return "utf-8" if found == "ascii" else found


@contextmanager
def decoded(stream: IO[bytes], encoding: str) -> Iterator[IO[str]]:
    """Read the stream as text, from its start. Bytes that do not fit the encoding are an error."""
    stream.seek(0)
    try:
        name = codecs.lookup(encoding).name
        text = io.TextIOWrapper(stream, "utf-8-sig" if name == "utf-8" else name)
    except LookupError:
        raise ValueError(
            f"There is no encoding {encoding!r}; try utf-8, cp1252 or utf-16."
        ) from None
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
    return 1 + sum(stream.read(min(BLOCK, end - at)).count(b"\n") for at in range(0, end, BLOCK))
