"""What a defender pasted into the search box: an indicator or a list of them, a URL, or a line of a log or an alert."""

import re
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass, field
from datetime import datetime, timedelta
from typing import Any

import polars as pl

from vedette.console.links import Links
from vedette.errors import UsageError
from vedette.names.domains import describe_domains
from vedette.sources.times import moment
from vedette.store.filters import parse_host
from vedette.store.history import parse_domain

AROUND = timedelta(minutes=5)  # of a single time

_DEFANGED = {r"\s?[\[({](\.|dot)[\])}]\s?": ".", r"\[:\]": ":", r"\[://\]": "://", r"[\[(](@|at)[\])]": "@"}
_ISO_TIME = r"[12]\d{3}-\d\d-\d\d(?:[T ]\d\d:\d\d(?::\d\d(?:\.\d+)?)?(?:Z|[+-]\d\d:?\d\d)?)?"
_TIME = rf"(?<![\w.-])({_ISO_TIME}|[12]\d{{9}}(?:\.\d+)?)(?![\w-]|\.\w)"  # or seconds since 1970
_URL = r"\b[a-z][a-z0-9+.-]*://(?:[^\s/?#@]*@)?([^\s/?#]+)\S*"
_PORT = r"(?:(?:tcp|udp)/|(?:d|dst_|dest_|resp_)?(?:port|pt)=|:)(\d{1,5})|(\d{1,5})/(?:tcp|udp)"
_HARDWARE = r"[0-9a-f]{2}([:-])(?:[0-9a-f]{2}\1){4}[0-9a-f]{2}|(?:[0-9a-f]{4}\.){2}[0-9a-f]{4}"
_WITH_PORT = (r"\[(.+)\](?::(\d{1,5}))?", r"([^:]+):(\d{1,5})", r"(\d+\.\d+\.\d+\.\d+)\.(\d{1,5})")
_MAX_PORT = 65535


@dataclass
class Pasted:
    """Each list is in the order of the text."""

    addresses: list[str] = field(default_factory=list)  # or networks
    devices: list[str] = field(default_factory=list)
    domains: list[str] = field(default_factory=list)
    ports: list[int] = field(default_factory=list)
    words: list[str] = field(default_factory=list)  # that are none of those
    since: str | None = None  # as the search form takes it
    until: str | None = None


def understand(text: str, is_device: Callable[[str], bool]) -> Pasted:
    found, text = Pasted(), text.strip()
    if is_device(text.lower()):
        return Pasted(devices=[text.lower()])
    for pattern, plain in _DEFANGED.items():
        text = re.sub(pattern, plain, text, flags=re.IGNORECASE)
    text = re.sub(_URL, r" \1 ", text, flags=re.IGNORECASE)
    found.since, found.until = _period(re.findall(_TIME, text))
    text = re.sub(r"""(?<![a-z])port["':\s]+(?=\d)""", "port=", re.sub(_TIME, " ", text).lower())
    tokens = [token for token in re.split(r"""(?:->|[\s,;|"'`()<>{}→])+""", text) if token.strip(":.")]
    follows_host = True  # a number by itself is a port too
    for token in tokens:
        follows_host = _take(found, token, is_device, follows_host, len(tokens) == 1)
    for values in (found.addresses, found.devices, found.domains):
        values[:] = dict.fromkeys(values)
    if stated := [int(port[1] or port[2]) for token in tokens if (port := re.fullmatch(_PORT, token))]:
        found.ports = [port for port in stated if port <= _MAX_PORT]  # other numbers may be counts
    return found


