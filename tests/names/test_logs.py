"""What each kind of name log gives a connection."""

import gzip
from collections import Counter

import polars as pl
import pytest
from polars.testing import assert_frame_equal

from tests.names import reference
from tests.names.logs import (
    CLIENT,
    OTHER,
    RESOLVER,
    SERVER,
    as_json,
    as_tsv,
    conn,
    dhcp,
    dns,
    ends,
    event,
    flow,
    http,
    ssl,
)  # fmt: skip
from vedette import read
from vedette.connections import LEASE_SCHEMA, LOOKUP_SCHEMA, NAME_COLUMNS, Traffic
from vedette.errors import VedetteError
from vedette.export import as_flows, write_rows

DAY = 86400
MAC, OTHER_MAC = "02:00:00:00:00:01", "02:00:00:00:00:02"
NETWORKS = [
    "home-dual-stack", "m57-nov18", "m57-nov21", "proxy-client", "ubuntu-feb20", "ubuntu-feb25", "windows-40",
    "windows-43", "exposed-server/2024-04-19",
]  # fmt: skip
EXCEPTIONS = {"home-dual-stack": [".fls.doubleclick.net"]}  # it has an empty label, and so is no name


def whole(*inputs, **options):
    return Traffic.concat(list(read(*inputs, **options).traffic()))


@pytest.fixture(params=[as_tsv, as_json])
def zeek(request, tmp_path):
    """`zeek(conn=[...], dns=[...])` writes these logs, and gives their connections."""

    def write(**logs):
        for kind, rows in logs.items():
            (tmp_path / f"{kind}.log").write_text(request.param(rows))
        return read(tmp_path).collect()

    return write


@pytest.mark.parametrize("network", NETWORKS)
def test_real_logs_agree_with_a_slow_reference(data, network):
    folder = data / "networks" / network
    rows, lookups = whole(folder)
    found, expected = reference.names_in(rows), reference.names(folder)
    assert found.keys() == expected.keys() and any(expected.values())
    assert [expected[key] for key in expected if found[key] != expected[key]] == EXCEPTIONS.get(network, [])
    columns = (pl.col("ts").to_physical(), "src_ip", "query", "qtype", "rcode", "answers")
    queries = [] if lookups is None else lookups.select(columns).rows()
    assert Counter(map(repr, queries)) == Counter(map(repr, reference.lookups(folder)))


@pytest.mark.parametrize(
    ("path", "name"),
    [("networks/ubuntu-feb20", "api.snapcraft.io"), ("captures/infections/emotet.pcap.gz", "hangarlastik.com")],
)
def test_flows_prints_names_and_reads_them_back(vedette, data, tmp_path, path, name):
    (saved := tmp_path / "flows.csv").write_text(vedette("flows", data / path).stdout)
    printed = pl.read_csv(saved, infer_schema=False)
    assert name in printed["dst_name"] and printed.columns[printed.columns.index("label") :][1:3] == [
        "dst_name",
        "src_name",
    ]
    assert_frame_equal(as_flows(read(saved).collect()), as_flows(read(data / path).collect()))


@pytest.mark.parametrize("name", ["flows.csv", "flows.jsonl", "flows.parquet"])
def test_empty_name_columns_are_written_for_any_input_and_read_as_absent(zeek, tmp_path_factory, name):
    rows, path = zeek(conn=[conn(0), conn(1)]), tmp_path_factory.mktemp("out") / name
    assert not NAME_COLUMNS.keys() & rows.columns and whole(rows).lookups is None
    assert as_flows(rows).columns == [*rows.columns, "dst_name", "src_name"]
    write_rows([as_flows(rows)], path)
    assert not NAME_COLUMNS.keys() & read(path).collect().columns
    write_rows([as_flows(rows.with_columns(dst_name=pl.Series([None, "-a.example"])))], path)
    assert read(path).collect()["dst_name"].to_list() == [None, "-a.example"]


