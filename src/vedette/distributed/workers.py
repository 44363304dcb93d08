"""All that Vedette asks of Dask, and its failures put into sentences."""

import logging
import os
import signal
import time
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError
from contextlib import ExitStack, contextmanager
from importlib.metadata import version
from itertools import count
from multiprocessing import resource_tracker
from typing import Any, NamedTuple
from uuid import uuid4

from vedette.errors import UsageError, VedetteError

try:
    import cryptography  # noqa: F401  (for the keys of local workers)
    import dask
    from distributed import Client, Future, KilledWorker, LocalCluster, get_worker
except ImportError as error:
    raise VedetteError("--cluster needs Dask: install Vedette again with its extra, `vedette[cluster]`") from error

LOCAL = "local"
CONNECT_SECONDS, WORKER_SECONDS = 10, 60  # how long to wait for the scheduler, and while it has no worker
_POLL_SECONDS, _TRANSFER_SECONDS = 1, 60
_SETTINGS = {
    "distributed.scheduler.http.routes": [],
    "distributed.worker.http.routes": [],
    "distributed.worker.profile.enabled": False,
    "distributed.admin.tick.interval": "500ms",  # these two only feed the dashboard and warnings
    "distributed.admin.system-monitor.interval": "5s",
    "distributed.nanny.pre-spawn-environ": {},  # it would be set in this process too, and leave training one thread
}


@contextmanager
def connect(address: str) -> Iterator["Workers"]:
    """The workers of the scheduler at `address`, or for "local", some started for the purpose."""
    with ExitStack() as stack:
        stack.enter_context(dask.config.set(_SETTINGS))
        for name in ("distributed", "distributed.client"):  # they log tracebacks for what is said below
            logging.getLogger(name).setLevel(logging.CRITICAL)
        scheduler = _local(stack) if address == LOCAL else address
        try:
            client = Client(
                scheduler, timeout=CONNECT_SECONDS, set_as_default=False, direct_to_workers=address == LOCAL
            )
        except TypeError as error:
            raise UsageError(f"{address} needs certificates, named in Dask's configuration") from error
        except ValueError as error:
            raise UsageError(
                f"--cluster takes local or an address such as tcp://10.0.0.5:8786, not {address!r}"
            ) from error
        except (OSError, RuntimeError) as error:
            raise VedetteError(f"no Dask scheduler answers at {address}") from error
        stack.callback(client.close)
        yield Workers(client, address)


def _local(stack: ExitStack) -> LocalCluster:
    """Workers start with Ctrl-C blocked, or each would print a traceback; it is for this process to stop them."""
    resource_tracker.ensure_running()  # which unblocks it
    mask = signal.pthread_sigmask(signal.SIG_BLOCK, {signal.SIGINT})
    try:
        return stack.enter_context(_on_loopback())
    finally:
        signal.pthread_sigmask(signal.SIG_SETMASK, mask)


def _on_loopback() -> LocalCluster:
    """Dask runs whatever it is sent, so even on loopback it takes a key that only these processes hold."""
    return LocalCluster(
        n_workers=max((os.cpu_count() or 1) // 2, 2),  # each keeps about two cores busy
        threads_per_worker=1,
        host="127.0.0.1",
        security=True,
        dashboard_address=None,
        scheduler_kwargs={"dashboard_address": "127.0.0.1:0"},  # its web server, with no pages, cannot be turned off
        memory_limit=0,
        silence_logs=logging.CRITICAL,
    )


class Task(NamedTuple):
    call: Callable[[], Any]
    worker: str | None  # the one that it must run on
    future: Future


class Workers:
    """`count` is how many tasks they can run at once."""

    def __init__(self, client: Client, address: str) -> None:
        self._client, self._address, self._turns = client, address, count()
        with self._plain_errors():
            self.count = self._await_workers()
            installed = {"the scheduler": _attempt(client.run_on_scheduler, version, "vedette")}
            found = client.run(version, "vedette", on_error="return")
            installed |= {f"the worker {worker}": answer for worker, answer in found.items()}
        for who, answer in installed.items():
            if isinstance(answer, ImportError):
                raise VedetteError(f"{who} lacks Vedette; install it wherever the cluster at {address} runs")

    def submit(self, call: Callable[[], Any], worker: str | None = None) -> Task:
        """Tasks for one `worker` run first, then the earlier ones. If a worker dies, another takes over."""
        priority = 1 if worker else -next(self._turns)
        with self._plain_errors():
            future = self._client.submit(_run, call, key=f"read-{uuid4().hex}", priority=priority, workers=worker)
        return Task(call, worker, future)

    def result(self, task: Task) -> tuple[Any, str]:
        """What the task returned, and the worker that ran it."""
        with self._plain_errors():
            while True:
                try:
                    return task.future.result(_TRANSFER_SECONDS if task.future.done() else _POLL_SECONDS)
                except TimeoutError:
                    self._await_workers()
                    if task.worker and task.worker not in self._client.nthreads():
                        task = self.submit(task.call)

    def _await_workers(self) -> int:
        deadline = time.monotonic() + WORKER_SECONDS
        while not (threads := sum(self._client.nthreads().values())):
            if time.monotonic() > deadline:
                raise VedetteError(f"the scheduler at {self._address} has had no worker for {WORKER_SECONDS} seconds")
            time.sleep(_POLL_SECONDS)
        return threads

    @contextmanager
    def _plain_errors(self) -> Iterator[None]:
        try:
            yield
        except KilledWorker as error:
            raise VedetteError("several workers died on the same task; they may need more memory") from error
        except (CancelledError, OSError) as error:
            raise VedetteError(f"the scheduler at {self._address} stopped answering") from error


def _run(call: Callable[[], Any]) -> tuple[Any, str]:
    return call(), get_worker().address


def _attempt(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except ImportError as error:
        return error
