import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

from vedette.connections import KERNEL_ROWS
from vedette.names import normalise


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("WWW.Example.COM.", "www.example.com"),
        (" example.com:8080", "example.com"),
        ("https://user:secret@example.com:443/path?query", "example.com"),
        ("example.com/path", "example.com"),
        ("Bücher.example", "xn--bcher-kva.example"),
        (r"b\xc3\xbccher.example", "xn--bcher-kva.example"),
        ("例え.jp", "xn--r8jz45g.jp"),
        ("bu\u0308cher.ｅｘａｍｐｌｅ", "xn--bcher-kva.example"),
        ("host1", "host1"),
        ("a" * 253, "a" * 253),
        *((text, None) for text in ["a" * 254, "192.0.2.1", "192.0.2.1:80", "[::1]:80", "2001:db8::1", "0x7f000001"]),
        *((text, None) for text in ["", "(empty)", "a b", "a..b", "=cmd()", "\x1b[2J", r"\xff.example", None]),
    ],
)
def test_host_names(text, name):
    assert normalise.host_names(pl.Series(["plain.example", text])).to_list() == ["plain.example", name]


def test_a_query_keeps_its_bytes_and_its_domain():
    queries = ["A b.Example.", r"\xfe\xff+/.t.example", "1.2.0.192.in-addr.arpa", ".", "x" * 5000 + ".t.example"]
    *short, long = normalise.query_names(pl.Series(queries))
    assert short == [r"a\x20b.example", r"\xfe\xff+/.t.example", "1.2.0.192.in-addr.arpa", None]
    assert len(long) == normalise.MAX_QUERY and long.endswith("x.t.example")


def test_an_escaped_dot_does_not_become_a_label_boundary():
    assert normalise.query_names(pl.Series([r"a b\x2eexample.com"])).item() == r"a\x20b\x2eexample.com"


def test_device_names_and_hardware_addresses():
    assert normalise.device_names(pl.Series(["Jo's PC", "M57-JO.", "pc\\x00", "!"])).to_list() == [
        "jo-s-pc",
        "m57-jo",
        "pc",
        None,
    ]
    assert normalise.hardware_addresses(pl.Series(["0A-00-27-A3-8B-2E", "x"])).to_list() == ["0a:00:27:a3:8b:2e", None]


@given(st.lists(st.text(max_size=300) | st.text("aZ.:/\\x0f é\n", max_size=20), min_size=1))
def test_any_text_becomes_printable_and_stays_so(texts):
    for spell in (normalise.host_names, normalise.query_names, normalise.device_names, normalise.short_text):
        spelled = spell(pl.Series(texts))
        assert len(spelled) == len(texts) and not spelled.str.contains(r"\p{C}").any()
    hosts = normalise.host_names(pl.Series(texts))
    assert normalise.host_names(hosts).equals(hosts)


@pytest.mark.parametrize("spell", [normalise.host_names, normalise.query_names, normalise.short_text])
@pytest.mark.parametrize("texts", [["a.example", None], ["a.example", "B.Example.", None, "10.0.0.1", "é\x1b", ""]])
def test_a_long_column_is_spelled_as_a_short_one(spell, texts):
    short = pl.Series("name", texts)
    assert spell(pl.concat([short] * KERNEL_ROWS)).equals(pl.concat([spell(short)] * KERNEL_ROWS), check_names=True)


def test_an_id_is_bounded_and_a_blank_one_is_none():
    assert normalise.identifiers(pl.Series(["CHhAvVGS1DHFjwGM9", None])).to_list() == ["CHhAvVGS1DHFjwGM9", None]
    assert normalise.identifiers(pl.Series(["", "(empty)", "7"])).to_list() == [None, None, "7"]
    assert normalise.identifiers(pl.Series(["C" * 9000])).item() == "C" * normalise.MAX_TEXT
