"""Defanged text, against a Markdown parser and a link finder that know nothing of it."""

import json
import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from linkify_it import LinkifyIt
from markdown_it import MarkdownIt

from vedette.alerts.defang import defang, defang_json

MARKDOWN = MarkdownIt("commonmark").enable("strikethrough")
LINKS = LinkifyIt(options={"fuzzy_ip": True})
PIECES = [
    *".:/\\[]()<>*_`~@&#;! -a1。", "http", "mailto", "www", "evil", ".com", "203.0.113.9", "10.0.0.1", "12:30", "1.5",
    "&lt;", "&#46;", "__", "://", "\n", "xn--p1ai",
]  # fmt: skip
TEXTS = st.lists(st.sampled_from(PIECES), max_size=12).map("".join)


@pytest.mark.parametrize(
    "text",
    [
        "10.0.1.21 (my_pc) -> 412 hosts on tcp/23",
        "2025-03-04 13:12:07Z: 2025-03-04T13:12:07.250000Z",
        "Beacon: every 60.5 s ±20% from 192.168.1.2, 172.16.0.1. ATT&CK T1071.001",
        "Überprüfung",
    ],
)
def test_our_own_words_stay(text):
    assert defang(text) == text


@pytest.mark.parametrize(
    ("text", "safe"),
    [
        ("https://a.evil.example/x", "https[:]/∕a[.]evil[.]example/x"),
        ("203.0.113.9 172.32.0.1", "203[.]0[.]113[.]9 172[.]32[.]0[.]1"),
        ("10.0.0.1/reboot 10.0.0.1:80", "10[.]0[.]0[.]1/reboot 10[.]0[.]0[.]1[:]80"),
        ("10.0.0.1.evil。example", "10[.]0[.]0[.]1[.]evil[.]example"),
        ("2001:db8:100::1", "2001[:]db8[:]100[:][:]1"),
        ("@here ＠all <!channel> #ops /start", "[at]here [at]all ‹!channel› ♯ops ∕start"),
        ("\\\\host\\share a\u202eb", "\\ \\host\\share a\\u202eb"),
    ],
)
def test_what_would_be_live_is_not(text, safe):
    assert defang(text) == safe


@given(TEXTS)
@settings(max_examples=1000, derandomize=True, deadline=None, database=None)
def test_no_text_becomes_markup_or_a_link_but_to_a_bare_inside_address(text):
    line = f"From: {defang(text)} end"
    _, inline, _ = MARKDOWN.parse(line)
    assert {token.type for token in inline.children} <= {"text", "text_special"}
    for shown in (line, "".join(token.content for token in inline.children)):
        assert all(re.fullmatch(r"10\.0\.0\.\d+", link.raw) for link in LINKS.match(shown) or ())


@given(TEXTS | st.text())
@settings(max_examples=200, derandomize=True, deadline=None, database=None)
def test_json_keeps_its_value(text):
    value = {"name": text, "list": [text, 1.5]}
    line = defang_json(json.dumps(value, separators=(",", ":")))
    assert json.loads(line) == value and not LINKS.match(line)
