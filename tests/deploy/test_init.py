"""`vedette init`: what it finds, what it writes, what it keeps, and what its checks catch."""

import os
import pty
import re
import shutil
import socket
import subprocess
import tomllib
from pathlib import Path

import pytest
from typer import Context
from typer.main import get_command
from typer.testing import CliRunner

from tests.conftest import VEDETTE
from tests.deploy.systemctl import settings
from tests.sensor.lab import SERVER, WIRE, until
from vedette.cli import app
from vedette.cli.config import SERVICES, keys_of
from vedette.deploy import discovery

USER = "daemon"  # an account that every Debian has, so that none is made
ZEEK, EVE, PIHOLE = "opt/zeek/logs/current/conn.log", "var/log/suricata/eve.json", "var/log/pihole/pihole.log"
FLOWS = "var/cache/nfdump/2025/nfcapd.202503040000"


def make(path, content=b"x" * 2000, age=0):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(content)
    os.utime(path, (path.stat().st_mtime - age,) * 2)
    return path


@pytest.fixture
def site(root, tmp_path):
    return tmp_path / "my 100% site"


@pytest.fixture
def log(tmp_path):
    return make(tmp_path / "logs/conn.log")


@pytest.fixture
def init(site):
    """Run it in this process. Gives all that it said."""

    def run(*words, fails=False):
        mask = os.umask(0o022)
        result = CliRunner().invoke(
            app, ["init", str(site), *map(str, words), *["--user", USER] * ("--user" not in words)]
        )
        os.umask(mask)
        assert bool(result.exit_code) == fails, (result.output, result.exception)
        return f"{result.output}{result.exception or ''}"

    return run


def unit(site, name="vedette.service"):
    return settings((site / name).read_text())


@pytest.mark.parametrize(
    ("files", "expected"),
    [
        ({ZEEK: {}, EVE: {}, PIHOLE: {}, FLOWS: {}}, [ZEEK]),
        ({ZEEK: {"age": 200_000}, EVE: {}}, [EVE]),
        ({EVE: {"content": b'{"event_type":"flow","a":1}\n' * 50_000}, FLOWS: {}}, [EVE]),
        ({EVE: {"content": b'{"event_type":"alert","flow":{}}\n' * 50_000}, FLOWS: {}}, ["var/cache/nfdump"]),
        ({FLOWS: {}, PIHOLE: {}}, ["var/cache/nfdump", PIHOLE]),
        ({FLOWS: {"content": bytes(276)}, PIHOLE: {}}, [PIHOLE]),
        ({}, []),
    ],
)
def test_one_live_source_of_connections_is_chosen_with_a_dns_log_if_it_lacks_names(files, expected, tmp_path):
    for name, how in files.items():
        make(tmp_path / name, **how)
    chosen = discovery.choose([one for one in discovery.discover(tmp_path) if one.kind == "follow"])
    assert [one.value for one in chosen] == [str(tmp_path / name) for name in expected]


def test_the_time_zone_is_the_machines(tmp_path, monkeypatch):
    monkeypatch.delenv("TZ", raising=False)
    assert discovery.time_zone(tmp_path) is None
    make(tmp_path / "etc/timezone", b"Asia/Tokyo\n")
    assert discovery.time_zone(tmp_path) == "Asia/Tokyo"
    (tmp_path / "etc/localtime").symlink_to("../usr/share/zoneinfo/Europe/Paris")
    assert discovery.time_zone(tmp_path) == "Europe/Paris"


def test_on_a_gateway_it_offers_the_inside_and_asks_for_a_receiver(hosts, site):
    steps = ["link add wan type veth peer name docker0", "link set wan up", "link set docker0 up"]
    steps += ["address add 198.18.0.2/24 dev wan", "route add default via 198.18.0.1"]
    script = "; ".join([*(f"ip {step}" for step in steps), "echo 1 > /proc/sys/net/ipv4/ip_forward"])
    subprocess.run([*hosts[1], "sh", "-ec", script], check=True)
    until(lambda: b"DOWN" not in subprocess.check_output([*hosts[1], "ip", "-brief", "link", "show", WIRE]))
    keyboard, terminal = pty.openpty()
    os.write(keyboard, b"99\n\njson://127.0.0.1/hook\n")
    command = [*hosts[1], VEDETTE, "init", site, "--user", USER]
    said = subprocess.run(command, stdin=terminal, capture_output=True, text=True, timeout=120, check=True).stdout
    os.close(keyboard), os.close(terminal)
    assert f"{WIRE}: the inside of this gateway, {SERVER}" in said and "wan: the interface of the default" in said
    assert "docker0" not in said and "Give numbers from 1" in said
    written = tomllib.loads((site / "vedette.toml").read_text())
    assert (written["interface"], written["notify"]) == ([WIRE], ["json://127.0.0.1/hook"])
    assert (
        unit(site)["AmbientCapabilities"] == ["CAP_NET_RAW"] and "CAP_NET_ADMIN" in unit(site)["CapabilityBoundingSet"]
    )
    assert not unit(site, "vedette-console.service")["CapabilityBoundingSet"]


