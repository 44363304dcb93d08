"""Telling, without reading a file, whether it has changed."""

from pathlib import Path


def stamp(path: Path) -> str:
    """Text that changes when a file does, but not when it is renamed. Empty if there is no such file."""
    try:
        status = path.stat()
    except OSError:
        return ""
    return f"{status.st_ino} {status.st_size} {status.st_mtime_ns}"


def is_replaced(path: Path, earlier: str) -> bool:
    """Whether the name has passed to another file, or to none, since `earlier` was its stamp."""
    return stamp(path).partition(" ")[0] != earlier.partition(" ")[0]


def modified_in(stamped: str) -> int:
    return int(stamped.split()[2])


def size_in(stamped: str) -> int | None:
    return int(stamped.split()[1]) if stamped else None
