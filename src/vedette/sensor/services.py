"""The receivers that are reached by URL: webhooks, and the chat, mail and push services that Apprise knows."""

import base64
import json
import signal
import subprocess
import sys
import urllib.request
from contextlib import suppress
from dataclasses import asdict
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from urllib.parse import unquote, urlsplit

from vedette.alerts import messages
from vedette.alerts.alert import NOTICES, Alert, Notice, incident_in
from vedette.alerts.defang import defang, defang_json
from vedette.alerts.formats import FORMATS
from vedette.alerts.messages import Message
from vedette.errors import UsageError
from vedette.incidents.incident import HIGH, LOW, MEDIUM
from vedette.sensor import sender
from vedette.sensor.receivers import TIMEOUT_SECONDS, DeliveryError, Receiver, RejectedError, host_and_port
from vedette.sensor.redaction import redacted
from vedette.sensor.sender import Report, Request
from vedette.store.outbox import Wanted
from vedette.version import __version__

MAX_RETRY_AFTER_SECONDS = 3600.0
SERVICE_SECONDS = 20.0  # mail servers pause on purpose
_COMMAND = [sys.executable, "-P", "-m", sender.__name__]
_ABOUT_THE_ALERT = (400, 413, 422)  # other statuses are about the address, the token or the service
_ABOUT_THE_SERVICE = (408, 429, 502, 503, 504)
_JSON_FORMATS = ("eve", "ecs")
_MESSAGES = {"message": messages.message, "short": messages.short_message}
_LEVELS = {HIGH: "failure", MEDIUM: "warning", LOW: "info"}  # Apprise's types, which give the colour
_MIN_ROOM_FOR_MESSAGE = 500  # characters
_MAX_SUMMARY = 30_000


class _ByUrl(Receiver):
    def __init__(self, form: str, url: str) -> None:
        super().__init__(form, url)
        self._secrets = [url, *(proxy for key, proxy in urllib.request.getproxies().items() if key != "no")]
        self._process: subprocess.Popen[bytes] | None = None

    def rest(self) -> None:
        if process := self._process:
            self._process = None
            with suppress(OSError), process:
                process.kill()

    def interrupt(self) -> None:
        if process := self._process:
            process.kill()

    def _message(self, alert: Alert) -> Message:
        if self.form in _MESSAGES:
            return _MESSAGES[self.form](self._enriched(alert))
        return Message("", (defang_json if self.form in _JSON_FORMATS else defang)(self._line(alert)))

    def _ask(self, request: Request) -> Report:
        process = self._process = self._process or _started()
        assert process.stdin and process.stdout
        report = Report()
        with suppress(BrokenPipeError):
            process.stdin.write(json.dumps(asdict(request)).encode() + b"\n")
            process.stdin.flush()
        for line in process.stdout:
            vars(report).update(facts := json.loads(line))
            if "peer" in facts:
                with suppress(OSError):
                    self._trace(*facts["peer"])
            if report.done:
                return report
        timed_out = process.wait() == -signal.SIGALRM
        self.rest()
        report.cause = "it did not answer in time" if timed_out else "the attempt was cut short"
        return report

    def _deliver(self, request: Request) -> None:
        if (report := self._ask(request)).accepted:
            return
        reason = redacted(report.answer if report.status else report.cause or report.warning, *self._secrets)
        if report.status:
            reason = f"it answered with status {report.status}" + (f" ({reason})" if reason else "")
        if report.reached:  # trying again would send the others the same message for ever
            raise RejectedError(f"only some recipients took it: {reason}")
        if report.refused or report.status in _ABOUT_THE_ALERT:
            raise RejectedError(reason)
        answered = bool(report.status) and report.status not in _ABOUT_THE_SERVICE
        wait = retry_after(report.retry_after or "", report.date or "")
        raise DeliveryError(reason or "it did not take the message", wait, answered=answered)


