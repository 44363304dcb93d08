import random

import pytest

from vedette.console.links import Links
from vedette.console.pasted import destination_of, understand
from vedette.errors import UsageError
from vedette.features.home import PRIVATE

DEVICES = {"laptop-7", "anna's phone", "nas.home", "aa:bb:cc:00:11:22", "pc/aa:bb:cc:00:11:33"}
LINKS = Links(lambda path, **query: (path, query), PRIVATE)
CHANNEL = {"host": "10.0.0.5", "peer": "203.0.113.7", "port": "443"}
MINUTES = {"since": "2025-03-04 13:25", "until": "2025-03-04 13:36"}


def goes_to(text):
    path, query = destination_of(understand(text, DEVICES.__contains__), LINKS, DEVICES)
    return path, {name: value for name, value in query.items() if value}


@pytest.mark.parametrize(
    ("path", "name", "texts"),
    [
        ("/device", "10.0.0.5", [" 10.0.0.5\n", "10.0.0.5.", '"10.0.0.5",', "::ffff:10.0.0.5", "10.0.0.5/32"]),
        ("/device", "laptop-7", ["LAPTOP-7", "(laptop-7)"]),
        ("/device", "anna's phone", ["Anna's Phone"]),
        ("/device", "nas.home", ["nas.home"]),
        ("/device", "pc/aa:bb:cc:00:11:33", ["pc/aa:bb:cc:00:11:33"]),
        ("/device", "aa:bb:cc:00:11:22", ["AA-BB-CC-00-11-22", "aabb.cc00.1122"]),
        ("/destination", "203.0.113.7", ["203[.]0[.]113[.]7", "http://203.0.113.7/a?b=10.0.0.1", "ip=203.0.113.7"]),
        ("/destination", "2001:db8::1", ["2001:DB8:0::1", "[2001:db8::1]"]),
        ("/destination", "xn--bcher-kva.example", ["Bücher.example"]),
        (
            "/destination",
            "a.example.com",
            [
                "A.Example.COM.", "*.a.example.com", "hxxps[://]a[.]example(dot)com/x.exe", "a.example.com/path?q=1",
                "https://user:secret@a.example.com/", "Mallory <m@a.example.com>", "svchost.exe asked a.example.com",
            ],
        ),
    ],
)  # fmt: skip
def test_one_indicator_opens_its_page(path, name, texts):
    assert [goes_to(text) for text in texts] == [(path, {"name": name})] * len(texts)


@pytest.mark.parametrize(
    ("text", "query"),
    [
        ("10.0.0.9/24", {"host": "10.0.0.0/24"}),
        *((text, {"port": "445"}) for text in ("445", "tcp/445", "445/TCP", "port 445", ":445")),
        ("203.0.113.7:8443", {"host": "203.0.113.7", "port": "8443"}),
        ("[2001:db8::1]:53", {"host": "2001:db8::1", "port": "53"}),
        ("https://example.com:8443/x", {"domain": "example.com", "port": "8443"}),
        ("laptop-7 example.com 24h", {"host": "laptop-7", "domain": "example.com", "since": "24h"}),
        ("10.0.0.5 2025-03-04", {"host": "10.0.0.5", "since": "2025-03-04 00:00", "until": "2025-03-05 00:00"}),
        ("2025-03-04T14:30:10+01:00", MINUTES),
        ("1741095010.25\tCk3x1\t10.0.0.5\t51234\t203.0.113.7\t443\ttcp\t-\t1.5\t80", CHANNEL | MINUTES),
        ("IP 10.0.0.5.51234 > 203.0.113.7.443: Flags [S], length 0", CHANNEL),
        ("IN=eth0 SRC=10.0.0.5 DST=203.0.113.7 LEN=60 PROTO=TCP SPT=51234 DPT=443", CHANNEL),
        ('{"src_ip":"10.0.0.5","src_port":51234,"dest_ip":"203.0.113.7","dest_port":443}', CHANNEL),
        ("beacon  10.0.0.5 (laptop-7) -> 203.0.113.7 on tcp/443  231 connections", CHANNEL),
        ("intranet", {"domain": "intranet"}),
    ],
)
def test_more_than_that_is_a_search(text, query):
    assert goes_to(text) == ("/search", query)


def test_lists_and_parts_of_names():
    listed = "203.0.113.7, 198.51.100.0/24; evil[.]com\nhttp://evil.com/a b.example.org:81"
    assert goes_to(listed) == ("/indicators", {"names": "203.0.113.7 198.51.100.0/24 evil.com b.example.org"})
    assert goes_to("203.0.113.7 203.0.113.8")[0] == "/indicators"
    assert goes_to("lapt") == ("/devices", {"q": "lapt"})
    with pytest.raises(UsageError, match="holds no address"):
        goes_to("nothing to see")


def test_any_text_is_understood_or_refused():
    chance = random.Random(0)
    pieces = [*"[]():./-=@ %\0é²", "::", "10.0.0.5", "99999", "a.com", "2025-13-45", "2025-03-04", "9999-12-31", "://"]
    for _ in range(1500):
        try:
            assert goes_to("".join(chance.choices(pieces, k=chance.randint(0, 6))))[0].startswith("/")
        except UsageError:
            continue
