"""`vedette hunt`."""

import json
from contextlib import ExitStack
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Option, Typer

from vedette.cli import display
from vedette.cli.options import Allow, Cluster, GeoIp, Json, Threats, on_cluster, reads_input
from vedette.errors import UsageError
from vedette.text import printable

if TYPE_CHECKING:
    from vedette.detector.hunting import Finding, Hunt
    from vedette.sources.reading import Input

_NEAR_MISSES = 5  # shown as text

commands = Typer()


@commands.command(epilog="Example: vedette hunt suspicious.pcap --report findings.html")
@reads_input
def hunt(
    source: "Input",
    model: Annotated[
        Path | None, Option("--model", metavar="MODEL", help="Compare with the baseline in this model.")
    ] = None,
    as_json: Json = False,
    report: Annotated[
        Path | None, Option(metavar="FILE.html", help="Also write a page with charts of the evidence.")
    ] = None,
    home: Annotated[list[str] | None, Option(metavar="CIDR", help="An internal network. Repeatable.")] = None,
    allow: Allow = None,
    threats: Threats = None,
    geoip: GeoIp = None,
    cluster: Cluster = None,
) -> None:
    """Rank what is suspicious in a capture or a day of logs. It needs no model."""
    from dataclasses import replace

    from vedette.detector.facade import Detector
    from vedette.detector.hunting import hunted
    from vedette.features.home import Home
    from vedette.incidents.allow import AllowList
    from vedette.incidents.enrichment import enriched
    from vedette.names.owners import Owners
    from vedette.names.threats import ThreatList

    if model and home:
        raise UsageError("a model knows which addresses are inside; give --model or --home, not both")
    display.protect(report, model, allow, *(threats or ()), *(geoip or ()), *source.paths)
    listed = ThreatList.load(threats) if threats else None
    baseline, allowed = Detector.load(model) if model else None, AllowList.load(allow) if allow else None
    owners, inside = Owners(geoip or ()), Home.of(home) if home else None
    with ExitStack() as stack:
        with on_cluster(cluster, source), display.reading(source):
            result = stack.enter_context(hunted(source, baseline, home=inside, allow=allowed, threats=listed))
        incidents = enriched([finding.incident for finding in result.findings], owners)
        findings = [replace(finding, incident=one) for finding, one in zip(result.findings, incidents, strict=True)]
        result = replace(result, findings=findings)
        try:  # the page is written even if `head` has ended the output
            if as_json or findings:
                display.emit(json.dumps(list(map(_as_json, findings)), indent=2) if as_json else _as_text(result))
        finally:
            display.say(result.tally())
            if report:
                from vedette.reports.hunt import hunt_page

                with display.working("Drawing"):
                    hunt_page(result, Path(source.name).name or source.name, source.account.lines()).save(report)
                display.say(f"Wrote {report}.")
    if result.failure:
        raise result.failure


def _as_json(finding: "Finding") -> dict[str, Any]:
    from vedette.alerts.events import iso_time

    incident = finding.incident
    fields = ("score", "sources", "targets", "domains", "reason", "ports", "connections", "devices", "techniques", "id")
    times = {name: iso_time(getattr(incident, name)) + "Z" for name in ("start", "end")}
    first = {"host": finding.host, "verdict": incident.verdict, "severity": finding.severity}
    return first | {name: getattr(incident, name) for name in (*fields, "processes")} | times


def _as_text(result: "Hunt") -> str:
    """The findings by device, then the nearest misses, a line each."""
    from vedette.detector.hunting import INFO

    found, near = [finding for finding in result.findings if finding.severity != INFO], result.distinct()[1]
    more = f" ({_NEAR_MISSES} of {len(near):,}; --json lists all)" * (len(near) > _NEAR_MISSES)
    misses = [f"  info    {one.shown_score}  {one.host}  {one.incident.reason}" for one in near[:_NEAR_MISSES]]
    parts = _by_device(found), "\n".join(map(printable, [f"Near misses{more}", *misses])) * bool(near)
    return "\n\n".join(filter(None, parts))


def _by_device(findings: list["Finding"]) -> str:
    from vedette.incidents import wording

    devices: dict[str, list[str]] = {}
    for finding in findings:
        incident = finding.incident
        names = [row.get("src_name") for row in incident.examples if row.get("src_ip") == finding.host]
        names += incident.devices if incident.sources == [finding.host] else []
        name = next((f" ({name})" for name in names if name), "")
        lines = devices.setdefault(finding.host, [finding.host + name])
        parts = (f"{finding.severity:6}", finding.shown_score, incident.verdict, wording.when(incident))
        lines.append("  " + "  ".join((*parts, wording.route(incident), wording.extent(incident))))
        lines += [f"          {reason}" for reason in incident.reasons]
        lines += [f"          Process: {process}" for process in incident.processes]
    return "\n\n".join("\n".join(map(printable, lines)) for lines in devices.values())
