"""Delivery when a webhook refuses, stalls or asks for a pause. Every server is a mock on loopback."""

import base64
import ssl
import threading
import time
from email.utils import formatdate

import pytest
import trustme

from tests.sensor.lab import alert, until
from tests.sensor.mocks import Answer, delivering, report, trickling, web_server
from tests.traffic import connections
from vedette.sensor import services
from vedette.sensor.receivers import AlertFile, DeliveryError
from vedette.sensor.services import Webhook, retry_after
from vedette.store import outbox
from vedette.store.outbox import Outbox, Wanted

ALERTS = [alert(number) for number in range(4)]
IDS = [incident.id for incident in ALERTS]

pytestmark = pytest.mark.usefixtures("brisk")


def hook(address, *wanted, form="text"):
    receiver = Webhook(form, f"http://{address}")
    receiver.wanted = Wanted(*wanted)
    return receiver


def keys(requests):
    return [request.headers["Idempotency-Key"] for request in requests]


def refusing(incident, status):
    return lambda request: status if incident.id.encode() in request.body else 200


def test_a_webhook_is_retried_in_order_and_its_secret_is_not_logged(store, caplog):
    statuses = iter([500, 302, 200, 429, 200, 200, 200])
    with (
        web_server(lambda _: next(statuses)) as (address, taken),
        delivering(store, hook(f"me:pw@{address}/secret?key=1", form="eve")) as going,
    ):
        going.queue(ALERTS)
        until(lambda: not going.waiting)
    assert [request.json["alert"]["metadata"]["incident"] for request in taken] == [[name] for name in IDS]
    assert {(path, headers["Authorization"]) for path, headers, _ in taken} == {("/secret?key=1", "Basic bWU6cHc=")}
    assert "status 500" in caplog.text and "secret" not in caplog.text


def test_a_stuck_webhook_holds_up_nobody_and_loses_nothing(store, tmp_path):
    released, path = threading.Event(), tmp_path / "alerts"
    with web_server(lambda _: released.wait(60) and 503) as (stuck, _), web_server() as (other, prompt):
        with delivering(store, AlertFile("text", path), hook(stuck), hook(other)) as going:
            going.queue(ALERTS)
            until(lambda: [status.waiting for status in going.statuses()] == [0, 4, 0])
        released.set()
        with (
            web_server() as (corrected, taken),
            delivering(store, AlertFile("text", path), hook(other), hook(corrected)) as going,
        ):
            until(lambda: not going.waiting)
    assert [request.json["text"] for request in taken] == path.read_text().splitlines()
    assert keys(taken) == keys(prompt) == IDS


def test_a_rejected_alert_is_set_aside_across_restarts_until_it_is_sent_again(store, caplog):
    def answer(request):
        echo = f"no_text at {request.path} for {request.headers['Authorization']}\x1b[2J".encode()
        return Answer(400, body=echo) if picky and IDS[1].encode() in request.body else 200

    picky = True
    with web_server(answer) as (address, taken):
        url = f"me:hunter2@{address}/T0K%2FEN?sig=s1gnature"
        for run in (ALERTS[:3], ALERTS[3:]):
            with delivering(store, hook(url)) as going:
                going.queue(run)
                until(lambda: not going.waiting)
                (status,) = going.statuses()
            assert (status.rejected, status.error) == (1, None) and "400 (no_text at" in status.problems[0]
        assert keys(taken) == [IDS[0], *IDS[2:]]
        stored = b"".join(path.read_bytes() for path in store.folder.iterdir()).decode("latin-1")
        for secret in ("hunter2", base64.b64encode(b"me:hunter2").decode(), "T0K%2F", "s1gnature"):
            assert secret not in stored + caplog.text
        assert "\x1b" not in status.rejection
        with delivering(store, hook(url)) as going:
            for picky in (True, False):
                assert [rejection.alert.id for rejection in Outbox(store).rejections()] == [IDS[1]]
                assert Outbox(store).resend() == 1
                until(lambda: not going.waiting)
                assert going.statuses()[0].rejected == picky
    assert keys(taken) == [IDS[0], *IDS[2:], IDS[1]]


