"""The page of `hunt --report`: a timeline, the devices, and each finding with a picture of its evidence."""

from collections import Counter
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime

from matplotlib.figure import Figure

from vedette.detector.hunting import INFO, Finding, Hunt
from vedette.incidents import wording
from vedette.incidents.capture_filter import capture_filter
from vedette.reports import charts
from vedette.reports.evidence import MAX_ROWS, Evidence, evidence
from vedette.reports.overview import Overview, overview
from vedette.reports.page import GREY, Block, Card, Cell, Heading, Page, Paragraph, Table, picture
from vedette.text import counted, size, span

MAX_PICTURES = 60  # findings that are shown in full
MAX_PICTURED_MISSES = 3
MAX_ROWS_LISTED = 200  # of a table
_MAX_ALIKE = 5  # of those, with the same device and verdict
_MAX_LANES, _MAX_LANES_EACH, _MAX_IN_LANE = 40, 6, 10  # the timeline's rows, those of one device, and a row's findings
_QUIET_DEVICES = 10  # the busiest of those without a finding
_COLOURS = {"high": "#b91c1c", "medium": "#e08a00", "low": "#0072b2", INFO: "#9aa1ac"}
_NAMES = {INFO: "near miss"}


def hunt_page(hunt: Hunt, name: str, notes: Sequence[str] = ()) -> Page:
    """`name` is the input's, and `notes` say what was read."""
    return Page(f"Hunt: {name}", _blocks(hunt, notes))


def _blocks(hunt: Hunt, notes: Sequence[str]) -> Iterator[Block]:
    seen = overview(hunt.traffic, hunt.model.home)
    found, near = hunt.distinct()
    shown = _varied(found, MAX_PICTURES)
    shown += _varied(near, min(MAX_PICTURED_MISSES, MAX_PICTURES - len(shown)))
    numbers = {finding.incident.id: number for number, finding in enumerate(shown, 1)}
    if hunt.failure:
        yield Paragraph(f"Reading stopped early, so this covers only what came before: {hunt.failure}.")
    yield Paragraph(_summary(hunt, seen))
    yield Heading("Timeline")
    lanes = _lanes(hunt.findings)
    caption = "All connections" + ", and the strongest findings by device, numbered as below" * bool(lanes)
    inches = 1.6 + (0.7 + 0.22 * len(lanes)) * bool(lanes)
    yield picture(f"{caption}. Times are UTC.", inches, _timeline, seen, lanes, numbers)
    yield Heading("Devices")
    yield _devices(hunt.findings, seen, numbers)
    pictured = dict(zip(numbers, evidence([one.incident for one in shown], hunt.traffic, hunt.model.home), strict=True))
    for title, findings in (("Findings", found), ("Near misses", near)):
        if findings:
            yield Heading(title)
            if findings is near:
                yield Paragraph(
                    "These fall short of an incident. Most are harmless; they are leads if you suspect a device."
                )
            for finding in findings:
                if number := numbers.get(finding.incident.id):
                    yield _card(finding, number, pictured[finding.incident.id])
            if rest := [finding for finding in findings if finding.incident.id not in numbers]:
                yield _listed(rest)
    yield Heading("Input")
    yield from map(Paragraph, notes)


def _varied(findings: list[Finding], limit: int) -> list[Finding]:
    """The first, but many of one kind on one device must not crowd out the rest."""
    seen, chosen = Counter[tuple[str, str]](), []
    for finding in findings:
        seen[kind := (finding.host, finding.incident.verdict)] += 1
        chosen += [finding] * (seen[kind] <= _MAX_ALIKE)
    return chosen[:limit]


def _lanes(findings: list[Finding]) -> list[list[Finding]]:
    """The timeline's rows. Each is one device's; findings that overlap get separate ones while there is room."""
    by_host: dict[str, list[list[Finding]]] = {}
    for finding in findings:
        lanes, (start, end) = by_host.setdefault(finding.host, []), _extent(finding)
        free = (lane for lane in lanes if all(end < first or last < start for first, last in map(_extent, lane)))
        if (lane := next(free, None)) and len(lane) < _MAX_IN_LANE:
            lane.append(finding)
        elif len(lanes) < _MAX_LANES_EACH and (finding.severity != INFO or len(lanes) < 2):
            lanes.append([finding])
    return [lane for lanes in by_host.values() for lane in lanes][:_MAX_LANES]


def _extent(finding: Finding) -> tuple[float, float]:
    return finding.incident.start or 0, finding.incident.end or 0


def _summary(hunt: Hunt, seen: Overview) -> str:
    start = datetime.fromtimestamp(seen.start, UTC).strftime("%Y-%m-%d %H:%M UTC")
    what = f"{counted(seen.connections, 'connection')} of {counted(len(seen.devices), 'device')}"
    basis = "With no baseline, rare means rare in this input and absent from public lists of popular domains."
    basis = basis if hunt.alone else "They were compared with the model's baseline."
    return f"{hunt.tally()} The input has {what}, over {span(seen.end - seen.start)} from {start}. {basis}"


