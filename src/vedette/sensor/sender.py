"""The process that talks to one web or mail service for a sensor.

It is a process because only that gives a time limit which holds whatever a library does: the kernel ends it. It also
keeps Apprise, and its log, out of the sensor. URLs come on standard input, never as arguments.

Each line in is a `Request`. Each line out is a part of its `Report`, sent as soon as it is known.
"""

import json
import logging
import os
import signal
import smtplib
import ssl
import sys
import urllib.error
import urllib.request
from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cache
from typing import Any

MAX_ANSWER_BYTES = 4096  # that are read of a refusal
_MAX_CONNECTIONS = 50  # of one request, that each get the whole time limit


@dataclass
class Request:
    action: str  # "post", "notify", or "describe" to check a URL without using it
    url: str
    seconds: float
    body: str = ""
    title: str = ""
    level: str = "info"  # Apprise's notification type
    headers: dict[str, str] = field(default_factory=dict)


@dataclass
class Report:
    """Its texts may hold secrets."""

    done: bool = False
    accepted: bool = False
    peer: tuple[str, int] | None = None  # that it is about to connect to
    status: int | None = None  # of an HTTP answer other than 2xx
    retry_after: str | None = None
    date: str | None = None
    answer: str = ""  # the start of its body
    refused: bool = False  # a mail server refused the message itself, for good
    detail: str = ""  # what went wrong, in a library's words
    service: str = ""
    room: int = 0  # characters in a message


def _tell(**facts: object) -> None:
    try:
        os.write(_reports, json.dumps(facts).encode() + b"\n")
    except OSError:  # the sensor is gone, and its next run sends this alert
        os._exit(0)


def _tell_refusal(status: int, headers: Mapping[str, str] | Any) -> None:
    _tell(status=status, retry_after=headers.get("Retry-After"), date=headers.get("Date"))


def _cause(error: BaseException) -> str:
    """The innermost error's words: the outer ones quote the URL."""
    while not isinstance(error, ssl.SSLError) and (inner := error.__cause__ or error.__context__):
        error = inner
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    return getattr(error, "strerror", None) or str(error) or type(error).__name__


class _NoRedirects(urllib.request.HTTPRedirectHandler):
    def redirect_request(self, *_: Any, **__: Any) -> None:
        """Following one would turn the POST into a GET, which loses the alert."""


def _post(request: Request) -> bool:
    post = urllib.request.Request(request.url, request.body.encode(), request.headers)
    try:
        _opener().open(post).close()
    except urllib.error.HTTPError as answer:
        with answer:
            _tell_refusal(answer.code, answer.headers)
            _tell(answer=answer.read(MAX_ANSWER_BYTES).decode(errors="replace"))
        return False
    return True


@cache
def _opener() -> urllib.request.OpenerDirector:
    proxies = urllib.request.getproxies()
    fallback = dict.fromkeys(("http", "https"), proxies["all"]) if "all" in proxies else {}
    return urllib.request.build_opener(_NoRedirects, urllib.request.ProxyHandler(fallback | proxies))


class _Refusal(BaseException):
    """Ends an attempt at once. Some plugins would otherwise sleep and try again by themselves."""


class _AppriseLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = sys.exc_info()[1]  # plugins log within `except`, and keep the cause for their debug level
        if error or record.levelno >= logging.WARNING:
            _tell(detail=_cause(error) if error else record.getMessage())


@cache
def _apprise() -> Any:
    """Apprise, made to tell how a service answered: its own result says only whether it worked."""
    if system := ssl.get_default_verify_paths().cafile:  # as webhooks and mail do; Requests has a list of its own
        os.environ.setdefault("REQUESTS_CA_BUNDLE", system)
    import apprise
    import requests

    send, sendmail = requests.Session.send, smtplib.SMTP.sendmail

    def watched_send(*arguments: Any, **options: Any) -> requests.Response:
        options["stream"] = True  # so that the status is known even if the body never ends
        answer = send(*arguments, **options)
        if answer.status_code >= 300:
            _tell_refusal(answer.status_code, answer.headers)
            if answer.status_code in (429, 503):
                raise _Refusal
            _tell(answer=answer.text[:MAX_ANSWER_BYTES])
        return answer

    def watched_sendmail(*arguments: Any, **options: Any) -> Any:
        try:
            return sendmail(*arguments, **options)
        except smtplib.SMTPDataError as error:
            _tell(refused=error.smtp_code >= 500)
            raise

    setattr(requests.Session, "send", watched_send)  # noqa: B010
    setattr(smtplib.SMTP, "sendmail", watched_sendmail)  # noqa: B010
    logger = logging.getLogger("apprise")
    logger.addHandler(_AppriseLog())
    logger.setLevel(logging.DEBUG)
    return apprise


@cache
def _service(url: str) -> Any:
    apprise = _apprise()
    # No pictures, which a phone would fetch from Apprise's site.
    asset = apprise.AppriseAsset(
        app_id="Vedette", app_desc="Vedette", image_url_mask="", image_url_logo="", http_redirects=False
    )
    service = apprise.Apprise.instantiate(url, asset, suppress_exceptions=False)
    if service is not None and service.overflow_mode == apprise.OverflowMode.UPSTREAM:
        service.overflow_mode = apprise.OverflowMode.TRUNCATE
    return service


def _describe(request: Request) -> bool:
    if (service := _service(request.url)) is not None:
        _tell(service=str(service.service_name), room=service.body_maxlen)
    return service is not None


def _notify(request: Request) -> bool:
    """Declared as text, so that Apprise escapes it for the service. Undeclared text is searched for mentions."""
    text = _apprise().NotifyFormat.TEXT
    try:
        return bool(_service(request.url).notify(request.body, request.title, request.level, body_format=text))
    except _Refusal:
        return False


_ACTIONS = {"post": _post, "describe": _describe, "notify": _notify}
_reports = 1


def main() -> None:
    global _reports
    _reports = os.dup(1)
    os.dup2(2, 1)  # whatever a library prints is no report
    signal.signal(signal.SIGTERM, signal.SIG_IGN)  # systemd sends it to every process, while the last alerts go out
    signal.signal(signal.SIGALRM, signal.SIG_DFL)
    limits: list[float] = []

    def on_connect(event: str, arguments: tuple[Any, ...]) -> None:
        if event == "socket.connect" and isinstance(arguments[1], tuple):
            _tell(peer=arguments[1][:2])
            if limits:
                signal.setitimer(signal.ITIMER_REAL, limits.pop())

    sys.addaudithook(on_connect)
    for line in sys.stdin:
        request, accepted = Request(**json.loads(line)), False
        try:
            _opener() if request.action == "post" else _service(request.url)  # loading is not the service's time
            limits[:] = [request.seconds] * _MAX_CONNECTIONS
            signal.setitimer(signal.ITIMER_REAL, request.seconds)
            accepted = _ACTIONS[request.action](request)
        except Exception as error:  # of any of Apprise's plugins
            _tell(detail=_cause(error))
        signal.setitimer(signal.ITIMER_REAL, 0)
        _tell(done=True, accepted=accepted)


if __name__ == "__main__":
    main()
