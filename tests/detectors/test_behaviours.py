"""Each behaviour at its edge, on a small network with known traffic; then all of them in a simulated company."""

import numpy as np
import polars as pl
import pytest

from benchmarks import bench_overlays
from tests.traffic import REFUSED, START, connections, hosts, merged
from vedette import Detector, read
from vedette.connections import LOOKUP_SCHEMA
from vedette.detector.pipeline import Pipeline
from vedette.detectors.baseline import SCHEMAS
from vedette.detectors.behaviours import BEHAVIOURS
from vedette.detectors.thresholds import thresholds
from vedette.incidents.wording import extent
from vedette.simulate.company.attacks.catalog import ATTACKS
from vedette.simulate.company.changes import CHANGES
from vedette.simulate.company.day import Company

DAY, HOUR = 86400, 3600
DESKS, DESK, SCANNER, RESOLVER, FILES = hosts(30, "10.1"), "10.1.0.7", "10.0.0.9", "10.0.0.53", "10.0.0.3"
SITES, NEW = hosts(40, "198.18"), "203.0.113.9"
NO_LOOKUPS = pl.DataFrame(schema=LOOKUP_SCHEMA)


def calls(seconds, **columns):
    """On the day after the baseline, from one desk to a new address without a name."""
    rows = connections(seconds, START + DAY, **{"src_ip": DESK, "dst_ip": NEW} | columns)
    return rows if "dst_name" in rows else rows.with_columns(dst_name=pl.lit(None, pl.String))


def lookups(seconds, queries, qtype="A", rcode="NOERROR"):
    rows = calls(seconds).select("ts", "src_ip", dst_ip=pl.lit(RESOLVER), dst_port=53, query=pl.Series(queries))
    return rows.with_columns(qtype=pl.lit(qtype), rcode=pl.lit(rcode), answers=[]).cast(LOOKUP_SCHEMA)


def every(period, count, jitter=0.0):
    return np.cumsum(period * np.random.default_rng(0).uniform(1 - jitter, 1 + jitter, count))


def words(count, length):
    letters = np.random.default_rng(1).choice(list("abcdefghijklmnopqrstuvwxyz"), (count, length))
    return ["".join(row) for row in letters]


def ordinary(start, seed):
    random = np.random.default_rng(seed)
    site, times = random.integers(len(SITES), size=4000), np.sort(random.uniform(0, DAY, 4000))
    ends = {"dst_ip": np.array(SITES)[site], "dst_name": [f"www.site-{number}.com" for number in site]}
    browsing = connections(times, start, src_ip=random.choice(DESKS, 4000), **ends)
    files = connections(times[::10], start, src_ip=random.choice(DESKS, 400), dst_ip=FILES, dst_port=445)
    scan = connections(
        HOUR + np.arange(1000) / 20, start, src_ip=SCANNER, dst_ip=FILES, dst_port=range(1000), **REFUSED
    )
    return merged(browsing, files, scan)


@pytest.fixture(scope="module")
def model():
    return Detector.train(ordinary(START, 0))


def found(model, rows=None, asked=NO_LOOKUPS):
    day = ordinary(START + DAY, 1)
    return list(model.detect(read(day if rows is None else merged(day, rows), asked)))


def test_an_ordinary_day_is_quiet_and_so_is_the_baselines_scanner(model):
    assert found(model) == []


def test_so_is_that_scanner_where_only_the_missing_replies_tell_a_failure():
    def without_states(rows):
        refused = pl.col("state") == "REJ"
        return rows.with_columns(src_packets=8, dst_packets=pl.when(refused).then(0).otherwise(8)).drop("state")

    model = Detector.train(without_states(ordinary(START, 0)))
    usual = model.baselines["behaviours"]["usual"].filter(behaviour="scan")
    assert usual.select("device", "amount").rows() == [(SCANNER, 1000)]
    assert list(model.detect(without_states(ordinary(START + DAY, 1)))) == []