@pytest.mark.parametrize("status", [401, 403, 404, 500])
def test_a_wrong_token_or_address_sets_nothing_aside(status, store):
    tries, wrong = [], True
    with (
        web_server(lambda request: tries.append(request) or (status if wrong else 200)) as (address, taken),
        delivering(store, hook(address)) as going,
    ):
        going.queue(ALERTS)
        until(lambda: len(tries) > 8)
        (state,) = going.statuses()
        assert (state.waiting, state.rejected) == (4, 0) and str(status) in state.error
        wrong = False
        until(lambda: not going.waiting)
        assert going.statuses()[0].problems == []
    assert sorted(keys(taken)) == IDS


@pytest.mark.parametrize("status", [403, 500])
def test_one_alert_that_always_fails_does_not_block_the_rest(status, store):
    with web_server(refusing(ALERTS[0], status)) as (address, taken), delivering(store, hook(address)) as going:
        going.queue(ALERTS)
        until(lambda: not going.waiting)
    assert sorted(keys(taken)) == IDS[1:]
    assert [rejection.alert.id for rejection in Outbox(store).rejections()] == IDS[:1]


@pytest.mark.parametrize(
    ("value", "seconds"),
    [
        ("120", 120),
        (" 1.5", 1.5),
        ("Fri, 31 Dec 1999 23:59:59 GMT", 59),  # the examples of RFC 9110, 10.2.3 and 5.6.7
        ("Friday, 31-Dec-99 23:59:30 GMT", 30),
        ("Fri Dec 31 23:59:10 1999", 10),
        ("Fri, 31 Dec 1999 20:00:00 GMT", 0),
        ("Fri, 31 Dec 9999 23:59:59 GMT", 3600),
        *[(huge, 3600) for huge in ("9" * 400, "inf")],
        *[(bad, 0) for bad in ("", "soon", "-5", "nan")],
    ],
)
def test_retry_after_in_both_forms(value, seconds):
    assert retry_after(value, "Fri, 31 Dec 1999 23:59:00 GMT") == seconds


def test_retry_after_is_obeyed_also_by_the_next_run(store):
    times, answers = [], iter([Answer(429, {"Retry-After": "1"}), Answer(503, {"Retry-After": formatdate(4e9)})])
    with web_server(lambda _: times.append(time.monotonic()) or next(answers)) as (address, _):
        with delivering(store, hook(address)) as going:
            going.queue(ALERTS[:1])
            until(lambda: "503" in (going.statuses()[0].error or ""))
        with delivering(store, hook(address)) as going:
            going.flush()
            assert going.waiting == 1
    assert len(times) == 2 and times[1] - times[0] >= 1


@pytest.mark.parametrize("start", [b"HTTP/1.1 200 OK\r\nX-Slow: ", b"HTTP/1.1 2"])
def test_an_answer_that_trickles_times_out(start, monkeypatch):
    monkeypatch.setattr(services, "TIMEOUT_SECONDS", 0.5)
    with trickling(start) as address, pytest.raises(DeliveryError, match="did not answer in time"):
        hook(address).send(ALERTS[:1])


def test_the_proxy_variables_are_obeyed(monkeypatch):
    seen = []
    with web_server(lambda request: seen.append(request) or 407) as (proxy, _), web_server() as (address, direct):
        for scheme in ("http", "https"):
            monkeypatch.setenv(f"{scheme}_proxy", f"http://me:pr0xy@{proxy}")
            receiver = Webhook("text", f"{scheme}://{address}/in")
            with pytest.raises(DeliveryError, match="407"):
                receiver.send(ALERTS[:1])
            receiver.rest()
            assert [f"{target}:{port}" for _, target, port in receiver.routes] == [proxy]
        assert [request.path for request in seen] == [f"http://{address}/in", address] and not direct
        assert {request.headers["Proxy-Authorization"] for request in seen} == {"Basic bWU6cHIweHk="}
        monkeypatch.setenv("no_proxy", "127.0.0.0/8")
        (receiver := hook(address)).send(ALERTS[:1])
        receiver.rest()
    assert len(direct) == 1 and len(seen) == 2


