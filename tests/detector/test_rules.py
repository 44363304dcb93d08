"""What a verdict or an allow entry covers, and all that it must not."""

import numpy as np
import polars as pl
import pytest

from tests.detector.test_traffic import HOST, scan, upload
from tests.traffic import REFUSED, START, connections, hosts, merged
from vedette import Detector, VedetteError
from vedette.connections import Traffic
from vedette.detector.pipeline import Pipeline
from vedette.detectors.registry import kinds
from vedette.incidents import builder
from vedette.incidents.allow import AllowList, append, entries_for
from vedette.incidents.incident import BEHAVIOURS
from vedette.incidents.rule import Widening
from vedette.simulate.office import office_day
from vedette.training.saving import store

DAY = 86400


def found(model, rows, allow=None, lookups=None):
    steps = Pipeline(model, allow).run_batches([Traffic(rows, lookups)], "the test")
    return [incident for step in steps for incident in step.closed]


def verdicts(*arguments, **options):
    return sorted(incident.verdict for incident in found(*arguments, **options))


@pytest.fixture
def excuse(baseline, tmp_path):
    """Calls harmless all that is found in some rows, by the allow-list or by a verdict."""

    def excuse(rows, *, by_entry=False, lookups=None, **widening):
        incidents = found(baseline, rows, lookups=lookups)
        assert incidents
        for incident in incidents:
            if not by_entry:
                baseline.feedback(incident, False, **widening)
            for entry in entries_for(incident, Widening(**widening)) if by_entry else ():
                append(tmp_path / "allow.toml", entry)
        allow = AllowList.load(tmp_path / "allow.toml") if by_entry else None
        assert not found(baseline, rows, allow, lookups)
        return allow

    return excuse


def sweep(count, network):
    return connections(np.arange(count) / 20, src_ip=HOST, dst_ip=hosts(count, network), dst_port=23, **REFUSED)


def calls(count=120, **columns):
    return connections(np.arange(count) * 60, **{"src_ip": HOST, "dst_ip": "192.0.2.200"} | columns)


def tunnel(domain):
    names = [f"{np.random.default_rng(n).bytes(24).hex()}.{domain}" for n in range(200)]
    return pl.select(
        ts=pl.from_epoch(pl.Series((START + np.arange(200)) * 10**6), "us").dt.replace_time_zone("UTC"),
        src_ip=pl.lit(HOST), dst_ip=pl.lit("10.0.0.2"), dst_port=pl.lit(53, pl.UInt16), query=pl.Series(names),
        qtype=pl.lit("TXT"), rcode=pl.lit("NOERROR"),
    )  # fmt: skip


def test_an_allow_entry_can_name_every_behaviour():
    assert set(kinds()) == set(BEHAVIOURS)


def test_false_on_a_backup_to_six_hosts_does_not_hide_an_upload_to_a_seventh(baseline, excuse):
    excuse(merged(*(upload(60 * n, dst_ip=f"192.0.2.{n + 1}") for n in range(6))))
    assert verdicts(baseline, upload(dst_ip="192.0.2.7", src_bytes=11 * 10**8)) == ["exfiltration"]


def test_false_on_a_sweep_covers_its_networks_up_to_a_size(baseline, excuse):
    excuse(sweep(300, "10.7"))
    assert not found(baseline, sweep(400, "10.7").with_columns(pl.col("dst_ip").reverse()))
    assert verdicts(baseline, sweep(400, "10.8")) == ["sweep"]
    excuse(sweep(40, "10.9"))
    assert verdicts(baseline, sweep(250, "10.9")) == ["sweep"]


@pytest.mark.parametrize("size", [False, True])
def test_allowing_a_scan_does_not_hide_an_upload_to_the_same_host(baseline, excuse, size):
    allow = excuse(scan(500, dst_ip="192.0.2.200"), by_entry=True, size=size)
    assert verdicts(baseline, upload(src_bytes=5 * 10**9), allow) == ["exfiltration"]
    assert verdicts(baseline, scan(5000, dst_ip="192.0.2.200"), allow) == ([] if size else ["scan"])


