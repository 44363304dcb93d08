"""Any table with a time, two addresses and a port: under their common names, or those that `--columns` gives."""

import re
from typing import ClassVar

import polars as pl

from vedette.connections import SCHEMA
from vedette.errors import UsageError
from vedette.sources import values
from vedette.sources.formats import cic, firewall, tables, traffic
from vedette.sources.formats.base import LINE, Field, Kind, Sample, Tally
from vedette.sources.formats.flows import Flows

_SOURCE, _DESTINATION = "src source s client orig id_orig", "dst dest destination d server resp id_resp"
_ADDRESS = "ip addr address ip_addr ip_address ipv4_address h host"
_CIC = cic.Cic.FIELDS["src_packets"].names.split()
_CLOCK_ONLY = re.compile(r"\d\d?:\d\d(:[\d.,]+)?( ?[ap]m)?", re.IGNORECASE)


def _spellings(sides: str, things: str) -> str:
    pairs = [(side, thing) for side in sides.split() for thing in things.split()]
    return " ".join([*(f"{side}_{thing}" for side, thing in pairs), *(f"{thing}_{side}" for side, thing in pairs)])


_NAMES = {
    "ts": "ts start_time start stime first_seen flow_start event_start timestamp datetime time event_time "
    "time_generated receive_time log_time frame_time_epoch epoch date",
    "src_ip": _spellings(_SOURCE, _ADDRESS) + " src source sa client",
    "dst_ip": _spellings(_DESTINATION, _ADDRESS) + " dst dest destination da server",
    "src_port": _spellings(_SOURCE, "port pt p") + " tcp_srcport source_transport_port",
    "dst_port": _spellings(_DESTINATION, "port pt p") + " dsport tcp_dstport destination_transport_port port",
    "proto": "proto network_transport transport ip_proto ip_protocol protocol protocol_identifier pr",
    "duration": "duration dur duration_seconds elapsed_time_sec",
    "state": "state conn_state",
    "src_bytes": _spellings(_SOURCE, "bytes") + " bytes_sent sent_bytes",
    "dst_bytes": _spellings(_DESTINATION, "bytes") + " bytes_received received_bytes rcvd_bytes",
    "src_packets": _spellings(_SOURCE, "packets pkts") + " packets_sent sent_packets",
    "dst_packets": _spellings(_DESTINATION, "packets pkts") + " packets_received received_packets",
}
_COUNTS = ("src_bytes", "dst_bytes", "src_packets", "dst_packets")
_OPTIONAL = ("src_port", "dst_port", "duration", *_COUNTS)


