"""Runs of `RunOutput` in processes that SIGKILL ends at each line in turn. It forks, so it is a program of its own."""

import os
import signal
import sys
from itertools import count
from pathlib import Path

from vedette.sensor import run_output
from vedette.store.store import Store

HEADER, ALERTS = b"start,id\n", [f"12:00,alert {number} é\n".encode() for number in range(4)]


class Halting(run_output.RunOutput):
    def _append(self, text):
        """In pieces, as a disk may take them."""
        for start in range(0, len(text), 25):
            super()._append(text[start : start + 25])


def run(folder, redirected):
    """As `detect --state` uses it."""
    if redirected:
        os.dup2(os.open(folder / "alerts", os.O_WRONLY | os.O_APPEND | os.O_CREAT), 1)
    with Store(folder / "state") as store:
        output = Halting(
            store, None if redirected else folder / "alerts", lambda text: os.write(1, text), has_header=True
        )
        output.flush()
        if not store.get_value("analysed"):
            output.write(HEADER + b"".join(ALERTS[:3]))
            output.write(ALERTS[3])
        with store.writing():
            store.set_value("analysed", 1)
            output.seal()
        output.flush()


def is_killed(folder, redirected, after):
    """Whether a run was still going after so many lines of the module."""
    if child := os.fork():
        status = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
        assert status in (0, -signal.SIGKILL)
        return bool(status)
    lines = count()

    def trace(frame, event, _):
        if event == "line" and next(lines) == after:
            os.kill(os.getpid(), signal.SIGKILL)
        return trace if frame.f_code.co_filename == run_output.__file__ else None

    sys.settrace(trace)
    run(folder, redirected)
    os._exit(0)


def main(root, manner):
    os.fsync = lambda _: None  # which a kill does not need
    for point in count():
        folder, redirected = root / str(point), manner == "redirected"
        with Store(folder / "state") as store:
            store.set_value("analysed", 0)
        if not is_killed(folder, redirected, point):
            print(point)
            return
        if manner == "rotated" and (folder / "alerts").exists():
            (folder / "alerts").rename(folder / "alerts.1")
        is_killed(folder, redirected, point * 7 % 100)  # the run that recovers is killed too
        is_killed(folder, redirected, None)
        files = [path.read_bytes() for path in sorted(folder.glob("alerts*"), reverse=True)]
        lines = [line for text in files for line in text.splitlines(keepends=True)]
        if manner == "plain":
            assert lines == [HEADER, *ALERTS], (point, files)
        else:  # standard output has a header from each run, and a rotated file may end inside a line
            assert [line for line in lines if line in ALERTS] == ALERTS, (point, files)
            assert all(HEADER.startswith(text[: len(HEADER)]) for text in files), (point, files)
            assert set(files[-1].splitlines(keepends=True)) <= {HEADER, *ALERTS}, (point, files)
        assert not (folder / "state/alerts.spool").exists()


if __name__ == "__main__":
    main(Path(sys.argv[1]), sys.argv[2])