def test_the_handshake_wins_then_http_then_the_hosts_own_answer_then_any(zeek):
    rows = zeek(
        conn=[
            conn(10, "C1"),
            conn(11, "C2"),
            conn(12, "C3"),
            conn(13, "C4", src="10.0.0.4"),
            conn(14, dst="192.0.2.8"),
        ],
        ssl=[ssl(10, "C1", "TLS.example"), ssl(12, "C3", SERVER)],
        http=[http(10, "C1", "no.example"), http(11, "C2", "web.example:8080"), http(11.5, "C2", "second.example")],
        dns=[
            dns(0, "old.example", SERVER),
            dns(1, "own.example", "cdn.example", SERVER),
            dns(2, "any.example", SERVER, src=OTHER),
            dns(3, "text.example", "192.0.2.8", qtype="TXT"),
            dns(15, "later.example", SERVER, "192.0.2.8"),
        ],
    )
    assert rows["dst_name"].to_list() == ["tls.example", "web.example", "own.example", "any.example", None]


def test_an_answer_outlasts_its_ttl_and_names_a_connection_as_it_began(zeek):
    rows = zeek(
        conn=[
            conn(DAY / 2, src=OTHER),
            conn(2 * DAY, src=OTHER),
            conn(3 * DAY),
            conn(2, duration=5 * DAY),
            conn(13 * DAY),
        ],
        dns=[dns(0, "first.example", SERVER), dns(4 * DAY, "second.example", SERVER)],
    )
    assert rows["dst_name"].to_list() == ["first.example", None, "first.example", "first.example", None]


def test_a_proxy_gives_the_real_destination_and_no_path_is_kept(zeek):
    rows = zeek(
        conn=[conn(at, f"C{at}") for at in (1, 2, 3)],
        http=[
            http(1, "C1", None, "tunnel.example:443", "CONNECT"),
            http(2, "C2", "proxy.example", "http://me:secret@plain.example/secret?secret"),
            http(3, "C3", "192.0.2.99", "192.0.2.99:443", "CONNECT"),
        ],
        dns=[dns(0, "proxy.example", SERVER)],
    )
    assert rows["dst_name"].to_list() == ["tunnel.example", "plain.example", None]
    assert rows["http_method"].to_list() == ["CONNECT", "GET", "CONNECT"] and "secret" not in rows.write_csv()


def test_self_signed_from_each_version_of_zeek_and_quic(zeek):
    def certificate(fingerprint, issuer):
        return {"ts": 1.2, "fingerprint": fingerprint, "certificate.subject": "CN=a", "certificate.issuer": issuer}

    fields = [
        {"cert_chain_fps": ["aa", "bb"], "ja4": "t13d"},
        {"cert_chain_fps": ["bb"]},
        {"subject": "CN=a", "issuer": "CN=a"},
        {"validation_status": "self-signed certificate"},
        {"validation_status": "self signed certificate in certificate chain"},
        {},
    ]
    rows = zeek(
        conn=[conn(at, f"C{at}") for at in range(1, 8)],
        ssl=[ssl(at, f"C{at}", "a.example", extra) for at, extra in enumerate(fields, 1)],
        x509=[certificate("aa", "CN=a"), certificate("bb", "CN=b")],
        quic=[ends(7, "C7") | {"client_initial_dcid": "00", "server_name": "quic.example"}],
    )
    assert rows["self_signed"].to_list() == [True, False, True, True, False, None, None]
    assert (rows["ja4"][0], rows["dst_name"][-1]) == ("t13d", "quic.example")


def test_without_ids_a_handshake_is_found_by_its_endpoints_and_time(zeek, tmp_path):
    handshakes = [ssl(0.1, "C1", "a.example"), ssl(3.1, "C2", "b.example")]
    rows = zeek(
        conn=[conn(0, "C1"), conn(3, "C2"), conn(3, "C3", sport=1), conn(3, "C4"), conn(99, "C5")], ssl=handshakes
    )
    assert rows["dst_name"].to_list() == ["a.example", "b.example", None, None, None]
    without_ids = read(rows.drop(NAME_COLUMNS, strict=False), tmp_path / "ssl.log").collect()
    assert without_ids["dst_name"].to_list() == ["a.example", "b.example", None, "b.example", None]


