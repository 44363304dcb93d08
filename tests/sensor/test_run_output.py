"""`detect --state` writes each alert to a file once, whatever stops it."""

import json
import os
import resource
import signal
import subprocess
import sys

import pytest

from tests.sensor import killed_output

KILLED_AT = """
import os, signal, sys
from vedette.cli import main
from vedette.sensor.incremental import Run
from vedette.sensor.run_output import RunOutput
owner, name = {"Run": Run, "RunOutput": RunOutput}[sys.argv.pop(1)], sys.argv.pop(1)
setattr(owner, name, lambda *_: os.kill(os.getpid(), signal.SIGKILL))
main()
"""


@pytest.mark.parametrize("manner", ["plain", "redirected", "rotated"])
def test_a_kill_at_every_line(manner, tmp_path):
    done = subprocess.run([sys.executable, killed_output.__file__, tmp_path, manner], capture_output=True, check=False)
    assert done.returncode == 0, done.stderr.decode()
    assert int(done.stdout) > 100


def test_the_command_killed_before_and_after_it_stores_the_run(vedette, model, day_log, expected, tmp_path):
    output = tmp_path / "alerts.csv"
    arguments = ["detect", model, day_log, "--state", tmp_path / "state", "--format", "csv", "-o", output]
    for place in (["Run", "commit"], ["RunOutput", "_append"]):
        killed = subprocess.run([sys.executable, "-c", KILLED_AT, *place, *arguments], check=False)
        assert killed.returncode == -signal.SIGKILL
    done = vedette(*arguments, "--fail-on-alert", code=3)
    assert f"Wrote {len(expected)} alerts that an earlier run could not" in done.stderr
    header, *lines = output.read_text().splitlines()
    assert header.startswith("start,") and sorted(line.split(",")[3] for line in lines) == sorted(expected)


@pytest.mark.parametrize("redirected", [False, True])
def test_a_write_that_fails_inside_a_line_is_finished_later(redirected, vedette, model, day_log, expected, tmp_path):
    output, earlier = tmp_path / "alerts.json", 1 << 26
    with output.open("wb") as stream:
        stream.seek(earlier - 1)
        stream.write(b"\n")

    def run(**options):
        arguments = ["detect", model, day_log, "--state", tmp_path / "state", "--format", "eve"]
        with output.open("ab") as stream:
            streams = {"capture_output": False, "stdout": stream if redirected else None, "stderr": subprocess.PIPE}
            unbuffered = os.environ | {"PYTHONUNBUFFERED": "1"}
            return vedette(*arguments, *["-o", output] * (not redirected), env=unbuffered, **streams, **options)

    limit = (earlier + 5000,) * 2
    failed = run(code=1, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, limit))
    assert "File too large" in failed.stderr and output.stat().st_size == limit[0]
    run()
    alerts = map(json.loads, output.read_bytes()[earlier:].splitlines())
    assert sorted(alert["alert"]["metadata"]["incident"][0] for alert in alerts) == sorted(expected)
