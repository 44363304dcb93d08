"""Alerts wait in the store until every receiver has them. Each receiver has a thread, so none holds up the rest."""

import logging
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from itertools import takewhile

import polars as pl

from vedette.alerts.alert import Notice
from vedette.errors import VedetteError
from vedette.incidents.incident import HIGH, SEVERITIES, Incident
from vedette.sensor.receivers import DeliveryError, Receiver, RejectedError, Stream
from vedette.sensor.services import MAX_RETRY_AFTER_SECONDS
from vedette.store.outbox import Identity, Outbox, Queue, Queued
from vedette.store.receiver_status import ReceiverStatus
from vedette.store.store import Store
from vedette.text import counted

SHUTDOWN_SECONDS = 3.0  # for the receivers, when the sensor stops
_FIRST_RETRY_SECONDS = 0.5  # and twice as long each time
_POLL_SECONDS = 2.0  # between looks for alerts that another process has asked to send again
_FAILURES_TO_SUSPECT = 5  # answers in a row, after which the alert itself may be the cause
_FLUSH_ATTEMPTS, _MAX_FLUSH_WAIT_SECONDS = 3, 15.0  # of a run that must end

# A person gets so many messages in an hour at once. Later ones are summaries, at gaps that double.
BURST, _BURST_SECONDS = 10, 3600.0
_FIRST_GAP_SECONDS, _MAX_GAP_SECONDS, _MAX_HIGH_GAP_SECONDS = 15.0, 600.0, 120.0

_log = logging.getLogger("vedette")


