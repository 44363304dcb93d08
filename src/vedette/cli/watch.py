"""`vedette watch`, `record` and `incidents`."""

import os
import signal
import sys
import threading
import time
from collections.abc import Iterable
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option, Typer

from vedette.cli import display
from vedette.cli.notify import Alerting, sends_alerts
from vedette.cli.options import (
    AlertFormat,
    Allow,
    Columns,
    Format,
    GeoIp,
    HistoryAge,
    HistorySize,
    Keep,
    Learn,
    Model,
    PerDay,
    State,
    Threats,
    TimeZone,
    history_limits,
    when,
)
from vedette.errors import UsageError
from vedette.store.notes import note
from vedette.store.store import KEEP, Store, StoredIncident, default_state
from vedette.text import counted, parse_span, printable, span

if TYPE_CHECKING:
    from vedette.sensor.feed import Feed

Filter = Annotated[str | None, Option("--filter", metavar="EXPRESSION", help="A capture filter, as tcpdump takes.")]

commands = Typer()


@commands.command(epilog="Example: vedette watch office.vedette --follow /opt/zeek/logs/current/conn.log")
@sends_alerts
def watch(
    model: Model,
    alerting: Alerting,
    interface: Annotated[
        list[str] | None, Option("--interface", "-i", metavar="NAME", help="Capture packets here.")
    ] = None,
    follow: Annotated[list[Path] | None, Option(metavar="PATH", help="Follow a log, or a folder of logs.")] = None,
    netflow: Annotated[list[str] | None, Option(metavar="HOST:PORT", help="Collect NetFlow and IPFIX here.")] = None,
    capture_filter: Filter = None,
    timezone: TimeZone = None,
    columns: Columns = None,
    state: State = None,
    keep: Keep = KEEP,
    history_age: HistoryAge = None,
    history_size: HistorySize = None,
    learn: Learn = False,
    allow: Allow = None,
    threats: Threats = None,
    incidents_per_day: PerDay = None,
    geoip: GeoIp = None,
    alert_format: AlertFormat = Format.text,
    output: Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Append alerts here.")] = None,
    metrics: Annotated[
        int | None, Option(metavar="PORT", min=0, max=65535, help="Serve Prometheus metrics on 127.0.0.1.")
    ] = None,
) -> None:
    """Guard a network: report incidents as they begin, until stopped.

    Give any number of --interface, --follow and --netflow. Names from one source are joined to the others' connections.
    """
    check_sources(interface, follow, netflow, capture_filter, timezone, columns)
    stop = _stop_on_signals()

    from vedette.names.owners import Owners
    from vedette.sensor import receivers
    from vedette.sensor.loop import Sensor
    from vedette.sensor.metrics import serving

    display.protect(output, model, allow, *(follow or ()), *(threats or ()), *(geoip or ()))
    owners = Owners(geoip or ())
    others, schedule = alerting.receivers(alert_format, owners), alerting.schedule()
    with Store(state or default_state()) as store, ExitStack() as stack:
        feeds = [_interface(name, capture_filter, store.folder) for name in interface or ()]
        feeds += [_follower(path, timezone, columns) for path in follow or ()]
        feeds += [_collector(address, store.folder) for address in netflow or ()]
        limits = history_limits(history_age, history_size)
        sensor = Sensor(
            model,
            feeds,
            store,
            stop,
            allow,
            keep,
            limits,
            threats=threats or (),
            incidents_per_day=incidents_per_day,
            learn=learn,
        )
        stack.enter_context(store.claimed())
        main = receivers.output(alert_format, output)
        main.owners, main.wanted = owners, alerting.wanted_in_output
        if metrics is not None:
            display.say(f"Metrics are at {stack.enter_context(serving(metrics, lambda: sensor.health))}")
        sensor.run([main, *others], schedule)


