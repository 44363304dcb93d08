"""`vedette serve`."""

import signal
import sys
from typing import Annotated

from typer import Option, Typer

from vedette.cli import display
from vedette.cli.options import Allow, GeoIp, Model, State

PORT = 8471
Port = Annotated[
    int | None,
    Option(
        metavar="N", min=0, max=65535, help="The console's port; 0 picks a free one.", show_default=f"{PORT}, if free"
    ),
]

commands = Typer()


@commands.command(epilog="Example: vedette serve office.vedette --allow allow.toml")
def serve(
    model: Model,
    state: State = None,
    port: Port = None,
    allow: Allow = None,
    geoip: GeoIp = None,
    learn: Annotated[bool, Option("--learn", help="Start even if a sensor that learns has yet to make MODEL.")] = False,
) -> None:
    """Open the web console: triage incidents, look up devices, label clusters."""
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(0))  # until the server has its own handler
    with display.working("Drawing the map"):
        from vedette.console import server
        from vedette.console.state import ConsoleState
        from vedette.names.owners import Owners
        from vedette.sensor.warm_up import ensure_model
        from vedette.store.store import Store, default_state

        if learn and not model.exists():
            ensure_model(model, "a sensor's traffic")
        console = ConsoleState(model, Store(state or default_state()), allow, Owners(geoip or ()))
    with console.store:
        server.serve(console, [PORT, 0] if port is None else [port], _announce)


def _announce(address: str) -> None:
    display.emit(address)
    display.say("Open that address in a browser, and keep it to yourself: its token is the password. Ctrl-C stops.")
