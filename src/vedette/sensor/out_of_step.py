"""Traffic that is far from the other sources' time: an added source's backlog, or that of one whose clock is wrong.

It is analysed with windows and evidence of its own, so that it does not disturb the others'.
"""

import time

from vedette.connections import Traffic
from vedette.detector.pipeline import Step
from vedette.sensor.journal import Journal

IDLE_SECONDS = 3600.0  # after which its incidents end, and its state is dropped
_SLOT = "watch, out of step"


class OutOfStep:
    """It has a `journal` only while there is such traffic, with the model and the rules of the `main` one."""

    def __init__(self, main: Journal) -> None:
        self._main, self._fed = main, time.monotonic()
        self.journal: Journal | None = None
        if Journal.stored_stream(main.store, _SLOT):
            self._open().resume()

    def feed(self, traffic: Traffic) -> Step:
        journal, self._fed = self.journal or self._open(), time.monotonic()
        self._main.pipeline.account.count(
            "connections analysed apart: their source was over 15 minutes from the others' time",
            len(traffic.connections),
        )
        return journal.feed(*traffic)

    def follow(self) -> None:
        """Take on the main journal's model and allow-list, which may have changed."""
        if journal := self.journal:
            if journal.pipeline.model is not self._main.pipeline.model:
                journal.use(self._main.pipeline.model)
            journal.pipeline.allow = self._main.pipeline.allow
            journal.end_harmless()

    @property
    def is_idle(self) -> bool:
        return self.journal is not None and time.monotonic() > self._fed + IDLE_SECONDS

    def checkpoint(self) -> int:
        """As `Journal.checkpoint`."""
        if not (journal := self.journal):
            return 0
        if not self.is_idle:
            return journal.checkpoint()
        journal.end()
        self.journal = None
        return 0

    def _open(self) -> Journal:
        main = self._main
        self.journal = Journal(main.store, _SLOT, main.name, main.pipeline.model, main.pipeline.allow, main.keep)
        self.journal.stream, self.journal.history = main.stream, main.history
        return self.journal
