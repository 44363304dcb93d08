"""Alerts in words, for a person with a phone: what, who, why, and what to do next."""

import socket
from collections import Counter
from collections.abc import Iterable, Sequence
from datetime import UTC, datetime
from typing import NamedTuple

from vedette.alerts.alert import Alert, Notice, Rise, incident_in
from vedette.alerts.defang import defang
from vedette.alerts.events import ECS_VERSION, iso_time, json_line
from vedette.alerts.formats import FORMATS
from vedette.incidents import wording
from vedette.incidents.incident import SEVERITIES, UNUSUAL, Incident
from vedette.text import counted, printable
from vedette.version import __version__

MAX_TITLE, MAX_LINE = 120, 400  # characters, so that one long name cannot push the rest out
_KINDS_NAMED = 6
_NEXT_STEPS = {
    "scan": "If the source is not your own scanner, find the program that scans.",
    "sweep": "If the source is not your own scanner or inventory tool, isolate it.",
    "flood": "Check that the target still works, and block or isolate the source.",
    "beacon": "Find the program that connects. If nobody knows it, isolate the device.",
    "long-connection": "Find the program that holds the connection. It may be remote access.",
    "exfiltration": "Ask the device's user about this upload. If it is not theirs, isolate the device.",
    "dns-tunnel": "Block the domain at your resolver, and find the program that asks for it.",
    "generated-domains": "This is typical of malware looking for its server. Isolate the device and scan it.",
    "lateral-movement": "Ask whether an administrator did this. If not, isolate the source and change its passwords.",
    "password-guessing": "Look in the target's login log for a success, and block the source.",
    "rare-destination": "Find the program that connects, and see who owns the destination.",
    "threat-list": "See why the entry is listed. If your device made the connection, isolate it.",
    UNUSUAL: "Check whether the device has a new job or new software.",
}
_INBOUND = "This came from outside. Check that whatever answered is meant to be public, and is up to date."
_LABELLED = "This resembles traffic that was labelled as an attack. Check the device."


class Message(NamedTuple):
    """Defanged text."""

    title: str
    body: str


def message(alert: Alert) -> Message:
    if isinstance(alert, Notice):
        return _finished(f"Vedette: {alert.title}", [*alert.lines, _sensor()])
    incident = incident_in(alert)
    lines = {
        "Severity": _rose(alert) if isinstance(alert, Rise) else "",
        "From": wording.who(incident),
        "To": f"{wording.whom(incident)} on {wording.ports(incident)}",
        "Why": incident.reason,
        "When": f"{wording.when(incident)}, {wording.extent(incident)}",
        "Next": _next_step(incident),
        "Details": f"vedette incidents {incident.id}",
        "Process": ", ".join(incident.processes),
        "Suricata": "; ".join(incident.ids_alerts),
    }
    severity = f"{'now ' * isinstance(alert, Rise)}{SEVERITIES[incident.severity]}"
    title = f"Vedette ({severity}): {incident.verdict} from {_origin(incident)}"
    return _finished(title, [*(f"{name}: {text}" for name, text in lines.items() if text), _sensor()])


def short_message(alert: Alert) -> Message:
    """One line and no title, as for a text message."""
    return _finished("", [f"Vedette: {alert.title if isinstance(alert, Notice) else headline(alert)}"])


def summary(alerts: Sequence[Incident | Rise], room: int) -> Message:
    """Many alerts as one message: their counts, and as many as fit in `room` characters, the most severe first."""
    latest = {incident_in(alert).id: alert for alert in alerts}
    ranked = sorted(latest.values(), key=lambda alert: (incident_in(alert).severity, -incident_in(alert).score))
    incidents = [incident_in(alert) for alert in ranked]
    title = f"Vedette: {tally(Counter(incident.severity for incident in incidents))}"
    kinds = Counter(incident.verdict for incident in incidents).most_common()
    named = [f"{count:,} {verdict}" for verdict, count in kinds[:_KINDS_NAMED]] + ["..."] * (len(kinds) > _KINDS_NAMED)
    first = datetime.fromtimestamp(min(incident.start or 0 for incident in incidents), UTC).strftime("%Y-%m-%d")
    head = [f"Kinds: {', '.join(named)}", f"Details: vedette incidents --since {first}"]
    room -= sum(len(_line(text)) + 1 for text in (title, *head, _sensor(), wording.more(0, len(ranked))))
    listed: list[str] = []
    for line in map(headline, ranked):
        if (room := room - len(_line(line).encode()) - 1) < 0:
            break
        listed.append(line)
    return _finished(title, filter(None, (*head, *listed, wording.more(len(listed), len(ranked)), _sensor())))


