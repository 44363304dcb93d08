"""The names that a person gave to roles. They are kept in the state folder, where no training touches them.

Training numbers its roles anew, so a name remembers the devices and the description of the role that it was given to,
and goes to whichever role is most like that.
"""

import json
from typing import NamedTuple

from vedette.detectors.roles import Role
from vedette.errors import UsageError, VedetteError
from vedette.store.database import Database

VERSION = 1
MAX_NAMES, MAX_LENGTH = 256, 40
_KEY = "role names"
# Likeness is the Jaccard index of two sets of devices, and this much more for the same description. So a name follows a
# role that has grown or been renumbered, but does not pass from three admins to the desks that they were merged into.
_SAME_DESCRIPTION, _MIN_LIKENESS = 0.4, 1 / 3


class RoleName(NamedTuple):
    name: str
    devices: list[str]
    behaviour: str  # as `Role.behaviour`


def stored(store: Database) -> list[RoleName]:
    saved = json.loads(store.get_value(_KEY) or "null") or {"version": VERSION, "names": []}
    if saved["version"] > VERSION:
        raise VedetteError(f"{store.path}: the names of roles are of version {saved['version']}; upgrade Vedette")
    return [RoleName(**entry) for entry in saved["names"]]


def save(store: Database, names: list[RoleName]) -> None:
    store.set_value(_KEY, json.dumps({"version": VERSION, "names": [entry._asdict() for entry in names]}))


def matched(names: list[RoleName], roles: list[Role]) -> dict[int, RoleName]:
    """By role. The likest pairs come first, and neither a name nor a role is used twice."""
    members = {role.id: set(role.devices) for role in roles}
    everyone = set().union(*members.values())
    pairs = []
    for place, entry in enumerate(names):
        remaining = everyone.intersection(entry.devices)
        for role in roles:
            shared = len(remaining & members[role.id])
            alike = role.behaviour == entry.behaviour and (shared or not remaining)
            likeness = shared / (len(remaining) + role.size - shared) + _SAME_DESCRIPTION * bool(alike)
            pairs += [(-likeness, -place, role.id)] * (likeness >= _MIN_LIKENESS)
    found: dict[int, RoleName] = {}
    for _, place, role_id in sorted(pairs):
        if role_id not in found and names[-place] not in found.values():
            found[role_id] = names[-place]
    return found


def renamed(names: list[RoleName], roles: list[Role], role: Role, typed: str) -> list[RoleName]:
    """With this name for that role, or with none if it is empty. The others now remember their present roles."""
    name, current = " ".join(typed.split()), matched(names, roles)
    if len(name) > MAX_LENGTH or not name.isprintable():
        raise UsageError(f"a role's name may have up to {MAX_LENGTH} printable characters")
    if any(other != role.id and entry.name.casefold() == name.casefold() for other, entry in current.items()):
        raise UsageError(f"another role is already called {name}")
    given = {other: entry.name for other, entry in current.items()} | {role.id: name}
    waiting = [entry for entry in names if entry not in current.values() and entry.name.casefold() != name.casefold()]
    in_use = [RoleName(given[one.id], one.devices, one.behaviour) for one in roles if given.get(one.id)]
    return [*waiting, *in_use][-MAX_NAMES:]
