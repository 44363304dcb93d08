"""The real capture programs, between two test hosts."""

import os
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path

from tests.packets.messages import answer, hello, query, records, request, response
from tests.sensor.lab import CLIENT, SERVER, VEDETTE, WIRE, Running, is_running, knock, until, watching
from vedette import read
from vedette.account import Account
from vedette.connections import Traffic
from vedette.sensor.position import load_position
from vedette.sensor.spool import Spool
from vedette.store.history import History, Query


def only_scan(store):
    (record,) = store.incidents(host=CLIENT)
    assert (record.incident.sources, record.incident.targets) == ([CLIENT], [SERVER])
    return record.incident


def test_a_scan_is_announced_on_a_quiet_link_after_tcpdump_has_died(program, hosts, model, store):
    client, server = hosts
    (alerts := model.with_name("alerts.json")).touch()
    options = ["-i", WIRE, "--filter", "tcp", "--state", store.folder, "--format", "eve", "-o", alerts]
    with watching(model, *options, on=server) as sensor:
        (first,) = sensor.children(Path(program("tcpdump")).name)
        os.kill(first, signal.SIGKILL)
        sensor.said("Starting it again")
        (second,) = until(lambda: sensor.children("tcpdump"))
        started = time.time()
        until(lambda: store.health().reported > started)  # which it does not while it waits for tcpdump
        knock(client)
        until(lambda: alerts.read_text() and store.health().packets == 600)
        assert only_scan(store).id in alerts.read_text() and store.health().drops == 0
        sensor.end(-9, signal.SIGKILL)
    until(lambda: not is_running(second, "tcpdump"))


def test_sigterm_flushes_open_connections_through_dumpcap(program, hosts, model, store, tmp_path):
    client, server = hosts
    (tmp_path / "dumpcap").symlink_to(program("dumpcap"))
    only_dumpcap = [*server, "env", f"PATH={tmp_path}"]
    with watching(model, "-i", WIRE, "--state", store.folder, on=only_dumpcap) as sensor:
        (child,) = sensor.children("dumpcap")
        knock(client)
        sensor.end()
    assert len(sensor.out) == 1 and only_scan(store).port_count > 250
    assert not is_running(child, "dumpcap") and store.health().drops == 0


def test_an_interface_that_goes_away_ends_the_sensor(program, hosts, model, store):
    program("tcpdump")
    client, server = hosts
    with watching(model, "-i", WIRE, "--state", store.folder, on=server) as sensor:
        knock(client)
        until(lambda: store.health().packets >= 600)
        subprocess.run([*server, "ip", "link", "delete", WIRE], check=True)
        assert "No such device" in sensor.end(1, None).splitlines()[-1]
    assert len(sensor.out) == 1


def test_missing_rights_and_a_wrong_filter_are_explained(program, hosts, tmp_path):
    record = [VEDETTE, "record", "-i", WIRE, "--for", "1", "-o", tmp_path / "a.csv"]
    with Running(*hosts[1], program("setpriv"), "--bounding-set", "-net_raw", *record) as recorder:
        assert f"setcap cap_net_raw=ep {program('tcpdump')}" in recorder.end(1, None)
    with Running(*hosts[1], *record, "--filter", "-w stolen", cwd=tmp_path) as recorder:
        assert "syntax error" in recorder.end(1, None)
    assert not list(tmp_path.iterdir())


def test_a_tcpdump_that_asks_for_a_withheld_capability_is_explained(program, hosts, tmp_path):
    subprocess.run([program("setcap"), "cap_net_raw,cap_net_admin=eip", shutil.copy(program("tcpdump"), tmp_path)])
    bounded = [*hosts[1], program("setpriv"), "--bounding-set", "-net_admin", "env", f"PATH={tmp_path}"]
    with Running(*bounded, VEDETTE, "record", "-i", WIRE, "--for", "1", "-o", tmp_path / "a.csv") as recorder:
        said = recorder.end(1, None)
    assert f"{tmp_path}/tcpdump cannot start, since its file has CAP_NET_ADMIN" in said
    assert "CapabilityBoundingSet" in said


def test_record_keeps_what_it_has_when_it_is_interrupted(program, hosts, tmp_path):
    client, server = hosts
    paths = [tmp_path / "baseline.parquet", tmp_path / "baseline.pcap"]
    record = [*server, VEDETTE, "record", "-i", WIRE, "--for", "1h", "-o"]
    with Running(*record, paths[0]) as first, Running(*record, paths[1]) as second:
        first.said("Recording"), second.said("Recording")
        knock(client)
        for recorder in (first, second):
            assert "Read 300 rows" in recorder.end(0, signal.SIGINT)
    for path in paths:
        rows = read(path).collect()
        assert sorted(rows["dst_port"]) == list(range(2000, 2300)) and set(rows["state"]) == {"REJ"}


