"""How many threads BLAS may use. Whatever the user had set is back in force afterwards.

BLAS's threads wait for one another by spinning. Where another process holds a core, many small
products then take ten times as long as on one thread, and they gain nothing on an idle machine.
"""

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache

from threadpoolctl import ThreadpoolController

# A factorisation of this many columns is long enough to gain from threads.
_LARGE = 500

_lock, _limit = threading.Lock(), ExitStack()
_holders = 0  # Calls may nest, and may come from several threads.


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread. It is also a decorator, as `@one_blas_thread()`."""
    _hold(1)
    try:
        yield
    finally:
        _hold(-1)


@contextmanager
def blas_threads_for(columns: int) -> Iterator[None]:
    """Inside `one_blas_thread`, give a large factorisation the user's threads again."""
    if columns < _LARGE:
        yield
        return
    with _lock:
        _limit.close()
    try:
        yield
    finally:
        with _lock:
            _limit.close()
            if _holders:
                _limit.enter_context(_libraries().limit(limits=1))


def _hold(change: int) -> None:
    global _holders
    with _lock:
        if not _holders:
            _limit.enter_context(_libraries().limit(limits=1))
        _holders += change
        if not _holders:
            _limit.close()


@cache
def _libraries() -> ThreadpoolController:
    import scipy.linalg  # noqa: F401  (SciPy has a BLAS of its own, which must be loaded by now.)

    return ThreadpoolController().select(user_api="blas")
