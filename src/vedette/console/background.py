"""Answers that may take longer than a page can wait. Threads work them out, and a live update brings them."""

import threading
from collections.abc import Callable, Hashable
from concurrent.futures import Future, ThreadPoolExecutor, wait
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

_PATIENCE = 0.04  # seconds that a page waits for an answer that is not known to be quick
_WORKERS = 2
_WANTED = 4  # of the answers that have yet to be begun, only the latest are still being waited for
_REMEMBERED = 128

_Answer = TypeVar("_Answer")


@dataclass
class Job(Generic[_Answer]):
    future: Future[_Answer]
    version: object  # of what the answer depends on
    is_quick: bool
    earlier: _Answer | None  # stands in until it is done

    @property
    def has_succeeded(self) -> bool:
        return self.future.done() and not self.future.cancelled() and not self.future.exception()

    @property
    def best(self) -> _Answer | None:
        return self.future.result() if self.has_succeeded else self.earlier


class Background:
    def __init__(self) -> None:
        self.revision = 0  # rises when an answer comes that a page lacked
        self._jobs: dict[Hashable, Job[Any]] = {}  # the longest unused first
        self._lock, self._workers = threading.Lock(), ThreadPoolExecutor(_WORKERS, "background")

    def begin(self, key: Hashable, version: object, work: Callable[[], _Answer], *, is_quick: bool) -> Job[_Answer]:
        """Unless that is under way, or was done for this version."""
        with self._lock:
            job = self._jobs.pop(key, None)
            if not job or (job.future.done() and (not job.has_succeeded or job.version != version)):
                for passed in list(self._jobs.values())[:-_WANTED]:
                    passed.future.cancel()
                job = Job(self._workers.submit(work), version, is_quick, job.best if job else None)
            self._jobs[key] = job
            if len(self._jobs) > _REMEMBERED:
                del self._jobs[next(iter(self._jobs))]
            return job

    def answer(self, job: Job[_Answer]) -> _Answer | None:
        """None while there is none. The work's error is raised here."""
        wait([job.future], None if job.is_quick else 0 if job.earlier else _PATIENCE)
        if job.future.done() and not job.future.cancelled():
            return job.future.result()
        job.future.add_done_callback(self._announce)
        return job.earlier

    def _announce(self, _: object) -> None:
        self.revision += 1
