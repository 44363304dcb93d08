"""The list of incidents, and its export."""

from itertools import chain
from typing import Any

from starlette.responses import Response, StreamingResponse

from vedette.alerts.formats import FORMATS
from vedette.console import charts
from vedette.console.paging import Paging, integer
from vedette.console.request import PageRequest
from vedette.errors import UsageError
from vedette.incidents.incident import BEHAVIOURS, SEVERITIES
from vedette.sources.times import moment
from vedette.store.filters import STATUSES
from vedette.store.store import Store

_FILTERS = ("host", "device", "destination", "finding", "rule", "severity", "status", "since", "until", "cluster")
_MAX_DEVICES = 20  # in one filter


def listing(request: PageRequest) -> Response:
    store = request.state.store
    values: dict[str, Any] = {"typed": request.typed(*_FILTERS), "statuses": STATUSES, "behaviours": BEHAVIOURS}
    try:
        filters = filters_of(request)
        total, chart = _timeline(store, filters)
        paging = Paging.of(total, request.http.query_params)
    except UsageError as error:
        return request.page("incidents.html", 400, **values, total=0, fault=str(error))
    records = request.state.enriched(
        store.incidents(limit=paging.size, offset=paging.offset, **filters) if total else []
    )
    return request.page(
        "incidents.html", **values, total=total, fault=None, chart=chart, paging=paging, records=records
    )


def export(request: PageRequest) -> Response:
    """Every incident that passes the filters, as `detect --format csv` writes it, and its status."""
    request.state.rulebook.renumber()
    chunks = request.state.store.export(**filters_of(request))
    first = next(chunks, b"")  # now, while a wrong filter can still be refused
    lines = chain([f"{FORMATS['csv'].header},status\n".encode(), first], chunks)
    headers = {"Content-Disposition": 'attachment; filename="incidents.csv"'}
    return StreamingResponse(lines, media_type="text/csv", headers=headers)


def place(request: PageRequest) -> dict[str, Any]:
    """The filters and the page of the list that an incident was opened from, or that this was the overview."""
    return request.typed(*_FILTERS) | {name: request.http.query_params.get(name) for name in ("page", "via")}


def filters_of(request: PageRequest) -> dict[str, Any]:
    parsers = {"since": _seconds, "until": _seconds, "cluster": integer, "device": _devices}
    filters: dict[str, Any] = {name: parsers.get(name, str)(value) for name, value in request.typed(*_FILTERS).items()}
    if filters.get("since") and filters.get("until") and filters["since"] > filters["until"]:
        raise UsageError("From is later than Until")
    return filters


def _devices(text: str) -> list[str]:
    """Names and addresses, with spaces between. A name may hold spaces too."""
    return [text, *text.split()[:_MAX_DEVICES]]


def _seconds(text: str) -> float | None:
    return when.timestamp() if (when := moment(text)) else None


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