def test_a_certificate_must_be_from_an_authority_of_the_system(tmp_path, monkeypatch):
    authority, tls = trustme.CA(), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    authority.issue_cert("127.0.0.1").configure_cert(tls)
    authority.cert_pem.write_to_path(tmp_path / "ca.pem")
    monkeypatch.delenv("REQUESTS_CA_BUNDLE", raising=False)
    with web_server(tls=tls) as (address, taken):
        receiver = Webhook("text", f"https://{address}")
        with pytest.raises(DeliveryError, match="certificate verify failed"):
            receiver.send(ALERTS[:1])
        receiver.rest()
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "ca.pem"))
        receiver.send(ALERTS[:1])
        receiver.rest()
    assert keys(taken) == IDS[:1]


def test_each_receiver_hears_of_an_incident_when_it_reaches_its_severity(store, tmp_path):
    output = AlertFile("text", tmp_path / "alerts")
    with web_server() as (address, taken):
        wants = {"all": (3,), "high": (1,), "rises": (2, frozenset({"rise"})), "none": (0, frozenset({"rise"}))}
        receivers = [hook(f"{address}/{name}", *wanted) for name, wanted in wants.items()]
        for severities in ((3, 2, 1), (2, 1)):  # the second run is one that repeats traffic after a crash
            with delivering(store, output, *receivers) as going:
                for severity in severities:
                    report(store, going, [alert(severity=severity)])
                until(lambda: not going.waiting)
    texts = {name: [request.json["text"] for request in taken if request.path == f"/{name}"] for name in wants}
    levels = {name: [text.split()[2] for text in own] for name, own in texts.items()}
    assert levels == {"all": ["low"], "high": ["high"], "rises": ["medium", "high"], "none": []}
    assert texts["rises"][1].endswith("Severity rose from medium to high")
    assert len(set(keys(request for request in taken if request.path == "/rises"))) == 2
    assert output.path.read_text().splitlines() == texts["all"]


def test_an_incident_that_was_called_false_does_not_rise(store):
    with web_server() as (address, taken), delivering(store, hook(address, 1)) as going:
        report(store, going, [alert(severity=3)])
        store.set_status(IDS[0], "false")
        report(store, going, [alert(severity=1), ALERTS[1]])
        until(lambda: not going.waiting)
    assert keys(taken) == IDS[1:2]


def test_what_a_failing_receiver_does_not_want_is_not_counted_as_waiting(store):
    with web_server(lambda _: 503) as (address, _), delivering(store, hook(address, 1)) as going:
        going.queue([ALERTS[0], alert(1, severity=3)])
        assert going.waiting == going.statuses()[0].waiting == 1


def test_the_queue_and_the_rejected_are_bounded(store, monkeypatch, caplog):
    monkeypatch.setattr(outbox, "MAX_WAITING", 2)
    with web_server(lambda _: 400) as (address, _), delivering(store, hook(address)) as going:
        for run in (ALERTS[:3], ALERTS[3:]):
            going.queue(run)
            until(lambda: not going.waiting)
    assert "1 undelivered" in caplog.text and "1 rejected alerts were dropped" in caplog.text
    assert [rejection.alert.id for rejection in Outbox(store).rejections()] == IDS[2:]


def test_only_our_own_connections_to_a_receiver_are_left_out_also_after_a_restart(store):
    with web_server() as (address, _):
        port = int(address.split(":")[1])
        sources, ports = ["127.0.0.1", "10.0.0.2", "127.0.0.1"], [port, port, 22]
        rows = connections([0, 1, 2], src_ip=sources, dst_ip="127.0.0.1", dst_port=ports)
        for run in (ALERTS[:1], []):
            with delivering(store, hook(address)) as going:
                going.queue(run)
                until(lambda: not going.waiting)
                assert going.without_own(rows).equals(rows[1:])