def test_a_device_keeps_its_identity_and_two_of_one_name_stay_apart(zeek, tmp_path):
    rows = zeek(
        conn=[conn(0), conn(2), conn(11, src=OTHER), conn(21), conn(31), conn(41), conn(42, src=OTHER)],
        dhcp=[
            dhcp(1, CLIENT, MAC, "Laptop"),
            dhcp(10, OTHER, MAC),
            dhcp(20, CLIENT, OTHER_MAC),
            dhcp(30, CLIENT, OTHER_MAC, "laptop"),
            dhcp(40, CLIENT, "02:00:00:00:00:03", "offered", ["DISCOVER", "OFFER"]),
        ],
    )
    second = f"laptop/{OTHER_MAC}"
    assert rows["src_name"].to_list() == [None, "laptop", "laptop", OTHER_MAC, second, second, "laptop"]
    (source := read(tmp_path)).collect()
    assert source.account.places == {"devices renamed: another has the same DHCP name": second}


def test_bros_dhcp_log_and_logs_that_only_resemble_name_logs(zeek, tmp_path):
    rows = zeek(
        conn=[conn(1, "C1")],
        dhcp=[ends(0, "C0") | {"mac": MAC, "assigned_ip": CLIENT, "trans_id": 1}],
        sip=[http(1, "C1", None, "sip:a@b.example", "INVITE") | {"call_id": "x"}],
    )
    assert rows["src_name"].to_list() == [MAC] and "http_method" not in rows


ANSWER = {"id": 1, "rcode": "NOERROR"}
QUESTION = {"rrname": "WWW.example", "rrtype": "A"}
DETAILED = {"answers": [{"rrtype": "CNAME", "rdata": "cdn.example"}, {"rrtype": "A", "rdata": SERVER}]}
GROUPED = {"grouped": {"CNAME": ["cdn.example"], "A": [SERVER]}}
ASKING, ANSWERING = {"dst": RESOLVER, "dport": 53}, {"src": RESOLVER, "sport": 53, "dst": CLIENT, "dport": 40000}


@pytest.mark.parametrize("answers", [DETAILED, GROUPED])
@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("damage", ["", "{half a line\n"])
def test_suricatas_query_and_answer_are_one_lookup(tmp_path, version, answers, damage):
    if version == 2:
        query, answer, back = {"type": "query", "id": 1} | QUESTION, {"type": "answer"} | ANSWER | QUESTION, ASKING
    else:
        query, answer = ({"type": kind, "queries": [QUESTION]} | ANSWER for kind in ("request", "response"))
        back = ANSWERING
    lines = [event(0, "dns", 7, query, **ASKING), event(0.1, "dns", 7, answer | answers, **back), damage]
    (path := tmp_path / "eve.json").write_text("".join([*lines, event(1, "dns", 8, query, **ASKING), flow(2, 9)]))
    rows, lookups = whole(path)
    assert rows["dst_name"].to_list() == ["www.example"]
    assert lookups.drop("ts", "src_name").rows() == [
        (CLIENT, RESOLVER, 53, "www.example", "A", "NOERROR", [SERVER]),
        (CLIENT, RESOLVER, 53, "www.example", "A", None, []),
    ]


