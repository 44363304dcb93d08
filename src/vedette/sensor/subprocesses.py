"""The programs that a sensor starts: none outlives it, and one that dies is started again."""

import logging
import os
import subprocess
import threading
import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress

from vedette.errors import VedetteError

_TIMEOUT_SECONDS = 10.0  # for a program to start, or to stop
_POLL_SECONDS = 0.05
_MAX_FAILURES, _WITHIN_SECONDS, _PAUSE_SECONDS = 5, 60.0, 1.0
# The kernel's own parent-death signal is cleared when tcpdump gives up root, so a shell waits on a pipe from us.
_GUARD = ["/bin/sh", "-c", 'read -r _; kill "$0"']

_log = logging.getLogger("vedette")


class Subprocess:
    """A program that has printed `ready` on standard error. `listen` is given each line there, and may claim it.

    One that has no output but messages may print them on either stream, or hold them back. `working` then tells
    whether it is ready.
    """

    def __init__(
        self,
        command: list[str],
        ready: str,
        listen: Callable[[str], bool] = lambda _: False,
        working: Callable[[], bool] | None = None,
    ) -> None:
        self.name = command[0]
        self._last_lines: list[str] = []
        self._ready, self._settled = False, threading.Event()
        # In a session of its own, so that Ctrl-C reaches only the sensor, which then stops it in good order.
        self.process = subprocess.Popen(
            command,
            bufsize=0,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT if working else subprocess.PIPE,
            env=os.environ | {"LC_ALL": "C", "TZ": "UTC"},
            start_new_session=True,
        )
        guard = [*_GUARD, str(self.process.pid)]
        self._guard = subprocess.Popen(guard, stdin=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True)
        self._listener = threading.Thread(target=self._listen, args=(ready, listen), daemon=True)
        self._listener.start()
        deadline = time.monotonic() + _TIMEOUT_SECONDS
        while not self._settled.wait(_POLL_SECONDS) and time.monotonic() < deadline and not (working and working()):
            pass
        if not (self._ready or (working and not self._settled.is_set())):
            raise self.failure()

    @property
    def alive(self) -> bool:
        return self.process.poll() is None

    def stop(self) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(_TIMEOUT_SECONDS / 3)
        self.process.kill()
        self._guard.kill()
        self._guard.communicate()
        self.process.wait()
        self._listener.join(1)

    def failure(self) -> VedetteError:
        """Stop the program, and describe its exit with its last lines of standard error."""
        self.stop()
        code = self.process.returncode
        how = f"was killed by signal {-code}" if code < 0 else f"exited with status {code}"
        stderr = " ".join(line.removeprefix(f"{self.name}: ") for line in self._last_lines[-3:])
        return VedetteError(f"{self.name} {how}: {stderr}" if stderr else f"{self.name} {how}")

    def _listen(self, ready: str, listen: Callable[[str], bool]) -> None:
        messages = self.process.stderr or self.process.stdout
        assert messages
        with messages as stream:
            for raw in stream:
                line = raw.decode(errors="replace").strip()
                if ready in line and not self._ready:
                    self._ready, self._last_lines = True, []
                    self._settled.set()
                elif line and not listen(line):
                    self._last_lines = [*self._last_lines[-2:], line]
        self._settled.set()


class Restarts:
    """Restarts a program, up to a limit on failures per minute. It never waits, since other sources would too."""

    def __init__(self, start: Callable[[], None]) -> None:
        self._start, self._failures = start, deque[float](maxlen=_MAX_FAILURES)
        self._due: float | None = None  # of the next attempt, while it is down
        self._has_given_up = False

    def after(self, failure: Callable[[], VedetteError]) -> None:
        """Call this for as long as the program is down. If it keeps dying its error is raised, on every attempt."""
        if self._due is None:
            self._failed(failure())
        if time.monotonic() >= (self._due or 0):
            try:
                self._start()
            except VedetteError as error:
                self._failed(error)
            else:
                self._due, self._has_given_up = None, False

    def _failed(self, error: VedetteError) -> None:
        self._failures.append(now := time.monotonic())
        self._due = now + _PAUSE_SECONDS * (len(self._failures) > 1)
        self._has_given_up |= len(self._failures) == _MAX_FAILURES and now - self._failures[0] < _WITHIN_SECONDS
        if self._has_given_up:
            raise error
        _log.warning("%s. Starting it again.", str(error).rstrip("."))