def test_allowing_a_flood_does_not_hide_other_attacks_on_that_port(baseline, excuse):
    def flood(count):
        sources = [f"198.{18 + n % 2}.{n // 2 % 250}.{n // 500 + 1}" for n in range(count)]
        return connections(np.arange(count) * 30 / count, src_ip=sources, dst_port=22, **REFUSED)

    allow = excuse(flood(1500), by_entry=True)
    guessing = connections(np.arange(100) * 5, src_ip="198.18.0.1", dst_port=22, src_bytes=1300, dst_bytes=1700)
    assert verdicts(baseline, guessing, allow) == ["password-guessing"]
    assert "flood" in verdicts(baseline, flood(9000), allow)


def test_true_on_a_mass_copy_leaves_ordinary_use_of_the_server_alone(baseline):
    usual = baseline.sample.filter(dst_port=445, direction="internal", failed=False).row(0, named=True)
    channel = {name: usual[name] for name in ("src_ip", "dst_ip", "dst_port")}
    copy = connections(np.arange(3000) / 5, dst_bytes=2 * 10**7, dst_packets=10**4, **channel)
    ordinary = connections([0, 900, 2000], src_bytes=usual["src_bytes"], dst_bytes=usual["dst_bytes"], **channel)
    (incident,) = found(baseline, copy)
    baseline.feedback(incident, True)
    assert not found(baseline, ordinary)
    assert verdicts(baseline, copy) == ["confirmed"]


def test_a_rule_follows_a_domain_and_a_device_but_not_their_addresses(baseline, excuse):
    names = {"dst_name": "a.backup-vendor.net", "src_name": "nas"}
    excuse(upload(**names))
    assert not found(
        baseline, upload(dst_ip="192.0.2.9", src_ip="10.0.1.77", **names | {"dst_name": "b.backup-vendor.net"})
    )
    for other in ({"dst_name": "a.other-vendor.net"}, {"src_name": "laptop"}):
        assert verdicts(baseline, upload(**names | other)) == ["exfiltration"]


def test_false_on_one_tunnel_does_not_hide_another_through_the_same_resolver(baseline, excuse):
    rows = connections([300], src_ip=HOST, dst_ip="10.0.0.2", dst_port=53, proto="udp", src_bytes=40, dst_bytes=90)
    excuse(rows, lookups=tunnel("reputation-vendor.net"))
    assert verdicts(baseline, rows, lookups=tunnel("other-vendor.net")) == ["dns-tunnel"]


def test_silencing_one_behaviour_of_a_row_leaves_the_other(baseline, excuse):
    excuse(calls())
    assert verdicts(baseline, calls(src_bytes=10**7)) == ["exfiltration"]


def test_a_silenced_behaviour_adds_nothing_to_the_devices_other_findings(baseline, excuse):
    small = upload(7300, dst_ip="192.0.2.7", src_bytes=22 * 10**6, src_packets=10**4)
    alone = [incident.score for incident in found(baseline, small)]
    assert max(one.score for one in found(baseline, merged(calls(), small)) if "192.0.2.7" in one.targets) >= 1
    excuse(calls())
    assert [incident.score for incident in found(baseline, merged(calls(), small))] == alone


@pytest.mark.parametrize(
    ("widened", "change"),
    [
        ("device", {"src_ip": "10.0.1.11"}), ("destination", {"dst_ip": "192.0.2.7"}), ("port", {"dst_port": 8443}),
        ("size", {"src_bytes": 10**11}),
    ],
)  # fmt: skip
def test_widening_opens_one_thing_only(baseline, excuse, widened, change):
    excuse(upload(), **{widened: True})
    assert not found(baseline, upload(**change))
    assert found(baseline, upload(**{"dst_port": 8443} if widened == "device" else {"src_ip": "10.0.1.11"}))