class Generic(Flows):
    name = "connections"
    own_order, guessed = False, True
    FIELDS: ClassVar = {
        **Flows.FIELDS,
        **{name: Field(Flows.FIELDS[name].kind, names, name in _OPTIONAL) for name, names in _NAMES.items()},
        "end": Field(Kind.TIME, "end_time end last_seen flow_end event_end", optional=True),
        "action": Field(Kind.TEXT, "action event_action act disposition", optional=True),
    }
    NEEDS = ("ts", "src_ip", "dst_ip", "dst_port")
    SELDOM, TAKES_COLUMNS = (), True
    BY_COLUMNS = False

    def settle(self, sample: Sample) -> None:
        given, self._sample, fields = dict(self.options.columns), list(sample), self.fields
        self.guessed = not given
        for name in ("src_ip", "dst_ip", "state", "duration", "end", *_COUNTS):
            if name in fields and name not in given and not self._mostly_sound(name, sample):
                del fields[name]
        self._clock = None  # the column of the time of day, if the date has its own
        if "ts" in fields and "date" in sample and any(map(_CLOCK_ONLY.fullmatch, sample[fields["ts"][0]])):
            self._clock = fields["ts"][0]
            fields |= {"clock": (self._clock, Field(Kind.TEXT, self._clock)), "ts": ("date", fields["ts"][1])}
        if "state" in fields:
            fields.pop("action", None)
        if "duration" in fields:
            fields.pop("end", None)
        # Data sets are feature tables. Zeek's other logs name a connection too, and are none.
        is_foreign = bool(sample.keys() & {*tables.DATA_SETS, *_CIC}) and not self.options.formats
        is_foreign |= sample.keys() >= {"uid", "id_orig_h"}
        super().settle(sample)
        is_ignored = any(fields[name][0] in self.options.ignore for name in self.NEEDS if name in fields)
        self._is_traffic = bool(given) or not (is_foreign or self.has_features or is_ignored)
        self.other_columns = tuple(set(sample) - set(SCHEMA))
        used = ", ".join(f"{ours}={theirs}" for ours, (theirs, _) in fields.items() if ours not in (theirs, "clock"))
        self.notes += [f"Columns read as connections: {used}."] * bool(used)
        self.notes += ["There is no protocol column, so every connection is taken for TCP."] * ("proto" not in fields)

    def _mostly_sound(self, name: str, sample: Sample) -> bool:
        theirs, field = self.fields[name]
        cells = pl.Series(theirs, [cell for cell in sample[theirs] if cell.lower() not in values.BLANKS], pl.String)
        if field.kind in (Kind.NUMBER, Kind.COUNT):
            return 2 * sum(map(tables.is_numeral, cells)) >= len(cells)
        return 2 * self._typed(cells, field.kind).count() >= len(cells)

    def fits(self) -> bool:
        return self._is_traffic and self.fields.keys() >= set(self.NEEDS)

    def require(self, name: str) -> None:
        """Refuse a file that `--columns` does not fit."""
        has = f"it has {', '.join(self._sample[:30])}"
        for ours, theirs in self.options.columns:
            if ours not in self.fields:
                raise UsageError(f"{name}: there is no column {theirs!r}, which --columns names; {has}")
        if missing := [need for need in self.NEEDS if need not in self.fields]:
            raise UsageError(f"{name}: --columns must also name {' and '.join(missing)}; {has}")

    @property
    def columns(self) -> list[str]:
        made = ["src_port", "proto", *["state"] * ("action" in self.fields), *["duration"] * ("end" in self.fields)]
        own = super().columns
        return [*(name for name in SCHEMA if name in own or name in made), *(n for n in own if n not in SCHEMA)]

    def relevant(self, raw: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        return raw.with_columns(date=pl.concat_str("date", self._clock, separator=" ")) if self._clock else raw

    def convert(self, rows: pl.DataFrame, tally: Tally) -> pl.DataFrame:
        absent = {"src_port": pl.lit(0), "proto": pl.lit("tcp", SCHEMA["proto"])}
        rows = rows.with_columns(**{name: value for name, value in absent.items() if name not in rows})
        rows = rows.with_columns(pl.col(name).fill_null(0) for name in ("src_port", *_COUNTS) if name in rows)
        if rows["dst_port"].has_nulls() or not rows.select((traffic.IS_TCP | traffic.IS_UDP).all()).item():
            named = (pl.col("proto") == "other") & (pl.col("dst_port") > 0)  # as "HTTP" or "TLSv1.3"
            tally.count("rows taken for TCP: they have a port, and no known protocol", rows.filter(named)[LINE])
            rows = rows.with_columns(proto=pl.when(named).then(absent["proto"]).otherwise("proto"))
            rows = traffic.with_ports(rows, tally, pl.col("src_port"), pl.col("dst_port"))
        if "action" in rows:
            rows = rows.with_columns(state=firewall.state(pl.col("action").str.contains(firewall.BLOCKED)))
        return super().convert(rows, tally)


def parse_columns(given: str | dict[str, str]) -> tuple[tuple[str, str], ...]:
    """Our names and the file's, from "ts=When,src_ip=From" or a dict."""
    pairs = [part.partition("=")[::2] for part in given.split(",")] if isinstance(given, str) else given.items()
    known = [name for name in Generic.FIELDS if name not in ("detail", "partial", "lookups")]
    for ours, theirs in pairs:
        if ours.strip() not in known or not values.snake(theirs):
            raise UsageError(
                f"--columns takes pairs such as ts=When,src_ip=From, not {ours!r}; it can name {', '.join(known)}"
            )
    columns = tuple((ours.strip(), values.snake(theirs)) for ours, theirs in pairs)
    for ours, theirs in columns:
        if dict(columns)[ours] != theirs:
            raise UsageError(f"--columns names two columns for {ours}, which takes one")
    return columns
