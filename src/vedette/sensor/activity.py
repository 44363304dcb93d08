"""What a source has brought lately, for its status."""

import logging
import time
from collections import deque

from vedette.sensor.feed import Feed
from vedette.store.source_status import SourceStatus

RECENT_SECONDS = 3600.0
_STEP_SECONDS = 60.0
_UNREADABLE_ROWS = 3  # fewer are a torn line or two


class Activity:
    def __init__(self, feed: Feed, last_event: float | None = None) -> None:
        self._feed, self._since, self._last_event = feed, time.time(), last_event
        self._totals = deque([(time.monotonic(), 0, 0)])  # when, rows read, rows skipped
        self._read = self._skipped_at_last_event = 0
        self._is_missing = True  # the source itself says so if it is missing from the start

    def status(self) -> SourceStatus:
        feed, now = self._feed, time.monotonic()
        read, skipped = feed.events, feed.skipped
        if read > self._read:
            self._read, self._last_event, self._skipped_at_last_event = read, time.time(), skipped
        if now >= self._totals[-1][0] + _STEP_SECONDS:
            self._totals.append((now, read, skipped))
        while len(self._totals) > 1 and self._totals[1][0] <= now - RECENT_SECONDS:
            self._totals.popleft()
        _, read_before, skipped_before = self._totals[0]
        was_missing, self._is_missing = self._is_missing, feed.is_missing
        if self._is_missing and not was_missing:
            logging.getLogger("vedette").warning("%s has gone; waiting for it.", feed.name)
        return SourceStatus(
            feed.name,
            self._since,
            self._last_event,
            self._is_missing,
            feed.error,
            read - read_before,
            skipped - skipped_before,
            skipped - self._skipped_at_last_event >= _UNREADABLE_ROWS,
        )
