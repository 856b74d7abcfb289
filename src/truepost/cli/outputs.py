"""Write a command's files. A folder of results changes all at once, or not at all."""

import shutil
import signal
import threading
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import TYPE_CHECKING

from truepost.cli.terminal import note
from truepost.io.files import copy_permissions, replaceable, replacing

if TYPE_CHECKING:
    import xarray as xr

MODEL, TRACE, REPORT = "model.json", "trace.nc", "report.html"
UNFINISHED = "unfinished"
_LOCK = ".truepost.lock"


@contextmanager
def staged(out: Path, names: Sequence[str] = (MODEL, TRACE, REPORT)) -> Iterator[Path]:
    """Yield a hidden folder in which to write some of `names`, and then move them into `out`.

    They replace all earlier files of those names. After Ctrl-C, `out` is as it was. After an
    error, the files that were finished are kept: in `out`, or in a folder inside it where they
    would replace earlier results.
    """
    # It lies inside `out`, since only a move within one file system is atomic.
    with locked(out), TemporaryDirectory(prefix=".truepost-", dir=out) as hidden:
        _require_no_other_fit(out, names)
        stage = Path(hidden)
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


@contextmanager
def locked(out: Path) -> Iterator[None]:
    """Make the folder, and wait until no other command is writing its fit. It can be nested.

    The system frees the lock of a process that is killed. A new folder that stays empty is removed.
    """
    from filelock import FileLock, Timeout

    if out.exists() and not out.is_dir():
        raise ValueError(f"--out must name a folder, and {out} is a file.")
    created = [folder for folder in (out, *out.parents) if not folder.exists()]
    # Beside the file itself, so that every link to it leads to the same lock.
    file = replaceable(out / MODEL).with_name(_LOCK)
    lock = FileLock(file, is_singleton=True)
    try:
        out.mkdir(parents=True, exist_ok=True)
        try:
            lock.acquire(blocking=False)
        except Timeout:
            note(f"Waiting for another command that is writing to {out}.")
            with interruptible():
                lock.acquire()
        except OSError as error:
            raise OSError(error.errno, error.strerror, str(out)) from error
        try:
            yield
        finally:
            with interruptible(at_once=False):
                # Before the release: filelock tries again if the file that it locked has gone.
                if lock.lock_counter == 1:
                    with suppress(OSError):  # On Windows, the release removes it.
                        file.unlink()
                lock.release()
    finally:
        for folder in created:
            with suppress(OSError):  # It holds results.
                folder.rmdir()


@contextmanager
def interruptible(*, at_once: bool = True) -> Iterator[None]:
    """End as interrupted after Ctrl-C or SIGTERM: `at_once`, or else when the block has ended.

    That holds whatever a library has made of it. An import, for one, can turn it into another
    error. A signal that is being ignored stays so, as in a shell's background job.
    """
    stops: list[BaseException] = []

    def stop(number: int, _: object) -> None:
        stops.append(KeyboardInterrupt() if number == signal.SIGINT else SystemExit(128 + number))
        if at_once:
            raise stops[-1]

    earlier = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            if signal.getsignal(number) not in (signal.SIG_IGN, None):
                earlier[number] = signal.signal(number, stop)
    try:
        yield
    finally:
        for number, handler in earlier.items():
            signal.signal(number, handler)
        if stops:
            raise stops[0]


def write_trace(trace: "xr.DataTree", path: Path) -> None:
    with replacing(path) as temporary:
        trace.to_netcdf(temporary, engine="h5netcdf")


def _require_no_other_fit(out: Path, names: Sequence[str]) -> None:
    """A model.json that is written through a link must not leave an earlier report beside it."""
    model = replaceable(out / MODEL)
    if MODEL in names and model.name == MODEL and model.parent != out.resolve():
        for name in (TRACE, REPORT):
            if model.with_name(name).exists():
                raise ValueError(
                    f"{out / MODEL} is a link into {model.parent}, whose {name} would then belong "
                    "to an earlier fit: give that folder as --out, or remove the link."
                )


def _move_in(stage: Path, out: Path, names: Sequence[str], verb: str) -> None:
    """Move the staged files into `out`, in place of all earlier files of these `names`.

    The first file replaces its forerunner in one step, while no other file is beside it.
    So a crash leaves the earlier fit or the new one, and cannot mix the two.
    """
    out.mkdir(exist_ok=True)
    new = [name for name in names if (stage / name).exists()]
    targets = {name: replaceable(out / name) for name in new}
    for name in new:
        copy_permissions(stage.parent / name, stage / name)
    earlier = [name for name in names if name not in new[:1] and (out / name).is_file()]
    with interruptible(at_once=False):
        with ExitStack() as undo:  # As on Windows, where a file that is open cannot be moved.
            for name in reversed(earlier):
                (out / name).replace(aside := stage / f"earlier-{name}")
                undo.callback(aside.replace, out / name)
            for name in new:
                _put(stage / name, out / name, targets[name])
                undo.pop_all()
        for name in earlier:
            if name not in new:
                note(f"Removed {out / name}, which belonged to an earlier fit.")
        note(f"{verb} {', '.join(str(out / name) for name in new)}")


def _put(file: Path, place: Path, target: Path) -> None:
    """Move `file` to `place`. If that is a link, its `target` may be on another file system."""
    try:
        if target == place.parent.resolve() / place.name:
            file.replace(place)
            return
        with replacing(target) as temporary:
            shutil.copyfile(file, temporary)
        if (link := file.with_name(f"earlier-{file.name}")).is_symlink():
            link.replace(place)
    except OSError as error:
        raise OSError(error.errno, error.strerror, str(place)) from error
