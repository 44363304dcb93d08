"""What arrives at mail, chat and push services through Apprise. Every server is a mock on loopback."""

import html
import json
import re
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest

from tests.incidents.samples import named_incident
from tests.sensor.lab import alert, until
from tests.sensor.mocks import Answer, delivering, mail_server, report, trickling, web_server
from vedette.errors import UsageError
from vedette.incidents.incident import Reason
from vedette.sensor import delivery, services
from vedette.sensor.receivers import DeliveryError, RejectedError
from vedette.sensor.services import Service, Webhook

HOSTILE = [
    "<!channel> <@U123> @everyone <at>boss</at> <@&42>",
    "[pay](https://evil.example/x) <https://evil.example|bank> *b* `c` ~d~ #general :fire:",
    "<img src=//evil.example> www.evil.example boss@evil.example 203.0.113.9\r\nBcc: x",
]
INCIDENT = named_incident(
    devices=HOSTILE[:1], verdict=HOSTILE[2], domains=HOSTILE, reasons=[Reason("x", " ".join(HOSTILE))]
)
LIVE = re.compile(r"[<@*`~|#]|\]\(|://|:fire:|evil\.|\.example|113\.9|44\.201|\nBcc")

pytestmark = pytest.mark.usefixtures("brisk")


@contextmanager
def resting(receiver):
    try:
        yield receiver
    finally:
        receiver.rest()


def redirect(monkeypatch, address):
    launcher = Path(__file__).with_name("redirected_sender.py")
    monkeypatch.setattr(services, "_COMMAND", [sys.executable, "-P", str(launcher), address])


def slack(sent):
    (attachment,) = sent["attachments"]
    assert sent["mrkdwn"] is False and "<" not in json.dumps(sent)
    return html.unescape(attachment["title"] + attachment["text"])


def discord(sent):
    assert not sent.keys() & {"allow_mentions", "allowed_mentions", "embeds"} and len(sent["content"]) <= 2000
    return sent["content"]


def teams(sent):
    card = sent["attachments"][0]["content"]
    assert "entities" not in card["msteams"]
    return re.sub(r"\\(\W)", r"\1", "".join(block["text"] for block in card["body"]))


def telegram(sent):
    return html.unescape(re.sub("</?b>", "", sent["text"]))


@pytest.mark.parametrize(
    ("url", "host", "text_of"),
    [
        ("slack://T1/B1/C1", "hooks.slack.com", slack),
        ("https://discord.com/api/webhooks/1234/abcd", "discord.com", discord),
        ("workflows://teams.test:443/abcd/efgh", "teams.test:443", teams),
        ("tgram://123456789:abcdefg/42", "api.telegram.org", telegram),
        ("ntfy://topic", "ntfy.sh", lambda sent: sent["title"] + sent["message"]),
        ("mmost://chat.test/token", "chat.test", lambda sent: sent["text"]),
        ("gchat://space/key/token", "chat.googleapis.com", lambda sent: re.sub(r"^\*(.*)\*", r"\1", sent["text"])),
    ],
)
def test_hostile_names_stay_text_in_each_chat(url, host, text_of, monkeypatch):
    with web_server(lambda _: Answer(body=b"ok" if "slack" in url else b'{"ok": true}')) as (address, taken):
        redirect(monkeypatch, address)
        with resting(Service(None, url)) as receiver:
            receiver.send([INCIDENT])
    (request,) = taken
    text = text_of(request.json)
    assert request.headers["Meant-For"] == host and b"github" not in request.body
    assert not LIVE.findall(text) and "evil[.]example" in text and f"vedette incidents {INCIDENT.id}" in text


@pytest.mark.parametrize("form", ["text", "csv", "message", "short"])
def test_hostile_names_stay_text_through_a_webhook(form):
    with web_server() as (address, taken), resting(Webhook(form, f"http://{address}")) as receiver:
        receiver.send([INCIDENT])
    assert not LIVE.findall(text := taken[0].json["text"]) and "evil[.]example" in text


def test_a_mail_is_plain_text_and_says_what_who_why_and_what_next():
    with mail_server() as (url, mails), resting(Service(None, url)) as receiver:
        receiver.send([INCIDENT])
        receiver.send([named_incident(verdict="beacon")])
    hostile, mail = mails
    assert hostile.get_content_type() == "text/plain" and "Bcc" not in hostile
    assert not LIVE.findall(hostile["Subject"] + hostile.get_content())
    assert mail["Subject"] == "Vedette (high): beacon from laptop (10.0.1.21)"
    lines = dict(line.split(": ", 1) for line in mail.get_content().splitlines())
    assert lines["From"] == "10.0.1.21 (laptop)" and "q7x1[.]duckdns[.]org" in lines["To"]
    assert lines["Why"].startswith("1,000 ports") and "isolate the device" in lines["Next"]