ROTATING = [f"203.0.113.{number % 16 + 1}" for number in np.random.default_rng(2).permutation(320)]
QUIET_ATTACKS = {
    "beacon with 50% jitter": (calls(every(300, 100, 0.5)), "beacon", "every 5 min ±55% for 9 h to 203.0.113.9"),
    "beacon hours apart": (calls(every(3 * HOUR, 8, 0.1)), "beacon", "every 3 h"),
    "beacon over 16 addresses": (calls(every(120, 320, 0.1), dst_ip=ROTATING), "beacon", "several rare destinations"),
    "beacon to a tenant": (calls(every(60, 200), dst_name="d1x9.cloudfront.net"), "beacon", "on shared hosting"),
    "beacon under a popular name": (calls(every(60, 400), dst_name="www.amazon.com"), "beacon", "a popular name, but"),
    "beacon to a familiar site": (
        calls(every(30, 2800, 0.1), dst_ip=SITES[0], dst_name="www.site-0.com"), "beacon", "different traffic",
    ),
    "long session": (calls([60], duration=20.0 * HOUR), "long-connection", "open for 20 h"),
    "keep-alives": (calls(every(600, 120), state="OTH"), "long-connection", "open for 20 h"),
    "small pieces": (
        calls(np.sort(np.random.default_rng(3).uniform(0, 6 * HOUR, 400)), src_bytes=500_000, dst_name="x.k7q2z.com"),
        "exfiltration", "200.0 MB sent in 400 connections",
    ),
    "a port a minute": (calls(every(60, 60), dst_ip=FILES, dst_port=range(60), **REFUSED), "scan", "60 closed TCP"),
    "another host's scan": (
        calls(every(0.05, 1000), dst_ip=FILES, dst_port=range(1000), **REFUSED), "scan", "1,000 closed TCP ports",
    ),
    "a host a minute": (calls(every(60, 60), dst_ip=hosts(60, "10.2"), dst_port=445, **REFUSED), "sweep", "60 inside"),
    "a password every two minutes": (
        calls(every(120, 90), dst_ip=FILES, dst_port=22), "password-guessing", "90 short SSH connections",
    ),
    "WinRM to a desk": (calls([HOUR], dst_ip=DESKS[9], dst_port=5985), "lateral-movement", "WinRM to 10.1.0.10"),
    "self-signed servers": (
        calls([0, 60, 200], dst_ip=hosts(3, "192.0"), dst_name=[f"k7q{n}z.com" for n in "234"], self_signed=True),
        "rare-destination", "a self-signed certificate",
    ),
    "a shell to a named server": (
        calls([HOUR], dst_name="x.k7q2z.com", dst_port=2404, duration=900.0, src_bytes=40_000),
        "rare-destination", "on port 2404",
    ),
    "short infection": (calls([0, 60, 200], dst_ip=hosts(3, "192.0")), "rare-destination", "3 destinations within"),
}  # fmt: skip


@pytest.mark.parametrize("name", QUIET_ATTACKS)
def test_a_quiet_attack_is_one_named_incident(model, name):
    rows, verdict, evidence = QUIET_ATTACKS[name]
    (incident,) = found(model, rows)
    assert (incident.verdict, incident.sources) == (verdict, [DESK])
    assert evidence in incident.reason
    assert incident.techniques


def test_a_mass_copy_from_the_usual_file_server(model):
    (incident,) = found(model, calls(every(2, 300), dst_ip=FILES, dst_port=445, dst_bytes=2 * 10**9))
    assert "2.0 GB" in incident.reason


def test_a_tunnel_of_one_query_a_minute(model):
    (incident,) = found(model, asked=lookups(every(60, 120), [f"{word}.t.k7q2z.com" for word in words(120, 40)]))
    assert (incident.verdict, incident.domains, incident.targets) == ("dns-tunnel", ["k7q2z.com"], [RESOLVER])
    assert {(row["state"], row["src_bytes"]) for row in incident.examples} == {(None, None)}  # a lookup has neither
    assert extent(incident).startswith(f"{incident.connections} lookups in ")


def test_a_tunnel_without_a_dns_log(model):
    rows = calls(every(60, 300), dst_ip=RESOLVER, dst_port=53, proto="udp", src_bytes=110, src_packets=1)
    (incident,) = model.detect(merged(ordinary(START + DAY, 1), rows))
    assert incident.verdict == "dns-tunnel"
    assert "300 DNS requests of 110 bytes each" in incident.reason
    assert extent(incident).startswith(f"{incident.connections} connection")


