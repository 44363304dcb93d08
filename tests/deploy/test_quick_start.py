"""The commands of docs/guard.md, as written, on a machine of their own: namespaces, with copies of /etc and the rest.

Three things are stood in for. `apt install` checks that the programs are there, pip finds the dependencies installed,
and `systemctl` is the script beside this file. The kernel cache is copied, which saves a minute of compiling.
"""

import re
import shlex
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import pytest
from typer import Context
from typer.main import get_command

from tests.sensor.lab import CLIENT, SERVER, WIRE, Running, knock, until
from vedette.cli import app
from vedette.files import cache_folder
from vedette.kernels.jit import _folder_name
from vedette.simulate.office import office_day
from vedette.simulate.zeek import write_zeek_log

ROOT = Path(__file__).parents[2]
PAGE = (ROOT / "docs/guard.md").read_text()
RECEIVER, OUTSIDE = "10.0.1.99", "198.18.0.66"  # more addresses of the two test hosts
MACHINE = f"""
for folder in /etc /opt /usr/local/bin /var/lib; do
    mkdir -p "$0/upper$folder" "$0/work$folder"
    mount -t overlay overlay -o "lowerdir=$folder,upperdir=$0/upper$folder,workdir=$0/work$folder" $folder
done
for folder in /run /var/cache /var/log; do mount -t tmpfs -o mode=755 none $folder; done
mount --mkdir -o bind,ro {sysconfig.get_path("purelib")} /opt/dependencies
echo "{RECEIVER} ntfy.example\n127.0.0.1 $(uname -n)" | cat /etc/hosts - > /run/hosts
mount --bind /run/hosts /etc/hosts
ip link set {WIRE} down && ip link set {WIRE} name eth0 up && ip address add {OUTSIDE} dev lo

cd /usr/local/bin
stand_in() {{ rm -f $1; printf '#!/bin/sh -e\\n%s\\n' "$2" > $1; chmod 755 $1; }}
stand_in apt 'shift 2; for name; do [ $name = python3-venv ] || command -v $name; done'
stand_in python3 '{Path(sys.executable).resolve()} "$@"
    cd $3/lib/python3*/site-packages && echo /opt/dependencies > dependencies.pth
    printf "[install]\\nno-index=1\\nno-deps=1\\nno-build-isolation=0\\nignore-installed=1\\n" > $3/pip.conf'
stand_in systemctl 'exec {sys.executable} {Path(__file__).with_name("systemctl.py")} "$@"'
rm -f vedette
echo ready >&2
exec sleep 900
"""
MOCK_RECEIVER = f"""
import http.server, sys
class Handler(http.server.BaseHTTPRequestHandler):
    def do_POST(self):
        print(self.rfile.read(int(self.headers["Content-Length"])), flush=True)
        self.send_response(200), self.end_headers()
http.server.HTTPServer.server_bind = http.server.socketserver.TCPServer.server_bind  # which looks no name up
server = http.server.HTTPServer(("{RECEIVER}", 80), Handler)
print("ready", file=sys.stderr)
server.serve_forever()
"""
CONTROLLER = f"""
import socket, sys
server = socket.create_server(("{OUTSIDE}", 4444))
print("ready", file=sys.stderr)
while True:
    with server.accept()[0] as link:
        link.sendall(link.recv(100) * 3)
"""
BEACON = f"""
import socket, time
for call in range(100):
    with socket.create_connection(("{OUTSIDE}", 4444), 5) as link:
        link.sendall(b"hello" * 10), link.recv(1000)
    time.sleep(2)
"""
BROWSER = """
import re, sys, urllib.parse, urllib.request
browser = urllib.request.build_opener(urllib.request.HTTPCookieProcessor)
root = re.search('data-root="(.*?)"', browser.open(sys.argv[1]).read().decode())[1]
print(browser.open(urllib.parse.urljoin(sys.argv[1], root + "/incidents")).read())
"""


def blocks(language):
    return [block.splitlines() for block in re.findall(rf"```{language}\n(.*?)```", PAGE, re.DOTALL)]


class Machine:
    def __init__(self, pid):
        self.files = Path(f"/proc/{pid}/root")
        self.enter = ["nsenter", f"--target={pid}", "--mount", "--net", "--pid", f"--wdns={ROOT}"]

    def run(self, line):
        command = [*self.enter, "env", "-i", "PATH=/usr/bin:/bin", "sh", "-c", line]
        done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, text=True, timeout=240)
        assert done.returncode == 0, (line, done.stdout, done.stderr)
        return done.stdout

    def log(self, name):
        text = (self.files / f"run/{name}.log").read_text()
        assert not re.search("Traceback|^(vedette|mount|setpriv|env): ", text, re.MULTILINE), text
        return text

    def copy_cache(self):
        """The kernels that fit this source, and the index of public lists."""
        kernels = (cache_folder() / "kernels").glob("vedette.*-*")
        current = [one for one in kernels if one.name == _folder_name(one.name.partition("-")[0])]
        for folder in (*current, *cache_folder().glob("lists")):
            shutil.copytree(folder, self.files / "var/lib/vedette/.cache/vedette" / folder.relative_to(cache_folder()))


