"""`vedette feedback` and `rules`."""

import json
from collections import Counter
from datetime import UTC, datetime
from enum import StrEnum
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from vedette.cli import display
from vedette.cli.options import Json, Model, State
from vedette.errors import UsageError, VedetteError
from vedette.store.store import Store, default_state
from vedette.text import counted, printable

if TYPE_CHECKING:
    from vedette.incidents.suppression import InForce

Verdict = StrEnum("Verdict", ["true", "false", "allow", "undo"])
AllowFile = Annotated[Path | None, Option(metavar="FILE", help="The allow-list.", show_default="the sensor's")]

_STATUSES = {"true": "true", "false": "false", "allow": "allowed", "undo": "new"}
_OUTCOMES = {
    "true": "is marked true. Reported whatever other verdicts say, and left out of updates",
    "false": "is marked false. No longer reported",
    "allow": "is on the allow-list. No longer reported",
}

commands = Typer()


@commands.command(epilog="Example: vedette feedback office.vedette 3fa21b 9ef979 false")
def feedback(
    model: Model,
    incidents: Annotated[list[str], Argument(metavar="INCIDENT...", help="Their ids, or the start of each.")],
    verdict: Annotated[
        Verdict, Argument(metavar="true|false|allow|undo", case_sensitive=False, help="Was it an attack?")
    ],
    state: State = None,
    allow: AllowFile = None,
    any_device: Annotated[bool, Option("--any-device", help="Match any source device.")] = False,
    any_destination: Annotated[bool, Option("--any-destination", help="Match any destination.")] = False,
    any_port: Annotated[bool, Option("--any-port", help="Match any port.")] = False,
    any_size: Annotated[bool, Option("--any-size", help="Match any size.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what it would cover, and change nothing.")] = False,
) -> None:
    """Mark incidents true or false, or allow them. The rule covers that behaviour, devices and destinations."""
    from vedette.incidents.rule import Widening
    from vedette.incidents.wording import route
    from vedette.sensor.feedback import Decision, Rulebook

    status, widening = _STATUSES[verdict], Widening(any_device, any_destination, any_port, any_size)
    if verdict == "undo" and (any(widening) or dry_run):
        raise UsageError("--dry-run and the --any options go with true, false or allow")
    with Store(state or default_state()) as store:
        book = Rulebook(store, model, allow)
        judged = list({one.id: one for one in (store.get(name).incident for name in incidents)}.values())
        changes = {} if dry_run else book.decide(judged, status, widening)
        for incident in judged:
            own, name = Decision.on(incident, status, widening).rules(incident.id), f"{incident.id} ({route(incident)})"
            if verdict == "undo":
                display.say(f"Incident {name} has no verdict now.")
            else:
                outcome = _OUTCOMES[verdict].replace("is", "would be", 1) if dry_run else _OUTCOMES[verdict]
                display.say(f"Incident {name} {outcome}:")
                for one in own.all:
                    display.say(f"  {one.words()}")
                display.say(f"  This matches {counted(book.count(own), 'stored incident')}.")
            if not dry_run and (now := store.get(incident.id).status) != status:
                display.say(f"But its status is {now}, by these rules, which `vedette rules --remove ID` removes:")
                for one in chain.from_iterable(book.deciding(incident).values()):
                    display.say(f"  {one.id}  {one.words()}")
        display.say("Nothing was changed." if dry_run else _changed(changes))


@commands.command(epilog="Example: vedette rules office.vedette --remove 3fa21b")
def rules(
    model: Model,
    state: State = None,
    allow: AllowFile = None,
    remove: Annotated[list[str] | None, Option(metavar="ID", help="Remove this rule. Repeatable.")] = None,
    as_json: Json = False,
) -> None:
    """List the verdicts and allow entries in force, with their hits, or remove some."""
    from vedette.sensor.feedback import Rulebook
    from vedette.store.statuses import hits

    if allow and not allow.exists():
        raise VedetteError(f"{allow}: there is no such allow-list")
    with Store(state or default_state()) as store:
        book = Rulebook(store, model, allow)
        if remove:
            chosen = {found[0].id: found for found in map(book.find, remove)}
            changes = book.remove([one for found in chosen.values() for one in found])
            for name, found in chosen.items():
                display.say(f"Removed {name}: {'; '.join(one.words() for one in found)}.")
            display.say(_changed(changes))
            return
        by_id, matched, counts = book.rules().by_id, book.matched(), hits(store)
    listed = [_facts(parts, matched[name], *counts.get(name, (0, None))) for name, parts in by_id.items()]
    if as_json:
        display.emit(json.dumps(listed, indent=2))
        return
    for facts in listed:
        last = f", last on {facts['last_hit'][:10]}" if facts["last_hit"] else ""
        use = f"{counted(facts['hits'], 'hit')}{last}; settles {counted(facts['incidents'], 'stored incident')}"
        display.emit(f"{facts['id']}  {facts['status']}{', wide' * facts['wide']}  {use}")
        for words in facts["covers"]:
            display.emit(printable(f"  {words}"))
    display.say(f"{counted(len(listed), 'rule')}." if listed else "No rules.")


def _facts(parts: list["InForce"], incidents: int, hits: int, last: float | None) -> dict:
    return {
        "id": parts[0].id,
        "status": parts[0].status,
        "wide": parts[0].kind != "exact",
        "covers": [one.words() for one in parts],
        "incidents": incidents,
        "hits": hits,
        "last_hit": last and datetime.fromtimestamp(last, UTC).isoformat(timespec="seconds"),
    }


def _changed(changes: dict[str, str]) -> str:
    counts = ", ".join(f"{count:,} to {status}" for status, count in Counter(changes.values()).items())
    return f"Statuses changed: {counts}." if changes else "No status changed."
