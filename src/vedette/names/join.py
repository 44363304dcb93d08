"""Giving connections their names.

A connection takes the server name of its own TLS or QUIC handshake, else the host of its first HTTP request, else the
latest DNS answer for its address that its originator got, else the latest that any host got.
"""

from collections.abc import Iterable

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import DAY, LOOKUP_SCHEMA, MINUTE, NAME_COLUMNS, SECOND, Traffic, nulls, places_of, start_times
from vedette.names import recorded
from vedette.names.devices import Devices
from vedette.names.events import CLOCK, DISORDER, ID, LOGGED, LOOKAHEAD, NEVER, SCHEMAS
from vedette.names.lookups import ANSWER_TIMEOUT, MAX_WAITING, WaitingLookups
from vedette.names.normalise import host_names
from vedette.names.tables import Handshakes, History, Table

CAPACITY = 500_000  # rows in each table
LOOKUPS = "lookups"  # among what an input supplies, beside NAME_COLUMNS
CAPTURED = frozenset({*NAME_COLUMNS, LOOKUPS} - {"ids_alert", "process"})  # what packets supply

OWN_ANSWER_AGE = 7 * DAY  # clients keep an address long past its TTL, often until they restart
OTHER_ANSWER_AGE = DAY  # another host's answer says less, and cloud addresses change hands
HANDSHAKE_AGE = 7 * DAY  # that a handshake waits for its connection to end
CERTIFICATE_AGE = 7 * DAY  # Zeek logs a certificate once a day, however often it is seen
_CERTIFICATE_DELAY = 5 * MINUTE  # from a connection's start to its certificate
_LEAD = DISORDER - ANSWER_TIMEOUT  # by which lookups are given ahead of the connections' clock
_SEVERITIES = (1, 2, 3, 4)  # Suricata's, the worst first; any higher number counts as the last


