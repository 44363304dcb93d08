"""Public lists, read from the packages that carry them and indexed once into the user's cache."""

import hashlib
import inspect
import json
from collections.abc import Callable
from contextlib import suppress
from importlib.metadata import distribution, version
from pathlib import Path

import numpy as np

from vedette.errors import VedetteError
from vedette.files import cache_folder, write_atomically

Index = dict[str, np.ndarray]


def warning_list_folder() -> Path:
    """Where the MISP warning lists are, one folder each. The package's own loader would parse all 65 MB of them."""
    return Path(str(distribution("pymispwarninglists").locate_file("pymispwarninglists/data/misp-warninglists/lists")))


def warning_list(name: str) -> list[str]:
    """The entries of one MISP warning list."""
    return json.loads((warning_list_folder() / name / "list.json").read_bytes())["list"]


def cached_index(build: Callable[[], Index]) -> Index:
    """What `build` returns, from the cache unless the lists or the module that indexes them have changed."""
    digest = hashlib.sha256(Path(inspect.getfile(build)).read_bytes())
    digest.update(" ".join(map(version, ("publicsuffixlist", "pymispwarninglists"))).encode())
    path = cache_folder() / "lists" / f"{build.__module__}-{digest.hexdigest()[:16]}.npz"
    # The archive's checksums find damage, which NumPy and zipfile report as any of a dozen errors.
    with suppress(Exception), path.open("rb") as stream, np.load(stream) as stored:
        if len(stored.files) == stored["count"] + 1:
            return {name: stored[name] for name in stored.files if name != "count"}
    index = build()
    with suppress(OSError, VedetteError):
        path.parent.mkdir(parents=True, exist_ok=True)
        with write_atomically(path, private=False) as draft:
            np.savez(draft, allow_pickle=False, count=len(index), **index)
    return index
