"""The sender, with every web request sent to the mock at the given HOST:PORT and no other name ever looked up."""

import sys
from urllib.parse import urlsplit

from requests.adapters import HTTPAdapter

from vedette.sensor import sender

real_send = HTTPAdapter.send


def send(adapter, request, **options):
    parts = urlsplit(request.url)
    request.headers["Meant-For"] = parts.netloc
    request.url = parts._replace(scheme="http", netloc=sys.argv[1]).geturl()
    return real_send(adapter, request, **options | {"proxies": {}})


def only_loopback(event, arguments):
    if event in ("socket.getaddrinfo", "socket.gethostbyname") and arguments[0] != "127.0.0.1":
        raise RuntimeError("the test allows only loopback")


HTTPAdapter.send = send
sys.addaudithook(only_loopback)
sender.main()
