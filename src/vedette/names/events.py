"""Name events: what a name log or a capture says apart from its connections, in the form that the join takes."""

from typing import Any

import polars as pl

from vedette.connections import COLUMNS, LEASE_SCHEMA, LOOKUP_SCHEMA, MINUTE, NAME_COLUMNS, SCHEMA
from vedette.names import normalise

# A log is only roughly in order, so each row has a clock: the time that its log had reached. A row's own time may lie
# up to DISORDER from that, which is more than a sensor's timeouts cause. So a connection is joined to the events whose
# clock is at most LOOKAHEAD past its own.
CLOCK, DISORDER = "#clock", 15 * MINUTE
LOOKAHEAD = 2 * DISORDER
LOGGED = "#logged"  # an event's clock as its log has it. In a dense log, CLOCK is set later, to read less far ahead
NEVER = 1 << 62

ID = "uid"  # the sensor's id of a connection: Zeek's `uid` or Suricata's `flow_id`
_CONNECTION = {name: SCHEMA[name] for name in ("ts", "src_ip", "src_port", "dst_ip", "dst_port")} | {ID: pl.String}


def _named(*names: str) -> dict[str, Any]:
    return {name: NAME_COLUMNS[name].dtype for name in names}


SCHEMAS = {
    # `exchange` is set where a query and its answer are two events, and is the same in both.
    "dns": pl.Schema(LOOKUP_SCHEMA | _named("src_name", "process") | {"exchange": pl.String()}),
    "dhcp": LEASE_SCHEMA,  # without an address, it only names the hardware
    "tls": pl.Schema({**_CONNECTION, **_named("dst_name", "ja4", "self_signed"), "certificate": pl.String}),
    "http": pl.Schema({**_CONNECTION, **_named("dst_name", "http_method", "user_agent")}),
    "alert": pl.Schema({**_CONNECTION, **_named("ids_alert"), "severity": pl.Int64}),
    "x509": pl.Schema({"ts": COLUMNS["ts"].dtype, "certificate": pl.String, **_named("self_signed")}),
}
KIND = pl.Enum(list(SCHEMAS))

_SPELLINGS = {
    "dst_name": normalise.host_names,
    "query": normalise.query_names,
    "hostname": normalise.device_names,
    "mac": normalise.hardware_addresses,
    **dict.fromkeys(["src_name", "ja4", "http_method", "user_agent", "ids_alert", "process"], normalise.short_text),
    **dict.fromkeys(["qtype", "rcode"], normalise.short_text),
    **dict.fromkeys([ID, "certificate"], normalise.identifiers),
}


def normalised(rows: pl.DataFrame) -> pl.DataFrame:
    """The rows, with each name and each text that a stranger wrote in its one spelling."""
    return rows.with_columns(spell(rows[name]).alias(name) for name, spell in _SPELLINGS.items() if name in rows)


def as_events(kind: str, rows: pl.DataFrame) -> pl.DataFrame:
    """Events of this kind. A column that `rows` lack is null, and one outside the kind's schema is dropped."""
    schema = SCHEMAS[kind]
    rows = normalised(rows.select(name for name in schema if name in rows))
    columns = [(pl.col(name) if name in rows else pl.lit(None)).cast(schema[name]).alias(name) for name in schema]
    return rows.with_columns(columns).select(*schema).with_columns(kind=pl.lit(kind, KIND))