class NameJoin:
    """`add` events, then `feed` the connections that they may belong to.

    `supplies` holds the NAME_COLUMNS that connections are given, and LOOKUPS if there can be any.
    """

    def __init__(self, account: Account, supplies: Iterable[str] = (), capacity: int = CAPACITY) -> None:
        self.account, self.supplies, limits = account, set(supplies), (capacity, account)
        self._own = History("hosts' DNS answers", ("src_ip", "dst_ip"), pl.String, OWN_ANSWER_AGE, *limits)
        self._any = History("DNS answers", ("dst_ip",), pl.String, OTHER_ANSWER_AGE, *limits)
        self._certificates = History("certificates", ("certificate",), pl.Boolean, CERTIFICATE_AGE, *limits)
        self._handshakes = {
            "tls": Handshakes("TLS handshakes", SCHEMAS["tls"], HANDSHAKE_AGE, *limits),
            "http": Handshakes("HTTP requests", SCHEMAS["http"], HANDSHAKE_AGE, *limits),
            **{f"alert{n}": Handshakes("alerts", SCHEMAS["alert"], HANDSHAKE_AGE, *limits) for n in _SEVERITIES},
        }
        self._devices, self._lookups = Devices(*limits), WaitingLookups(account)
        self._tables: dict[str, Table] = {
            "own_answers": self._own, "answers": self._any, "certificates": self._certificates,
            "leases": self._devices.leases, **self._handshakes,
        }  # fmt: skip

    @property
    def is_crowded(self) -> bool:
        """Whether so many lookups wait that `feed` would give some, even without connections."""
        return len(self._lookups.rows) > MAX_WAITING

    def add(self, events: pl.DataFrame) -> None:
        """Take what `as_events` gives, of any kinds. Without clocks, each event's are its own time."""
        if events.is_empty():
            return
        if CLOCK not in events:
            events = events.with_columns(pl.col("ts").to_physical().alias(name) for name in (CLOCK, LOGGED))
        for kind in events["kind"].unique().sort():
            rows, is_own = events[[*SCHEMAS[kind], CLOCK, LOGGED]], events["kind"] == kind
            rows = rows if is_own.all() else rows.filter(is_own)
            if kind == "dns":
                self._add_lookups(rows)
            elif kind == "dhcp":
                self._devices.add(rows)
            elif kind == "x509":
                earlier = pl.col("ts") - pl.duration(microseconds=_CERTIFICATE_DELAY)
                self._certificates.add(rows.with_columns(ts=earlier, value="self_signed").drop_nulls())
            elif kind == "alert":
                severity = pl.col("severity").fill_null(_SEVERITIES[-1]).clip(_SEVERITIES[0], _SEVERITIES[-1])
                for level in _SEVERITIES:
                    self._handshakes[f"alert{level}"].add(rows.filter(severity == level))
            else:
                self._handshakes[kind].add(rows)

    def without_recorded(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Add the lookups that `vedette record` keeps in a column of these connections, if it has."""
        if recorded.COLUMN not in rows:
            return rows
        self.supplies.add(LOOKUPS)
        self.add(recorded.decode(rows[recorded.COLUMN], self.account))
        return rows.drop(recorded.COLUMN)

    def feed(self, rows: pl.DataFrame, now: int) -> Traffic:
        """Connections with a clock that does not pass `now`, named; and the lookups up to a little after `now`.

        Every event up to LOOKAHEAD past `now` must have been added. The result is then the same for any batches.
        """
        pieces = []
        while (table := min(self._tables.values(), key=lambda table: table.due)).due <= min(now + LOOKAHEAD, NEVER - 1):
            count = rows[CLOCK].search_sorted(before := table.due - LOOKAHEAD, "left")
            pieces.append(Traffic(self._named(rows[:count]), self._released(before - 1 + _LEAD)))
            rows = rows[count:]
            table.compact()
        return Traffic.concat([*pieces, Traffic(self._named(rows), self._released(now + _LEAD))])

    def feed_live(self, rows: pl.DataFrame, until: int = NEVER) -> Traffic:
        """Connections named from all that is known, and the lookups up to a time."""
        named = self._named(rows.with_columns(pl.lit(NEVER, pl.Int64).alias(CLOCK))) if len(rows) else rows
        newest = self._lookups.rows["since"].to_numpy().max(initial=-NEVER)
        lookups = self._released(min(until, NEVER), int(newest) - ANSWER_TIMEOUT)
        for table in self._tables.values():
            while table.due < NEVER:
                table.compact()
        return Traffic(named, lookups)

    def rewind(self, now: int) -> None:
        """The sensor's clock has been set back to `now`. All that is known stays known."""
        for table in self._tables.values():
            table.rewind(now - DISORDER)

    def state(self) -> dict[str, pl.DataFrame]:
        """All that `restore` needs to carry on exactly as this object would."""
        tables = {name: table.state() for name, table in self._tables.items()}
        supplies = pl.DataFrame({"name": sorted(self.supplies)}, {"name": pl.String})
        return tables | {"devices": self._devices.state(), "lookups": self._lookups.rows, "supplies": supplies}

    def restore(self, state: dict[str, pl.DataFrame]) -> None:
        for name, table in self._tables.items():
            table.restore(state[name])
        self._devices.restore(state["devices"])
        self._lookups.rows = state["lookups"]
        self.supplies |= set(state["supplies"]["name"])

    def _add_lookups(self, lookups: pl.DataFrame) -> None:
        lookups = lookups.drop_nulls("query").with_columns(pl.col("answers").fill_null([]))
        if LOOKUPS in self.supplies:
            self._lookups.add(lookups)
        answers = lookups.select("ts", CLOCK, LOGGED, "src_ip", "query", dst_ip="answers")
        answers = answers.filter(pl.col("dst_ip").list.len() > 0)
        answers = answers.with_columns(value=host_names(answers["query"])).drop_nulls("value").explode("dst_ip")
        self._own.add(answers)
        self._any.add(answers)

    def _released(self, until: int, queries_until: int = NEVER) -> pl.DataFrame | None:
        if LOOKUPS not in self.supplies:
            return None
        lookups = self._lookups.take(until, min(until, queries_until))
        devices = self._devices.leases.at(lookups.select("src_ip"), lookups["since"].to_numpy())
        return lookups.select(*LOOKUP_SCHEMA, pl.col("src_name").fill_null(devices), *self.supplies & {"process"})

    def _named(self, rows: pl.DataFrame) -> pl.DataFrame:
        wanted = [name for name in NAME_COLUMNS if name in self.supplies or name in rows]
        absent = {name: column.dtype for name, column in NAME_COLUMNS.items()} | {ID: pl.String}
        rows = rows.hstack([nulls(name, len(rows), dtype) for name, dtype in absent.items() if name not in rows])
        if len(rows):
            starts, clock = start_times(rows), rows[CLOCK].to_numpy()
            # A log with whole seconds does not say whether a lookup in the same second came first.
            times = np.minimum(starts + (starts % SECOND == 0) * (SECOND - 1), clock + DISORDER)
            rows = self._with_answers(self._with_handshakes(rows, clock + LOOKAHEAD, times), times)
            rows = rows.with_columns_seq(_either(rows["src_name"], self._devices.leases.at(rows[["src_ip"]], times)))
        return rows.select(pl.exclude(*absent, CLOCK), *wanted)

    def _with_handshakes(self, rows: pl.DataFrame, horizons: np.ndarray, times: np.ndarray) -> pl.DataFrame:
        for table in filter(len, self._handshakes.values()):
            found = table.first(rows, horizons)
            if "certificate" in found and len(self._certificates):
                logged = self._certificates.at(found.select("certificate"), times)
                found = found.with_columns(pl.col("self_signed").fill_null(logged))
            rows = rows.with_columns_seq(_either(rows[name], found[name]) for name in NAME_COLUMNS if name in found)
        return rows

    def _with_answers(self, rows: pl.DataFrame, times: np.ndarray) -> pl.DataFrame:
        names = rows["dst_name"]
        is_direct = rows["http_method"].ne_missing("CONNECT")  # a proxy's own name is not the destination
        for table, keys in ((self._own, ["src_ip", "dst_ip"]), (self._any, ["dst_ip"])):
            if len(table) and len(unnamed := places_of(names.is_null() & is_direct)):
                names = _either(names, table.at(rows[keys], times, unnamed))
        return rows.with_columns_seq(names)


def _either(own: pl.Series, other: pl.Series) -> pl.Series:
    """As `own.fill_null(other)`, which would copy a column even if one of the two is all null."""
    if other.null_count() == len(other):
        return own
    return other.alias(own.name) if own.null_count() == len(own) else own.fill_null(other)
