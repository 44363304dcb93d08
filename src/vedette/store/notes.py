"""What a person has written on an incident. Notes are among the facts, which a store of any version has."""

import hashlib

from vedette.errors import VedetteError
from vedette.store.database import Database

MAX_LENGTH = 1000  # characters
PREFIX = "note on "


def note(store: Database, incident_id: str) -> str:
    return store.get_value(PREFIX + incident_id) or ""


def set_note(store: Database, incident_id: str, text: str) -> None:
    """An empty one removes it."""
    text = "\n".join(line.rstrip() for line in text.strip().splitlines())
    if len(text) > MAX_LENGTH:
        raise VedetteError(f"a note may have {MAX_LENGTH:,} characters, and this one has {len(text):,}")
    with store.writing() as sql:
        sql.execute("DELETE FROM facts WHERE name = ?", [PREFIX + incident_id])
        if text:
            store.set_value(PREFIX + incident_id, text)


def digest(text: str) -> str:
    return hashlib.blake2b(text.encode(), digest_size=8).hexdigest()