def test_generated_domains_and_not_a_browsers_random_words(model):
    asked = lookups(every(5, 40), [f"{word}.com" for word in words(40, 12)], rcode="NXDOMAIN")
    assert [incident.verdict for incident in found(model, asked=asked)] == ["generated-domains"]
    assert found(model, asked=lookups(every(5, 400), words(400, 12), rcode="NXDOMAIN")) == []


HARMLESS = {
    "a tab that polls": calls(every(30, 900), dst_name=["www.k7q2z.com"] + ["api.k7q2z.com"] * 899),
    "a video call": calls([0, 5, 9], dst_ip=hosts(3, "192.0"), proto="udp", dst_port=8801, duration=1.0 * HOUR,
                          src_bytes=10**8, dst_bytes=10**8),
    "a service at new addresses": calls(np.arange(200) ** 2, dst_ip=hosts(200, "192.0"), dst_name="www.site-1.com"),
    "late time replies": calls(every(1024, 80), src_ip=NEW, dst_ip=DESK, proto="udp", src_port=123, dst_port=123),
    "a popular service's hashes": calls([0]).clear(),
}  # fmt: skip


@pytest.mark.parametrize("name", HARMLESS)
def test_harmless_change_is_quiet(model, name):
    hashes = lookups(every(20, 500), [f"{word}.avts.mcafee.com" for word in words(500, 50)], "TXT")
    assert found(model, HARMLESS[name], hashes if "hashes" in name else NO_LOOKUPS) == []


def test_a_beacon_on_a_few_hosts_is_one_incident_and_an_agent_on_most_at_most_a_low_one(model):
    def on(desks):
        return merged(
            *(calls(at + every(300, 200), src_ip=desk, dst_name="a.k7q2z.com") for at, desk in enumerate(desks))
        )

    (incident,) = found(model, on(DESKS[:3]))
    assert (incident.source_count, incident.severity) == (3, 2)
    assert [incident.severity for incident in found(model, on(DESKS[:25]))] in ([], [3])


def test_findings_on_one_device_raise_its_severity(model):
    move, beacon = calls([6 * HOUR], dst_ip=DESKS[9], dst_port=5985), calls(every(600, 30))
    assert [incident.severity for incident in found(model, move)] == [2]
    together = {incident.verdict: incident.severity for incident in found(model, merged(move, beacon))}
    assert together["lateral-movement"] == 1


def test_a_beacon_is_one_incident_over_nights_and_restarts(model):
    pipeline, incidents = Pipeline(model), []
    for day in range(4):
        incidents += pipeline.feed(
            merged(ordinary(START + (day + 1) * DAY, day), calls(day * DAY + every(300, 100)))
        ).closed
        checkpoint, pipeline = pipeline.checkpoint(), Pipeline(model)
        pipeline.restore(checkpoint, "state")
    (incident,) = incidents + pipeline.flush().closed
    assert incident.end - incident.start > 3 * DAY


@pytest.mark.parametrize(("days", "count"), [(4, 1), (5, 2)])
def test_a_beacon_that_resumes_after_a_long_weekend_is_the_same_incident(model, days, count):
    traffic = merged(*(ordinary(START + (day + 1) * DAY, day) for day in range(days + 1)))
    incidents = model.detect(merged(traffic, calls(every(300, 100)), calls(days * DAY + every(300, 100))))
    assert [incident.verdict for incident in incidents] == ["beacon"] * count


def test_names_that_go_missing_raise_nothing(model):
    day = ordinary(START + DAY, 1).with_columns(dst_name=pl.lit(None, pl.String))
    assert list(model.detect(merged(day, calls(HOUR + np.arange(20) ** 2, dst_ip=hosts(20, "192.0"))))) == []


def test_a_threshold_rises_only_where_that_spares_false_incidents():
    def holdout(**scores):
        rows = [(name, score, 1.0) for name, values in scores.items() for score in values]
        return pl.DataFrame(rows, SCHEMAS["holdout"], orient="row")

    assert set(thresholds(holdout(beacon=[1.1, 1.2], scan=[5.0] * 9), 1).values()) == {1}
    raised = thresholds(holdout(beacon=[1.1, 1.2, 1.3, 1.4, 1.5], sweep=[1.1]), 1)
    assert (raised["beacon"], raised["sweep"]) == (pytest.approx(1.3 * 1.01), 1)
    assert thresholds(holdout(), 10)["beacon"] < 1 < thresholds(holdout(), 0.1)["beacon"]


