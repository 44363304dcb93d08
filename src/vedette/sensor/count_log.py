"""Telling what a running sensor has skipped or evicted: at once, then at most hourly, and when it stops."""

import logging
import math
import time
from collections.abc import Iterable

from vedette.account import Account

AGAIN_SECONDS = 3600.0  # between two lines about the same count

_log = logging.getLogger("vedette")


class CountLog:
    def __init__(self) -> None:
        self._notes: set[str] = set()
        self._logged: dict[tuple[int, str], tuple[float, int]] = {}  # when, and what number

    def write(self, accounts: Iterable[tuple[str, Account]], *, is_last: bool) -> None:
        """Each account comes with the name of its source, or none."""
        now = time.monotonic()
        for at, (source, account) in enumerate(accounts):
            for note in (note for note in account.notes if note not in self._notes):
                self._notes.add(note)
                _log.info("%s", note)
            for what, number in account.counts.items():
                when, logged = self._logged.get((at, what), (-math.inf, 0))
                if number > logged and (now > when + AGAIN_SECONDS or is_last):
                    self._logged[at, what] = (now, number)
                    place = f" (first: {account.places[what]})" if what in account.places else ""
                    _log.info("So far%s, %s %s%s.", source and f" from {source}", f"{number:,}", what, place)