def test_suricatas_other_events(tmp_path):
    def alert(at, signature, severity):
        return event(at, "alert", 2**51 + 1, {"signature": signature, "severity": severity}, SERVER, CLIENT, 443, 40000)

    lines = [
        event(0, "dhcp", 5, {"dhcp_type": "request", "client_mac": MAC, "hostname": "PC"}),
        event(0, "dhcp", 5, {"dhcp_type": "ack", "client_mac": MAC, "assigned_ip": CLIENT}),
        event(1, "tls", 2**51 + 1, {"sni": "tls.example", "ja4": "t13d", "subject": "CN=a", "issuerdn": "CN=a"}),
        *(alert(1.1, "mild", 3), alert(1.2, "worst", 1), alert(1.3, "bad", 2)),
        event(2, "quic", 2, {"version": "1"}, sport=2),
        event(2, "quic", 2, {"sni": "quic.example"}, sport=2),
        event(
            3,
            "http",
            3,
            {"hostname": "a.example", "url": "/secret", "http_method": "PUT", "http_user_agent": "\x1b"},
            sport=3,
        ),
        *(flow(1, 2**51 + 1), flow(2, 2, sport=2), flow(3, 3, sport=3)),
    ]
    (path := tmp_path / "eve.json").write_text("".join(lines))
    assert read(path).collect().select(*list(NAME_COLUMNS)[:-1]).rows() == [
        ("tls.example", "pc", "t13d", True, None, None, "worst"),
        ("quic.example", "pc", None, None, None, None, None),
        ("a.example", "pc", None, None, "PUT", "?", None),
    ]
    path.write_text("".join(lines[3:6]))
    (tmp_path / "conn.log").write_text(as_tsv([conn(1), conn(50)]))
    assert read(tmp_path).collect()["ids_alert"].to_list() == ["worst", None]
    path.write_text(lines[-1])
    assert not read(path).supplies


@pytest.mark.parametrize("fault", ["cut early", "cut late", "bad rows", "no header"])
def test_a_bad_name_log_costs_only_its_names(tmp_path, caplog, fault):
    text = as_tsv([dns(at / 1000, f"{at}.example", SERVER) for at in range(8000)]).encode()
    content = {
        "cut early": gzip.compress(text)[:300],
        "cut late": gzip.compress(text)[:-300],
        "bad rows": text.replace(b"\n17", b"\nxx", 4000),
        "no header": b"\xff\0" * 99,
    }
    (tmp_path / "dns.log.gz").write_bytes(content[fault])
    (tmp_path / "conn.log").write_text(as_tsv([conn(10, "C1"), conn(11, "C2")]))
    (tmp_path / "ssl.log").write_text(as_tsv([ssl(10, "C1", "a.example")]))
    rows = (source := read(tmp_path)).collect()
    assert (len(rows), rows["dst_name"][0], source.account.counts["name logs not read whole"]) == (2, "a.example", 1)
    assert "dns.log.gz" in caplog.text and "Names from that log are missing" in caplog.text


def test_name_logs_alone_are_refused(tmp_path):
    (tmp_path / "ssl.log").write_text(as_json([ssl(0, "C1", "a.example")]))
    with pytest.raises(VedetteError, match=r"ssl\.log is a Zeek ssl\.log, which only gives names"):
        read(tmp_path)
    with pytest.raises(VedetteError, match="a frame of lookups or leases only gives names"):
        read(LOOKUP_SCHEMA.to_frame())


def test_frames_of_lookups_and_leases_and_the_options(zeek, tmp_path):
    expected = zeek(
        conn=[conn(5), conn(50)],
        dns=[dns(1, "a.example", SERVER), dns(40, "b.example", SERVER)],
        dhcp=[dhcp(0, CLIENT, MAC)],
    )
    lookups = whole(tmp_path).lookups
    assert lookups.schema == LOOKUP_SCHEMA | {"src_name": pl.String} and lookups["src_name"].to_list() == [MAC, MAC]
    leases = pl.DataFrame([(lookups["ts"][0], CLIENT, MAC, None)], LEASE_SCHEMA, orient="row")
    rows, again = whole(leases, expected.drop("dst_name", "src_name"), lookups.drop("src_name").reverse())
    assert_frame_equal(rows, expected)
    assert_frame_equal(again, lookups)
    rows, later = whole(tmp_path, since=expected["ts"][0], until=lookups["ts"][1], ignore="src_name")
    assert (rows["dst_name"].to_list(), len(later), "src_name" in rows) == (["a.example"], 0, False)
