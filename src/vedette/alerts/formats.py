"""The alert formats. Each writes an incident, or every flagged connection, as one line."""

import csv
import io
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

import polars as pl

from vedette.alerts import events
from vedette.alerts.cells import NOT_PLAIN, by_second, rewritten, safe_cell, spreadsheet_safe
from vedette.alerts.lines import Lines, Piece, iso_times, lines, unless_null
from vedette.connections import WITH_PORTS
from vedette.incidents import wording
from vedette.incidents.capture_filter import capture_filter
from vedette.incidents.incident import LISTED, SEVERITIES, Incident
from vedette.text import printable

__all__ = ["FORMATS", "Format", "spreadsheet_safe"]


class Format(Protocol):
    header: str  # the line that goes before the first incident, if any, without a newline

    def incident(self, incident: Incident) -> str:
        """One line, without a newline."""

    def rows(self, frame: pl.DataFrame, first: bool) -> Lines:
        """A line for each row, each with its newline. The `first` rows of an output bring their own header.

        The frame has a source's columns, then `verdict`, `score`, `incident` and `reason`.
        """


class Text:
    header = ""

    def incident(self, incident: Incident) -> str:
        parts = (
            wording.when(incident), f"{SEVERITIES[incident.severity]:6}", incident.id, incident.verdict,
            wording.route(incident), wording.extent(incident), incident.reason, " ".join(incident.techniques),
            f"Sources: {' '.join(incident.sources)}" * (len(incident.sources) > LISTED),
            *(f"Suricata: {signature}" for signature in incident.ids_alerts),
            *(f"Process: {process}" for process in incident.processes),
        )  # fmt: skip
        return printable("  ".join(filter(None, parts)))

    def rows(self, frame: pl.DataFrame, first: bool) -> Lines:
        if frame.is_empty():
            return []
        frame = pl.DataFrame([rewritten(column, NOT_PLAIN, printable) for column in frame])
        score = frame["score"].cast(pl.Float64).round(2)
        outcome: list[Piece] = [frame["incident"], "  ", frame["verdict"], "  score ", score]
        if events.is_traffic(frame):
            pieces = [by_second(frame["ts"], wording.TIME), "  ", *outcome, "  ", *route(frame)]
            labels = {"state": "", "reason": "", "ids_alert": "Suricata: ", "process": "Process: "}
        else:
            pieces, shown = outcome, frame.drop("verdict", "score", "incident", "reason").columns
            labels = {"reason": "", **{name: f"{printable(name)}=" for name in shown}}
        for name in (name for name in labels if name in frame):
            pieces += unless_null("  " + labels[name], frame[name])
        return lines(pieces, len(frame))


class Csv:
    _COLUMNS = (
        "start", "end", "severity", "id", "verdict", "score", "connections", "sources", "source_count", "targets",
        "target_count", "protos", "ports", "port_count", "cluster", "reason", "capture_filter", "examples",
        "domains", "devices", "techniques",
    )  # fmt: skip
    header = ",".join(_COLUMNS)

    def incident(self, incident: Incident) -> str:
        return str(incident.cluster).join(self.around_cluster(incident))

    def around_cluster(self, incident: Incident) -> tuple[str, str]:
        """The line before and after the cluster's number, which alone changes with the model."""
        values: dict[str, Any] = vars(incident) | {
            "severity": SEVERITIES[incident.severity],
            "reason": incident.reason,
            "capture_filter": capture_filter(incident),
            "examples": events.json_line(events.examples(incident)),
        }
        values |= {name: events.iso_time(values[name]) + "Z" for name in ("start", "end") if values[name] is not None}
        cells, at = [_cell(values[name]) for name in self._COLUMNS], self._COLUMNS.index("cluster")
        return _csv_line([*cells[:at], ""]), _csv_line(["", *cells[at + 1 :]])

    def rows(self, frame: pl.DataFrame, first: bool) -> Lines:
        frame = spreadsheet_safe(frame)
        if events.is_traffic(frame):  # as Polars would write them, in a third of its time
            frame = frame.with_columns_seq(ts=pl.concat_str(map(pl.lit, (iso_times(frame["ts"]) + "+0000").pieces)))
        if not frame.width:
            return []
        frame.write_csv(stream := io.BytesIO(), include_header=first)
        return [stream.getbuffer()]


@dataclass
class Json:
    layout: Callable[[events.Event], dict[str, Any]]
    header: str = ""

    def incident(self, incident: Incident) -> str:
        return events.json_line(self.layout(events.Event.of_incident(incident)))

    def rows(self, frame: pl.DataFrame, first: bool) -> Lines:
        return lines(events.json_pieces(self.layout(events.Event.of_rows(frame))), len(frame)) if len(frame) else []


FORMATS: dict[str, Format] = {"text": Text(), "csv": Csv(), "eve": Json(events.eve), "ecs": Json(events.ecs)}


def route(frame: pl.DataFrame) -> list[Piece]:
    port = frame.select_seq(pl.when(pl.col("proto").is_in(WITH_PORTS)).then("dst_port")).to_series()
    return [*named_end(frame, "src"), " -> ", *named_end(frame, "dst"), " on ", frame["proto"], *unless_null("/", port)]


def named_end(frame: pl.DataFrame, end: str) -> list[Piece]:
    return [frame[f"{end}_ip"], *(unless_null(" (", frame[f"{end}_name"], ")") if f"{end}_name" in frame else ())]


def _csv_line(cells: list[Any]) -> str:
    line = io.StringIO()
    csv.writer(line, lineterminator="").writerow(cells)
    return line.getvalue()


def _cell(value: Any) -> Any:
    if isinstance(value, list):
        value = " ".join(str(item).replace(" ", r"\x20") for item in value)  # a name may hold the separator
    return safe_cell(value) if isinstance(value, str) else value