def _timeline(figure: Figure, seen: Overview, lanes: list[list[Finding]], numbers: dict[str, int]) -> None:
    ratios = [1, 0.3 + 0.24 * len(lanes)][: 1 + bool(lanes)]
    top, *rest = figure.subplots(len(ratios), 1, sharex=True, squeeze=False, height_ratios=ratios)[:, 0]
    top.stairs(seen.counts, seen.edges, fill=True, color=GREY, alpha=0.5)
    top.set_title(f"Connections per {span(seen.edges[1] - seen.edges[0])}", loc="left", fontsize=10)
    top.yaxis.set_major_formatter("{x:,.0f}")
    top.locator_params("y", nbins=3, integer=True)
    charts.time_axis(top, seen.start, seen.end, 9)
    for axes in rest:
        hosts = [lane[0].host for lane in lanes]
        titles = [_named(host, seen) * (hosts.index(host) == place) for place, host in enumerate(hosts)]
        charts.lane_axis(axes, titles, _MAX_LANES)
        for place, finding in ((place, finding) for place, lane in enumerate(lanes) for finding in lane):
            style = {"color": _COLOURS[finding.severity], "linewidth": 3, "markevery": [0], "markersize": 5}
            axes.plot(_extent(finding), [place, place], "o-", label=finding.severity, **style)
            said = f"{numbers.get(finding.incident.id, '')} {finding.incident.verdict * (len(lanes[place]) == 1)}"
            axes.annotate(said, (_extent(finding)[0], place), (4, 3), textcoords="offset points", fontsize=7)
        axes.set_ylim(top=-0.9)
        lines = dict(zip(*reversed(axes.get_legend_handles_labels()), strict=True))
        names = [name for name in _COLOURS if name in lines]
        labels = [_NAMES.get(name, name) for name in names]
        figure.legend([lines[name] for name in names], labels, loc="outside lower right", ncols=4, fontsize=8.5)
    for axes in (top, *rest):
        axes.tick_params(labelsize=8.5)


def _named(host: str, seen: Overview) -> str:
    name = seen.devices.filter(host=host)["name"].first()
    return f"{str(name)[:18]} {host}" if name else host


def _devices(findings: list[Finding], seen: Overview, numbers: dict[str, int]) -> Table:
    by_host: dict[str, list[Finding]] = {}
    for finding in findings:
        by_host.setdefault(finding.host, []).append(finding)
    quiet = [host for host in seen.devices["host"].head(len(by_host) + _QUIET_DEVICES) if host not in by_host]
    rows = []
    for host in [*by_host, *quiet[:_QUIET_DEVICES]][:MAX_ROWS_LISTED]:
        _, name, connections, sent, received = next(seen.devices.filter(host=host).iter_rows(), (host, None, 0, 0, 0))
        own = by_host.get(host, [])
        verdicts = Counter(one.incident.verdict for one in own if one.severity != INFO or own[0].severity == INFO)
        what = ", ".join(verdict + f" ({count})" * (count > 1) for verdict, count in verdicts.items())
        link = f"finding-{numbers[own[0].incident.id]}" if own and own[0].incident.id in numbers else ""
        worst = _NAMES.get(own[0].severity, own[0].severity) if own else ""
        rows.append([Cell(host, link=link), name or "", worst, what, f"{connections:,}", size(sent), size(received)])
    caption = f"{len(rows):,} of {len(seen.devices):,}: those with findings, then the busiest" * (
        len(rows) < len(seen.devices)
    )
    return Table(caption, ["Address", "Name", "Worst", "Findings", "Connections", "Sent", "Received"], rows, words=4)


def _card(finding: Finding, number: int, shown: Evidence) -> Card:
    incident, pictures = finding.incident, []
    if shown.charts:
        caption = "; ".join(chart.title for chart in shown.charts)
        pictures.append(picture(caption, charts.height(shown.charts), charts.draw, shown.charts))

    def listed(values: Sequence[object], count: int) -> str:
        return (
            f"{', '.join(wording.noted(incident, str(value)) for value in values)} {wording.more(len(values), count)}"
        )

    details = {
        "Sources": listed(incident.sources, incident.source_count),
        "Targets": listed(incident.targets, incident.target_count),
        "Domains": listed(incident.domains, incident.domain_count),
        "Ports": listed(incident.ports, incident.port_count),
        "Suricata": ", ".join(incident.ids_alerts),
        "Capture filter": capture_filter(incident),
    }
    facts = [wording.when(incident), wording.extent(incident), f"score {finding.shown_score}", *incident.techniques]
    facts += [f"the chart shows the first {MAX_ROWS:,} rows"] * (not shown.complete)
    return Card(
        anchor=f"finding-{number}",
        badge=_NAMES.get(finding.severity, finding.severity),
        colour=_COLOURS[finding.severity],
        title=f"{number}. {incident.verdict}: {wording.route(incident).replace(' -> ', ' → ')}",
        note=" · ".join(facts),
        lines=list(map(str, incident.reasons)),
        pictures=pictures,
        details={name: text for name, text in details.items() if text.strip()},
    )


def _listed(findings: list[Finding]) -> Table:
    rows = [
        [_NAMES.get(one.severity, one.severity), one.host, wording.when(one.incident), one.incident.reason]
        for one in findings[:MAX_ROWS_LISTED]
    ]
    cut = f", of which the first {len(rows)} are here; --json lists all" * (len(rows) < len(findings))
    header = ["Severity", "Device", "Start", "Reason"]
    return Table(f"{len(findings):,} more{cut}", header, rows, words=4, folded=findings[0].severity == INFO)
