"""Where alerts go. `send` returns once the receiver has them, and raises OSError if it may not."""

import os
import socket
import sys
from collections import deque
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import urlsplit

from vedette.alerts.alert import Alert, Notice, Rise, incident_in
from vedette.alerts.appending import narrowed, narrower_columns
from vedette.alerts.formats import FORMATS
from vedette.alerts.messages import alert_line
from vedette.errors import UsageError, VedetteError
from vedette.files import private_opener
from vedette.incidents.enrichment import enriched
from vedette.names.owners import Owners
from vedette.sensor.redaction import fingerprint
from vedette.store.outbox import Wanted

TIMEOUT_SECONDS = 10.0

_DAEMON = 3  # the syslog facility
_LEVELS = {1: 3, 2: 4, 3: 5}  # error, warning and notice (RFC 5424, 6.2.1)
_NOTICE_LEVELS = {True: 4, False: 6}  # warning and informational
_MAX_DATAGRAM_BYTES = 60_000
_REFUSAL_SECONDS = 0.05  # long enough for a nearby host to say that nothing listens


class DeliveryError(OSError):
    """Worth trying again, not before `retry_after` seconds. `answered`: it is up, and this alert may be the cause."""

    def __init__(self, reason: str, retry_after: float = 0, *, answered: bool = False) -> None:
        super().__init__(reason)
        self.retry_after, self.answered = retry_after, answered


class RejectedError(DeliveryError):
    """The receiver will not take this alert, though it may take others."""


class Receiver:
    kind: str  # the option that gives it, or "output"
    name: str  # for people; never a secret
    batch_size = 1
    max_retry_seconds = 60.0
    summarises = False  # whether several alerts make one message
    taken = "delivered"  # what is known once `send` has returned
    wanted = Wanted()
    owners: Owners | None = None

    def __init__(self, form: str, address: str = "") -> None:
        self.form, self.fingerprint = form, fingerprint(address)
        self.routes = deque[tuple[str, str, int]](maxlen=64)  # our address, its address and its port

    def send(self, alerts: list[Alert]) -> None:
        raise NotImplementedError

    def locate(self) -> None:
        """Find out which connections on the network are ours to it."""

    def rest(self) -> None:
        """Free what sending needs, as there is nothing to send for now."""

    def interrupt(self) -> None:
        """From another thread, end a `send` that is under way."""

    def _line(self, alert: Alert) -> str:
        return alert_line(self._enriched(alert), self.form)

    def _enriched(self, alert: Alert) -> Alert:
        if isinstance(alert, Notice):
            return alert
        (incident,) = enriched([incident_in(alert)], self.owners)
        return Rise(incident, alert.before) if isinstance(alert, Rise) else incident

    def _trace(self, host: str, port: int) -> None:
        for family, kind, _, _, address in socket.getaddrinfo(host, port, type=socket.SOCK_DGRAM):
            with suppress(OSError), socket.socket(family, kind) as probe:
                probe.connect(address)  # which picks a route, and sends nothing
                if (route := (probe.getsockname()[0], str(address[0]), port)) not in self.routes:
                    self.routes.append(route)


class Stream(Receiver):
    """Standard output, or the `path` of a pipe or a device."""

    kind, batch_size = "output", 100

    def __init__(self, form: str, path: Path | None = None) -> None:
        super().__init__(form)
        self.path, self.name, self._header_written = path, str(path or "standard output"), False

    def send(self, incidents: list[Alert]) -> None:
        lines = ["" if self._header_written else FORMATS[self.form].header, *map(self._line, incidents)]
        # Not through sys.stdout, whose lock a thread stuck on a full pipe would hold as the program exits.
        with self.path.open("ab") if self.path else os.fdopen(sys.stdout.fileno(), "wb", closefd=False) as stream:
            stream.write("".join(line + "\n" for line in lines if line).encode())
        self._header_written = True


