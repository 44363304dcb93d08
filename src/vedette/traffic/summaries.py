"""Clusters of connections in a defender's terms."""

from typing import Any

import numpy as np
import polars as pl

from vedette.connections import SCHEMA
from vedette.features.traffic import COUNTS, FEATURES, HOUSEKEEPING, Feature, one_per_family, port_name
from vedette.incidents.names import with_domains
from vedette.model.data import TrafficModel
from vedette.scoring.summaries import Summariser
from vedette.text import counted, size, span

MAX_PARTIES = 5  # listed of each kind
_PARTIES = {
    "sources": "src_ip",
    "targets": "dst_ip",
    "ports": "port_id",
    "devices": "src_name",
    "domains": "dst_domain",
}
_RISKY = ("high-port", "low-port", "telnet", "irc", "tftp", "other")
_WARNING_SIGN = 0.5  # suspicion added for failing, for failing inbound, and for a risky service
_BACKGROUND_WEIGHT = 0.25  # housekeeping and broadcasts are loud on any network
_MIN_BEATS = 3  # per hour, to be called regular
_MOSTLY = 0.8  # of a cluster's connections, for one port or domain to stand for it
_OUTCOMES = {"S0": "unanswered", "REJ": "refused", "RSTO": "reset", "RSTR": "reset", "SH": "abandoned"}
_SIDES = {"inbound": ("outside", "inside"), "outbound": ("inside", "outside"), "internal": ("inside", "inside")}


class TrafficSummariser(Summariser):
    model: TrafficModel

    def _example(self) -> list[pl.Expr]:
        shown = [name for name in (*SCHEMA, "src_name", "dst_name") if name in self.model.sample and name != "partial"]
        return [pl.col(name).dt.to_string("iso:strict") if name == "ts" else pl.col(name) for name in shown]

    def _feature(self, name: str) -> Feature:
        return FEATURES[name]

    def _reweighted(self, normal: pl.DataFrame) -> pl.DataFrame:
        """Usual is what goes on most of the time, not what a minute's flood has most rows of."""
        return normal.with_columns(pl.col("weight") / pl.sum("weight").over(pl.col("ts").dt.truncate("10m")))

    def _worth_naming(self, names: list[str], row: dict[str, Any], usual: dict[str, Any]) -> list[str]:
        return one_per_family(name for name in names if name not in COUNTS or row[name] > usual[name])

    def _loudness(self, row: dict[str, Any]) -> float:
        """How much a cluster's typical connection looks like a scan, a flood, a beacon or a large upload."""
        features = {name: feature for name, feature in FEATURES.items() if feature.loud and name in row}
        axes = [feature.weight * np.log1p(max(row[name] - 1, 0) / feature.unit) for name, feature in features.items()]
        failed = row["failure_rate"] > 0
        signs = failed + (failed and row["direction"] == "inbound") + (row["service"] in _RISKY)
        background = row["service"] in HOUSEKEEPING or row["direction"] == "broadcast"
        return (float(np.linalg.norm(axes)) + _WARNING_SIGN * signs) * (_BACKGROUND_WEIGHT if background else 1)

    def _parties(self) -> dict[int, dict[str, Any]]:
        """Each cluster's number of sources, targets, ports and names, and the busiest of each with its connections."""
        model = self.model
        parties: dict[int, dict[str, Any]] = {}
        for name, column in _PARTIES.items():
            # A channel keeps one name, while a proxy or a CDN's address has many: the sample has them in proportion.
            rows = with_domains(model.sample) if name == "domains" else model.channels
            if column not in rows:
                continue
            rows = rows.with_columns(cluster=model.clusters.owners[rows["prototype"]]).drop_nulls(column)
            totals = rows.group_by("cluster", column).agg(pl.sum("weight"))
            totals = totals.sort("weight", column, descending=[True, False])
            busiest = totals.group_by("cluster").agg(pl.len(), pl.col(column, "weight").head(MAX_PARTIES))
            for cluster, count, values, weights in busiest.iter_rows():
                shown = map(port_name, values) if name == "ports" else values
                top = [[value, round(weight)] for value, weight in zip(shown, weights, strict=True)]
                parties.setdefault(cluster, {}).update({name: count, f"top_{name}": top})
        return parties

    def _description(self, count: float, row: dict[str, Any], unusual: list[str], parties: dict[str, Any]) -> str:
        if "sources" in parties:
            return _in_words(count, row, parties)
        return super()._description(count, row, unusual, parties)


def _in_words(count: float, row: dict[str, Any], party: dict[str, Any]) -> str:
    """For example "1,204 unanswered TCP attempts from 87 outside hosts to 10.0.0.5 on 310 ports"."""
    proto, attempt = row["proto"].upper(), row["failure_rate"] > 0 and row["direction"] != "broadcast"
    if row["direction"] == "broadcast":
        noun = f"{proto} broadcast"
    elif attempt:
        noun = f"{_OUTCOMES.get(row.get('state', ''), 'unanswered')} {proto} attempt"
    else:
        noun = f"{_OUTCOMES.get(row.get('state', ''), '')} {proto} connection".strip()
    near, far = _SIDES.get(row["direction"], ("", ""))
    source, target = _hosts(party, "sources", near), _hosts(party, "targets", far)
    if party["sources"] == 1 and row["direction"] == "inbound":
        source += " outside"
    if party["sources"] == party.get("devices") == 1:
        source += f" ({party['top_devices'][0][0]})"
    if "domains" in party:
        target += f" ({_domains(count, party['top_domains'])})"
    parts = [f"{counted(count, noun)} from {source} to {target} on {_ports(count, row['service'], party)}"]
    if not attempt and {"src_bytes", "dst_bytes", "duration"} <= row.keys():
        sent, received = size(row["src_bytes"]), size(row["dst_bytes"])
        parts.append(f"typically {sent} sent and {received} received in {span(row['duration'])}")
    if row["beats_hour"] >= _MIN_BEATS:
        parts.append("periodic")
    return "; ".join(parts)


def _hosts(party: dict[str, Any], end: str, side: str) -> str:
    return party[f"top_{end}"][0][0] if party[end] == 1 else counted(party[end], f"{side} host".strip())


def _domains(count: float, top: list[tuple[str, int]]) -> str:
    domain, connections = top[0]
    if connections >= _MOSTLY * count:
        return domain if connections >= round(count) else f"mostly {domain}"
    return "including " + " and ".join(domain for domain, _ in top[:2])


def _ports(count: float, service: str, party: dict[str, Any]) -> str:
    port, connections = party["top_ports"][0]
    if party["ports"] > 1 and connections < _MOSTLY * count:
        return counted(party["ports"], "port")
    if "port " in port and service not in _RISKY:
        port += f" ({service})"
    return port if party["ports"] == 1 else f"mostly {port}"
