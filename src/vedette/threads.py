"""Reading ahead: one stage of a pipeline works on the next item while the next stage uses this one."""

import queue
import threading
from collections.abc import Callable, Generator, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from typing import Any, TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")

# How long a consumer that stops early waits for the item being produced. A thread blocked on a pipe never finishes it.
_TIMEOUT_SECONDS = 1.0


def ahead(
    items: Iterable[Item], depth: int = 1, *, meanwhile: Callable[[], object] | None = None
) -> Generator[Item, None, None]:
    """Yield `items`, made in another thread up to `depth` ahead. `meanwhile` is called while the first is made.

    An error arrives after the items that came before it. When the consumer stops, `items` is closed in its thread.
    """
    made: queue.SimpleQueue[tuple[bool, Any]] = queue.SimpleQueue()
    room, stopped = threading.Semaphore(depth), threading.Event()

    def produce() -> None:
        failure = None
        try:
            for item in items:
                made.put((True, item))
                del item
                room.acquire()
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
        if meanwhile:
            meanwhile()
        while (entry := made.get())[0]:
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
    pool = ThreadPoolExecutor(workers, "vedette-worker")
    try:
        with closing(ahead((pool.submit(function, item) for item in items), workers - 1)) as futures:
            for future in futures:
                yield future.result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
