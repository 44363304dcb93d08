"""One incident's page: all that it takes to settle it."""

import math
from datetime import UTC, datetime
from typing import Any, NamedTuple

from starlette.responses import PlainTextResponse, Response

from vedette.console import evidence, incident_pages, verdicts
from vedette.console.charts import DAY
from vedette.console.links import is_network
from vedette.console.request import PageRequest
from vedette.console.state import ConsoleState
from vedette.errors import VedetteError
from vedette.incidents import wording
from vedette.incidents.capture_filter import capture_filter
from vedette.incidents.findings import destinations, sample_of, subjects
from vedette.incidents.incident import LISTED, SEVERITIES, Incident
from vedette.incidents.rule import Widening
from vedette.incidents.suppression import InForce
from vedette.model.data import TrafficModel
from vedette.reports.evidence import needed
from vedette.sensor.feedback import Decision, Preview
from vedette.store import near_misses, notes
from vedette.store.statuses import hits
from vedette.store.store import Store, StoredIncident

MAX_HOSTS = 256  # on the page; a file has them all
OTHERS = 6
_NEAR_DAYS = 7  # before an incident, in which a near miss of its device is worth showing


class Cover(NamedTuple):
    """What a decision on an incident would cover."""

    rules: list[InForce]
    preview: Preview


def detail(request: PageRequest, name: str) -> Response:
    state, store = request.state, request.state.store
    (record,) = state.enriched([verdicts.stored(state, name)])
    incident, model = record.incident, state.view().model
    home = model.home if isinstance(model, TrafficModel) and incident.sources else None
    jobs = evidence.begin(state, incident, home) if home else None  # they are read while the rest is gathered
    following, note = _following(request, incident), notes.note(store, incident.id)
    values = _choices(state, incident, verdicts.widening(request.http.query_params)) | _surroundings(state, incident)
    page = request.page(
        "incident.html",
        **values,
        record=record,
        incident=incident,
        place=incident_pages.place(request),
        following=following and following.id,
        shown=jobs and state.background.answer(jobs[0]),
        context=jobs and state.background.answer(jobs[1]),
        around=_around(incident) if home else None,
        capture_filter=capture_filter(incident),
        hosts=store.hosts(incident.id, MAX_HOSTS + 1),
        max_hosts=MAX_HOSTS,
        note=note,
        seen=notes.digest(note),
        longest=notes.MAX_LENGTH,
    )
    if home and following and following.sources:
        evidence.begin(state, following, home)
    return page


def hosts(request: PageRequest, name: str) -> Response:
    incident = verdicts.stored(request.state, name).incident
    headers = {"Content-Disposition": f'attachment; filename="{incident.id}-hosts.txt"'}
    return PlainTextResponse("".join(f"{host}\n" for host in request.state.store.hosts(incident.id)), headers=headers)


def _following(request: PageRequest, incident: Incident) -> Incident | None:
    """The next without a verdict in the list that this one was opened from, going round."""
    store, filters = request.state.store, incident_pages.filters_of(request) | {"status": "new"}
    until = min((time for time in (incident.start, filters.get("until")) if time is not None), default=None)
    order: list[dict[str, Any]] = [filters | {"until": until}, filters]
    if incident_pages.place(request)["via"]:  # the overview goes by severity first
        levels = sorted(SEVERITIES, key=lambda level: (level - incident.severity - 1) % len(SEVERITIES))
        order = [order[0] | {"severity": incident.severity}, *(filters | {"severity": level} for level in levels)]
    for chosen in order:
        for other, *_ in store.incidents(limit=2, **chosen):
            if other.id != incident.id:
                return other
    return None


def _around(incident: Incident) -> dict[str, str] | None:
    """The search for all traffic between its ends while it lasted. None unless it has one source or one destination."""
    wanted, (whom, *others) = needed(incident), destinations(incident)
    ends = {"host": incident.sources[0]} if incident.source_count == 1 else {}
    if not others:
        ends["domain" if not is_network(whom) else "peer" if ends else "host"] = whom
    times = {"since": math.floor(wanted.since), "until": math.ceil(wanted.until)}
    written = {name: datetime.fromtimestamp(at, UTC).strftime("%Y-%m-%d %H:%M:%S") for name, at in times.items()}
    return ends | written | {"port": str(wanted.port or "")} if ends else None


def _choices(state: ConsoleState, incident: Incident, widening: Widening) -> dict[str, Any]:
    """The rules that settle it now, and those that each verdict would make."""
    book, statuses = state.rulebook, ("false", "true") if incident.sources else ()
    try:
        own, deciding, fault = book.decision(incident.id), book.deciding(incident), None
    except VedetteError as error:  # someone is editing the allow-list
        own, deciding, fault = Decision(), {}, str(error)
    choices = [Decision.on(incident, status, widening).rules(incident.id) for status in statuses]
    covers = (Cover(rules.all, preview) for rules, preview in zip(choices, book.preview(*choices), strict=True))
    return {
        "own": own,
        "deciding": deciding,
        "hits": hits(state.store) if deciding else {},
        "fault": fault,
        "widening": widening,
        "covers": dict(zip(statuses, covers, strict=True)),
        "entries": Decision.on(incident, "allowed", widening).entries if statuses else (),
    }


def _surroundings(state: ConsoleState, incident: Incident) -> dict[str, Any]:
    """What else is known of its devices and its destinations."""
    about = subjects(incident)
    devices = list(dict.fromkeys(name or address for address, name in about.items()))
    parties = sorted({*about, *devices})
    return {
        "devices": devices,
        "parties": parties,
        "others": state.enriched(_others(state.store, incident, parties)) if parties else [],
        "involving": state.store.count(device=parties) if parties else 0,
        "near": near_misses.strongest(state.store, (incident.start or 0) - _NEAR_DAYS * DAY, parties)[:OTHERS],
        "destinations": {name: _known(incident, name) for name in evidence.main_destinations(incident)},
        "destination_count": len(destinations(incident)),
    }


def _others(store: Store, incident: Incident, parties: list[str]) -> list[StoredIncident]:
    """The devices' own, and then those that singled one of them out. A sweep of everyone says nothing of them."""
    involving = store.incidents(limit=2 * OTHERS, device=parties)
    aimed = [one for one in involving if one.incident.target_count <= LISTED and {*parties} & {*one.incident.targets}]
    found = {one.incident.id: one for one in (*store.incidents(limit=OTHERS + 1, subject=parties), *aimed)}
    return [one for name, one in found.items() if name != incident.id][:OTHERS]


def _known(incident: Incident, destination: str) -> str:
    """Its owner, and what public lists say of it."""
    sample = sample_of(incident)
    keys = [domain for domain in incident.domains if f".{domain}".endswith(f".{destination}")][:1]
    keys += [host for whom, host in zip(sample["whom"], sample["dst_ip"], strict=True) if whom == destination][:1]
    return ", ".join(filter(None, (wording.note(incident, key) for key in keys)))
