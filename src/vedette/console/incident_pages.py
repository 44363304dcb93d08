"""The list of incidents, its export, and one incident."""

import math
from itertools import chain
from typing import Any, NamedTuple

from starlette.responses import Response, StreamingResponse

from vedette.alerts.formats import FORMATS
from vedette.console import charts, verdicts
from vedette.console.request import PageRequest
from vedette.errors import UsageError, VedetteError
from vedette.incidents.capture_filter import capture_filter
from vedette.incidents.incident import SEVERITIES, Incident
from vedette.incidents.rule import Widening
from vedette.incidents.suppression import InForce
from vedette.sensor.feedback import Decision, Preview, Rulebook
from vedette.sources.times import moment
from vedette.store.filters import STATUSES
from vedette.store.statuses import hits
from vedette.store.store import Store

PAGE = 50
_FILTERS = ("host", "severity", "status", "since", "until", "cluster")


class Cover(NamedTuple):
    """What a decision on an incident would cover."""

    rules: list[InForce]
    preview: Preview


def listing(request: PageRequest) -> Response:
    store, typed = request.state.store, _query_filters(request)
    values: dict[str, Any] = {"typed": typed, "statuses": STATUSES, "total": 0, "fault": None}
    try:
        filters, page = _filters(typed), max(_integer(request.http.query_params.get("page") or "1"), 1)
        values["total"], values["chart"] = _timeline(store, filters)
    except UsageError as error:
        return request.page("incidents.html", 400, **values | {"fault": str(error)})
    pages = max(math.ceil(values["total"] / PAGE), 1)
    page = min(page, pages)
    records = store.incidents(limit=PAGE, offset=(page - 1) * PAGE, **filters) if values["total"] else []
    return request.page("incidents.html", **values, records=request.state.enriched(records), page=page, pages=pages)


def export(request: PageRequest) -> Response:
    """Every incident that passes the filters, as `detect --format csv` writes it, and its status."""
    request.state.rulebook.renumber()
    chunks = request.state.store.export(**_filters(_query_filters(request)))
    first = next(chunks, b"")  # now, while a wrong filter can still be refused
    lines = chain([f"{FORMATS['csv'].header},status\n".encode(), first], chunks)
    headers = {"Content-Disposition": 'attachment; filename="incidents.csv"'}
    return StreamingResponse(lines, media_type="text/csv", headers=headers)


def detail(request: PageRequest, name: str) -> Response:
    (record,), book = request.state.enriched([verdicts.stored(request.state, name)]), request.state.rulebook
    incident, store, widening = record.incident, request.state.store, verdicts.widening(request.http.query_params)
    covers = {status: _cover(book, incident, status, widening) for status in ("true", "false") if incident.sources}
    deciding: dict[str, list[InForce]] = {}
    try:
        for one in book.deciding(incident):
            deciding.setdefault(one.id, []).append(one)
        own, fault = book.decision(incident.id), None
    except VedetteError as error:  # someone is editing the allow-list
        own, fault = Decision(), str(error)
    filters: dict[str, Any] = _filters(_query_filters(request)) | {"status": "new"}
    until = min((time for time in (incident.start, filters.get("until")) if time is not None), default=None)
    earlier: dict[str, Any] = filters | {"until": until}
    waiting = store.incidents(limit=2, **earlier) + store.incidents(limit=2, **filters)
    return request.page(
        "incident.html",
        record=record,
        place=_place(request),
        incident=incident,
        capture_filter=capture_filter(incident),
        covers=covers,
        widening=widening,
        entries=Decision.on(incident, "allowed", widening).entries if covers else (),
        deciding=deciding,
        hits=hits(store),
        own=own,
        fault=fault,
        following=next((one.incident.id for one in waiting if one.incident.id != incident.id), None),
    )


def _cover(book: Rulebook, incident: Incident, status: str, widening: Widening) -> Cover:
    rules = Decision.on(incident, status, widening).rules(incident.id)
    return Cover(rules.all, *book.preview(rules))


def _query_filters(request: PageRequest) -> dict[str, str]:
    return {name: value for name in _FILTERS if (value := request.http.query_params.get(name, "").strip())}


def _place(request: PageRequest) -> dict[str, Any]:
    """The filters and the page of the list that an incident was opened from."""
    return _query_filters(request) | {"page": request.http.query_params.get("page")}


def _filters(typed: dict[str, str]) -> dict[str, Any]:
    parsers = {"since": _seconds, "until": _seconds, "cluster": _integer}
    filters: dict[str, Any] = {name: parsers.get(name, str)(value) for name, value in typed.items()}
    if filters.get("since") and filters.get("until") and filters["since"] > filters["until"]:
        raise UsageError("From is later than Until")
    return filters


def _seconds(text: str) -> float | None:
    return when.timestamp() if (when := moment(text)) else None


def _integer(text: str) -> int:
    if not text.isdecimal() or len(text) > 9:
        raise UsageError(f"{text!r} is not a whole number of up to nine digits")
    return int(text)


def _timeline(store: Store, filters: dict[str, Any]) -> tuple[int, charts.Chart | None]:
    """How many incidents pass, and their chart. Its time span is the same whatever the other filters are."""
    window: dict[str, Any] = {name: filters.get(name) for name in ("since", "until")}
    ends = store.incidents(limit=1, **window) + store.incidents(limit=1, offset=store.count(**window) - 1, **window)
    starts = [record.incident.start for record in ends if record.incident.start is not None]
    if not starts:
        return store.count(**filters), None
    first, last = max(min(starts), window["since"] or 0), max(*starts, window["since"] or 0)
    step = charts.step_for(last - first)
    first, last = first // step * step, last // step * step
    bars: dict[float, dict[str, float]] = {start: dict.fromkeys(SEVERITIES.values(), 0) for start in (first, last)}
    for bucket in store.timeline(step, **filters):  # those that began before the window count in its first bar
        bar = bars.setdefault(min(max(bucket.start, first), last), dict.fromkeys(SEVERITIES.values(), 0))
        for level, count in bucket.counts.items():
            bar[SEVERITIES[level]] += count
    return int(sum(sum(bar.values()) for bar in bars.values())), charts.chart(bars, step)
