"""`vedette search`."""

from collections.abc import Iterator
from enum import StrEnum
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from vedette.cli import display
from vedette.cli.options import State, when
from vedette.store.store import Store, default_state
from vedette.text import counted

if TYPE_CHECKING:
    import polars as pl

    from vedette.store.history import History

Format = StrEnum("Format", ["text", "csv"])

commands = Typer()


@commands.command(epilog="Example: vedette search --host 10.0.0.5 --domain example.com --since 24h")
def search(
    state: State = None,
    host: Annotated[
        str | None, Option(metavar="H", help="An address or a network, at either end; or a device's name.")
    ] = None,
    peer: Annotated[str | None, Option(metavar="H", help="The same, at the other end.")] = None,
    domain: Annotated[str | None, Option(metavar="D", help="A domain, with its subdomains.")] = None,
    port: Annotated[int | None, Option(metavar="N", min=0, max=65535, help="The responder's TCP or UDP port.")] = None,
    since: Annotated[str | None, Option(metavar="TIME", help="A time in UTC, or how long ago, as 24h.")] = None,
    until: Annotated[str | None, Option(metavar="TIME", help="The same.")] = None,
    incident: Annotated[str | None, Option(metavar="ID", help="Only the rows that this incident holds.")] = None,
    lookups: Annotated[bool, Option("--lookups", help="Show DNS lookups, not connections.")] = False,
    row_format: Annotated[Format, Option("--format", case_sensitive=False, help="csv is as `flows`.")] = Format.text,
) -> None:
    """Search the connections that `watch` and `detect --state` have stored, oldest first."""
    from vedette.alerts.rows import row_lines
    from vedette.export import csv_text, history_rows
    from vedette.store.history import History, Query, of_incident
    from vedette.store.history_files import CONNECTIONS, LOOKUPS

    kind, total = LOOKUPS if lookups else CONNECTIONS, 0
    with Store(state or default_state()) as store:
        history = History(store)
        query = Query(host, domain, port, when(since), when(until), peer)
        query = query if incident is None else of_incident(query, store.get(incident).incident)
        found, empty = history.search(query, kind), history.empty(kind)

        def shown() -> Iterator["pl.DataFrame"]:
            nonlocal total
            for rows in history_rows(found, empty):
                total += len(rows)
                yield rows

        for text in csv_text(shown()) if row_format == Format.csv else map(row_lines, shown()):
            display.emit(text, end="")
        if total:
            display.say(f"{counted(total, kind.removesuffix('s'))}.")
        else:
            display.say(" ".join(_why_nothing(history, kind, empty, host, domain)))


def _why_nothing(
    history: "History", kind: str, empty: "pl.DataFrame", host: str | None, domain: str | None
) -> Iterator[str]:
    from vedette.store.history_files import NAME_OF, hour_start, listed

    if not (files := listed(history.store, "kind = ?", kind)):
        yield f"{history.store.folder} holds no {kind}; `vedette watch` and `detect --state DIR` keep them."
        return
    first, last = hour_start(files[0].hour), hour_start(files[-1].hour + 1)
    yield f"No {kind} match. The history runs from {first:%Y-%m-%d %H:%M} to {last:%Y-%m-%d %H:%M} UTC."
    if domain and NAME_OF[kind] not in empty:
        yield "Its input had no domain names."
    if host and host[:1].isalpha() and ":" not in host:
        yield "--host takes a device's DHCP name; for a server's name, use --domain."
