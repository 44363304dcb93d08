"""Search over the history, its export, and the box that takes whatever is pasted."""

import re
from contextlib import suppress
from itertools import chain
from typing import Any

import polars as pl
from starlette.responses import Response, StreamingResponse

from vedette.connections import SECOND
from vedette.console.guard import MAX_URL_BYTES
from vedette.console.links import Links, home_networks
from vedette.console.pasted import destination_of, understand
from vedette.console.request import PageRequest
from vedette.errors import UsageError, VedetteError
from vedette.export import csv_text, history_rows
from vedette.sources.times import moment_or_ago
from vedette.store.history import Cursor, Query, of_incident
from vedette.store.history_files import CONNECTIONS, LOOKUPS, NAME_OF
from vedette.text import counted

PAGE = 100
_FIELDS = ("host", "peer", "domain", "port", "since", "until", "incident", "kind")
_MAX_PORT = 65535


def search(request: PageRequest) -> Response:
    traffic, typed = request.state.traffic, request.typed(*_FIELDS)
    values: dict[str, Any] = {"typed": typed, "coverage": traffic.coverage(), "kind": _kind(typed), "fault": None}
    try:
        query, before = _query(request, typed), _cursor(request)
        page = traffic.newest(query, PAGE, values["kind"], before=before)
        may_be_lookups = query.incident and "kind" not in typed and not (before or len(page.rows) or page.older)
        if may_be_lookups and len((asked := traffic.newest(query, PAGE, LOOKUPS)).rows):  # as a DNS tunnel's are
            page, values["kind"], typed["kind"] = asked, LOOKUPS, LOOKUPS
    except VedetteError as error:
        return request.page("search.html", 400, **values | {"fault": str(error)})
    rows = page.rows.with_columns(pl.col("ts").to_physical() / SECOND)
    return request.page(
        "search.html",
        **values,
        rows=rows.to_dicts(),
        older=page.older and "{}_{}".format(*page.older),
        stopped_at=page.older.ts / SECOND if page.older and len(rows) < PAGE else None,
        is_first=before is None,
        has_names=NAME_OF[values["kind"]] in rows,
        has_rows=traffic.history.holds(values["kind"]),
        page_size=PAGE,
    )


def export(request: PageRequest) -> Response:
    """What `vedette search --format csv` prints."""
    history, typed = request.state.traffic.history, request.typed(*_FIELDS)
    kind = _kind(typed)
    texts = csv_text(history_rows(history.search(_query(request, typed), kind), history.empty(kind)))
    first = next(texts)  # now, while a wrong filter can still be refused
    headers = {"Content-Disposition": f'attachment; filename="{kind}.csv"'}
    return StreamingResponse(chain([first], texts), media_type="text/csv", headers=headers)


def find(request: PageRequest) -> Response:
    """Go to the page that best answers what was pasted."""
    state, text = request.state, request.form.get("text", "")
    for word in re.findall(r"\b[0-9a-f]{6,}\b", text.lower())[:20]:
        with suppress(VedetteError):
            incident = state.store.get(word).incident
            if word in (incident.id, text.strip().lower()):
                return request.redirect(f"/incidents/{incident.id}")
    model = state.view().model
    devices = state.traffic.read(lambda profiles: state.inventory.names(model, profiles))
    found = understand(text, devices.__contains__)
    path, query = destination_of(found, Links(request.link, home_networks(model)), devices)
    if len(request.link(path, **query)) > MAX_URL_BYTES - 100:
        count = counted(len(found.addresses + found.devices + found.domains), "name")
        raise UsageError(f"{count} are too many to look up at once; paste fewer, or give a file to `hunt --threats`")
    return request.redirect(path, **query)


def indicators(request: PageRequest) -> Response:
    """Which of some addresses, networks, devices and domains the history knows."""
    state, names = request.state, request.typed("names").get("names", "").split()
    coverage = state.traffic.coverage()
    found = state.traffic.read(lambda profiles: profiles.sightings(names))
    found.sort(key=lambda one: (-one.totals.connections, -one.lookups))
    return request.page("indicators.html", found=found, coverage=coverage)


def _kind(typed: dict[str, str]) -> str:
    return LOOKUPS if typed.get("kind") == LOOKUPS else CONNECTIONS


def _query(request: PageRequest, typed: dict[str, str]) -> Query:
    port, since, until = typed.get("port"), moment_or_ago(typed.get("since")), moment_or_ago(typed.get("until"))
    if port and not (re.fullmatch("[0-9]{1,5}", port) and int(port) <= _MAX_PORT):
        raise UsageError(f"{port!r} is not a port, which is a number from 0 to {_MAX_PORT:,}")
    if since is not None and until is not None and since >= until:
        raise UsageError("From must be earlier than Until")
    query = Query(typed.get("host"), typed.get("domain"), int(port) if port else None, since, until, typed.get("peer"))
    return of_incident(query, request.state.store.get(typed["incident"]).incident) if "incident" in typed else query


def _cursor(request: PageRequest) -> Cursor | None:
    if not (text := request.typed("page").get("page")):
        return None
    if not (match := re.fullmatch(r"(-?[0-9]{1,18})_(-?[0-9]{1,18})", text)):
        raise UsageError(f"{text!r} is not a page of this search")
    return Cursor(int(match[1]), int(match[2]))