def headline(alert: Incident | Rise) -> str:
    """As "high 3fa21b9c04d7 scan from laptop (10.0.1.21) to 10.0.0.10"."""
    incident = incident_in(alert)
    target = _one_or_count(incident.domains, incident.domain_count, "domain")
    target = target or _one_or_count(incident.targets, incident.target_count, "host")
    severity = f"{'now ' * isinstance(alert, Rise)}{SEVERITIES[incident.severity]}"
    return f"{severity} {incident.id} {incident.verdict} from {_origin(incident)} to {target}"


def tally(by_severity: Counter[int], noun: str = "incident") -> str:
    """As "12 incidents (2 high, 10 low)"."""
    parts = ", ".join(f"{by_severity[level]:,} {name}" for level, name in SEVERITIES.items() if by_severity[level])
    return f"{counted(by_severity.total(), noun)} ({parts})" if parts else f"no {noun}s"


def alert_line(alert: Alert, form: str) -> str:
    """Any alert in one of `FORMATS`, not defanged. CSV has no columns for a notice, which is then text."""
    if isinstance(alert, Notice):
        return _notice_line(alert, form)
    line = FORMATS[form].incident(incident_in(alert))
    return f"{line}  Severity {_rose(alert)}" if isinstance(alert, Rise) and form == "text" else line


def _notice_line(notice: Notice, form: str) -> str:
    details = {"notice": notice.kind, "id": notice.id, "title": notice.title, "lines": notice.lines}
    time = iso_time(notice.time)
    if form == "eve":
        return json_line({"timestamp": f"{time}+0000", "event_type": "vedette", "vedette": details})
    if form == "ecs":
        event = {"kind": "event", "module": "vedette", "dataset": "vedette.notice", "action": notice.kind}
        observer = {"type": "ids", "product": "Vedette", "version": __version__}
        head = {"@timestamp": f"{time}Z", "ecs": {"version": ECS_VERSION}, "message": f"Vedette: {notice.title}"}
        return json_line(head | {"event": event, "observer": observer, "vedette": details})
    when = datetime.fromtimestamp(notice.time, UTC).strftime(wording.TIME)
    return printable("  ".join((when, "notice", notice.title, *notice.lines)))


def _next_step(incident: Incident) -> str:
    if incident.is_inbound and incident.verdict != "flood":
        return _INBOUND + (f" {_NEXT_STEPS[incident.verdict]}" if incident.verdict == "password-guessing" else "")
    return _NEXT_STEPS.get(incident.verdict, _LABELLED)


def _rose(rise: Rise) -> str:
    return f"rose from {SEVERITIES[rise.before]} to {SEVERITIES[rise.incident.severity]}"


def _origin(incident: Incident) -> str:
    hosts = _one_or_count(incident.sources, incident.source_count, "host")
    return f"{incident.devices[0]} ({hosts})" if incident.source_count == len(incident.devices) == 1 else hosts


def _one_or_count(listed: list[str], count: int, noun: str) -> str:
    return counted(count, noun) if count > 1 else "".join(listed[:1])


def _sensor() -> str:
    return f"Sensor: {socket.gethostname()}"


def _line(text: str, limit: int = MAX_LINE) -> str:
    text = defang(text[: 2 * limit])
    return text if len(text) <= limit else f"{text[: limit - 1]}…"


def _finished(title: str, lines: Iterable[str]) -> Message:
    return Message(_line(title, MAX_TITLE), "\n".join(map(_line, lines)))
