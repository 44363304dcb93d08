"""`vedette init`."""

import os
import shlex
import sys
from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Context, Option, Typer, confirm, prompt

from vedette.cli import display
from vedette.cli.command import configurable
from vedette.cli.config import RECEIVER_KEYS, ConfigFile, listed
from vedette.cli.notify import check_receivers
from vedette.cli.options import TimeZone
from vedette.cli.serve import PORT, Port
from vedette.deploy import SYSTEM_CONFIG
from vedette.errors import UsageError, VedetteError
from vedette.files import PRIVATE, write_atomically
from vedette.text import printable

if TYPE_CHECKING:
    from vedette.deploy.checks import Check
    from vedette.deploy.site import Site

Values = dict[str, Any]  # by their keys in vedette.toml

_SOURCE_KEYS = ("interface", "follow", "netflow")
_PORTS_TRIED = 100

commands = Typer()


@commands.command(epilog="Example: sudo vedette init --interface eth0 --notify ntfys://ntfy.example/alerts")
def init(
    ctx: Context,
    folder: Annotated[
        Path | None,
        Argument(metavar="[DIR]", help="Where to write.", show_default="/etc/vedette for root, else this folder"),
    ] = None,
    interface: Annotated[
        list[str] | None, Option("--interface", "-i", metavar="NAME", help="Capture packets here. Repeatable.")
    ] = None,
    follow: Annotated[list[Path] | None, Option(metavar="PATH", help="Follow a log or a folder. Repeatable.")] = None,
    netflow: Annotated[list[str] | None, Option(metavar="HOST:PORT", help="Collect NetFlow here. Repeatable.")] = None,
    notify: Annotated[list[str] | None, Option(metavar="URL", help="Send alerts here. Repeatable.")] = None,
    timezone: TimeZone = None,
    port: Port = None,
    user: Annotated[
        str | None,
        Option(
            metavar="NAME", help="The services' account, made if missing.", show_default="vedette for root, else you"
        ),
    ] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="Ask nothing, as without a terminal.")] = False,
    force: Annotated[
        bool, Option("--force", help="Replace edited units and, with other options, vedette.toml; keep each as .bak.")
    ] = False,
) -> None:
    """Set up a sensor and its console as services: write vedette.toml and systemd units, and check them.

    With no source given, it takes the best one that this machine has. Run again, it keeps vedette.toml, checks it, and
    renews the units from it.
    """
    if sys.platform != "linux":
        raise VedetteError("init writes systemd units, which need Linux; run `vedette watch --learn` instead")
    from vedette.deploy import account, checks, units
    from vedette.deploy.contents import check_contents
    from vedette.deploy.site import data_folder

    folder = (folder or (Path() if os.geteuid() else SYSTEM_CONFIG.parent)).resolve()
    units.quoted(folder)
    config, data, asks = folder / SYSTEM_CONFIG.name, data_folder(folder), sys.stdin.isatty() and not yes
    user = user or units.user_of(folder / units.SENSOR) or account.default_user()
    logs = [str(log.absolute()) for log in follow or ()]  # not resolved: Zeek's `current` is a link that moves
    options = {"interface": interface, "follow": logs, "netflow": netflow, "notify": notify, "timezone": timezone}
    given = {key: value for key, value in (options | {"port": port}).items() if value or value == 0}
    text = _config_text(ctx, config, data, given, asks=asks) if _wants_new(ctx, config, given, force, asks) else None
    site = _site(ConfigFile(config, configurable(ctx), ctx, text), user)

    if account.ensure_account(user, data):
        _tell(f"Made the system account {user}.")
    _make_folders(site)
    if text:
        _write(config, text, private=True, keep_old=True)
        account.hand_over(config, user)
    else:
        _tell(f"Kept {config}.")
    groups = account.useful_groups(site)
    for name, unit in units.units(site, groups).items():
        _write_unit(folder / name, unit, force=force, asks=asks)
    _report(site, [*checks.check(site, groups), *check_contents(site)])


def _wants_new(ctx: Context, config: Path, given: Values, force: bool, asks: bool) -> bool:
    if (force and given) or not config.exists():
        return True
    stored = _values(ConfigFile(config, configurable(ctx), ctx))
    stored["notify"] = [entry.url for entry in stored.get("notify", ())]
    changed = [key for key in given if list(map(str, listed(stored.get(key)))) != list(map(str, listed(given[key])))]
    if changed and not (asks and confirm(f"Replace {config}, and keep it as {config.name}.bak?")):
        raise VedetteError(f"{config} has another {changed[0]}, and is left as it is; edit it, or give --force")
    return bool(changed)


def _config_text(ctx: Context, config: Path, data: Path, given: Values, *, asks: bool) -> str:
    from vedette.cli.config_template import config_text
    from vedette.deploy import checks

    values = ({} if given.keys() & _SOURCE_KEYS else _discovered(asks=asks)) | given
    if asks and "notify" not in values:
        question = "Send alerts to (an Apprise URL, such as ntfys://HOST/TOPIC; Enter for the journal only)"
        if url := prompt(question, default="", show_default=False).strip():
            values["notify"] = [url]
    free = (port for port in range(PORT, PORT + _PORTS_TRIED) if not checks.bind_error("127.0.0.1", port))
    models = list(data.glob("*.vedette"))  # of a sensor that was set up by hand
    model = models[0] if len(models) == 1 else data / "network.vedette"
    files = {"model": str(model), "state": str(data / "state"), "allow": str(data / "allow.toml")}
    values |= {"learn": True, **files, "port": values.get("port", next(free, PORT))}
    return config_text(config.parent, configurable(ctx), values)


