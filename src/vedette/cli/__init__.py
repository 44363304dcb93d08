"""The `vedette` command: parse, call the library, print.

Commands import the library inside their bodies, so that `--help` does not wait for Polars or Numba.
"""

import gc
import sys
from typing import Annotated

import typer

from vedette.allocators import reuse_memory
from vedette.cli import (
    compare,
    demo,
    detect,
    display,
    evaluate,
    flows,
    hunt,
    init,
    notify,
    reproduce,
    rules,
    search,
    serve,
    train,
    watch,
)
from vedette.cli.command import adopt, command_names
from vedette.cli.process_title import hide_secrets
from vedette.errors import UsageError, VedetteError
from vedette.version import __version__

_GROUPS = demo, hunt, init, flows, train, evaluate, compare, detect, watch, notify, rules, search, serve, reproduce


def _print_version(asked: bool) -> None:
    if asked:
        display.emit(f"vedette {__version__}")
        raise typer.Exit


def _options(
    version: Annotated[
        bool, typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version.")
    ] = False,
) -> None:
    display.show_log()


def _application(first_word: str = "") -> typer.Typer:
    """With only the group that has this command, if any has: Typer takes a tenth of a second to prepare them all."""
    built = typer.Typer(
        help="Learn what one network's traffic looks like, and report what does not belong.",
        epilog="New here? Run: vedette demo",
        callback=_options,
        no_args_is_help=True,
        rich_markup_mode=None,
        pretty_exceptions_enable=False,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110, "obj": _application},
    )
    for group in [group for group in _GROUPS if first_word in command_names(group.commands)] or _GROUPS:
        built.add_typer(group.commands)
    adopt(built)
    return built


app = _application()


def main() -> None:
    reuse_memory()
    gc.set_threshold(1_000_000)  # importing makes half as many objects, and no garbage
    gc.callbacks.append(lambda *_: gc.set_threshold(100_000))
    sys.stdout.reconfigure(errors="backslashreplace")  # type: ignore[union-attr]
    try:
        hide_secrets()
        _application(*sys.argv[1:2])(prog_name="vedette")
    except VedetteError as error:
        display.say(f"vedette: {error}")
        sys.exit(2 if isinstance(error, UsageError) else 1)
    except OSError as error:
        display.say(f"vedette: {error.filename}: {error.strerror}" if error.filename else f"vedette: {error}")
        sys.exit(1)
    except MemoryError:
        display.say("vedette: out of memory")
        sys.exit(1)
    finally:
        gc.freeze()  # spares the interpreter a last sweep of them
