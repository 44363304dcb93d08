"""Download KDD-99 and NSL-KDD into the user's cache, and find their files again."""

import hashlib
import os
import time
from collections.abc import Callable
from http.client import HTTPException
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote
from urllib.request import urlopen

from vedette.errors import UsageError, VedetteError
from vedette.files import cache_folder, write_atomically
from vedette.text import printable

MIRROR = "VEDETTE_DATASETS_URL"  # names a folder of the files on a server, used in place of the public addresses
READ_TIMEOUT, DOWNLOAD_TIMEOUT = 20, 1800  # seconds

Progress = Callable[[str, int, int], object]  # a file's name, its bytes so far, and its size


class Published(NamedTuple):
    name: str
    size: int
    sha256: str
    urls: tuple[str, ...]  # tried in turn


_UCI = "https://kdd.ics.uci.edu/databases/kddcup99"
_GITHUB = "https://raw.githubusercontent.com"
# The University of New Brunswick gives NSL-KDD no direct address, so these are copies, pinned to a commit.
_NSL_COPIES = (
    f"{_GITHUB}/jmnwong/NSL-KDD-Dataset/9d544d0eb9b87d7e2f43ff65733bdb644631d12f",
    f"{_GITHUB}/Jehuty4949/NSL_KDD/27bbbdf5c5cccf9970b8b6037a0f19dc09c5a0a9",
)
DATASETS = {
    "kdd99": {
        "train": Published(
            "kddcup.data_10_percent.gz",
            2_144_903,
            "8045aca0d84e70e622d1148d7df782496f6333bf6eb979a1b0837c42a9fd9561",
            (f"{_UCI}/kddcup.data_10_percent.gz", "https://ndownloader.figshare.com/files/5976042"),  # scikit-learn's
        ),
        "test": Published(
            "corrected.gz",
            1_409_035,
            "74f0daef49b242badc09f2adbd457dea6a45b4f77177efbd11216d333651044b",
            (
                f"{_UCI}/corrected.gz",
                f"{_GITHUB}/potash/brf-example/0632bcbacebd3a48a1f9669e979cfaceb0fcd5d4/data/corrected.gz",
            ),
        ),
    },
    "nsl-kdd": {
        "train": Published(
            "KDDTrain+.txt",
            19_109_424,
            "1b86d2f957b33082081bba410fe129b475efebcc13c9014c3f447c8271aadf95",
            tuple(f"{copy}/KDDTrain%2B.txt" for copy in _NSL_COPIES),
        ),
        "test": Published(
            "KDDTest+.txt",
            3_441_513,
            "fa46b0935342616aa83b7c2578db355b6a7aaabbc492248172c7a1e8b7ab8f84",
            tuple(f"{copy}/KDDTest%2B.txt" for copy in _NSL_COPIES),
        ),
    },
}


def fetch(name: str, progress: Progress = lambda *_: None) -> Path:
    """Download what the cache lacks of a data set, or holds damaged, and return its folder."""
    files, folder = _files(name).values(), _cached(name)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        wanted = [file for file in files if not _is_intact(folder / file.name, file)]
    except OSError as error:
        raise VedetteError(f"{error.filename}: cannot be used: {error.strerror}") from error
    mirror = os.environ.get(MIRROR, "").rstrip("/")
    for place, file in enumerate(wanted):
        for url in [f"{mirror}/{quote(file.name)}"] if mirror else file.urls:
            try:
                _download(url, file, folder, progress)
                break
            except (OSError, HTTPException, ValueError) as error:
                cause = printable(str(getattr(error, "reason", error)))
        else:
            by_hand = " and ".join(f"{file.name} (from {file.urls[0]})" for file in wanted[place:])
            source = f" from ${MIRROR}" if mirror else ""
            raise VedetteError(f"{file.name} could not be downloaded{source}: {cause}; put {by_hand} in {folder}")
    return folder


def locate(name: str, folder: str | Path | None = None) -> dict[str, Path]:
    """The "train" and "test" files, gzipped or not, in `folder` or its subfolder `name`; by default, in the cache."""
    files, root = _files(name), _cached(name) if folder is None else Path(folder)
    found = {}
    for part, file in files.items():
        plain = file.name.removesuffix(".gz")
        paths = (place / each for place in (root, root / name) for each in (file.name, plain, f"{plain}.gz"))
        if path := next(filter(Path.is_file, paths), None):
            found[part] = path
    if missing := " and ".join(file.name for part, file in files.items() if part not in found):
        remedy = "" if folder is None else " and use its folder"
        raise VedetteError(f"{root}: {missing} not found; run `vedette datasets fetch {name}`{remedy}")
    return found


def _files(name: str) -> dict[str, Published]:
    if name not in DATASETS:
        raise UsageError(f"there is no data set called {name!r}; choose {' or '.join(DATASETS)}")
    return DATASETS[name]


def _cached(name: str) -> Path:
    return cache_folder() / "datasets" / name


def _is_intact(path: Path, file: Published) -> bool:
    if not path.is_file():
        return False
    with path.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest() == file.sha256


def _download(url: str, file: Published, folder: Path, progress: Progress) -> None:
    digest, deadline = hashlib.sha256(), time.monotonic() + DOWNLOAD_TIMEOUT
    with urlopen(url, timeout=READ_TIMEOUT) as response, write_atomically(folder / file.name, private=False) as stream:
        while chunk := response.read1(1 << 16):
            if stream.tell() + len(chunk) > file.size:
                raise ValueError(f"it is longer than the published {file.size:,} bytes")
            if time.monotonic() > deadline:
                raise TimeoutError("the server is too slow")
            stream.write(chunk)
            digest.update(chunk)
            progress(file.name, stream.tell(), file.size)
        if digest.hexdigest() != file.sha256:
            raise ValueError("its SHA-256 checksum is not the published one")
