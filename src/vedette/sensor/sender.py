"""The process that talks to one web or mail service for a sensor.

It is a process because only that gives a time limit which holds whatever a library does: the kernel ends it. It also
keeps Apprise, and its log, out of the sensor. URLs come on standard input, never as arguments.

Each line in is a `Request`. Each line out is a part of its `Report`, sent as soon as it is known.
"""

import http.client
import json
import logging
import os
import signal
import smtplib
import ssl
import sys
from dataclasses import dataclass, field
from functools import cache
from typing import Any

MAX_TEXT = 4096  # characters of an answer or an error
_LOAD_SECONDS = 120.0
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
    reached: bool = False  # one of its recipients has it
    peer: tuple[str, int] | None = None  # that it is about to connect to
    status: int | None = None  # of an HTTP answer other than 2xx
    retry_after: str | None = None
    date: str | None = None
    answer: str = ""  # the start of its body
    refused: bool = False  # a mail server refused the message itself, for good
    cause: str = ""  # of the latest exception
    warning: str = ""  # the latest that Apprise logged
    service: str = ""
    room: int = 0  # characters in a message
    has_subject: bool = False  # apart from the body


def _tell(**facts: object) -> None:
    try:
        os.write(_reports, json.dumps(facts).encode() + b"\n")
    except OSError:  # the sensor is gone, and its next run sends this alert
        os._exit(0)


def _tell_refusal(answer: Any) -> None:
    _tell(status=answer.status_code, retry_after=answer.headers.get("Retry-After"), date=answer.headers.get("Date"))


def _cause(error: BaseException) -> str:
    """The innermost error's words: the outer ones quote the URL."""
    while not isinstance(error, ssl.SSLError | smtplib.SMTPException) and (
        inner := error.__cause__ or error.__context__
    ):
        error = inner
    if isinstance(error, TimeoutError):
        return "it did not answer in time"
    if isinstance(error, smtplib.SMTPRecipientsRefused):
        error = smtplib.SMTPResponseException(*next(iter(error.recipients.values())))
    if isinstance(error, smtplib.SMTPResponseException):
        words = error.smtp_error
        return f"it answered {error.smtp_code} {words.decode(errors='replace') if isinstance(words, bytes) else words}"
    if isinstance(error, http.client.BadStatusLine):
        return "it gave no HTTP answer"
    return (getattr(error, "strerror", None) or str(error) or type(error).__name__)[:MAX_TEXT]


def _post(request: Request) -> bool:
    """Following a redirect would turn the POST into a GET, which loses the alert."""
    with _requests().post(
        request.url,
        request.body.encode(),
        headers=request.headers,
        auth=lambda prepared: prepared,  # not from ~/.netrc
        allow_redirects=False,
        stream=True,
    ) as answer:
        if answer.status_code >= 300:
            _tell_refusal(answer)
            _tell(answer=next(answer.iter_content(MAX_TEXT), b"").decode(errors="replace"))
        return bool(200 <= answer.status_code < 300)


@cache
def _requests() -> Any:
    """Requests, trusting the system's certificate authorities, as mail does, and not a list of its own."""
    paths = ssl.get_default_verify_paths()
    os.environ.setdefault("REQUESTS_CA_BUNDLE", paths.cafile or paths.capath or "")
    import requests

    return requests


class _Refusal(BaseException):
    """Ends an attempt at once. Some plugins would otherwise sleep and try again by themselves."""


class _AppriseLog(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        error = sys.exc_info()[1]  # plugins log within `except`, and keep the cause for their debug level
        if error:
            _tell(cause=_cause(error))
        elif record.levelno >= logging.WARNING:
            _tell(warning=record.getMessage()[:MAX_TEXT])


@cache
def _apprise() -> Any:
    """Apprise, made to tell how a service answered: its own result says only whether it worked."""
    import apprise

    requests = _requests()
    send, sendmail = requests.Session.send, smtplib.SMTP.sendmail

    def watched_send(*arguments: Any, **options: Any) -> Any:
        options["stream"] = True  # so that the status is known even if the body never ends
        answer = send(*arguments, **options)
        if answer.status_code >= 300:
            _tell_refusal(answer)
            if answer.status_code in (429, 503):
                raise _Refusal
            _tell(answer=answer.text[:MAX_TEXT])
        return answer

    def watched_sendmail(*arguments: Any, **options: Any) -> Any:
        try:
            unreached = sendmail(*arguments, **options)
        except smtplib.SMTPDataError as error:
            _tell(refused=error.smtp_code >= 500)
            raise
        _tell(reached=True)
        return unreached

    requests.Session.send = watched_send
    setattr(smtplib.SMTP, "sendmail", watched_sendmail)  # noqa: B010
    logger = logging.getLogger("apprise")
    logger.addHandler(_AppriseLog())
    logger.setLevel(logging.DEBUG)
    return apprise


@cache
def _service(url: str) -> Any:
    apprise = _apprise()
    no_pictures = {"image_url_mask": "", "image_url_logo": ""}  # which a phone would fetch from Apprise's site
    asset = apprise.AppriseAsset(
        app_id="Vedette", app_desc="Vedette", async_mode=False, http_redirects=False, **no_pictures
    )
    service = apprise.Apprise.instantiate(url, asset, suppress_exceptions=False)
    if service is None:
        return None
    if service.overflow_mode == apprise.OverflowMode.UPSTREAM:
        service.overflow_mode = apprise.OverflowMode.TRUNCATE
    mark_delivered = service.mark_delivered  # which plugins call for each recipient

    def watched(*arguments: Any, **options: Any) -> Any:
        _tell(reached=True)
        return mark_delivered(*arguments, **options)

    service.mark_delivered = watched
    return service


def _describe(request: Request) -> bool:
    if (service := _service(request.url)) is not None:
        _tell(service=str(service.service_name), room=service.body_maxlen, has_subject=service.title_maxlen > 0)
    return service is not None


def _notify(request: Request) -> bool:
    """Declared as text, so that Apprise escapes it for the service. Undeclared text is searched for mentions."""
    apprise = _apprise()
    message = {"body": request.body, "title": request.title, "notify_type": request.level}
    try:
        return bool(apprise.Apprise(_service(request.url)).notify(**message, body_format=apprise.NotifyFormat.TEXT))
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
            limits.clear()
            signal.setitimer(signal.ITIMER_REAL, _LOAD_SECONDS)
            _requests() if request.action == "post" else _service(request.url)
            limits[:] = [request.seconds] * _MAX_CONNECTIONS
            signal.setitimer(signal.ITIMER_REAL, request.seconds)
            accepted = _ACTIONS[request.action](request)
        except Exception as error:  # of any of Apprise's plugins
            _tell(cause=_cause(error))
        signal.setitimer(signal.ITIMER_REAL, 0)
        _tell(done=True, accepted=accepted)


if __name__ == "__main__":
    main()