def test_a_simulated_company():
    company = Company(150, seed=100, rate=2)

    def source(*days):
        return read(
            pl.concat(day.connections().drop("label") for day in days), pl.concat(day.lookups() for day in days)
        )

    attacks = [name for name, attack in ATTACKS.items() if attack.behaviour != "threat-list"]
    day = company.day(3, attacks=attacks, changes=CHANGES)
    incidents = list(Detector.train(source(company.day(0), company.day(1))).detect(source(day)))
    named = {
        case.name: [one for one in incidents if case.is_named_by(one.sources, one.targets, one.domains)]
        for case in day.attacks
    }
    right = [name for name, own in named.items() if ATTACKS[name].behaviour in {one.verdict for one in own}]
    assert len(right) >= 0.9 * len(attacks)
    others = [one for one in incidents if not any(one in own for own in named.values())]
    assert sum(one.severity < 3 for one in others) <= 2
    assert len(others) <= 7


def test_rows_that_are_not_scored_would_have_been_no_findings(monkeypatch):
    company = Company(60, seed=100, rate=0.5)
    first, day = company.day(0), company.day(1, attacks=ATTACKS)
    model = Detector.train(read(first.connections().drop("label"), first.lookups()))

    def findings():
        return Pipeline(model).feed(day.connections(), day.lookups()).found.select("ts", "behaviour", "behaviour_score")

    quick = findings()
    skipping = [behaviour for behaviour in BEHAVIOURS if behaviour.scored_by]
    assert {behaviour.name for behaviour in skipping} - {"dns-volume"} <= set(quick["behaviour"])
    for behaviour in skipping:
        monkeypatch.setattr(behaviour, "scored_by", None)
    assert findings().equals(quick)


def test_a_resolver_does_not_join_one_clients_tunnel_to_anothers_generated_domains():
    company = Company(150, seed=101, rate=0.5)
    days = company.day(0), company.day(1, attacks=ATTACKS)
    baseline, today = (read(day.connections().drop("label"), day.lookups()) for day in days)
    tunnels = [one for one in Detector.train(baseline).detect(today) if one.verdict == "dns-tunnel"]
    assert len(tunnels) == 3
    assert all(len(one.domains) == 1 and "used by no other device" in one.reason for one in tunnels)


def test_a_device_is_one_user_before_and_after_its_lease_is_seen():
    model = Detector.train(
        ordinary(START, 0).with_columns(src_name="pc-" + pl.col("src_ip").str.replace_all(r"\.", "-"))
    )
    beacon = calls(every(300, 100), src_name=[None] * 50 + ["pc-10-1-0-7"] * 50)
    (incident,) = model.detect(beacon)
    assert "used by no other device" in incident.reason


def test_real_attacks_over_a_real_day(data):
    (cases,) = bench_overlays.run(data, networks=["m57-a"]).values()
    assert bench_overlays.totals(cases) == (16, 0, 0)


@pytest.mark.parametrize(
    ("seconds", "size", "count", "tunnels"), [(0, 40, 9, 0), (0, 110, 9, 0), (30, 40, 9, 1), (0, 110, 300, 1)]
)
def test_a_sampled_query_counts_once_whatever_the_rate(model, seconds, size, count, tunnels):
    asked = {"dst_ip": RESOLVER, "dst_port": 53, "proto": "udp", "duration": float(seconds)}
    flows = calls(every(60, count, 0.9), **asked, src_bytes=100 * size, src_packets=100)
    assert [one.verdict for one in model.detect(flows)].count("dns-tunnel") == tunnels


def test_a_restart_remembers_that_there_is_a_dns_log(model):
    large = calls(every(60, 300), dst_ip=RESOLVER, dst_port=53, proto="udp", src_bytes=110, src_packets=1)
    pipeline, restarted = Pipeline(model), Pipeline(model)
    pipeline.feed(calls([1]), lookups([0], ["www.site-1.com"]))
    restarted.restore(pipeline.checkpoint(), "state")
    assert restarted.feed(large).closed + restarted.flush().closed == []
