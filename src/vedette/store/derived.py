"""What is kept beside an incident's body, so that no question about many incidents has to unpack them all."""

import json
import sqlite3
import zlib
from functools import partial
from typing import Any

from vedette.alerts.formats import Csv
from vedette.incidents import findings
from vedette.incidents.incident import Incident
from vedette.store.filters import DEVICE, DOMAIN, FINDING

_json = partial(json.dumps, separators=(",", ":"))


def write(sql: sqlite3.Connection, n: int, end: float, incident: Incident) -> None:
    """For the incident in row `n`, as it stood at `end`."""
    sample = findings.sample_of(incident)
    sql.execute(
        "INSERT OR REPLACE INTO samples VALUES (NULL, ?, ?, ?, ?, ?)",
        (n, end, len(sample["finding"]), _json(findings.maxima(incident)), _json(_compact(sample))),
    )
    features = _json(incident.features)
    sql.execute("INSERT OR REPLACE INTO features VALUES (?, ?, ?)", (n, bool(incident.strongest), features))
    head, tail = Csv().around_cluster(incident)
    sql.execute("INSERT OR REPLACE INTO csv_rows VALUES (?, ?, ?)", (n, head.encode(), zlib.compress(tail.encode(), 1)))
    sql.executemany("INSERT OR IGNORE INTO names VALUES (?, ?, ?)", [(*name, n) for name in _names(incident, sample)])
    sql.execute("DELETE FROM subjects WHERE n = ?", [n])
    subjects = [(n, *subject, incident.verdict) for subject in findings.subjects(incident).items()]
    sql.executemany("INSERT INTO subjects VALUES (?, ?, ?, ?)", subjects)


def _compact(sample: dict[str, list[Any]]) -> dict[str, list[Any]]:
    """A column with one value throughout holds it once."""
    columns = {name: sample.get(name) or [None] for name in findings.SAMPLE}
    return {name: values[:1] if len(set(values)) == 1 else values for name, values in columns.items()}


def _names(incident: Incident, sample: dict[str, list[Any]]) -> set[tuple[str, str]]:
    """A domain is also filed under its parents, so that a filter takes in subdomains."""
    devices = {*sample["who"], *incident.devices} - {*sample["src_ip"]}
    domains = [name.lower().split(".") for name in {*sample["whom"], *incident.domains} - {*sample["dst_ip"]}]
    return {
        *((FINDING, name) for name in sample["finding"]),
        *((DEVICE, name.lower()) for name in devices),
        *((DOMAIN, ".".join(labels[at:])) for labels in domains for at in range(max(len(labels) - 1, 1))),
    }
