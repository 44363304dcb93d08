"""Verdicts and notes on incidents, and the removal of rules. Each is posted to the page that it is given on."""

from collections import Counter
from collections.abc import Mapping

from starlette.exceptions import HTTPException
from starlette.responses import Response

from vedette.console.actions import Undoable
from vedette.console.request import PageRequest
from vedette.console.state import ConsoleState
from vedette.console.undo import StaleError
from vedette.errors import VedetteError
from vedette.incidents.rule import Widening
from vedette.sensor.feedback import Decision
from vedette.store import notes
from vedette.store.store import StoredIncident
from vedette.text import counted

MAX_TICKED = 200
_TICK = "tick-"  # and an incident's id; the value is the status that was shown
_OUTCOMES = {
    "new": "{have} no verdict now",
    "true": "{be} marked true",
    "false": "{be} marked false",
    "allowed": "{be} on the allow-list",
}


def on_ticked(request: PageRequest) -> Response:
    """The form of `incident_list.html`."""
    shown = {name.removeprefix(_TICK): status for name, status in request.form.items() if name.startswith(_TICK)}
    if not 0 < len(shown) <= MAX_TICKED:
        raise VedetteError(f"tick 1 to {MAX_TICKED} incidents first: J and K move, X ticks one and A ticks all")
    return request.done(_judge(request.state, shown, request.form.get("status", ""), Widening()))


def covers(request: PageRequest) -> Response:
    """What a verdict on each of some incidents would cover, for the rows that are ticked."""
    store, names = request.state.store, request.typed("of").get("of", "").split()
    incidents = [stored(request.state, name).incident for name in names if store.has(name)]
    rules = {
        one.id: {status: Decision.on(one, status, Widening()).rules(one.id).all for status in ("false", "true")}
        for one in incidents
        if one.sources
    }
    return request.page("covers.html", rules=rules)


def on_incident(request: PageRequest, name: str) -> Response:
    """The forms of an incident's page."""
    form, incident = request.form, stored(request.state, name).incident
    if "rule" in form:
        return on_rule(request)
    if "seen" in form:
        return request.done(_set_note(request.state, incident.id, form.get("note", ""), form["seen"]))
    return request.done(_judge(request.state, {incident.id: form.get("shown")}, form.get("status", ""), widening(form)))


def on_rule(request: PageRequest) -> Response:
    book = request.state.rulebook
    rules = book.find(request.form.get("rule", ""))
    verdict = None if rules[0].entry else book.decision(rules[0].id).feedback
    changes = book.remove(rules)
    message = f"Rule {rules[0].id} is removed; the status of {counted(len(changes), 'incident')} follows"
    return request.done((message, lambda: book.restore(rules, verdict)))


def widening(given: Mapping[str, str]) -> Widening:
    return Widening(*(bool(given.get(f"any_{name}")) for name in Widening._fields))


def stored(state: ConsoleState, name: str) -> StoredIncident:
    try:
        return state.store.get(name)
    except VedetteError as error:
        raise HTTPException(404, str(error)) from error


def _judge(state: ConsoleState, shown: Mapping[str, str | None], status: str, wider: Widening) -> Undoable:
    """`shown` has, by id, the status that the person saw."""
    book, incidents = state.rulebook, {}
    if status == "allowed" and not state.allow_path:
        raise VedetteError("the console has no allow-list; start it with --allow FILE")
    for name, seen in shown.items():
        incident, now, _ = stored(state, name)
        if seen not in (None, now):
            raise StaleError(f"incident {incident.id} has become {now} since this page was shown; look at it again")
        incidents[incident.id] = incident
    before = {name: book.decision(name) for name in incidents}
    changes = book.decide(list(incidents.values()), status, wider)
    after = {name: book.decision(name) for name in incidents}

    def reverse() -> None:
        for name in (name for name, decision in after.items() if book.decision(name) != decision):
            raise VedetteError(f"the decision on incident {name} has been changed since, so this step cannot be undone")
        book.put_back(before)

    if len(incidents) == 1:
        message = f"Incident {min(incidents)} " + _OUTCOMES[status].format(have="has", be="is")
    else:
        message = f"{len(incidents)} incidents " + _OUTCOMES[status].format(have="have", be="are")
    for now, count in Counter(state.store.get(name).status for name in incidents).items():
        if now != status:
            message += f", but another rule makes {'it' if len(incidents) == 1 else f'{count} of them'} {now}"
    if others := len(changes.keys() - incidents.keys()):
        message += f"; the status of {counted(others, 'other incident')} follows"
    return message, reverse


def _set_note(state: ConsoleState, name: str, text: str, seen: str) -> Undoable:
    """`seen` is the `digest` of the note that the person began from."""
    with state.store.writing():
        before = notes.note(state.store, name)
        if seen != notes.digest(before):
            raise VedetteError(f"someone has changed the note meanwhile, to {before!r}; copy yours and reload the page")
        notes.set_note(state.store, name, text)
        after = notes.note(state.store, name)

    def reverse() -> None:
        if notes.note(state.store, name) != after:
            raise VedetteError(f"the note on incident {name} has been changed since, so this step cannot be undone")
        notes.set_note(state.store, name, before)

    return f"The note on incident {name} is {'saved' if after else 'removed'}", reverse