def test_the_file_is_private_and_lists_every_option_and_systemd_accepts_the_units(
    program, init, site, log, monkeypatch
):
    program("systemd-analyze")
    monkeypatch.chdir(log.parent)
    said = init("--follow", "conn.log", "--notify", "json://user:secret@127.0.0.1/")
    assert "accepts both units" in said and "secret" not in said + (site / "vedette.service").read_text()
    config, group = site / "vedette.toml", get_command(app)
    assert (config.stat().st_mode & 0o777, config.owner(), site.owner()) == (0o600, USER, "root")
    written, keys = tomllib.loads(config.read_text()), set(re.findall(r"^(?:# )?([\w-]+) = ", config.read_text(), re.M))
    assert (written["follow"], written["learn"]) == ([str(log)], True)
    for name, file in zip(SERVICES, ("vedette.service", "vedette-console.service"), strict=True):
        assert keys >= keys_of(group.commands[name]).keys()
        command = unit(site, file)["ExecStart"]
        assert command == [VEDETTE, name, "--config", str(config)]
        model = (
            group.commands[name]
            .make_context(name, command[2:], parent=Context(group, **group.context_settings))
            .params["model"]
        )
        assert [str(model.parent)] == unit(site, file)["BindPaths"] and model.parent.owner() == USER
    assert not unit(site)["AmbientCapabilities"]


def test_edits_are_kept_unless_it_is_told_otherwise(init, site, log, tmp_path):
    init("--follow", log)
    config, sensor, console = site / "vedette.toml", site / "vedette.service", site / "vedette-console.service"
    (tmp_path / "out").mkdir(), shutil.chown(tmp_path / "out", USER)
    config.write_text(edited := f'output = "../out/alerts.json"\n{config.read_text()}')
    console.write_text(own := console.read_text() + "# mine\n")
    assert f"Kept {console}" in init() and f"Kept {config}" in init("--follow", log)
    assert str(tmp_path / "out") in unit(site)["BindPaths"]
    assert "has another follow" in init("--follow", log.parent, fails=True)
    assert (config.read_text(), console.read_text()) == (edited, own)
    assert f"Kept {config}" in init("--force")
    init("--follow", log.parent, "--force")
    assert [Path(f"{path}.bak").read_text() for path in (config, console)] == [edited, own]
    assert "mine" not in console.read_text() and not Path(f"{sensor}.bak").exists()
    assert Path(f"{config}.bak").stat().st_mode & 0o077 == 0
    config.write_text("\nkepe = 1\n")
    assert "line 2: unknown key 'kepe'" in init(fails=True)


def test_a_group_that_can_read_the_logs_is_given(init, site, log):
    for path in (log, log.parent):
        shutil.chown(path, group="adm"), path.chmod(0o750)
    assert "with the group adm" in init("--follow", log)
    assert unit(site)["SupplementaryGroups"] == ["adm"]


def test_the_commands_that_it_gives_make_a_private_log_readable(program, init, site, log):
    program("setfacl"), log.chmod(0o600), log.parent.chmod(0o700)
    said = init("--follow", log)
    assert f"cannot read {log}" in said and not unit(site)["SupplementaryGroups"]
    subprocess.run(["sh", "-ec", "\n".join(re.findall(r"sudo (setfacl .*)", said))], check=True)
    rotated = make(log.with_name("next.log"))
    reading = [program("setpriv"), f"--reuid={USER}", "--regid=1", "--clear-groups", "cat", log.name, rotated.name]
    assert len(subprocess.check_output(reading, cwd=log.parent)) == 4000
    assert "to do" not in init()


def test_what_cannot_work_fails(init, site, log):
    assert "there is no interface nowhere0" in init("--interface", "nowhere0", fails=True)
    assert "/no/such does not exist" in init("--force", "--follow", "/no/such/conn.log", fails=True)
    with socket.create_server(("127.0.0.1", 0)) as taken:
        said = init("--force", "--follow", log, "--port", taken.getsockname()[1], fails=True)
    assert "the console cannot listen" in said and "systemctl enable" not in said
    assert "port 80 is reserved" in init("--force", "--follow", log, "--port", 80, fails=True)


def test_files_that_the_sensor_would_refuse_fail(init, site, log):
    assert "is not a log" in init(
        "--follow", make(log.with_name("a.pcap"), b"\xd4\xc3\xb2\xa1" + bytes(99)), fails=True
    )
    init("--force", "--follow", log)
    (site / "vedette-data/allow.toml").write_text("[[alow]]\n")
    assert "allow.toml: unknown key" in init(fails=True)
    config = site / "vedette.toml"
    config.write_text(re.sub("(?m)^model = .*", 'model = "beside-the-units.vedette"', config.read_text()))
    assert "use a folder of its own" in init(fails=True)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--netflow", "nonsense"], "--netflow"),
        (["--follow", "/var/log/x.log", "--notify", "nonsense://x"], "--notify number 1"),
        (["--follow", "/var/log/a\nExecStart=b/conn.log"], "a systemd unit cannot name"),
        (["--follow", "/var/log/x.log", "--timezone", "Mars/Olympus"], "Mars/Olympus"),
        (["--follow", "/var/log/x.log", "--user", "a\nb"], "not the name of an account"),
    ],
)
def test_a_wrong_option_writes_nothing(words, message, init, site):
    said = init(*words, fails=True)
    assert message in said and "vedette.toml" not in said and not site.exists()