class Delivery:
    """`stop` is set if nobody reads standard output any more, or if the store fails; `failure` then says how."""

    def __init__(self, store: Store, receivers: Sequence[Receiver], stop: threading.Event) -> None:
        self.outbox, self.receivers = Outbox(store), receivers
        self._queues = self.outbox.register([Identity(one.kind, one.fingerprint, one.name) for one in receivers])
        self._workers = [_Worker(*pair, stop) for pair in zip(receivers, self._queues, strict=True)]
        for worker in self._workers:
            worker.start()

    @property
    def failure(self) -> VedetteError | None:
        return next((worker.failure for worker in self._workers if worker.failure), None)

    @property
    def waiting(self) -> int:
        return self.outbox.waiting(self._queues)

    def statuses(self) -> list[ReceiverStatus]:
        return [worker.status() for worker in self._workers]

    def queue(self, incidents: list[Incident]) -> None:
        """Call this in every transaction that stores incidents, with the new ones."""
        if self.outbox.add_incidents(incidents):
            self._wake()

    def announce(self, notice: Notice) -> None:
        if any(notice.kind in receiver.wanted.notices for receiver in self.receivers):
            self.outbox.add_notice(notice)
            self._wake()

    def without_own(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Without the connections that carry alerts, since an alert about those would cause the next."""
        routes = [route for receiver in self.receivers for route in list(receiver.routes)]
        if routes and len(rows):
            targets = rows["dst_ip"].filter(rows["dst_ip"].is_in([target for _, target, _ in routes]))
            present = set(targets.unique())
            for source, target, port in (route for route in routes if route[1] in present):
                rows = rows.remove(src_ip=source, dst_ip=target, dst_port=port)
        return rows

    def flush(self) -> None:
        """Close, once each receiver has had all that waits, or has failed a few times."""
        self._end(_FLUSH_ATTEMPTS)
        for worker in self._workers:
            worker.join()

    def close(self) -> None:
        self._end(1)
        deadline = time.monotonic() + SHUTDOWN_SECONDS
        for worker in self._workers:
            worker.join(max(deadline - time.monotonic(), 0))
            worker.abandon()

    def _end(self, attempts: int) -> None:
        for worker in self._workers:
            worker.attempts_left = attempts
        self._wake()

    def _wake(self) -> None:
        for worker in self._workers:
            worker.waker.set()


class _Worker(threading.Thread):
    def __init__(self, receiver: Receiver, queue: Queue, stop: threading.Event) -> None:
        super().__init__(daemon=True)
        self._receiver, self._queue, self._progress, self._stop_sensor = receiver, queue, queue.progress, stop
        self.waker = threading.Event()
        self.failure: VedetteError | None = None
        self.attempts_left: int | None = None  # once it is to end
        self._abandoned = self._warned = False
        queue.wanted = receiver.wanted
        receiver.routes.extend((str(source), str(target), int(port)) for source, target, port in self._progress.routes)
        # Waits go by the monotonic clock. Stored times are the wall clock's, which may have been stepped since.
        now, wall = time.monotonic(), time.time()
        self._not_before = self._retry_at = now + min(self._progress.not_before - wall, MAX_RETRY_AFTER_SECONDS)
        self._sent = [now - (wall - sent) for sent in self._progress.sent if sent <= wall]

    def status(self) -> ReceiverStatus:
        waiting, progress = self._queue.waiting, self._progress
        return ReceiverStatus(
            self._receiver.name,
            SEVERITIES.get(self._queue.wanted.min_severity, "none"),
            waiting,
            *self._queue.rejected(),
            progress.error if waiting else None,
            max(progress.sent, default=None),
        )

    def abandon(self) -> None:
        self._abandoned = True
        self._receiver.interrupt()

    def run(self) -> None:
        with suppress(OSError):
            self._receiver.locate()
        try:
            while self._turn():
                pass
        except VedetteError as error:
            self.failure = error
            self._stop_sensor.set()
        except BrokenPipeError:
            self._stop_sensor.set()
        finally:
            self._receiver.rest()

    def _turn(self) -> bool:
        """Send what is due, and wait. False when it is time to end."""
        self.waker.clear()
        attempts = self.attempts_left
        wait = (self._not_before if attempts == 1 else self._retry_at) - time.monotonic()
        if wait <= 0:
            wait = self._send_all(hold=attempts is None)
            if attempts is not None:
                self.attempts_left = attempts - 1
                if attempts == 1 or not wait:
                    return False
        if attempts is not None and wait > _MAX_FLUSH_WAIT_SECONDS:
            return False
        if not self.waker.wait(min(wait or _POLL_SECONDS, _POLL_SECONDS)) and not 0 < wait < _POLL_SECONDS:
            self._receiver.rest()
        return not self._abandoned

    def _send_all(self, *, hold: bool) -> float:
        """Gives the seconds until there is more to do, or 0 if nothing waits."""
        while not self._abandoned:
            if hold and self._receiver.summarises and (held := self._held()) > 0:
                return held
            if not (batch := self._queue.pending(self._receiver.batch_size)):
                break
            try:
                self._deliver(self._one_message(batch) if self._receiver.summarises else batch)
            except OSError as error:
                receiver = self._receiver
                if isinstance(error, BrokenPipeError) and isinstance(receiver, Stream) and not receiver.path:
                    raise
                return 0 if self._abandoned else self._failed(error)
        return 0

    def _recent(self) -> int:
        self._sent = [sent for sent in self._sent if sent > time.monotonic() - _BURST_SECONDS]
        return len(self._sent)

    def _held(self) -> float:
        """For how many more seconds alerts should gather into a summary."""
        if (excess := self._recent() - BURST) < 0 or not (severity := self._queue.highest_severity()):
            return 0
        longest = _MAX_HIGH_GAP_SECONDS if severity == HIGH else _MAX_GAP_SECONDS
        return self._sent[-1] + min(_FIRST_GAP_SECONDS * 2 ** min(excess, 20), longest) - time.monotonic()

    def _one_message(self, batch: list[Queued]) -> list[Queued]:
        incidents = list(takewhile(lambda queued: not isinstance(queued.alert, Notice), batch))
        return incidents if incidents and len(incidents) > BURST - self._recent() else batch[:1]

    def _deliver(self, batch: list[Queued]) -> None:
        rejection = None
        try:
            self._send(batch)
        except RejectedError as error:
            rejection = str(error)
        except DeliveryError as error:
            if not (error.answered and self._progress.failures >= _FAILURES_TO_SUSPECT and self._takes_another(batch)):
                raise
            batch = [queued for queued in batch if queued.n not in self._progress.ahead]
            try:  # or else it has only just recovered
                self._send(batch)
            except DeliveryError as again:
                if not (again.answered or isinstance(again, RejectedError)):
                    raise
                rejection = str(again)
        if rejection:
            what, name = counted(len(batch), "alert"), self._receiver.name
            _log.warning("Set aside %s rejected by %s: %s. See `vedette notify`.", what, name, rejection)
        elif self._warned:
            _log.info("Delivering to %s again.", self._receiver.name)
        self._progress.failures, self._progress.error, self._warned = 0, None, False
        self._queue.done(batch, rejection)

    def _takes_another(self, batch: list[Queued]) -> bool:
        """A firewall's 403 or a server's 500 may be for one alert's text. A wrong token fails every alert."""
        if not (other := self._queue.last(after=batch[0])):
            return False
        try:
            self._send([other])
        except RejectedError:  # so it got past whatever stops the first
            return True
        self._progress.ahead.append(other.n)
        self._queue.save()
        return True

    def _send(self, batch: list[Queued]) -> None:
        try:
            self._receiver.locate()
            self._receiver.send([queued.alert for queued in batch])
        finally:
            self._progress.routes = [list(route) for route in self._receiver.routes]
        self._sent.append(time.monotonic())
        kept = self._recent() if self._receiver.summarises else 1
        self._sent, self._progress.sent = self._sent[-kept:], [*self._progress.sent, time.time()][-kept:]

    def _failed(self, error: OSError) -> float:
        progress, now = self._progress, time.monotonic()
        asked = error.retry_after if isinstance(error, DeliveryError) else 0
        wait = max(min(_FIRST_RETRY_SECONDS * 2 ** min(progress.failures, 20), self._receiver.max_retry_seconds), asked)
        progress.failures, progress.error = progress.failures + 1, error.strerror or str(error)
        progress.not_before, self._not_before, self._retry_at = asked and time.time() + asked, now + asked, now + wait
        if not self._warned:
            _log.warning("Cannot deliver to %s: %s. Alerts wait in the store.", self._receiver.name, progress.error)
        self._warned = True
        self._queue.save()
        return wait