class AlertFile(Receiver):
    """Appended to, and opened for each write, so that it can be rotated at any time. No alert is written twice."""

    kind, batch_size = "output", 100

    def __init__(self, form: str, path: Path) -> None:
        super().__init__(form)
        self.path, self.name, self._last_write_complete = path, str(path), False
        try:
            os.close(self._open())
        except OSError as error:
            raise VedetteError(f"{path}: cannot be written: {error.strerror}") from error

    def send(self, incidents: list[Alert]) -> None:
        complete, self._last_write_complete = self._last_write_complete, False
        columns = narrower_columns(self.path, header := FORMATS[self.form].header.encode())
        lines = {one.id.encode(): narrowed(self._line(one).encode() + b"\n", columns) for one in incidents}
        text = b"".join(lines.values())
        with os.fdopen(self._open(), "r+b") as stream:
            size = stream.seek(0, os.SEEK_END)
            if header and not size:
                text = header + b"\n" + text
            elif not complete:  # a crash or a full disk may have stopped the last write anywhere
                stream.seek(max(size - 2 * len(text), 0))
                whole, _, cut = stream.read().rpartition(b"\n")
                text = b"".join(line for known, line in lines.items() if known not in whole)
                text = text[len(cut) :] if text.startswith(cut) else b"\n" + text
            stream.write(text)
            stream.flush()
            os.fsync(stream.fileno())
        self._last_write_complete = True

    def _open(self) -> int:
        return private_opener(self.path, os.O_RDWR | os.O_APPEND | os.O_CREAT)


class Syslog(Receiver):
    """A local socket, given by its path; or RFC 5424 to HOST:PORT, udp://HOST:PORT or tcp://HOST:PORT."""

    kind, batch_size = "syslog", 20
    taken = "sent, though syslog confirms nothing"

    def __init__(self, form: str, address: str) -> None:
        super().__init__(form, address)
        self.name, self._path = f"syslog at {address}", address if address.startswith(("/", ".")) else None
        self._stream = address.startswith("tcp://")
        if not self._path:
            self._peer = host_and_port(address.removeprefix("tcp://").removeprefix("udp://"), "--syslog", 514)

    def locate(self) -> None:
        if not self._path:
            self._trace(*self._peer)

    def send(self, incidents: list[Alert]) -> None:
        with self._connect() as link:
            link.settimeout(TIMEOUT_SECONDS)
            for message in map(self._message, incidents):
                link.sendall(message + b"\n" if self._stream else message[:_MAX_DATAGRAM_BYTES])
            link.settimeout(_REFUSAL_SECONDS)
            with suppress(TimeoutError):
                link.recv(1)

    def _connect(self) -> socket.socket:
        if self._stream:
            return socket.create_connection(self._peer, TIMEOUT_SECONDS)
        address: Any = self._path
        family = socket.AF_UNIX
        if not self._path:
            family, *_, address = socket.getaddrinfo(*self._peer, type=socket.SOCK_DGRAM)[0]
        link = socket.socket(family, socket.SOCK_DGRAM)
        if code := link.connect_ex(address):
            link.close()
            raise OSError(code, os.strerror(code))
        return link

    def _message(self, alert: Alert) -> bytes:
        level = _NOTICE_LEVELS[alert.warning] if isinstance(alert, Notice) else _LEVELS[incident_in(alert).severity]
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        head = f"vedette[{os.getpid()}]:" if self._path else f"1 {now} {socket.gethostname()} vedette {os.getpid()} - -"
        return f"<{8 * _DAEMON + level}>{head} {self._line(alert)}".encode()


def output(form: str, path: Path | None) -> Receiver:
    special = path and path.exists() and not (path.is_file() or path.is_dir())
    return AlertFile(form, path) if path and not special else Stream(form, path)


def host_and_port(address: str, option: str, default_port: int | None = None) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit("//" + address)
        if parts.netloc == address and parts.hostname and (port := parts.port or default_port):
            return parts.hostname.encode("idna").decode(), port
    raise UsageError(f"{option}: {address!r} is not an address and a port, such as 192.168.1.2:2055 or [::1]:2055")
