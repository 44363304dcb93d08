"""`vedette demo`."""

import shlex
import tempfile
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Option, Typer

from vedette.cli import display
from vedette.cli.serve import Port
from vedette.cli.serve import serve as open_console
from vedette.errors import VedetteError
from vedette.text import counted

SEATS, RATE = 16, 5  # the simulated office's workstations, and how much they browse

commands = Typer()


@commands.command(epilog="Example: vedette demo --serve")
def demo(
    keep: Annotated[
        Path | None, Option(metavar="DIR", help="Leave the captures and the model in this new folder.")
    ] = None,
    serve: Annotated[bool, Option("--serve", help="Then open the console on this data.")] = False,
    port: Port = None,
) -> None:
    """Find the attacks planted in a simulated office's traffic."""
    with ExitStack() as stack:
        if keep and keep.exists():
            raise VedetteError(f"{keep} exists already; --keep takes a new folder")
        if keep:
            keep.mkdir(parents=True)
        folder = keep or Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="vedette-demo-")))
        _run(folder, with_near_misses=serve)
        if serve:
            _serve(folder, port)
        elif keep:
            display.emit(f"Or on the simulated capture:\n  vedette hunt {shlex.quote(str(keep / 'tuesday.pcap'))}")


def _serve(folder: Path, port: int | None) -> None:
    from vedette.detector.facade import Detector
    from vedette.sensor.incremental import resumed
    from vedette.sources.reading import read

    model, state, allow = folder / "office.vedette", folder / "state", folder / "allow.toml"
    with display.working("Storing"), resumed(state, Detector.load(model), read(folder / "tuesday.pcap")) as run:
        for rows, lookups in read(folder / "monday.pcap").traffic():  # in the history, it shows what is usual
            run.history.add(rows, lookups, rows.clear())
        list(run.steps())
    allow.touch()
    display.emit("\n$ vedette serve office.vedette --state state --allow allow.toml")
    open_console(model, state, port, allow)


def _run(folder: Path, *, with_near_misses: bool) -> None:
    from vedette.alerts.formats import FORMATS
    from vedette.detector.facade import Detector
    from vedette.simulate.capture import write_capture
    from vedette.simulate.company.attacks.catalog import DEMO
    from vedette.simulate.company.changes import DEMO as DEMO_CHANGES
    from vedette.simulate.company.day import Company
    from vedette.sources.reading import read

    display.emit("This traffic is simulated: two days of a small office, as packet captures.")
    display.emit(f"Planted in the second: a {', a '.join(DEMO)}. The detector is given no labels.\n")
    monday, tuesday = folder / "monday.pcap", folder / "tuesday.pcap"
    with display.working("Simulating"), ThreadPoolExecutor(1) as pool:
        office = Company(SEATS, rate=RATE)
        planted = office.day(1, attacks=DEMO, changes=DEMO_CHANGES if with_near_misses else ())
        written = pool.submit(write_capture, planted.records, tuesday, names=True)
        write_capture(office.day(0).records, monday, names=True)
        model = Detector.train(read(monday))
        written.result()
    model.save(folder / "office.vedette")
    display.emit("$ vedette train monday.pcap -o office.vedette")
    rows, clusters = counted(model.provenance.rows, "connection"), counted(len(model.clusters.trained), "cluster")
    display.emit(f"Learned {rows} as {clusters}.\n")
    display.emit("$ vedette detect office.vedette tuesday.pcap")
    with display.working("Detecting"):
        incidents = list(model.detect(read(tuesday)))
    for incident in incidents:
        display.emit(FORMATS["text"].incident(incident))
    display.emit("")
    false = [one.id for one in incidents]
    for case in planted.attacks:
        name, ids = case.name, [one.id for one in incidents if case.is_named_by(one.sources, one.targets, one.domains)]
        false = [one for one in false if one not in ids]
        display.emit(f"The planted {name} is incident {', '.join(ids)}." if ids else f"The planted {name} was missed.")
    if false:
        display.emit(f"Not planted: {', '.join(false)}.")
    display.emit("\nNext, on your own captures or logs:")
    display.emit("  vedette hunt FILES --report findings.html    # needs no model")
    display.emit("  vedette train FILES -o my.vedette, then vedette detect my.vedette FILES")
