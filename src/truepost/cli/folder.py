"""Change a folder of results all at once, or not at all."""

import shutil
import signal
import tempfile
import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path

from truepost.cli.terminal import note

MODEL, TRACE, REPORT = "model.json", "trace.nc", "report.html"
UNFINISHED = "unfinished"


@contextmanager
def staged(out: Path, names: Sequence[str] = (MODEL, TRACE, REPORT)) -> Iterator[Path]:
    """Yield a hidden folder in which to write some of `names`, and then move them into `out`.

    They replace all earlier files of those names. After Ctrl-C, `out` is as it was. After an
    error, the files that were finished are kept: in `out`, or in a folder inside it where they
    would replace earlier results.
    """
    if out.exists() and not out.is_dir():
        raise ValueError(f"--out must name a folder, and {out} is a file.")
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    stage = None
    try:
        with _holding_signals():
            stage = _new_stage(out)
        try:
            with interruptible():
                yield stage
        except Exception as error:
            if isinstance(error, OSError) and Path(str(error.filename)).parent == stage:
                error.filename = str(out / Path(error.filename).name)  # as the user knows it
            if any((stage / name).exists() for name in names):
                occupied = any((out / name).exists() for name in names)
                with suppress(OSError):  # The first error is the one to tell.
                    _move_in(stage, out / UNFINISHED if occupied else out, names, "Kept")
            raise
        _move_in(stage, out, names, "Wrote")
    finally:
        with _holding_signals():
            if stage:
                shutil.rmtree(stage, ignore_errors=True)
            for folder in created:
                with suppress(OSError):  # It holds results.
                    folder.rmdir()


@contextmanager
def interruptible() -> Iterator[None]:
    """End as interrupted after Ctrl-C or SIGTERM, whatever a library has made of it.

    An import, for one, can turn it into another error.
    """
    stops: list[BaseException] = []

    def stop(number: int) -> None:
        stops.append(KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number))
        raise stops[-1]

    try:
        with _on_signals(stop):
            yield
    finally:
        if stops:
            raise stops[0]


def _new_stage(out: Path) -> Path:
    """Inside `out`, since only a move within one file system happens at once."""
    out.mkdir(parents=True, exist_ok=True)
    try:
        return Path(tempfile.mkdtemp(prefix=".truepost-", dir=out))
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(out)) from error


def _move_in(stage: Path, out: Path, names: Sequence[str], verb: str) -> None:
    """The earlier files go before the new ones come, so that no crash can mix two fits."""
    out.mkdir(exist_ok=True)
    new = [name for name in names if (stage / name).exists()]
    earlier = [name for name in names if (out / name).is_file()]
    moves = [(out / name, stage / f"earlier-{name}") for name in reversed(earlier)]
    moves += [(stage / name, out / name) for name in new]
    with _holding_signals():
        for done, (source, target) in enumerate(moves):
            try:
                source.replace(target)
            except OSError as error:  # As on Windows, where a file that is open cannot be moved.
                for back, moved in reversed(moves[:done]):
                    moved.replace(back)
                at_fault = target if target.parent == out else source
                raise OSError(error.errno, error.strerror, str(at_fault)) from error
        for name in earlier:
            if name not in new:
                note(f"Removed {out / name}, which belonged to an earlier fit.")
        note(f"{verb} {', '.join(str(out / name) for name in new)}")


@contextmanager
def _holding_signals() -> Iterator[None]:
    held: list[int] = []
    try:
        with _on_signals(held.append):
            yield
    finally:
        if held:
            signal.raise_signal(held[0])


@contextmanager
def _on_signals(handle: Callable[[int], None]) -> Iterator[None]:
    """A signal that is being ignored stays so, and only the main thread ever gets one."""
    earlier = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                earlier[number] = signal.signal(number, lambda sent, _: handle(sent))
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
