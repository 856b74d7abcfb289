"""From a path to bytes that can be read twice, and from bytes to their encoding."""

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

# Real tables shrink 3 to 30 times; deflate can reach 1,000.
MAX_EXPANSION, ALWAYS_ALLOWED = 200, 20_000_000
BLOCK = 1 << 20

_MARKS = {
    codecs.BOM_UTF32_LE: "utf-32",  # before UTF-16, whose mark it starts with
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
    codecs.BOM_UTF8: "utf-8-sig",
}
_CONTROL_BYTES = bytes([*range(1, 9), *range(14, 26)])


@contextmanager
def open_bytes(path: Path) -> Iterator[IO[bytes]]:
    """The contents, unpacked if gzipped. `-` is standard input."""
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


def detect_encoding(stream: IO[bytes], given: str | None = None) -> str:
    """An encoding that all the bytes fit: the one given or marked, else UTF-8 or Windows-1252."""
    start = start_of(stream, 4096)
    stated = _known(given) if given else _marked(start)
    if stated == "utf-8":
        stated = "utf-8-sig"  # which also reads a file that has no mark
    if stated is None and (
        start.count(0) > len(start) / 2
        or len(start.translate(None, _CONTROL_BYTES)) < 0.98 * len(start)
    ):
        raise ValueError(
            "The file is binary, and neither xlsx, Parquet nor gzip; save the table as CSV."
        )
    encoding = stated or "utf-8"
    line, accents_before = _first_undecodable(stream, encoding)
    # Falling back would garble the letters that were good UTF-8.
    if line and not stated and not accents_before:
        encoding = "cp1252"
        line, _ = _first_undecodable(stream, encoding)
    if line:
        raise ValueError(
            f"Line {line} is not valid {encoding.removesuffix('-sig')}; correct it, "
            "save the file as UTF-8, or name its encoding with --encoding."
        )
    return encoding


def _known(name: str) -> str:
    try:
        return codecs.lookup(io.TextIOWrapper(io.BytesIO(), name).encoding).name
    except LookupError:
        raise ValueError(f"There is no encoding {name!r}; try utf-8, cp1252 or utf-16.") from None


def _marked(start: bytes) -> str | None:
    for mark, encoding in _MARKS.items():
        if start.startswith(mark):
            return encoding
    # Without a mark, UTF-16 shows by the zero in every other byte of digits and delimiters.
    even, odd = start[::2].count(0), start[1::2].count(0)
    if max(even, odd) > len(start) / 4 and min(even, odd) < len(start) / 50:
        return "utf-16-le" if odd > even else "utf-16-be"
    return None


def _first_undecodable(stream: IO[bytes], encoding: str) -> tuple[int | None, bool]:
    """Its line, if there is one, and whether anything beyond ASCII came before it."""
    decoder, line, accents = codecs.getincrementaldecoder(encoding)(), 1, False
    stream.seek(0)
    try:
        while block := stream.read(BLOCK):
            text = decoder.decode(block)
            line, accents = line + text.count("\n"), accents or not text.isascii()
        decoder.decode(b"", final=True)
    except UnicodeDecodeError as error:
        before = error.object[: error.start]
        return line + before.count(b"\n"), accents or not before.isascii()
    except UnicodeError:  # UTF-16 was named, and there is no mark to give the byte order
        return line, accents
    finally:
        stream.seek(0)
    return None, accents
