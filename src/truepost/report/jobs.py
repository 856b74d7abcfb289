"""A second process that shares the drawing. It changes how long a report takes, and nothing else.

A job that the helper has not begun when its result is wanted, or has failed at for any reason, is
done by the caller. So an error is raised where it would have been without a helper.

The helper is a new interpreter, never a fork. It ends when its input does, so it cannot outlive
its parent by more than a job. `multiprocessing` would run the caller's script again, and would not
take back a job that it had queued.
"""

import gc
import os
import pickle
import subprocess
import sys
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from functools import partial
from importlib import import_module
from typing import Any

# Most objects here come from imports and never die. Looking through them at Python's usual rate,
# every 700 allocations, takes a fifth of a run.
COLLECT_EVERY = 200_000


@dataclass(frozen=True)
class Job[T]:
    work: Callable[[], T]
    future: Future[T] | None = None

    def result(self) -> T:
        if self.future and not self.future.cancel():
            with suppress(Exception):
                return self.future.result()
        return self.work()


def results[T](jobs: Sequence[Job[T]]) -> list[T]:
    """The helper works from the first job and the caller from the last, until they meet."""
    return [job.result() for job in reversed(jobs)][::-1]


class Jobs:
    """Without a helper, each job is done when its result is wanted."""

    def start[T](self, function: Callable[..., T], *arguments: Any) -> Job[T]:
        return Job(partial(function, *arguments))


ALONE = Jobs()


class _Helper(Jobs):
    def __init__(self) -> None:
        self.process = subprocess.Popen(
            # -P keeps the working folder, which holds the user's files, off the import path.
            [sys.executable, "-P", "-m", __name__],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path))},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            stderr=subprocess.DEVNULL,
        )
        self._courier = ThreadPoolExecutor(1)

    def start[T](self, function: Callable[..., T], *arguments: Any) -> Job[T]:
        work = partial(function, *arguments)
        try:
            message = pickle.dumps(work)
        except (pickle.PicklingError, AttributeError, TypeError):
            return Job(work)
        return Job(work, self._courier.submit(self._exchange, message))

    def stop(self) -> None:
        self.process.kill()
        self._courier.shutdown(cancel_futures=True)
        with suppress(OSError), self.process:  # Closes the pipes, and waits for it.
            pass

    def _exchange(self, message: bytes) -> Any:
        assert self.process.stdin
        assert self.process.stdout
        try:
            self.process.stdin.write(message)
            self.process.stdin.flush()
            return pickle.load(self.process.stdout)
        except Exception:
            self.process.kill()  # The rest of this reply must not pass for the next one.
            raise


@contextmanager
def helped(module: str) -> Iterator[Jobs]:
    """Jobs with a helper that begins by importing `module`, or without one on a single core."""
    helper = None
    if _cores() > 1:
        with suppress(OSError):
            helper = _Helper()
    if helper is None:
        yield ALONE
        return
    try:
        helper.start(_load, module)
        yield helper
    finally:
        helper.stop()


def _cores() -> int:
    if sys.platform == "linux":
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def _load(module: str) -> None:
    import_module(module)


class _WithoutDask:
    """No job needs Dask, but xarray spends seconds importing it to write a file, if it can."""

    def find_spec(self, name: str, *_: Any, **__: Any) -> None:
        if name == "dask":
            raise ModuleNotFoundError("The helper does without Dask.", name=name)


def _serve() -> None:
    """Do jobs until an exception, such as the end of the input."""
    gc.set_threshold(COLLECT_EVERY)
    sys.meta_path.insert(0, _WithoutDask())
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # What a library prints must not pass for a reply.
    while True:
        replies.write(pickle.dumps(pickle.load(sys.stdin.buffer)()))
        replies.flush()


if __name__ == "__main__":
    try:
        _serve()
    finally:
        os._exit(1)  # At once: the parent is waiting to do the job itself, or is gone.
