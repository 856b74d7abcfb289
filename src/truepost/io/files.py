"""Write a file whole or not at all, and leave it as private as it was."""

import errno
import os
import secrets
import stat
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary path, and move it onto `path` only once it has been written in full.

    A symbolic link stays, and the file that it points to is replaced.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    target = replaceable(path)
    temporary = target.with_name(f".{target.name}.{secrets.token_hex(4)}.part")
    try:
        temporary.touch(0o600 if target.exists() else 0o666, exist_ok=False)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        copy_permissions(target, temporary)
        temporary.replace(target)
    except OSError as error:
        raise OSError(error.errno, error.strerror or str(error), str(path)) from error
    finally:
        temporary.unlink(missing_ok=True)


def replaceable(path: Path) -> Path:
    """Give the place that `path` leads to, which must be an ordinary file or nothing yet."""
    target = Path(os.path.realpath(path))
    if os.path.lexists(target) and not target.is_file():
        raise OSError(errno.EEXIST, "Is not an ordinary file, so it is not replaced", str(path))
    return target


def copy_permissions(earlier: Path, later: Path) -> None:
    """Give the `later` file the owner, group and mode of the `earlier` one, if there is one.

    Where the group cannot be kept, another group does not get its rights.
    """
    if not earlier.is_file():
        return
    was, now = earlier.stat(), later.stat()
    mode = stat.S_IMODE(was.st_mode)
    if (was.st_uid, was.st_gid) != (now.st_uid, now.st_gid):
        try:  # Only root may give a file away.
            os.chown(later, was.st_uid if os.geteuid() == 0 else -1, was.st_gid)
        except OSError:
            mode &= ~stat.S_IRWXG
    if mode != stat.S_IMODE(now.st_mode):  # Some file systems have one mode, and refuse chmod.
        later.chmod(mode)