@commands.command(epilog="Example: vedette record --interface eth0 --for 24h -o baseline.parquet")
def record(
    interface: Annotated[str, Option("--interface", "-i", metavar="NAME", help="Capture packets here.")],
    duration: Annotated[str, Option("--for", metavar="DURATION", help="Such as 90m, 24h or 7d. Ctrl-C ends it early.")],
    output: Annotated[
        Path, Option("--output", "-o", metavar="FILE", help="Connections as .parquet, .csv or .jsonl; or a .pcap.")
    ],
    capture_filter: Filter = None,
) -> None:
    """Record an interface's traffic, to train on."""
    if not (seconds := parse_span(duration)):
        raise UsageError("--for must be more than 0")
    stop = _stop_on_signals()

    from vedette.account import Account
    from vedette.sensor import recording

    account, began = Account(), time.monotonic()
    with display.working(f"Recording {interface}", lambda: min((time.monotonic() - began) / seconds, 1)):
        recording.record(interface, capture_filter, seconds, output, stop, account)
    for line in account.lines():
        display.say(line)
    display.say(f"Next: vedette train {output} -o network.vedette")


@commands.command(epilog="Example: vedette incidents --since 24h --severity high")
def incidents(
    incident: Annotated[
        str | None, Argument(metavar="[INCIDENT]", help="An id, or the start of one, to show in detail.")
    ] = None,
    state: State = None,
    host: Annotated[str | None, Option(metavar="H", help="Only those of this address, network or name.")] = None,
    severity: Annotated[list[str] | None, Option(metavar="high|medium|low", help="Repeatable.")] = None,
    status: Annotated[list[str] | None, Option(metavar="new|true|false|allowed", help="Repeatable.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="A time in UTC, or how long ago, as 24h.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="The same.")] = None,
    limit: Annotated[int | None, Option(metavar="N", min=1, help="Only the newest N.")] = None,
    alert_format: AlertFormat = Format.text,
    geoip: GeoIp = None,
) -> None:
    """List the stored incidents, newest first, or show one."""
    from vedette.names.owners import Owners
    from vedette.sensor.feedback import Rulebook
    from vedette.store.enrichment import enriched_records

    owners = Owners(geoip or ())
    filters = {"host": host, "severity": severity, "status": status, "since": when(since), "until": when(until)}
    with Store(state or default_state()) as store:
        Rulebook(store).refresh()
        if incident is None:
            total = store.count(**filters)
            _list(enriched_records(store.each(limit, **filters), owners), alert_format)
            if not store.path.exists():
                display.say(f"{store.folder} holds no incidents; `vedette watch` and `detect --state DIR` keep them.")
            elif limit and limit < total:
                display.say(f"{counted(total, 'incident')}, the newest {limit:,} shown.")
            else:
                display.say(f"{counted(total, 'incident')}." if total else "No incidents.")
        elif alert_format == Format.text:
            (stored,) = enriched_records([store.get(incident)], owners)
            display.emit("\n".join(map(printable, _details(stored, note(store, stored.incident.id)))))
        else:
            _list(enriched_records([store.get(incident)], owners), alert_format)


def check_sources(
    interface: object, follow: object, netflow: object, capture_filter: object, timezone: object, columns: object
) -> None:
    """Refuse options that do not go together. `init` asks too."""
    if not (interface or follow or netflow):
        raise UsageError("give --interface, --follow or --netflow")
    if capture_filter and not interface:
        raise UsageError("--filter goes with --interface; for other sources, use --allow")
    if timezone and not follow:
        raise UsageError("--timezone goes with --follow; packets and NetFlow are timed in UTC")
    if columns and not follow:
        raise UsageError("--columns goes with --follow")


def _follower(path: Path, timezone: str | None, columns: str | None) -> "Feed":
    from vedette.deploy.discovery import time_zone
    from vedette.sensor.follow import Follower
    from vedette.sources.formats.base import Options
    from vedette.sources.formats.generic import parse_columns
    from vedette.sources.times import named_zone

    zone, named = timezone and named_zone(timezone).key, parse_columns(columns) if columns else ()
    return Follower(path, Options(zone, columns=named, syslog_zone=zone or time_zone()))


