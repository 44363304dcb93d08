"""One incident's page: all that it takes to settle it."""

from typing import Any, NamedTuple

from starlette.responses import PlainTextResponse, Response

from vedette.console import incident_pages, verdicts
from vedette.console.charts import DAY
from vedette.console.plots import Plot, plot
from vedette.console.request import PageRequest
from vedette.console.state import ConsoleState
from vedette.errors import VedetteError
from vedette.incidents import wording
from vedette.incidents.capture_filter import capture_filter
from vedette.incidents.findings import destinations, sample_of
from vedette.incidents.incident import Incident
from vedette.incidents.rule import Widening
from vedette.incidents.suppression import InForce
from vedette.model.data import TrafficModel
from vedette.reports.evidence import against_usual, is_about_bytes
from vedette.sensor.feedback import Decision, Preview, Rulebook
from vedette.store import near_misses, notes
from vedette.store.derived import MAX_SUBJECTS
from vedette.store.history_profiles import Usage
from vedette.store.statuses import hits
from vedette.store.store import Store, StoredIncident

MAX_HOSTS = 256  # on the page; a file has them all
DESTINATIONS, USERS, OTHERS = 3, 5, 6
_NEAR_DAYS = 7  # before an incident, in which a near miss of its device is worth showing


class Cover(NamedTuple):
    """What a decision on an incident would cover."""

    rules: list[InForce]
    preview: Preview


class Destination(NamedTuple):
    name: str  # a registered domain or an address
    known: str  # its owner, and what lists say of it
    usage: Usage | None
    users: list[str]  # the busiest of the devices that use it, but for the incident's own
    user_count: int


def detail(request: PageRequest, name: str) -> Response:
    state, store = request.state, request.state.store
    (record,) = state.enriched([verdicts.stored(state, name)])
    incident, model = record.incident, state.view().model
    widening, following = verdicts.widening(request.http.query_params), _following(request, incident)
    values: dict[str, Any] = {"shown": None, "reading": False, "usual": None, "destinations": [], "parties": []}
    if isinstance(model, TrafficModel) and incident.sources:
        state.evidence.prepare(incident, model.home)
        values |= _surroundings(request, incident)
    try:
        own, deciding, fault = state.rulebook.decision(incident.id), state.rulebook.deciding(incident), None
    except VedetteError as error:  # someone is editing the allow-list
        own, deciding, fault = Decision(), {}, str(error)
    covers = _covers(state.rulebook, incident, widening) if incident.sources else {}
    if isinstance(model, TrafficModel) and incident.sources:
        values["shown"] = state.evidence.shown(incident, model.home)
        values["reading"] = not values["shown"]
    note = notes.note(store, incident.id)
    page = request.page(
        "incident.html",
        **values,
        record=record,
        incident=incident,
        place=incident_pages.place(request),
        capture_filter=capture_filter(incident),
        covers=covers,
        widening=widening,
        entries=Decision.on(incident, "allowed", widening).entries if covers else (),
        deciding=deciding,
        hits=hits(store),
        own=own,
        fault=fault,
        note=note,
        seen=notes.digest(note),
        longest=notes.MAX_LENGTH,
        hosts=store.hosts(incident.id, MAX_HOSTS + 1),
        max_hosts=MAX_HOSTS,
        coverage=None if values["reading"] or (values["shown"] and values["shown"].plots) else state.traffic.coverage(),
        following=following and following.id,
    )
    if isinstance(model, TrafficModel) and following and following.sources:
        state.evidence.prepare(following, model.home)
    return page


def hosts(request: PageRequest, name: str) -> Response:
    incident = verdicts.stored(request.state, name).incident
    headers = {"Content-Disposition": f'attachment; filename="{incident.id}-hosts.txt"'}
    return PlainTextResponse("".join(f"{host}\n" for host in request.state.store.hosts(incident.id)), headers=headers)


def _following(request: PageRequest, incident: Incident) -> Incident | None:
    """The next without a verdict in the list that this one was opened from, going round."""
    store, filters = request.state.store, incident_pages.filters_of(request) | {"status": "new"}
    until = min((time for time in (incident.start, filters.get("until")) if time is not None), default=None)
    for chosen in (filters | {"until": until}, filters):
        for other, *_ in store.incidents(limit=2, **chosen):
            if other.id != incident.id:
                return other
    return None


def _covers(book: Rulebook, incident: Incident, widening: Widening) -> dict[str, Cover]:
    choices = {status: Decision.on(incident, status, widening).rules(incident.id) for status in ("false", "true")}
    previews = book.preview(*choices.values())
    return {status: Cover(rules.all, one) for (status, rules), one in zip(choices.items(), previews, strict=True)}


def _surroundings(request: PageRequest, incident: Incident) -> dict[str, Any]:
    """What else is known of its devices and its destinations."""
    state, sample = request.state, sample_of(incident)
    addresses, count = incident.inside
    is_source = not incident.is_inbound
    names = dict(zip(sample["src_ip"], sample["who"], strict=True)) if is_source else {}
    devices = list(dict.fromkeys(names.get(address, address) for address in addresses))
    parties = sorted({*addresses, *devices}) if count <= MAX_SUBJECTS else []
    others = [one for one in _others(state.store, parties) if one.incident.id != incident.id][:OTHERS]
    since = (incident.start or 0) - _NEAR_DAYS * DAY
    reached = destinations(incident)
    wide = len(reached) > MAX_SUBJECTS and incident.verdict in ("scan", "sweep", "generated-domains")
    return {
        "parties": parties,
        "devices": devices,
        "others": state.enriched(others),
        "other_count": state.store.count(device=parties) - 1 if parties else 0,
        "near": near_misses.strongest(state.store, since, parties)[:OTHERS],
        "destinations": [] if wide else [_destination(state, incident, name) for name in reached[:DESTINATIONS]],
        "destination_count": len(reached),
        "usual": _usual(state, incident, devices[0]) if is_source and count == 1 else None,
    }


def _others(store: Store, parties: list[str]) -> list[StoredIncident]:
    return store.incidents(limit=OTHERS + 1, device=parties) if parties else []


def _destination(state: ConsoleState, incident: Incident, name: str) -> Destination:
    sample, usage = sample_of(incident), state.traffic.usage(name)
    own = {*incident.sources, *incident.devices, *sample["who"]}
    users = [device for device in (usage.users["device"] if usage else ()) if device not in own]
    keys = [domain for domain in incident.domains if f".{domain}".endswith(f".{name}")][:1]
    keys += [address for whom, address in zip(sample["whom"], sample["dst_ip"], strict=True) if whom == name][:1]
    known = ", ".join(filter(None, (wording.note(incident, key) for key in keys)))
    return Destination(name, known, usage, users[:USERS], len(users))


def _usual(state: ConsoleState, incident: Incident, device: str) -> Plot | None:
    chart = against_usual(incident, state.traffic.hourly(device)) if is_about_bytes(incident) else None
    return plot(chart) if chart else None