def _discovered(*, asks: bool) -> Values:
    from vedette.deploy import discovery

    found = discovery.discover()
    chosen = discovery.choose(found)
    for number, source in enumerate(found, 1):
        _tell(f"{number:>2}  {source.value}: {source.what}")
    while asks and found:
        default = " ".join(str(found.index(source) + 1) for source in chosen) or None
        numbers = prompt("Watch which", default=default).replace(",", " ").split()
        if numbers and all(word.isdecimal() and 0 < int(word) <= len(found) for word in numbers):
            chosen = list(dict.fromkeys(found[int(word) - 1] for word in numbers))
            break
        _tell(f"Give numbers from 1 to {len(found)}.")
    if not chosen:
        raise UsageError("found no traffic to watch; give --interface, --follow or --netflow")
    _tell(f"Watching {' and '.join(one.value for one in chosen)}. For others: --interface, --follow, --netflow.\n")
    return {one.kind: [other.value for other in chosen if other.kind == one.kind] for one in chosen}


def _values(file: ConfigFile) -> Values:
    return {key: setting.value for name in ("serve", "watch") for key, setting in file.settings(name).items()}


def _site(file: ConfigFile, user: str) -> "Site":
    """What a file asks for, after the checks that `watch` would make of it."""
    from vedette.cli.watch import check_sources
    from vedette.deploy.site import Site
    from vedette.deploy.units import quoted
    from vedette.sensor.receivers import host_and_port
    from vedette.sources.formats.generic import parse_columns
    from vedette.sources.times import named_zone

    values = _values(file)
    if lacking := [key for key in ("model", "state") if key not in values]:
        raise UsageError(f"{file.path}: the services need `{lacking[0]}`")

    def all_of(*keys: str) -> list[Any]:
        return [value for key in keys for value in listed(values.get(key, []))]

    with file.blaming(file.settings("watch")):
        check_sources(*(values.get(key) for key in (*_SOURCE_KEYS, "filter", "timezone", "columns")))
        check_receivers({key: all_of(key) for key in RECEIVER_KEYS}, values.get("format", "text"))
        if "timezone" in values:
            named_zone(values["timezone"])
        columns = parse_columns(values["columns"]) if "columns" in values else ()
        collectors = [host_and_port(address, "--netflow") for address in all_of("netflow")]
    site = Site(
        config=file.path,
        user=user,
        interfaces=all_of("interface"),
        logs=all_of("follow"),
        netflow=collectors,
        ports={key: values[key] for key in ("port", "metrics") if values.get(key)},
        columns=columns,
        inputs={key: all_of(key) for key in ("threats", "geoip", "allow", *["model"] * (not values.get("learn")))},
        outputs=[values["state"], *(path.parent for path in all_of("model", "allow", "output"))],
        notifies=bool(all_of(*RECEIVER_KEYS)),
    )
    for need in site.needs:
        quoted(need.within)
    return site


def _make_folders(site: "Site") -> None:
    from vedette.deploy.account import hand_over

    os.umask(0o022)  # the account must get through to its own files
    site.config.parent.mkdir(parents=True, exist_ok=True)
    site.data.mkdir(mode=0o700, exist_ok=True)
    hand_over(site.data, site.user)
    if (allow := site.data / "allow.toml") in site.input_files and not os.path.lexists(allow):
        allow.touch(PRIVATE, exist_ok=False)
        hand_over(allow, site.user)


def _write_unit(path: Path, text: str, *, force: bool, asks: bool) -> None:
    from vedette.deploy.units import is_edited

    edited = path.exists() and is_edited(path.read_text())
    if edited and not (force or (asks and confirm(f"{path} was edited. Replace it, and keep it as .bak?"))):
        _tell(f"Kept {path}, which was edited, so it may not fit vedette.toml; --force renews it.")
    else:
        _write(path, text, private=False, keep_old=edited)


def _write(path: Path, text: str, *, private: bool, keep_old: bool) -> None:
    kept = ""
    if keep_old and path.exists() and path.read_bytes() != text.encode():
        names = (path.with_name(f"{path.name}.bak{number or ''}") for number in count())
        with write_atomically(backup := next(name for name in names if not name.exists())) as stream:
            stream.write(path.read_bytes())
        kept = f", and kept the last one as {backup.name}"
    if private and path.exists():
        path.chmod(PRIVATE)
    with write_atomically(path, private=private) as stream:
        stream.write(text.encode())
    _tell(f"Wrote {path}{kept}.")


def _report(site: "Site", results: list["Check"]) -> None:
    from vedette.deploy.checks import start_commands
    from vedette.deploy.units import CONSOLE_ADDRESS

    _tell("\nChecks:")
    for result in results:
        _tell(f"  {result.status:<7}{result.text}")
    ours, config = shlex.join(site.command), f"--config {shlex.quote(str(site.config))}"
    sudo = "" if os.geteuid() else "sudo "
    if any(result.status == "failed" for result in results):
        raise VedetteError(
            f"the services would not work; fix what failed, in {site.config} or on this machine, "
            f"and run `{sudo}{ours} init {shlex.quote(str(site.config.parent))}`"
        )
    _tell("\nTo start, run:")
    for command in dict.fromkeys([*(one for result in results for one in result.commands), *start_commands(site)]):
        _tell(f"  {command}")
    _tell(f"\nWithout systemd:\n  {sudo}{ours} watch {config}\n\nThen:")
    steps = {
        "sudo journalctl -fu vedette": "the sensor's log and alerts",
        f"sudo cat {CONSOLE_ADDRESS}": "the console's address",
        f"{sudo}{ours} incidents {config}": "",
        **({f"{sudo}{ours} notify --test {config}": ""} if site.notifies else {}),
    }
    for command, what in steps.items():
        _tell(f"  {command:<35}# {what}" if what else f"  {command}")


def _tell(text: str) -> None:
    display.emit("\n".join(map(printable, text.split("\n"))))
