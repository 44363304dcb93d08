"""Alerts from `detect --state`. What a receiver does not take waits in the store for the next run."""

import threading
import time
from collections.abc import Sequence
from dataclasses import replace

import polars as pl

from vedette.incidents.incident import Incident
from vedette.sensor.delivery import Delivery
from vedette.sensor.notices import Notices, Schedule
from vedette.sensor.receivers import Receiver
from vedette.store.source_status import SourceStatus
from vedette.store.store import Store

_SOURCE = "The input of vedette detect"  # its files may have other names each time


class RunDelivery:
    """The caller has claimed the store."""

    def __init__(self, store: Store, receivers: Sequence[Receiver], schedule: Schedule) -> None:
        self._store, self._delivery = store, Delivery(store, receivers, threading.Event())
        self._notices = Notices(store, self._delivery, schedule, continuous=False)

    def without_own(self, rows: pl.DataFrame) -> pl.DataFrame:
        return self._delivery.without_own(rows)

    def queue(self, new: list[Incident], *, had_traffic: bool) -> None:
        """Call this at the end of the transaction that stores the run."""
        self._delivery.queue(new)
        health, now = self._store.health(), time.time()
        assert health
        source = SourceStatus(_SOURCE, now, now if had_traffic else None)
        self._notices.check(replace(health, sources=[source], receivers=self._delivery.statuses()))

    def flush(self) -> None:
        self._delivery.flush()
        if self._delivery.failure:
            raise self._delivery.failure
        if health := self._store.health():
            self._store.report(replace(health, undelivered=self._delivery.waiting, receivers=self._delivery.statuses()))
