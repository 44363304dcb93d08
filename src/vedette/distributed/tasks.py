"""What a worker does: read on in a file, or in a set of captures, and return the next chunk of its frames."""

import hashlib
import pickle
from copy import deepcopy
from itertools import islice
from threading import Timer
from typing import NamedTuple

import polars as pl

from vedette.account import Account
from vedette.allocators import reuse_memory
from vedette.errors import VedetteError
from vedette.sources.packing import Packed, pack
from vedette.sources.readers import Frames, Reading
from vedette.sources.streams import File
from vedette.version import __version__

RELEASE = f"Vedette {__version__} with Polars {pl.__version__}"
IDLE_SECONDS = 600  # after which a worker closes a file that nobody has asked more of
_FINGERPRINT_BYTES = 4096

_paused: dict[tuple[str, int], tuple[Frames, Account, Timer]] = {}  # by a request's key and start


class Request(NamedTuple):
    key: str  # the same for all chunks of one reading
    reading: Reading
    fingerprints: list[bytes | None]  # of its files
    others: int  # files that are open at the same time
    max_bytes: int  # a chunk ends with the batch that reaches this
    start: int = 0  # batches that earlier chunks held


class Chunk(NamedTuple):
    batches: list[list[Packed]]
    account: Account  # from the reading's beginning
    is_last: bool
    failure: VedetteError | None = None  # it comes after the batches


def read_chunk(release: str, pickled: bytes) -> Chunk:
    """Any worker can answer any request. One that did not read the chunk before it reads from the beginning."""
    if release != RELEASE:
        raise VedetteError(f"a worker runs {RELEASE}, not {release}; install the same on every machine")
    reuse_memory()
    request: Request = pickle.loads(pickled)
    frames, account = _resume(request)
    batches, size = [], 0
    try:
        for batch in frames:
            batches.append(list(map(pack, batch)))
            if (size := size + sum(frame.size for frame in batches[-1])) >= request.max_bytes:
                _pause((request.key, request.start + len(batches)), frames, account)
                return Chunk(batches, deepcopy(account), is_last=False)
    except VedetteError as error:
        return Chunk(batches, account, is_last=True, failure=error)
    except OSError as error:
        raise VedetteError(f"a worker failed: {error}") from error
    return Chunk(batches, account, is_last=True)


def fingerprint(file: File) -> bytes | None:
    """Tells a file from another of its name, but not from itself grown longer. None if it cannot be read."""
    assert file.size is not None
    try:
        with file.path.open("rb") as stream:
            stream.seek(max(file.size - _FINGERPRINT_BYTES, 0))
            return hashlib.blake2b(stream.read(file.size - stream.tell()), digest_size=8).digest()
    except OSError:
        return None


def _resume(request: Request) -> tuple[Frames, Account]:
    if paused := _paused.pop((request.key, request.start), None):
        frames, account, timer = paused
        timer.cancel()
        return frames, account
    for file, expected in zip(request.reading.files, request.fingerprints, strict=True):
        if (seen := fingerprint(file)) != expected:
            raise VedetteError(
                f"a worker {'sees another file at' if seen else 'cannot read'} {file.path}; "
                "every machine needs the input at the same path"
            )
    account = Account()
    return islice(request.reading.read(account, request.others), request.start, None), account


def _pause(place: tuple[str, int], frames: Frames, account: Account) -> None:
    timer = Timer(IDLE_SECONDS, _paused.pop, (place, None))
    timer.daemon = True
    _paused[place] = frames, account, timer
    timer.start()