def _interface(name: str, expression: str | None, state: Path) -> "Feed":
    from vedette.sensor.capture import Interface

    return Interface(name, expression, state)


def _collector(address: str, state: Path) -> "Feed":
    from vedette.sensor.netflow import Collector

    return Collector(address, state)


def _stop_on_signals() -> threading.Event:
    """An event that a signal sets. A thread waits for it, since Python's handlers do not run while Polars works."""

    def wait() -> None:
        os.read(reading, 1)
        stop.set()

    stop, (reading, writing) = threading.Event(), os.pipe()
    os.set_blocking(writing, False)
    signal.set_wakeup_fd(writing)
    signal.signal(signal.SIGTERM, lambda *_: None)
    # Away from a terminal, SIGHUP comes from logrotate, and asks for what happens anyway.
    signal.signal(signal.SIGHUP, (lambda *_: None) if sys.stderr.isatty() else signal.SIG_IGN)
    threading.Thread(target=wait, daemon=True).start()
    import polars  # noqa: F401 (it sets a Ctrl-C handler on import, which ours must replace)

    signal.signal(signal.SIGINT, lambda *_: None)
    return stop


def _list(stored: Iterable[StoredIncident], alert_format: Format) -> None:
    from vedette.alerts.formats import FORMATS

    form = FORMATS[alert_format]
    if form.header:
        display.emit(form.header)
    for incident, status, _ in stored:
        line = form.incident(incident)
        display.emit(f"{line}  [{status}]" if alert_format == Format.text and status != "new" else line)


def _details(stored: StoredIncident, written: str) -> list[str]:
    from vedette.alerts import events
    from vedette.incidents import wording
    from vedette.incidents.capture_filter import capture_filter
    from vedette.incidents.incident import SEVERITIES

    incident = stored.incident

    def listed(values: list, count: int = 0) -> list[str]:
        shown = ", ".join(wording.noted(incident, str(value)) for value in values)
        return [f"{shown} {wording.more(len(values), count)}".rstrip()] if values else []

    def example(row: dict) -> str:
        ends = (f"{row[f'{end}_ip']} port {row[f'{end}_port']}" for end in ("src", "dst"))
        sizes = f"{row['src_bytes']:,} bytes out, {row['dst_bytes']:,} back" if "dst_bytes" in row else ""
        took = span(row["duration"]) if "duration" in row else ""
        parts = (events.iso_time(row["ts"])[11:19], " -> ".join(ends), row["proto"], row.get("state"), took, sizes)
        return "  ".join(filter(None, (*parts, row.get("dst_name"))))

    fields = {
        "Incident": [f"{incident.id}, still open" if stored.open else incident.id],
        "Verdict": [f"{incident.verdict}, {SEVERITIES[incident.severity]} severity, score {incident.score:.2f}"],
        "Status": [stored.status],
        "Note": written.splitlines(),
        "When": [f"{wording.when(incident)}, {wording.extent(incident)}"],
        "From": listed(incident.sources, incident.source_count),
        "Devices": listed(incident.devices),
        "To": listed(incident.targets, incident.target_count),
        "Domains": listed(incident.domains, incident.domain_count),
        "Ports": listed(incident.ports, incident.port_count),
        "Why": [str(reason) for reason in incident.reasons],
        "ATT&CK": listed(incident.techniques),
        "Suricata": incident.ids_alerts,
        "Process": incident.processes,
        "Cluster": [str(incident.cluster)],
        "Filter": [capture_filter(incident)],
        "Examples": [example(row) for row in incident.examples],
    }
    return [f"{'' if at else name:<10}{line}" for name, lines in fields.items() for at, line in enumerate(lines)]
