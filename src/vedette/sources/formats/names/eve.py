"""All the name events of Suricata's eve.json, in one pass."""

import re
from typing import ClassVar

import polars as pl

from vedette.connections import NAME_COLUMNS
from vedette.names.events import ID
from vedette.names.join import LOOKUPS
from vedette.sources.formats.base import LINE, Field, Format, Kind, Tally
from vedette.sources.formats.names import alert, dhcp, dns, http, quic, tls
from vedette.sources.formats.names.base import NameLog, numbered_events, texts

_READERS = (dns.EveDns(), tls.EveTls(), quic.EveQuic(), http.EveHttp(), dhcp.EveDhcp(), alert.EveAlert())
TYPES = [reader.TYPE for reader in _READERS]
NAME_EVENT = re.compile(rf'"event_type": ?"(?:{"|".join(TYPES)})"'.encode())

_COMMON = {
    "ts": Field(Kind.TIME, "timestamp"),
    **texts(event="event_type", **{ID: "flow_id"}),
    "src_ip": Field(Kind.ADDRESS, "src_ip"),
    "dst_ip": Field(Kind.ADDRESS, "dest_ip"),
    "src_port": Field(Kind.PORT, "src_port", optional=True),
    "dst_port": Field(Kind.PORT, "dest_port", optional=True),
}


class EveNames(NameLog):
    name, glance_rows = "Suricata names", Format.glance_rows
    SUPPLIES = (*(name for name in NAME_COLUMNS if name != "process"), LOOKUPS)
    FIELDS: ClassVar = _COMMON | {
        f"{reader.TYPE} {name}": field for reader in _READERS for name, field in reader.FIELDS.items()
    }

    def relevant(self, raw: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        return raw.filter(pl.col(self.fields["event"][0]).is_in(TYPES))

    def convert(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        batches = []
        for reader in _READERS:
            own = rows.select(LINE, *_COMMON, **{name: f"{reader.TYPE} {name}" for name in reader.FIELDS})
            events = reader.events(own.filter(pl.col("event") == reader.TYPE), tally)
            batches.append(numbered_events(reader.EVENTS, events))
        return pl.concat(batches, how="diagonal").sort(LINE)


EveNames.SELDOM = tuple(EveNames.FIELDS)  # a log may begin with any other events
