"""Notifications from the installed command, to mocks on loopback."""

import os
import subprocess
import sys
import threading
from pathlib import Path

import pytest

from tests.conftest import VEDETTE
from tests.sensor.lab import Running, append, until, watching
from tests.sensor.mocks import mail_server, web_server
from vedette.cli.config import ReceiverEntry
from vedette.cli.notify import _with_settings
from vedette.errors import UsageError
from vedette.store.store import Store

SECRET = "s3cretT0ken"


def test_settings_follow_a_url():
    typed = ["a://x?name=Jo Doe  Min_Severity=High format=eve ", "b://y?format=html", "name=phone"]
    assert _with_settings("notify", [*map(ReceiverEntry, typed)]) == [
        ReceiverEntry("a://x?name=Jo Doe", "High", "eve"),
        ReceiverEntry("b://y?format=html", name="phone"),
    ]
    for wrong in (f"a://x {SECRET}=1", "a://x name=a name=b", "a://x format=", "format=eve", ""):
        with pytest.raises(UsageError) as raised:
            _with_settings("notify", [ReceiverEntry(wrong)])
        assert SECRET not in str(raised.value)


def test_a_test_alert_says_what_happened_to_each_receiver_of_a_file(vedette, tmp_path):
    with web_server(lambda request: 401 if SECRET in request.path else 200) as (address, taken):
        (config := tmp_path / "vedette.toml").write_text(
            f'min-severity = "medium"\n'
            f'notify = [{{url = "json://{address}", name = "phone", min-severity = "high", notices = ["digest"]}}]\n'
            f'webhook = ["http://{address}/{SECRET}", {{url = "http://{address}/siem", format = "ecs"}}]\n'
        )
        done = vedette("notify", "--test", "--config", config, code=1)
    assert done.stdout.splitlines() == [
        "phone: delivered. Severities: high. Notices: digest.",
        "webhook: FAILED: it answered with status 401 (ok).",
        "webhook 2: delivered. Severities: high, medium. Notices: none.",
    ]
    assert taken[0].json["title"] == "Vedette: test alert" and taken[1].json["event"]["kind"] == "event"


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        (["--webhook", "http://127.0.0.1/", "--webhook", f"htp://127.0.0.1/{SECRET}"], "--webhook number 2"),
        (["--notify", "json://127.0.0.1", f"slack://{SECRET}"], "an option of its own"),
        (["--webhook", f"http://127.0.0.1/{SECRET} min-severity=urgent"], "'urgent' is not one of high"),
        (["--syslog", "./log format=short"], "one of text"),
        ([], "no receiver to test"),
    ],
)
def test_mistakes_are_named_without_the_secret(words, cause, vedette):
    said = vedette("notify", "--test", *words, code=2).stderr
    assert cause in said and SECRET not in said


def test_ps_shows_no_url_and_children_get_no_variable():
    arrived, released = threading.Event(), threading.Event()
    with web_server(lambda _: arrived.set() or (released.wait(60) and 200)) as (address, _):
        words = [f"--notify=json://{address}/{SECRET}", "--notify", f"json://{address}/{SECRET}"]
        variables = os.environ | {"VEDETTE_WEBHOOK": f"http://{address}/{SECRET}"}
        with Running(VEDETTE, "notify", "--test", *words, env=variables) as command:
            assert arrived.wait(90)
            own = Path(f"/proc/{command.process.pid}")
            (child,) = (Path("/proc", pid) for pid in (own / f"task/{own.name}/children").read_text().split())
            shown = [path.read_bytes() for path in (own / "cmdline", child / "cmdline", child / "environ")]
            assert (own / "comm").read_text() == "vedette\n"
            released.set()
            command.end(number=None)
    assert b"--notify=URL --notify URL" in shown[0] and not any(SECRET.encode() in text for text in shown)
    assert len(command.out) == 3


def test_apprise_is_not_imported_by_the_sensor():
    code = "import sys, vedette.cli, vedette.sensor.loop; sys.exit(bool({'apprise', 'requests'} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", code], check=False).returncode == 0


def test_watch_notifies_and_shows_what_was_rejected(model, zeek, expected, tmp_path, vedette):
    (header, lines), log, state, refused = zeek, tmp_path / "conn.log", tmp_path / "state", {min(expected)}
    log.write_bytes(header + b"".join(lines[:-1]))
    with (
        web_server(lambda request: 400 if request.headers["Idempotency-Key"] in refused else 200) as (address, taken),
        mail_server() as (url, mails),
        Store(state) as store,
    ):
        receivers = ["--webhook", f"http://{address}/{SECRET} format=eve", "--notify", f"{url} min-severity=none"]
        options = ["--follow", log, "--state", state, "--silence", "3s", "--metrics", "0"]
        with watching(model, *options, *receivers) as sensor:
            until(lambda: len(taken) == len(expected) - 1 and store.health().receivers[2].rejected)
            metrics, listed = sensor.metrics(), vedette("notify", "--state", state).stdout
            assert 'vedette_receiver_rejected_alerts{receiver="webhook"} 1' in metrics
            assert f" {refused.pop()} " in listed and "rejected by webhook: it answered with status 400" in listed
            vedette("notify", "--resend", "--state", state)
            until(lambda: len(taken) == len(expected) and mails and mails[-1]["Subject"].endswith("is silent"))
            append(log, lines[-1])
            until(lambda: any(mail["Subject"].endswith("is back") for mail in mails))
            said = sensor.end()
    assert {request.headers["Idempotency-Key"] for request in taken} == set(expected) and len(sensor.out) == len(taken)
    assert not any(name in mail.get_content() for mail in mails if "digest" not in mail["Subject"] for name in expected)
    assert SECRET not in metrics + listed + said


def test_cron_notifies_once_and_keeps_what_could_not_be_sent(model, day_log, expected, tmp_path, vedette):
    statuses = [503]
    with web_server(lambda _: statuses[0]) as (address, taken):
        command = ["detect", model, day_log, "--webhook", f"http://{address} format=short notices=silence"]
        assert "need a receiver and --state" in vedette(*command, code=2).stderr
        command += ["--state", tmp_path / "state", "--silence", "0.01s"]
        assert "Cannot deliver to webhook" in vedette(*command).stderr
        statuses[0] = 200
        assert vedette(*command).stdout == ""
    *alerts, silent = (request.json["text"] for request in taken)
    assert sorted(text.split()[2] for text in alerts) == sorted(expected) and "is silent" in silent