def test_a_json_format_keeps_its_values_and_still_holds_no_link():
    with web_server() as (address, taken), resting(Service("ecs", f"json://{address}")) as receiver:
        receiver.send([INCIDENT])
    text = taken[0].json["message"]
    assert taken[0].json["title"].startswith("Vedette (high)")
    assert json.loads(text)["vedette"]["domains"] == HOSTILE and not LIVE.findall(text.replace("@timestamp", ""))


def test_a_storm_is_a_few_mails_that_name_every_incident(store, monkeypatch):
    monkeypatch.setattr(delivery, "BURST", 2)
    storm = [alert(number, severity=3 - (number == 299) * 2) for number in range(300)]
    with mail_server() as (url, mails):
        receiver = Service(None, url)
        with delivering(store, receiver) as going:
            for incident in storm[:2]:
                report(store, going, [incident])
                until(lambda: not going.waiting)
            monkeypatch.setattr(delivery, "_FIRST_GAP_SECONDS", 1000)
            for incident in storm[2:150]:
                report(store, going, [incident])
            assert len(mails) == 2
        with delivering(store, receiver) as going:  # it has sent what it held, or still holds it
            report(store, going, storm[150:299])
            monkeypatch.setattr(delivery, "_MAX_HIGH_GAP_SECONDS", 0)
            report(store, going, storm[299:])
            until(lambda: not going.waiting)
    text = "".join(mail.get_content() for mail in mails)
    assert len(mails) <= 5 and all(incident.id in text for incident in storm)
    assert "(1 high, " in mails[-1]["Subject"] and storm[-1].id in mails[-1].get_content().splitlines()[2]


def test_a_summary_that_a_firewall_always_blocks_is_set_aside(store, monkeypatch):
    monkeypatch.setattr(delivery, "BURST", 2)
    storm = [alert(number) for number in range(3)]
    with (
        web_server(lambda request: 403 if storm[0].id.encode() in request.body else 200) as (address, taken),
        delivering(store, Service(None, f"json://{address}")) as going,
    ):
        going.queue(storm)
        until(lambda: not going.waiting)
        assert [rejection.alert for rejection in going.outbox.rejections()] == storm[:2]
    assert [storm[2].id in request.json["message"] for request in taken] == [True]


def test_a_mail_server_that_refuses_a_mail_or_a_recipient():
    codes = iter([554, 451, 250])
    with mail_server(lambda _: next(codes)) as (url, mails):
        with resting(Service(None, url)) as receiver:
            with pytest.raises(RejectedError, match="554 mock says so"):
                receiver.send([alert()])
            with pytest.raises(DeliveryError, match="451") as raised:
                receiver.send([alert()])
            assert not isinstance(raised.value, RejectedError)
        with (
            resting(Service(None, f"{url},nobody@office.test")) as receiver,
            pytest.raises(RejectedError, match="some"),
        ):
            receiver.send([alert()])
    assert len(mails) == 1


def test_a_service_s_answer_is_told_apart_and_apprise_does_not_wait_by_itself(monkeypatch):
    errors = []
    answers = iter([Answer(429, {"Retry-After": "900"}), Answer(401, body=b"bad token s3cretT0ken"), Answer(400)])
    with web_server(lambda _: next(answers)) as (address, _):
        redirect(monkeypatch, address)
        with resting(Service(None, "discord://1234/s3cretT0ken")) as receiver:
            for _ in range(3):
                with pytest.raises(DeliveryError) as raised:
                    receiver.send([alert()])
                errors.append(raised.value)
    assert [(type(error), error.retry_after) for error in errors] == [
        (DeliveryError, 900),
        (DeliveryError, 0),
        (RejectedError, 0),
    ]
    assert str(errors[1]) == "it answered with status 401 (bad token …)"


@pytest.mark.parametrize(
    ("url", "start"),
    [("json://{}", b"HTTP/1.1 200 OK\r\nX-Slow: "), ("mailto://{}?from=a@office.test", b"220-")],
)
def test_a_service_that_trickles_times_out(url, start, monkeypatch):
    monkeypatch.setattr(services, "SERVICE_SECONDS", 1)
    with trickling(start) as address, pytest.raises(DeliveryError, match="did not answer in time"):
        Service(None, url.format(address)).send([alert()])


@pytest.mark.parametrize("url", ["slack://s3cret", "s3cret", "https://127.0.0.1/s3cret?key=s3cret"])
def test_a_url_that_apprise_cannot_use_is_refused_without_its_secret(url):
    with pytest.raises(UsageError, match="Apprise cannot use") as raised:
        Service(None, url)
    assert "s3c" not in str(raised.value)
