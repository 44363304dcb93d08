"""Names as strangers write them, into one spelling that is bounded and safe to show."""

import re
from collections.abc import Callable
from contextlib import suppress
from functools import wraps

import polars as pl

from vedette.connections import KERNEL_ROWS

MAX_NAME = 253  # characters (RFC 1035, 2.3.4)
MAX_QUERY = 4 * MAX_NAME  # with every byte escaped
MAX_TEXT = 256  # of a user agent or a signature
_MAX_LABEL = 63
_MIN_ID = 8  # bytes; a shorter text may say that there is no id

_PLAIN = r"^[a-z0-9_.-]*[a-z_-]$"  # nearly every name: nothing to change, and no address
_PLAIN_TEXT = f"^[!-'0-~][ -~]{{0,{MAX_TEXT - 1}}}$"
_NAME = r"^[a-z0-9_-]+(?:\.[a-z0-9_-]+)*$"
_ADDRESS = r"(?:^|\.)(?:\d+|0x[0-9a-f]*)$"  # a last label that is a number makes an address (WHATWG URL, 3.5)
_AUTHORITY = r"^(?:[a-z]+://)?(?:[^/?#@]*@)?([^/?#:]*)(?::\d*)?(?:[/?#]|$)"
_ESCAPE = re.compile(rb"\\x([89a-f][0-9a-f])")  # as Zeek and Suricata write a byte that is not ASCII
_ESCAPED_UTF8 = r"(?:^|\.)[^.\\]*(?:\\x[c-f][0-9a-f](?:\\x[89ab][0-9a-f]){1,3}[^.\\]*)+(?:\.|$)"  # a whole label of it
_ESCAPES = {byte: f"\\x{byte:02x}" for byte in range(256) if not ord("!") <= byte <= ord("~")}


def _once_each(spell: Callable[[pl.Series], pl.Series]) -> Callable[[pl.Series], pl.Series]:
    """Of a long column, spell each different text only once."""

    @wraps(spell)
    def spelled(text: pl.Series) -> pl.Series:
        if len(text := text.cast(pl.String)) - text.null_count() < KERNEL_ROWS:
            return spell(text)
        from vedette.kernels.index import distinct  # which loads Numba

        different, places = distinct(text)
        return text if (changed := spell(different)) is different else changed[places]

    return spelled


@_once_each
def host_names(names: pl.Series) -> pl.Series:
    """Lower case and punycode, without a port, a path or a final dot. An address, or what is no name, is null."""
    is_plain = names.str.contains(r"^(?:[a-z0-9_-]+\.)*[a-z0-9_-]*[a-z_-]$") & (names.str.len_bytes() <= MAX_NAME)
    if not len(odd := (~is_plain).arg_true()):
        return names
    hosts = query_names(
        names.gather(odd).str.normalize("NFKC").str.strip_chars().str.to_lowercase().str.extract(_AUTHORITY)
    )
    is_name = hosts.str.contains(_NAME) & ~hosts.str.contains(_ADDRESS) & (hosts.str.len_bytes() <= MAX_NAME)
    return names.clone().scatter(odd, pl.select(pl.when(is_name).then(hosts)).to_series())


@_once_each
def query_names(names: pl.Series) -> pl.Series:
    r"""As `host_names`, but a query may hold any bytes, as a tunnel's do. Those that cannot be shown become `\xNN`."""
    if not len(odd := (~names.str.contains(_PLAIN) | (names.str.len_bytes() > MAX_QUERY)).arg_true()):
        return names
    queries = names.gather(odd).str.to_lowercase().str.strip_suffix(".").str.tail(MAX_QUERY)
    unusual = queries.filter(queries.str.contains(f"[^!-~]|{_ESCAPED_UTF8}")).unique()
    queries = (
        queries.replace(unusual, [_in_ascii(query)[-MAX_QUERY:] for query in unusual]) if len(unusual) else queries
    )
    return names.clone().scatter(odd, queries.replace("", None))


def device_names(text: pl.Series) -> pl.Series:
    """DHCP names, which are free text: "Jo's PC" is "jo-s-pc"."""
    words = text.cast(pl.String).str.head(MAX_NAME).str.normalize("NFKC").str.replace_all(r"(?:\\x00|\x00)+$", "")
    return host_names(words.str.replace_all(r"[^\w.\\-]+", "-").str.strip_chars("-."))


def hardware_addresses(text: pl.Series) -> pl.Series:
    """In lower case, with colons."""
    spelled = text.cast(pl.String).str.to_lowercase().str.replace_all("-", ":", literal=True)
    return spelled.str.extract(r"^\s*((?:[0-9a-f]{2}:){5,15}[0-9a-f]{2})\s*$").replace("00:00:00:00:00:00", None)


@_once_each
def short_text(text: pl.Series) -> pl.Series:
    """Free text, cut short and without the characters that drive a terminal."""
    if text.null_count() == len(text) or text.str.contains(_PLAIN_TEXT).all():
        return text
    return text.str.head(MAX_TEXT).str.replace_all(r"[\p{C}\p{Zl}\p{Zp}]", "?").replace(["", "(empty)"], None)


def identifiers(text: pl.Series) -> pl.Series:
    """A sensor's ids, which are compared and never shown."""
    lengths = (text := text.cast(pl.String)).str.len_bytes()
    return text if lengths.is_between(_MIN_ID, MAX_TEXT).all() else short_text(text)


def with_ascii_names(frame: pl.DataFrame) -> pl.DataFrame:
    """For connections that a program gave directly, and that no source has normalised."""
    return frame.with_columns(query_names(frame[name]) for name in ("dst_name", "src_name") if name in frame)


def _in_ascii(name: str) -> str:
    raw = _ESCAPE.sub(lambda escape: bytes.fromhex(escape[1].decode()), name.encode())
    return ".".join(map(_label, raw.split(b".")))


def _label(raw: bytes) -> str:
    with suppress(UnicodeDecodeError):
        label = raw.decode().lower()
        if not raw.isascii() and len(label) <= _MAX_LABEL and label.isprintable() and " " not in label:
            return "xn--" + label.encode("punycode").decode()
    return raw.lower().decode("latin-1").translate(_ESCAPES)
