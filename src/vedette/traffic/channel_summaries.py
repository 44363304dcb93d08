"""Clusters of channels in a defender's terms, with the fields that a cluster of connections has."""

from typing import Any

import polars as pl

from vedette.connections import NORMAL
from vedette.model.data import TrafficModel
from vedette.scoring.summaries import MAX_EXAMPLES
from vedette.text import counted
from vedette.traffic.summaries import MAX_PARTIES

_SUSPICION = 4  # for a score of 1, which then ranks with a scan among the clusters of connections
_MAX_NAMED = 4  # destinations in a description
_PARTIES = {
    "top_sources": pl.col("src_ip"),
    "top_targets": pl.col("dst_ip"),
    "top_ports": pl.format("{} port {}", pl.col("proto").str.to_uppercase(), "port"),
    "top_domains": pl.when("named").then("destination"),
    "top_devices": pl.when(pl.col("device") != pl.col("src_ip")).then("device"),
}

_Tops = dict[int, list[list[Any]]]  # by cluster, the busiest parties with their connections


def channel_summaries(model: TrafficModel) -> list[dict[str, Any]]:
    """The most suspicious first. `size` and `share` count connections or lookups, which other clusters hold too."""
    clusters = model.channel_clusters
    rows = clusters.channels.sort(-pl.col("score"), "device", "destination", "port")
    rows = rows.with_columns(pl.col("ts").dt.to_string("iso:strict"), dst_port="port")
    tops = {name: _busiest(rows, party) for name, party in _PARTIES.items()}
    return [
        _summary(members, clusters.given.get(cluster), model.provenance.rows, tops)
        for (cluster,), members in rows.group_by("cluster", maintain_order=True)
    ]


def _summary(members: pl.DataFrame, label: str | None, total: int, tops: dict[str, _Tops]) -> dict[str, Any]:
    cluster, size = members["cluster"][0], round(members["connections"].sum())
    examples = members["ts", "proto", "src_ip", "src_port", "dst_ip", "dst_name", "dst_port"]
    return {
        "id": cluster,
        "kind": "channels",
        "size": size,
        "share": min(size / total, 1),
        "verdict": label or NORMAL,
        "labelled_by": label and "person",
        "suspicion": round(_SUSPICION * members["score"][0], 3),
        "description": _description(members),
        "also_named": {  # in the description, though perhaps not among the busiest
            "devices": [members["device"][0]],
            "destinations": members["destination"].unique(maintain_order=True).head(1 + _MAX_NAMED).to_list(),
        },
        "differences": [],
        **{name: top.get(cluster, []) for name, top in tops.items()},
        "examples": examples.head(MAX_EXAMPLES).to_dicts(),
    }


def _busiest(rows: pl.DataFrame, party: pl.Expr) -> _Tops:
    totals = rows.group_by("cluster", party=party).agg(pl.sum("connections").round().cast(pl.Int64)).drop_nulls()
    busiest = totals.sort(-pl.col("connections"), "party").group_by("cluster").head(MAX_PARTIES)
    tops: _Tops = {}
    for cluster, *row in busiest.iter_rows():
        tops.setdefault(cluster, []).append(row)
    return tops


def _description(members: pl.DataFrame) -> str:
    """The strongest channel, and then whom else a label would take in."""
    first = members.row(0, named=True)
    parts = [f"{first['reason']}, from {first['device']}", *["never answered"] * members["failing"].all()]
    if others := members["destination"].unique(maintain_order=True).to_list()[1:]:
        more = f" and {len(others) - _MAX_NAMED} more" * (len(others) > _MAX_NAMED)
        parts.append(f"also to {', '.join(others[:_MAX_NAMED])}{more}")
    if len(members) > 1:
        parts.append(f"{counted(len(members), 'channel')} of {counted(members['device'].n_unique(), 'device')} in all")
    return "; ".join(parts)
