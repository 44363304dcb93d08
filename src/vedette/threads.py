"""Reading ahead: one stage of a pipeline works on the next item while the next stage uses this one.

Only as many of these threads work at once as there are cores. With more, the system would suspend one while it holds
Python's lock, and all the others would wait for it.
"""

import os
import queue
import threading
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, contextmanager
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# How long a consumer that stops early waits for the item being produced. A thread blocked on a pipe never finishes it.
_TIMEOUT_SECONDS = 1.0
_TURN_SECONDS = 0.2  # after which a thread works without a free core, for the same reason


class _Cores:
    def __init__(self) -> None:
        count = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        self._free, self._changed = count - 1, threading.Condition()  # the program's own thread has one

    @contextmanager
    def used(self) -> Iterator[None]:
        self._take()
        try:
            yield
        finally:
            self._give()

    def lent(self, wait: Callable[[], Result]) -> Result:
        """Let another thread work while this one waits."""
        self._give()
        try:
            return wait()
        finally:
            self._take()

    def _take(self) -> None:
        with self._changed:
            self._changed.wait_for(lambda: self._free > 0, _TURN_SECONDS)
            self._free -= 1

    def _give(self) -> None:
        with self._changed:
            self._free += 1
            self._changed.notify()


_cores = _Cores()


def ahead(items: Iterable[Item], depth: int = 1) -> Generator[Item, None, None]:
    """Yield `items`, made in another thread up to `depth` ahead.

    An error arrives after the items that came before it. When the consumer stops, `items` is closed in its thread.
    """
    made: queue.SimpleQueue[tuple[bool, Any]] = queue.SimpleQueue()
    room, stopped = threading.Semaphore(depth), threading.Event()

    @_cores.used()
    def produce() -> None:
        failure = None
        try:
            for item in items:
                made.put((True, item))
                del item
                if not room.acquire(blocking=False):
                    _cores.lent(room.acquire)
                if stopped.is_set():
                    break
            if isinstance(items, Generator):
                items.close()
        except BaseException as error:
            failure = error
        made.put((False, failure))

    room.acquire()  # for the first item
    thread = threading.Thread(target=produce, name="vedette-ahead", daemon=True)
    thread.start()
    try:
        while (entry := _cores.lent(made.get) if made.empty() else made.get())[0]:
            room.release()
            yield entry[1]
        if entry[1]:
            raise entry[1]
    finally:
        stopped.set()
        room.release()
        if thread is not threading.current_thread():  # the garbage collector may close us from any thread
            thread.join(_TIMEOUT_SECONDS)


def in_parallel(
    function: Callable[[Item], Result], items: Iterable[Item], workers: int = 2
) -> Generator[Result, None, None]:
    """`map(function, items)`, with the next few results being worked out in other threads."""
    pool, function = ThreadPoolExecutor(workers, "vedette-worker"), _cores.used()(function)
    try:
        with closing(ahead((pool.submit(function, item) for item in items), workers)) as futures:
            for future in futures:
                yield future.result() if future.done() else _cores.lent(future.result)
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
