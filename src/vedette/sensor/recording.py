"""Gathering a baseline from an interface."""

import logging
import threading
import time
from collections import deque
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

import polars as pl

from vedette.account import Account
from vedette.connections import Traffic
from vedette.errors import UsageError, VedetteError
from vedette.export import as_flows, kind_of, write_rows
from vedette.files import write_atomically
from vedette.names.join import CAPTURED, NameJoin
from vedette.names.recorded import with_lookups
from vedette.packets.reader import CaptureReader
from vedette.packets.trimming import trim
from vedette.sensor.capture import Tap
from vedette.sources.captures import live_traffic
from vedette.text import span

_log = logging.getLogger("vedette")


def record(
    interface: str, capture_filter: str | None, seconds: float, path: Path, stop: threading.Event, account: Account
) -> None:
    """Write connections, or trimmed packets to a .pcap. If `stop` is set or the capture fails, the file is kept."""
    raw = path.suffix.lower() == ".pcap"
    if not raw:
        try:
            kind_of(path)
        except UsageError:
            raise UsageError(f"{path}: the name must end in .parquet, .csv, .jsonl or .pcap") from None
    reader, join, failures = CaptureReader(account), NameJoin(account, CAPTURED), []
    reader.start(f"interface {interface}")

    def captured() -> Iterator[bytes]:
        tap = Tap(interface, capture_filter, account)
        _log.info("Recording %s for %s.", interface, span(seconds))
        deadline = time.monotonic() + seconds
        try:
            while not tap.ended and (left := deadline - time.monotonic()) > 0 and not stop.wait(min(left, 1)):
                yield from tap.take()
            if tap.ended:
                failures.append(tap.child.failure())
        finally:
            tap.stop()
        yield from tap.take()
        account.count("packets dropped by the kernel", tap.drops or 0)

    def traffic(pieces: Iterator[bytes]) -> Iterator[Traffic]:
        for data in pieces:
            yield from live_traffic(reader.feed(data), reader, join)
        yield from live_traffic(reader.flush(), reader, join)

    def rows(pieces: Iterator[bytes]) -> Iterator[pl.DataFrame]:
        for batch in with_lookups((Traffic(as_flows(rows), lookups) for rows, lookups in traffic(pieces)), account):
            account.rows += len(batch)
            yield batch
        if not account.rows:
            raise failures[0] if failures else VedetteError(f"no IP traffic came on {interface}; nothing is written")

    if raw:
        with write_atomically(path) as stream:
            pieces = trim(captured(), f"interface {interface}")
            deque(rows(_copied(pieces, stream)), maxlen=0)  # decoded only for the account
    else:
        write_rows(rows(captured()), path, salvage=True)
    if failures:
        raise VedetteError(f"{failures[0]}; {path} holds the traffic until then")


def _copied(pieces: Iterator[bytes], stream: BinaryIO) -> Iterator[bytes]:
    for data in pieces:
        stream.write(data)
        yield data
