"""What the history says of an incident: its evidence, and who else uses its destinations."""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import polars as pl

from vedette.connections import SECOND, Traffic
from vedette.console.background import Job
from vedette.console.charts import HOUR
from vedette.console.plots import Plot, plot
from vedette.console.state import ConsoleState
from vedette.console.traffic import Coverage, StoredTraffic
from vedette.errors import VedetteError
from vedette.features.home import Home
from vedette.incidents.findings import destinations, sample_of, subjects
from vedette.incidents.incident import Incident
from vedette.reports.evidence import Totals, against_usual, evidence, is_about_bytes, needed
from vedette.store import history_files as layout
from vedette.store.history import History, Query
from vedette.store.history_files import CONNECTIONS, LOOKUPS
from vedette.store.history_profiles import Usage

MAX_READ = 2_000_000  # rows for one incident
LISTED, DESTINATIONS, USERS = 50, 3, 5  # connections; destinations; the other devices that use each
FEW_ROWS, _FEW_FILES = 200_000, 200  # a page waits for so much of the history to be read
_OF_MANY = ("scan", "sweep", "generated-domains")  # no single one of their many destinations matters


class Shown(NamedTuple):
    plots: list[Plot]  # none, if the history does not hold the incident's rows
    totals: Totals | None
    complete: bool  # or else both are of its first rows
    rows: list[dict[str, Any]]  # its latest connections or lookups
    of_lookups: bool  # it has no other connections
    fault: str = ""  # why the history cannot be read


class Use(NamedTuple):
    """Of one destination."""

    usage: Usage
    others: list[str]  # the busiest of its devices, but for the incident's own
    other_count: int


class Context(NamedTuple):
    uses: dict[str, Use]  # of the `main_destinations` that the history has
    usual: Plot | None  # the device's bytes, where they are what stands out
    coverage: Coverage


def begin(state: ConsoleState, incident: Incident, home: Home) -> tuple[Job[Shown], Job[Context]]:
    """Begin to read both."""
    wanted, grown = needed(incident), (incident.start, incident.end, incident.connections)
    own = layout.extent(state.store, wanted.since // HOUR, wanted.until // HOUR)
    whole, traffic = layout.extent(state.store), state.traffic
    return (
        state.background.begin(
            ("evidence", incident.id),
            (grown, own, home),
            partial(_shown, traffic.history, incident, home),
            is_quick=_is_little(*own),
        ),
        state.background.begin(
            ("context", incident.id),
            (grown, whole, traffic.revision()),
            partial(_context, traffic, incident),
            is_quick=_is_little(*whole),
        ),
    )


def main_destinations(incident: Incident) -> list[str]:
    reached = destinations(incident)
    return [] if len(reached) > DESTINATIONS and incident.verdict in _OF_MANY else reached[:DESTINATIONS]


def _is_little(files: int, rows: int) -> bool:
    return files <= _FEW_FILES and rows <= FEW_ROWS


def _shown(history: History, incident: Incident, home: Home) -> Shown:
    wanted, read = needed(incident), 0

    def traffic() -> Iterator[Traffic]:
        nonlocal read
        for kind in [CONNECTIONS] * wanted.connections + [LOOKUPS] * wanted.lookups:
            for end, host in wanted.hosts or [("", "")]:
                for rows in history.search(Query(host or None, None, wanted.port, wanted.since, wanted.until), kind):
                    rows = rows.filter(pl.col(end) == host) if end else rows
                    rows = rows.drop("partial", "row", "score", strict=False)  # an open connection counts too
                    yield Traffic(rows) if kind == CONNECTIONS else Traffic(pl.DataFrame(), rows)
                    if (read := read + len(rows)) > MAX_READ:
                        return

    own = Query(since=wanted.since, until=wanted.until, incident=incident.id)
    try:
        (found,) = evidence([incident], traffic(), home)
        if of_lookups := (rows := history.newest(own, LISTED)).is_empty():
            rows = history.newest(own, LISTED, LOOKUPS)
    except VedetteError as error:  # which must not stand in the way of a verdict
        return Shown([], None, True, [], False, str(error))
    listed = rows.with_columns(pl.col("ts").to_physical() / SECOND).to_dicts()
    plots = [plot(chart) for chart in found.charts]
    return Shown(plots, found.totals, found.complete and read <= MAX_READ, listed, of_lookups and bool(listed))


def _context(traffic: StoredTraffic, incident: Incident) -> Context:
    own, uses, chart = {*incident.sources, *incident.devices, *sample_of(incident)["who"]}, {}, None
    for name in main_destinations(incident):
        if usage := traffic.usage(name):
            others = [device for device in usage.users["device"] if device not in own]
            uses[name] = Use(usage, others[:USERS], len(others))
    devices = {name or address for address, name in subjects(incident).items()}
    if len(devices) == 1 and is_about_bytes(incident) and not incident.is_inbound:
        chart = against_usual(incident, traffic.hourly(*devices))
    return Context(uses, plot(chart) if chart else None, traffic.coverage())