@pytest.fixture
def machine(program, hosts, tmp_path):
    client, server = hosts
    program("sudo"), program("systemd-analyze")
    for step in (f"address add {RECEIVER}/16 dev {WIRE}", f"route add {OUTSIDE} via {SERVER} src {CLIENT}"):
        subprocess.run([*client, "ip", *step.split()], check=True)
    # Every process ends with the first one of its PID namespace.
    with Running(*server, "unshare", "--pid", "--mount-proc", "--kill-child", "sh", "-ec", MACHINE, tmp_path) as first:
        first.said("ready")
        yield Machine(*until(lambda: first.children("sleep")))


def test_from_nothing_to_a_scan_and_a_beacon_at_the_receiver(program, machine, hosts, tmp_path):
    client, _ = hosts
    (*preparing, starting), daily = blocks("sh")
    # As most guides to capturing leave it, which a unit must allow for.
    machine.run(f"cp {program('tcpdump')} /usr/local/bin")
    machine.run(f"{program('setcap')} cap_net_raw,cap_net_admin=eip /usr/local/bin/tcpdump")
    said = "".join(map(machine.run, preparing))
    advised = re.search(r"To start, run:\n(.*?)\n\n", said, re.DOTALL)[1]
    assert [line.strip() for line in advised.splitlines()] == [preparing[-1], starting]
    machine.copy_cache()

    def delivered(*words):
        return machine.log("vedette") and any(all(word in line for word in words) for line in receiver.out)

    with (
        Running(*client, sys.executable, "-c", MOCK_RECEIVER) as receiver,
        Running(*machine.enter, sys.executable, "-c", CONTROLLER) as controller,
    ):
        receiver.said("ready"), controller.said("ready")
        machine.run(starting)
        until(lambda: "Watching interface eth0" in machine.log("vedette"), 300)
        with Running(*client, sys.executable, "-c", BEACON):
            knock(client)
            until(lambda: delivered("scan", CLIENT))
            until(lambda: delivered("beacon", CLIENT, OUTSIDE.replace(".", "[.]")), 150)
        until(lambda: "Open that address" in machine.log("vedette-console"))
        _, incidents, address = map(machine.run, daily)
        until(lambda: delivered("test alert"))
    assert " scan " in incidents and " beacon " in incidents and len(incidents.splitlines()) == 2
    assert "token" not in machine.log("vedette-console").replace("its token", "")
    assert CLIENT in machine.run(shlex.join([sys.executable, "-c", BROWSER, address.strip()]))

    # The line for cron, as cron runs it, once the sensor has stopped. This Python may lie in root's home.
    machine.run("kill $(cat /run/vedette.pid)")
    until(lambda: "Stopped" in machine.log("vedette"))
    (logs := machine.files / "opt/zeek/logs/current").mkdir(parents=True)
    write_zeek_log(office_day(100, attacks=["scan"]), tmp_path / "conn.log")
    shutil.copy(tmp_path / "conn.log", logs)
    machine.run(f"chmod -R a+rX /opt/zeek; mount --mkdir --bind {sys.base_prefix} /run/python")
    if Path(sys.base_prefix).is_relative_to("/root"):
        machine.run(f"mount -t tmpfs -o mode=755 none /root; mount --mkdir --bind /run/python {sys.base_prefix}")
    ((line,),) = blocks("cron")
    *_, user, command = line.split(maxsplit=6)
    (machine.files / "run/job").write_text(command)
    machine.enter[-1] = "--wdns=/"
    as_cron = f"setpriv --reuid={user} --regid={user} --init-groups env HOME=/var/lib/vedette sh < /run/job"
    assert "Port scan" in machine.run(as_cron)


def test_the_example_file_is_accepted(tmp_path):
    (lines,), group = blocks("toml"), get_command(app)
    (path := tmp_path / "vedette.toml").write_text("\n".join(lines))
    ctx = group.commands["watch"].make_context(
        "watch", ["--config", str(path)], parent=Context(group, **group.context_settings)
    )
    assert list(ctx.params["threats"]) == [tmp_path / "feed.csv"] and ctx.params["learn"]