class Webhook(_ByUrl):
    """One POST per alert: the event itself in a JSON format, and otherwise `{"text": ...}`, as chat services take."""

    kind = "webhook"

    def __init__(self, form: str, url: str) -> None:
        super().__init__(form, url)
        try:
            parts = urlsplit(url)
            if not (url.isascii() and url.isprintable() and " " not in url and parts.scheme in ("http", "https")):
                raise ValueError
            host_and_port(place := parts.netloc.rpartition("@")[2], "", 80)
        except ValueError:
            raise UsageError("--webhook takes an address that starts with http:// or https://") from None
        self.name, self._url = "webhook", parts._replace(netloc=place, fragment="").geturl()
        self._headers = {"Content-Type": "application/json", "User-Agent": f"vedette/{__version__}"}
        if parts.username:
            login = base64.b64encode(unquote(f"{parts.username}:{parts.password or ''}").encode()).decode()
            self._headers["Authorization"] = f"Basic {login}"
            self._secrets.append(login)

    def send(self, alerts: list[Alert]) -> None:
        (alert,) = alerts
        if self.form in _JSON_FORMATS:
            body = self._line(alert)
        else:
            body = json.dumps({"text": "\n".join(filter(None, self._message(alert))).replace("&", "&amp;")})
        headers = self._headers | {"Idempotency-Key": alert.id}
        self._deliver(Request("post", self._url, TIMEOUT_SECONDS, body, headers=headers))


class Service(_ByUrl):
    """A person reads it, so it gets notices too, and a storm of alerts as a few summaries."""

    kind, batch_size = "notify", 2000
    max_retry_seconds = 300.0  # frequent tries with a wrong password would get the account locked

    def __init__(self, form: str | None, url: str) -> None:
        super().__init__(form or "message", url)
        self._url, self.wanted = url, Wanted(notices=frozenset(NOTICES))
        try:
            report = self._ask(Request("describe", url, SERVICE_SECONDS))
        finally:
            self.rest()
        if not report.accepted:
            plain = url.lower().startswith(("http:", "https:"))
            advice = "for a plain HTTP address, use --webhook" if plain else "see Apprise's page on the service"
            raise UsageError(f"Apprise cannot use this URL ({redacted(report.cause or report.warning, url)}); {advice}")
        self.name, self._room = report.service, min(report.room, _MAX_SUMMARY)
        self._has_subject = report.has_subject
        if not form and self._room < _MIN_ROOM_FOR_MESSAGE:
            self.form = "short"
        self.summarises = self.form not in _JSON_FORMATS  # a program reads those, and needs every one
        if not self.summarises:
            self.batch_size = 1

    def send(self, alerts: list[Alert]) -> None:
        incidents = [alert for alert in alerts if not isinstance(alert, Notice)]
        title, body = messages.summary(incidents, self._room) if len(alerts) > 1 else self._message(*alerts)
        if not title and self._has_subject and self.form in FORMATS:
            title = messages.message(*alerts).title
        warning = any(alert.warning for alert in alerts if isinstance(alert, Notice))
        level = min((incident_in(alert).severity for alert in incidents), default=MEDIUM if warning else LOW)
        self._deliver(Request("notify", self._url, SERVICE_SECONDS, body, title, _LEVELS[level]))


def retry_after(value: str, date: str) -> float:
    """The seconds that a Retry-After header asks for (RFC 9110, 10.2.3). A date goes by the server's own clock."""
    try:
        seconds = float(value)
    except ValueError:
        now = _http_date(date) or datetime.now(UTC)
        seconds = ((_http_date(value) or now) - now).total_seconds()
    return min(seconds, MAX_RETRY_AFTER_SECONDS) if seconds > 0 else 0


def _http_date(text: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        moment = parsedate_to_datetime(text)
        return moment if moment.tzinfo else moment.replace(tzinfo=UTC)
    return None


def _started() -> subprocess.Popen[bytes]:
    """In a session of its own, so that Ctrl-C leaves it to send the last alerts. It ends when its input does."""
    return subprocess.Popen(
        _COMMAND, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=subprocess.DEVNULL, start_new_session=True
    )
