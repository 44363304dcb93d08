"""Real `vedette` processes at a tenth of the cost: each is forked from one that has loaded all modules and kernels.

Polars' threads do not survive a fork, so the server runs nothing itself. Its children tell it what they had to load.
"""

import gc
import importlib
import json
import os
import pickle
import signal
import subprocess
import sys
import time
import traceback
from contextlib import contextmanager, suppress


class Child:
    def __init__(self, server, pid):
        self._server, self.pid = server, pid

    def cpu_seconds(self):
        return time.clock_gettime(~self.pid << 3 | 2)  # as clock_getcpuclockid(3) makes it

    def end(self, number=signal.SIGTERM):
        """Send a signal, and give the exit code."""
        os.kill(self.pid, number)
        return _ask(self._server, "wait")


@contextmanager
def forking(log, settings):
    """Gives a function that starts the command. `settings` replace constants, by their dotted names."""
    children = []

    def start(*arguments):
        children.append(Child(server, _ask(server, list(map(str, arguments)))))
        return children[-1]

    command = [sys.executable, "-W", "ignore", __file__, log, json.dumps(settings)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as server:
        yield start


def _ask(server, request):
    print(json.dumps(request), file=server.stdin, flush=True)
    return int(server.stdout.readline())


def _kernels():
    from numba.core.dispatcher import Dispatcher

    modules = [(name, module) for name, module in sys.modules.items() if name.startswith("vedette.")]
    found = ((name, key, value) for name, module in modules for key, value in vars(module).items())
    return {(name, key): value for name, key, value in found if isinstance(value, Dispatcher)}


def _run(arguments, log):
    from vedette.cli import main

    code, sys.argv = 1, ["vedette", *arguments]
    for stream in (1, 2):
        os.dup2(os.open(log, os.O_WRONLY | os.O_APPEND | os.O_CREAT), stream)
    try:
        main()
    except SystemExit as end:
        code = end.code or 0
        with open(f"{log}.loaded", "wb") as stream:  # noqa: PTH123
            pickle.dump((list(sys.modules), {name: kernel.signatures for name, kernel in _kernels().items()}), stream)
    except BaseException:
        traceback.print_exc()
    os._exit(code)


def _load(log):
    with suppress(FileNotFoundError), open(f"{log}.loaded", "rb") as stream:  # noqa: PTH123
        os.unlink(stream.name)  # noqa: PTH108
        modules, signatures = pickle.load(stream)
        for name in modules:
            with suppress(ImportError):
                importlib.import_module(name)
        for name, kernel in _kernels().items():
            for signature in signatures.get(name, ()):
                kernel.compile(signature)
        gc.freeze()


def _serve(log, settings):
    for name, value in settings.items():
        module, _, constant = name.rpartition(".")
        assert hasattr(importlib.import_module(module), constant), name
        setattr(sys.modules[module], constant, value)
    pid = 0
    for request in map(json.loads, sys.stdin):
        if request == "wait":
            answer, pid = os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), 0
            _load(log)
        elif not (answer := (pid := os.fork())):
            _run(request, log)
        print(answer, flush=True)
    if pid:
        os.kill(pid, signal.SIGKILL)


if __name__ == "__main__":
    _serve(sys.argv[1], json.loads(sys.argv[2]))
