"""Captures in, frames of connections out.

    bytes -> containers -> layers -> fragments -> tracker -> rows
                                                     |-> dissector -> protocols
                                                     '-> content

`decoding` runs the first two stages.
"""

import secrets
from collections.abc import Iterator

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import LEASE_SCHEMA, LOOKUP_SCHEMA, SECOND, conform
from vedette.kernels.table import zeros
from vedette.packets import fragments
from vedette.packets.content import Content
from vedette.packets.decoding import BLOCK, Batch, Decoder, first_time
from vedette.packets.dissector import Dissector
from vedette.packets.protocols import dhcp, dns
from vedette.packets.rows import columns_of
from vedette.packets.tracker import ROWS, Tracker
from vedette.packets.transport import PACKET

__all__ = ["BLOCK", "CaptureReader", "first_time"]

CAPACITY = 1_500_000  # open connections
_KDD_PROTOCOLS = ["tcp", "udp", "icmp"]
_NO_LOOKUPS, _NO_LEASES = pl.DataFrame(schema=LOOKUP_SCHEMA), pl.DataFrame(schema=LEASE_SCHEMA)


class CaptureReader:
    """One table of connections, fed by any number of captures in time order.

    Let it `take` the batches of a `decoder`, or give it a live capture with `start`, `feed` and `tick`; then `flush`.
    Each gives frames of the connections that have ended, and must be run to its end before the next call.
    DNS lookups and DHCP leases wait for `take_lookups` and `take_leases`, which may be called at any time.

    `partial` adds an interim row every five minutes of a long connection. `content` adds the columns of the KDD-99 view
    that only packets can supply, and leaves out the protocols that it does not have.
    """

    def __init__(
        self,
        account: Account,
        *,
        partial: bool = False,
        content: bool = False,
        community_id: bool = True,
        capacity: int = CAPACITY,
    ) -> None:
        self.account, self.capacity = account, capacity
        self._partial, self._community_id = partial, community_id
        self._seed = np.uint64(secrets.randbits(64))
        self._tracker = Tracker(capacity, partial=partial)
        self._datagrams = zeros(fragments.SLOTS, fragments.DATAGRAM)
        self._content = Content(capacity) if content else None
        self._dissector = Dissector(capacity, account, self._seed)
        self._needed = np.zeros(0, np.uint8)
        self._time = 0  # of the latest packet
        self._live = self.decoder("")

    @property
    def open_connections(self) -> int:
        return self._tracker.open

    @property
    def waiting_records(self) -> int:
        """About how many lookups and leases there are to take. Taking a few costs nearly as much as thousands."""
        return self._dissector.waiting

    def decoder(self, name: str) -> Decoder:
        """A decoder for one more capture."""
        return Decoder(name, self.account, self._seed, self._time)

    def take(self, batch: Batch) -> Iterator[pl.DataFrame]:
        """Follow the next packets. Rows are held back until there are enough for a large frame."""
        if batch.has_fragments:
            joined, evicted = fragments.join(batch.block, batch.packets, self._seed, self._datagrams)
            self.account.count("IP fragments that are not a packet of their own", joined)
            self.account.count("fragmented datagrams evicted to make room", evicted)
        self._time = int(batch.packets["time"][-1])
        yield from self._track(batch.block, batch.packets)

    def take_lookups(self) -> pl.DataFrame:
        """The DNS queries that have been answered or have timed out since the last call."""
        lookups = self._dissector.take_records(dns.PROTOCOL)
        return _NO_LOOKUPS.clone() if lookups is None else lookups

    def take_leases(self) -> pl.DataFrame:
        """The DHCP leases given out since the last call."""
        leases = self._dissector.take_records(dhcp.PROTOCOL)
        return _NO_LEASES.clone() if leases is None else leases

    def start(self, name: str) -> None:
        """Begin a capture whose bytes `feed` will bring."""
        self._live.end()
        self._live = self.decoder(name)

    def feed(self, data: bytes) -> Iterator[pl.DataFrame]:
        """Take the next bytes of the capture, cut anywhere."""
        for batch in self._live.feed(data):
            yield from self.take(batch)
        yield from self._frames()

    def needed_bytes(self, records: bytes) -> np.ndarray:
        """Feed whole records, only to learn which of their bytes tell names: see `Dissector.follow`."""
        self._needed = needed = np.zeros(len(records), np.uint8)
        for _ in self.feed(records):
            pass
        self.take_lookups(), self.take_leases()
        self._needed = np.zeros(0, np.uint8)
        return needed

    def tick(self, now: float) -> Iterator[pl.DataFrame]:
        """Advance the clock to `now`, in seconds since 1970, when no packet has arrived."""
        packets = np.zeros(2, PACKET)  # the clock moves only when two packets agree
        packets["time"] = round(now * SECOND)
        yield from self._track(np.zeros(0, np.uint8), packets)
        yield from self._frames()

    def flush(self) -> Iterator[pl.DataFrame]:
        """End every open connection. They come in the order in which they began."""
        self._live.end()
        self._dissector.end_records()
        yield from self._frames()
        nodes = self._tracker.open_nodes()
        for first in range(0, len(nodes), ROWS):
            self._tracker.report(nodes[first : first + ROWS])
            self._read_payload(np.zeros(0, np.uint8), np.zeros(0, PACKET), np.zeros(0, np.uint32))
            yield from self._frames()
        self._tracker = Tracker(self.capacity, partial=self._partial)

    def _track(self, block: np.ndarray, packets: np.ndarray) -> Iterator[pl.DataFrame]:
        owners = np.empty(len(packets), np.uint32)
        while len(packets):
            taken = self._tracker.track(packets, owners)
            self._read_payload(block, packets[:taken], owners)
            packets = packets[taken:]
            if self._tracker.waiting == ROWS:
                yield from self._frames()

    def _read_payload(self, block: np.ndarray, packets: np.ndarray, owners: np.ndarray) -> None:
        sources = self._tracker.sources[: self._tracker.waiting]
        self._dissector.follow(block, packets, owners, sources, self._needed)
        if self._content:
            self._content.follow(block, packets, owners, sources)

    def _frames(self) -> Iterator[pl.DataFrame]:
        """The rows that are waiting, if there are any."""
        rows, sources, shed = self._tracker.take()
        self.account.count(f"connections ended early because {self.capacity:,} were open at once", shed)
        if len(rows):
            columns = columns_of(rows, community_id=self._community_id)
            columns["partial"] = pl.Series(sources["partial"].copy())
            columns |= self._dissector.take_columns(sources["partial"])
            frame = conform(pl.DataFrame(columns | (self._content.take() if self._content else {})))
            if self._content and not (known := frame["proto"].is_in(_KDD_PROTOCOLS)).all():
                packets = (frame["src_packets"] + frame["dst_packets"]).filter(~known & ~frame["partial"]).sum()
                self.account.count("packets skipped: KDD-99 has only TCP, UDP and ICMP", int(packets))
                frame = frame.filter(known)
            yield from [frame] if len(frame) else ()
