"""Web and mail servers on loopback that stand in for receivers."""

import email
import email.policy
import json
import threading
from contextlib import closing, contextmanager, suppress
from http.server import BaseHTTPRequestHandler
from socketserver import StreamRequestHandler, ThreadingTCPServer
from typing import NamedTuple

from vedette.sensor.delivery import Delivery


class Received(NamedTuple):
    path: str
    headers: dict
    body: bytes

    @property
    def json(self):
        return json.loads(self.body)


class Answer(NamedTuple):
    status: int = 200
    headers: dict | None = None
    body: bytes = b"ok"


class _Server(ThreadingTCPServer):
    daemon_threads = True


@contextmanager
def _serving(handler, tls=None):
    with _Server(("127.0.0.1", 0), handler) as server:
        if tls:
            server.socket = tls.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield f"127.0.0.1:{server.server_address[1]}"
        finally:
            server.shutdown()


@contextmanager
def web_server(answer=lambda request: 200, tls=None):
    """Gives HOST:PORT, and the requests that were accepted. `answer` gives a status or an `Answer`."""
    taken = []

    class Handler(BaseHTTPRequestHandler):
        def do_POST(self):
            request = Received(self.path, self.headers, self.rfile.read(int(self.headers["Content-Length"] or 0)))
            reply = reply if isinstance(reply := answer(request), Answer) else Answer(reply)
            if reply.status == 200:
                taken.append(request)
            self.send_response_only(reply.status)
            for name, value in ({"Location": "/elsewhere"} | (reply.headers or {})).items():
                self.send_header(name, value)
            with suppress(OSError):
                self.end_headers()
                self.wfile.write(reply.body)

        do_PUT = do_CONNECT = do_POST

    with _serving(Handler, tls) as address:
        yield address, taken


@contextmanager
def mail_server(answer=lambda mail: 250):
    """Gives an Apprise URL, and the mails that were accepted. `answer` gives the code for a mail's content.

    It knows no recipient called "nobody".
    """
    taken = []

    class Handler(StreamRequestHandler):
        def handle(self):
            self.wfile.write(b"220 mock\r\n")
            for line in self.rfile:
                verb = line[:4].upper()
                code = 550 if b"<nobody@" in line else 221 if verb == b"QUIT" else 250
                if verb == b"DATA":
                    self.wfile.write(b"354 go on\r\n")
                    content = b"".join(iter(lambda: self.rfile.readline() or b".\r\n", b".\r\n"))
                    mail = email.message_from_bytes(content, policy=email.policy.default)
                    if (code := answer(mail)) == 250:
                        taken.append(mail)
                self.wfile.write(b"%d mock says so\r\n" % code)

    with _serving(Handler) as address:
        yield f"mailto://{address}?from=sensor@office.test&to=me@office.test", taken


@contextmanager
def trickling(start):
    """Gives the HOST:PORT of a server that says `start`, and then one more byte now and then."""
    done = threading.Event()

    class Handler(StreamRequestHandler):
        def handle(self):
            with suppress(OSError):
                self.wfile.write(start)
                while not done.wait(0.05):
                    self.wfile.write(b"x")

    with _serving(Handler) as address:
        try:
            yield address
        finally:
            done.set()


def delivering(store, *receivers):
    return closing(Delivery(store, list(receivers), threading.Event()))


def report(store, going, incidents):
    """Store incidents and queue their alerts, as a sensor does."""
    with store.writing():
        going.queue(store.save(incidents, still_open=True))
