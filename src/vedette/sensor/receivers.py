"""Where alerts go. `send` returns once the receiver has them, and raises OSError if it may not."""

import base64
import http.client
import json
import os
import socket
import sys
from collections import deque
from contextlib import closing, suppress
from datetime import UTC, datetime
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

from vedette.alerts.formats import FORMATS
from vedette.errors import UsageError, VedetteError
from vedette.files import private_opener
from vedette.incidents.enrichment import enriched
from vedette.incidents.incident import Incident
from vedette.names.owners import Owners
from vedette.version import __version__

TIMEOUT_SECONDS = 10.0

_DAEMON = 3  # the syslog facility
_LEVELS = {1: 3, 2: 4, 3: 5}  # error, warning and notice (RFC 5424, 6.2.1)
_MAX_DATAGRAM_BYTES = 60_000
_REFUSAL_SECONDS = 0.05  # long enough for a nearby host to say that nothing listens


class Receiver:
    kind: str  # the store remembers how far each kind has got, so a corrected address still gets what was waiting
    name: str
    batch_size = 1
    owners: Owners | None = None

    def __init__(self, form: str) -> None:
        self.form = form
        self.routes = deque[tuple[str, str, int]](maxlen=64)  # our address, its address and its port

    def send(self, incidents: list[Incident]) -> None:
        raise NotImplementedError

    def locate(self) -> None:
        """Find out which connections on the network are ours to it."""

    def _line(self, incident: Incident) -> str:
        return FORMATS[self.form].incident(*enriched([incident], self.owners))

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

    def send(self, incidents: list[Incident]) -> None:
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

    def send(self, incidents: list[Incident]) -> None:
        complete, self._last_write_complete = self._last_write_complete, False
        lines = {incident.id.encode(): self._line(incident).encode() + b"\n" for incident in incidents}
        text, header = b"".join(lines.values()), FORMATS[self.form].header.encode()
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

    def __init__(self, form: str, address: str) -> None:
        super().__init__(form)
        self.name, self._path = f"syslog at {address}", address if address.startswith(("/", ".")) else None
        self._stream = address.startswith("tcp://")
        if not self._path:
            self._peer = host_and_port(address.removeprefix("tcp://").removeprefix("udp://"), "--syslog", 514)

    def locate(self) -> None:
        if not self._path:
            self._trace(*self._peer)

    def send(self, incidents: list[Incident]) -> None:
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

    def _message(self, incident: Incident) -> bytes:
        now = datetime.now(UTC).isoformat(timespec="milliseconds")
        head = f"vedette[{os.getpid()}]:" if self._path else f"1 {now} {socket.gethostname()} vedette {os.getpid()} - -"
        return f"<{8 * _DAEMON + _LEVELS[incident.severity]}>{head} {self._line(incident)}".encode()


class Webhook(Receiver):
    """One POST per alert: the event itself in a JSON format, and otherwise `{"text": line}`, as chat services take."""

    kind = "webhook"

    def __init__(self, form: str, url: str) -> None:
        super().__init__(form)
        try:
            parts = urlsplit(url)
            if not (url.isascii() and url.isprintable() and " " not in url):
                raise ValueError(url)
            self._peer = host_and_port(parts.netloc.rpartition("@")[2], "", 443 if parts.scheme == "https" else 80)
            self._connection = {"http": http.client.HTTPConnection, "https": http.client.HTTPSConnection}[parts.scheme]
        except (ValueError, KeyError):
            raise UsageError("--webhook takes an address that starts with http:// or https://") from None
        self.name = f"the webhook at {parts.hostname}"  # the rest of the address is often a secret
        self._target = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
        self._headers = {"Content-Type": "application/json", "User-Agent": f"vedette/{__version__}"}
        if parts.username:
            login = unquote(f"{parts.username}:{parts.password or ''}")
            self._headers["Authorization"] = "Basic " + base64.b64encode(login.encode()).decode()

    def locate(self) -> None:
        self._trace(*self._peer)

    def send(self, incidents: list[Incident]) -> None:
        (incident,) = incidents
        body = self._line(incident)
        if self.form not in ("eve", "ecs"):
            body = json.dumps({"text": body.replace("&", "&amp;").replace("<", "&lt;")})  # "<" starts chat markup
        try:
            with closing(self._connection(*self._peer, timeout=TIMEOUT_SECONDS)) as link:
                link.request("POST", self._target, body.encode(), self._headers | {"Idempotency-Key": incident.id})
                status = link.getresponse().status
        except http.client.HTTPException as error:
            raise OSError("it gave no HTTP answer") from error
        if not 200 <= status < 300:
            raise OSError(f"it answered with status {status}")


def output(form: str, path: Path | None) -> Receiver:
    special = path and path.exists() and not (path.is_file() or path.is_dir())
    return AlertFile(form, path) if path and not special else Stream(form, path)


def host_and_port(address: str, option: str, default_port: int | None = None) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit("//" + address)
        if parts.netloc == address and parts.hostname and (port := parts.port or default_port):
            return parts.hostname.encode("idna").decode(), port
    raise UsageError(f"{option}: {address!r} is not an address and a port, such as 192.168.1.2:2055 or [::1]:2055")
