"""The stored position of a feed: how far it has read, and what it keeps for a restart."""

from pathlib import Path
from typing import Any
from urllib.parse import quote

from vedette import container
from vedette.container import Contents, Parts
from vedette.sensor.logs import CONNECTIONS, fingerprint

VERSION = 2


def spool_folder(state: Path, kind: str, name: str) -> Path:
    """Where a source keeps what it has received since the last checkpoint."""
    return state / f"{kind}-{quote(name, safe='')}"


def pack_position(facts: dict[str, Any], parts: Parts) -> bytes:
    return container.pack("position", VERSION, facts, parts)


def load_position(position: bytes | None) -> Contents | None:
    """The position in today's layout, with the version that it was stored in."""
    if not position:
        return None
    stored = container.unpack("position", VERSION, position, "the store")
    return container.migrate(stored, stored.version, VERSION, {1: _to_version_2})


def _to_version_2(stored: Contents) -> Contents:
    """Version 1 followed only connections, and its marks held a log's text."""
    marks = {
        identity: [offset, line, len(tail) // 2, fingerprint(bytes.fromhex(tail))]
        for identity, (offset, line, tail) in stored.facts["marks"].items()
    }
    facts = stored.facts | {"marks": marks, "headers": [[CONNECTIONS, stored.facts["header"]]]}
    if not stored.parts:
        return stored._replace(facts=facts)
    from vedette.sources.pairing import state_from_1  # which loads Numba

    return stored._replace(facts=facts, parts=container.nested("pairing", state_from_1(stored.parts)))