def destination_of(found: Pasted, links: Links, devices: set[str]) -> tuple[str, dict[str, Any]]:
    """The path and the query of the page that best answers it."""
    inside = [address for address in found.addresses if links.is_inside(address.partition("/")[0])]
    # An alert gives a device's name beside its address.
    hosts = found.addresses if inside and len(found.addresses) <= 2 else found.devices + found.addresses
    names = hosts + found.domains
    # A client's port is the higher one.
    narrowing = {"port": str(min(found.ports)) if found.ports else None, "since": found.since, "until": found.until}
    if not names and not any(narrowing.values()):
        if len(found.words) > 1:
            raise UsageError("that holds no address, network, device, domain, port or time")
        if found.words and any(found.words[0] in device for device in devices):
            return "/devices", {"q": found.words[0]}
        return "/search", {"domain" if re.search("[a-z]", "".join(found.words)) else "host": "".join(found.words)}
    if len(names) == 1 and not any(narrowing.values()) and (found.devices or "/" not in names[0]):
        return "/device" if found.devices or inside else "/destination", {"name": names[0]}
    is_channel = (inside or found.devices or found.ports) and len(hosts) <= 2 and len(found.domains) <= 1
    if len(names) > 1 and not is_channel:
        return "/indicators", {"names": " ".join(names)}
    return "/search", dict(zip(("host", "peer"), hosts, strict=False)) | {"domain": "".join(found.domains)} | narrowing


def _take(found: Pasted, token: str, is_device: Callable[[str], bool], follows_host: bool, alone: bool) -> bool:
    """Add one word to what was found, and say whether a number after it would be its port."""
    if port := re.fullmatch(_PORT, token) or (re.fullmatch(r"(\d{1,5})()", token) if follows_host else None):
        _add_port(found, port[1] or port[2])
        return False
    if found.since is None and re.fullmatch(r"\d{1,4}[mhd]", token):
        found.since = token
        return False
    name = token.partition("?")[0].rpartition("=")[2].rpartition("@")[2]
    name = name if name.endswith("::") else name.rstrip(":.")
    if re.fullmatch(_HARDWARE, name):
        found.devices.append(":".join(re.findall("[0-9a-f]{2}", name)))
        return False
    if not _is_address(name):
        name = name if is_device(name) else name.partition("/")[0]  # a URL without its scheme
        if match := next(filter(None, (re.fullmatch(pattern, name) for pattern in _WITH_PORT)), None):
            name, number = match.groups()
            if number and (_is_address(name) or is_device(name) or _as_domain(name, alone)):
                _add_port(found, number)
    if _is_address(name):
        host = parse_host(name)
        found.addresses.append(str(host).removesuffix("/128" if ":" in str(host) else "/32"))
    elif is_device(name):
        found.devices.append(name)
    elif domain := _as_domain(name, alone):
        found.domains.append(domain)
    else:
        found.words.append(token)
        return False
    return True


def _add_port(found: Pasted, number: str) -> None:
    if int(number) <= _MAX_PORT:
        found.ports.append(int(number))
    else:
        found.words.append(number)


def _is_address(text: str) -> bool:
    with suppress(UsageError):
        return not isinstance(parse_host(text), str)
    return False


def _as_domain(text: str, alone: bool) -> str | None:
    """Among other words, `conn.log` and `svchost.exe` are not taken for domains."""
    with suppress(UsageError):
        domain = parse_domain(text)
        if re.fullmatch(r"([\w-]+\.)+[a-z][\w-]*", domain):
            private = re.search(r"\.(example|test|invalid|local|lan|internal|corp|home|arpa|onion)$", domain)
            if alone or private or describe_domains(pl.Series([domain]))["public_suffix_known"].item():
                return domain
    return None


def _period(texts: list[str]) -> tuple[str | None, str | None]:
    """A date is that day, a time the minutes around it, and several run from the first to the last."""
    spans: list[tuple[datetime, datetime]] = []
    for text in texts:
        if when := moment(text):
            is_date, around = len(text) == len("2025-03-04") and "-" in text, AROUND * (len(texts) == 1)
            spans.append((when, when + timedelta(days=1)) if is_date else (when - around, when + around))
    if not spans:
        return None, None
    first, last = min(start for start, _ in spans), max(end for _, end in spans)
    return f"{first:%Y-%m-%d %H:%M}", f"{last + timedelta(seconds=59.999999):%Y-%m-%d %H:%M}"