def test_record_keeps_names_from_long_handshakes_and_no_more_of_a_request_than_its_start(program, hosts, tmp_path):
    client, server = hosts
    program("tcpdump")
    head = request("/" + "p" * 300 + "secret", "Cookie: secret", "Host: web.example", "User-Agent: test")
    messages = [records(hello(b"tls.example", key=1800)), head + b"secret"]
    listen = "import socket, sys; s = socket.create_server(('', 8443)); print('ready', file=sys.stderr); input()"
    send = f"import socket\nfor m in {messages}: socket.create_connection(('{SERVER}', 8443), 5).sendall(m)"
    path = tmp_path / "baseline.pcap"
    with (
        Running(*server, sys.executable, "-c", listen, stdin=subprocess.PIPE) as listener,
        Running(*server, VEDETTE, "record", "-i", WIRE, "--for", "1h", "-o", path) as recorder,
    ):
        listener.said("ready"), recorder.said("Recording")
        subprocess.run([*client, sys.executable, "-c", send], check=True, timeout=30)
        recorder.end(0, signal.SIGINT)
    assert sorted(read(path).collect()["dst_name"]) == ["tls.example", "web.example"]
    assert b"secret" not in path.read_bytes()


def test_a_lookup_names_a_live_connection_and_is_recorded(program, hosts, model, store, tmp_path):
    client, server = hosts
    program("tcpdump")
    asked, answered = query("scanned.example"), response("scanned.example", answer(None, SERVER))
    serve = (
        "import socket, sys; s = socket.socket(type=socket.SOCK_DGRAM); s.bind(('', 53)); s.settimeout(200); "
        f"print('ready', file=sys.stderr); s.sendto({answered}, s.recvfrom(512)[1])"
    )
    ask = (
        "import socket; s = socket.socket(type=socket.SOCK_DGRAM); s.settimeout(5); "
        f"s.sendto({asked}, ('{SERVER}', 53)); s.recv(512)"
    )
    path = tmp_path / "baseline.parquet"
    with (
        watching(model, "--interface", WIRE, "--state", store.folder, on=server) as sensor,
        Running(*server, VEDETTE, "record", "-i", WIRE, "--for", "1h", "-o", path) as recorder,
        Running(*server, sys.executable, "-c", serve) as resolver,
    ):
        resolver.said("ready"), recorder.said("Recording")
        subprocess.run([*client, sys.executable, "-c", ask], check=True, timeout=30)
        knock(client)
        recorder.end(0, signal.SIGINT), sensor.end(0, signal.SIGINT)
    rows, lookups = Traffic.concat(list(read(path).traffic()))
    assert rows.filter(proto="tcp")["dst_name"].to_list() == ["scanned.example"] * 300
    assert lookups.select("src_ip", "query", "answers").rows() == [(CLIENT, "scanned.example", [SERVER])]
    assert only_scan(store).domains == ["scanned.example"]
    assert load_position(store.get_value("position")).parts["names.answers"]["value"].to_list() == ["scanned.example"]


def recorded_scan(program, client, tmp_path):
    """Scan, and give the command that exports it. softflowd meters a file, as it waits for a live buffer to fill."""
    with Running(
        *client, program("tcpdump"), "-i", WIRE, "-c", 600, "-Z", "root", "-w", "a.pcap", "tcp", cwd=tmp_path
    ) as tap:
        tap.said("listening")
        knock(client)
        tap.end(0, None)
    return [*client, program("softflowd"), "-d", "-a", "-r", "a.pcap", "-n", f"{SERVER}:2055", "-v", "9", "-c", "none"]


def test_netflow_from_softflowd(program, hosts, model, store, tmp_path):
    program("nfcapd")
    client, server = hosts
    export = recorded_scan(program, client, tmp_path)
    with watching(model, "--netflow", f"{SERVER}:2055", "--state", store.folder, on=server) as sensor:
        (collector,) = sensor.children("nfcapd")
        subprocess.run(export, cwd=tmp_path, check=True, timeout=30)
        until(lambda: sensor.out)
        sensor.end()
    assert only_scan(store).port_count > 250 and store.health().connections == 300
    (spool,) = store.folder.glob("netflow*")
    assert not is_running(collector, "nfcapd") and not list(spool.iterdir())


def test_an_interface_and_netflow_count_a_scan_once_and_a_kill_keeps_its_history(
    program, hosts, model, store, tmp_path
):
    program("nfcapd")
    client, server = hosts
    sources = ("-i", WIRE, "--filter", "tcp", "--netflow", f"{SERVER}:2055", "--netflow", f"{SERVER}:2056")
    arguments = (model, *sources, "--state", store.folder, "-o", alerts := tmp_path / "alerts")
    with watching(*arguments, on=server) as sensor:
        export = recorded_scan(program, client, tmp_path)
        until(lambda: spooled(store) or store.health().connections == 300)
        sensor.end(-9, signal.SIGKILL)
    with watching(*arguments, on=server) as sensor:
        subprocess.run(export, cwd=tmp_path, check=True, timeout=30)
        sensor.said("another source had them")
        sensor.end()
    assert only_scan(store).connections == 300 and len(alerts.read_text().splitlines()) == 1
    assert sum(day.connections for day in store.health().days) == sum(map(len, History(store).search(Query()))) == 300
    assert [bool(source.last_event) for source in store.health().sources][1:] == [True, False] and not spooled(store)


def spooled(store):
    """Whether the whole scan is in the interface's spool."""
    return sum(len(rows) for rows, *_ in Spool(store.folder / f"capture-{WIRE}", Account()).left()) == 300
