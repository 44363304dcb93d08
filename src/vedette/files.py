"""Writing files so that a crash or a second writer never leaves half of one."""

import errno
import os
import secrets
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, BinaryIO

from platformdirs import user_cache_path

from vedette.errors import VedetteError

PRIVATE = 0o600  # nearly all that Vedette writes tells who visited what
CONTAINER_START = rb'(?s).{8}\{"__metadata__":\{"vedette"'  # a pattern for what `container.pack` gives
_ACL = "system.posix_acl_access"


def cache_folder() -> Path:
    """Where compiled kernels and downloaded data sets are kept."""
    return user_cache_path("vedette")


@contextmanager
def filling_temporary(stream: IO[bytes], what: str) -> Iterator[None]:
    """A failure to write names the folder. It stays an `OSError`, so as not to pass for damage in the input."""
    try:
        yield
        stream.flush()
    except OSError as error:
        with suppress(OSError):
            stream.close()  # or it would fail again later, in place of this
        cause = f"cannot hold {what} (set TMPDIR): {error.strerror}"
        raise OSError(error.errno, cause, tempfile.gettempdir()) from error


def private_opener(path: str | Path, flags: int) -> int:
    """An `opener` for `open`: a file that it creates is its owner's alone."""
    return os.open(path, flags, PRIVATE)


@contextmanager
def write_atomically(path: str | Path, *, private: bool = True) -> Iterator[BinaryIO]:
    """Open a file that replaces `path` only if the block succeeds.

    A new file is its owner's alone, unless it is not `private`. One that exists keeps its mode, group and ACL.
    """
    path = Path(path)
    if path.exists() and not path.is_file():  # /dev/null or a pipe must be written to, not replaced
        with path.open("wb") as stream:
            yield stream
        return
    target = path.resolve()
    draft = target.with_name(f".{target.name}.{secrets.token_hex(4)}.tmp")
    try:
        descriptor = os.open(draft, os.O_RDWR | os.O_CREAT | os.O_EXCL, PRIVATE if private or path.exists() else 0o666)
    except OSError as error:
        raise VedetteError(f"{path}: cannot be written: {error.strerror}") from error
    try:
        with os.fdopen(descriptor, "wb") as stream:
            yield stream
            stream.flush()
            can_replace = not target.exists() or _copy_access(target, descriptor)
            os.fsync(descriptor)
            if can_replace:
                draft.replace(target)
            else:
                _overwrite(target, descriptor)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG) and not error.filename:
            error.filename = str(path)  # so that the message says which disk
        raise
    finally:
        draft.unlink(missing_ok=True)


def _copy_access(original: Path, draft: int) -> bool:
    """Give the draft the original's owner, group, ACL and mode. False if it takes a group that we are not in."""
    status, acl = original.stat(), _acl_of(original)
    with suppress(OSError):  # only root may; or `sudo vedette label` would lock a sensor out of its model
        os.fchown(draft, status.st_uid, -1)
    try:
        os.fchown(draft, -1, status.st_gid)
    except OSError:
        if acl or status.st_mode >> 3 & 0o7 != status.st_mode & 0o7:  # or else the group makes no difference
            return False
    if acl:
        os.setxattr(draft, _ACL, acl)
    elif _acl_of(draft):  # the folder's default
        os.removexattr(draft, _ACL)
    with suppress(PermissionError):  # FAT has one mode for all its files
        os.fchmod(draft, status.st_mode & 0o777)
    return True


def _acl_of(file: Path | int) -> bytes | None:
    with suppress(OSError, AttributeError):  # it has none, or this is not Linux
        return os.getxattr(file, _ACL)
    return None


def _overwrite(target: Path, draft: int) -> None:
    """Copy a finished draft into the file itself. Its end goes first, so that a full disk costs no old content."""
    size = target.stat().st_size
    with open(draft, "rb", closefd=False) as new:
        try:
            with target.open("ab") as old:
                new.seek(size)
                shutil.copyfileobj(new, old)
        except OSError:
            os.truncate(target, size)
            raise
        with target.open("r+b") as old:
            new.seek(0)
            shutil.copyfileobj(new, old)
            old.truncate()
            os.fsync(old.fileno())


def sync(path: Path) -> None:
    """Wait until a file, or a folder's list of files, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


@contextmanager
def locked(path: str | Path) -> Iterator[None]:
    """Wait for, then hold, the right to read, change and replace `path`."""
    from filelock import lock_descriptor  # here, since most commands lock nothing

    # The lock is on the folder: the file itself is replaced by each write, and a lock file would be litter.
    descriptor = os.open(Path(path).resolve().parent, os.O_RDONLY)
    try:
        lock_descriptor(descriptor)
        yield
    finally:
        os.close(descriptor)