def test_false_on_a_labelled_attack_covers_that_channel_only(baseline):
    def printing(source):
        return connections([0], **{name: usual[name] for name in columns} | {"src_ip": source})

    columns = ("dst_ip", "dst_port", "src_bytes", "dst_bytes", "src_packets", "dst_packets", "duration")
    usual = baseline.sample.filter(dst_port=9100, failed=False).row(0, named=True)
    baseline.label({baseline.score(printing(usual["src_ip"]))["cluster"][0]: "worm"})
    (incident,) = found(baseline, printing(usual["src_ip"]))
    baseline.feedback(incident, False)
    assert not found(baseline, printing(usual["src_ip"]))
    assert verdicts(baseline, printing("10.0.1.99")) == [incident.verdict] == ["worm"]


def test_a_true_verdict_beats_the_allow_entry_of_another_incident(baseline, excuse):
    (incident,) = found(baseline, upload())
    allow = excuse(upload(DAY), by_entry=True)
    baseline.feedback(incident, True)
    assert verdicts(baseline, upload(), allow) == ["exfiltration"]
    assert not found(baseline, upload(src_bytes=10**8), allow)


def test_an_entry_may_name_a_behaviour_and_without_hosts_leaves_novelty_on(baseline, tmp_path):
    def allowing(text):
        (tmp_path / "allow.toml").write_text(f"[[allow]]\n{text}")
        return AllowList.load(tmp_path / "allow.toml")

    scanner = allowing(f'behaviour = "scan"\nsrc = "{HOST}"')
    assert not found(baseline, scan(500), scanner)
    assert verdicts(baseline, upload(), scanner) == ["exfiltration"]
    odd = connections(np.arange(3000) / 5, src_ip=HOST, dst_ip="10.0.1.11", dst_port=4444)
    assert verdicts(baseline, odd, allowing('behaviour = "beacon"')) == verdicts(baseline, odd) != []


@pytest.mark.parametrize(
    "text", ['behaviour = "scans"', 'from = "nas"', 'behaviour = "scan"\nup_to = 5', 'behaviour = "scan"\nto = "*.com"']
)
def test_a_wrong_rule_in_an_entry_is_refused(tmp_path, text):
    (tmp_path / "allow.toml").write_text(f"[[allow]]\n{text}")
    with pytest.raises(VedetteError, match=r"allow\.toml: entry 1: "):
        AllowList.load(tmp_path / "allow.toml")


def test_false_on_a_listed_hosts_probes_does_not_hide_its_session(baseline, tmp_path):
    (tmp_path / "threats.txt").write_text("198.18.0.1")
    model, ends = baseline.with_threats(tmp_path / "threats.txt"), {"src_ip": "198.18.0.1", "dst_port": 22}
    (incident,) = found(model, probes := connections([0, 60], **ends | REFUSED))
    model.feedback(incident, False)
    assert not found(model, probes)
    assert verdicts(model, connections([0], dst_bytes=10**6, **ends)) == ["threat-list"]


def test_a_sample_does_not_depend_on_batches_or_thinning(baseline, monkeypatch):
    rows = merged(sweep(900, "10.7"), scan(300, at=10))
    whole = found(baseline, rows)
    monkeypatch.setattr(builder, "_SPARE_ROWS", 0)
    steps = Pipeline(baseline).run_batches(map(Traffic, rows.iter_slices(250)), "the test")
    assert [one.findings for step in steps for one in step.closed] == [one.findings for one in whole]


def test_verdicts_outlive_training_from_scratch_unless_forced(baseline, excuse, _baseline, tmp_path):
    excuse(upload())
    baseline.save(path := tmp_path / "model")
    for force, incidents in ((False, 0), (True, 1)):
        _baseline.save(tmp_path / "new")
        store(Detector.load(tmp_path / "new"), path, force=force)
        assert len(found(Detector.load(path), upload())) == incidents


@pytest.mark.parametrize("lacking", [(), ("state",)])
def test_training_from_scratch_does_not_learn_confirmed_attacks(baseline, lacking, tmp_path):
    day = office_day(1, attacks=["scan", "beacon", "exfiltration", "flood"]).drop("label")
    for incident in (confirmed := found(baseline, day)):
        baseline.feedback(incident, True)
    baseline.save(path := tmp_path / "model")
    store(Detector.train(day.drop(lacking), replaces=baseline), path, force=False)
    assert len(confirmed) == 4
    assert verdicts(Detector.load(path), day) == sorted(incident.verdict for incident in confirmed)
