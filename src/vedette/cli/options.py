"""Arguments and options that several commands share."""

import inspect
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from enum import StrEnum
from functools import partial, wraps
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

from typer import Argument, Option

from vedette.text import parse_size, parse_span

if TYPE_CHECKING:
    from vedette.sources.reading import Input

Format = StrEnum("Format", ["text", "eve", "ecs", "csv"])

Model = Annotated[Path, Argument(metavar="MODEL", help="A file made by `vedette train`.", show_default=False)]
Inputs = Annotated[
    list[str],
    Argument(
        metavar="INPUT...",
        help="Captures, logs or tables: files, folders, or - for standard input.",
        show_default=False,
    ),
]
Json = Annotated[bool, Option("--json", help="Print JSON.")]
Output = Annotated[Path | None, Option("--output", "-o", metavar="FILE", help="Write here, not to standard output.")]
AlertFormat = Annotated[Format, Option("--format", case_sensitive=False, help="How to write incidents.")]
Allow = Annotated[Path | None, Option(metavar="FILE", help="A TOML allow-list: traffic that is never reported.")]
Threats = Annotated[
    list[Path] | None,
    Option("--threats", metavar="FILE", help="Report the addresses, networks and domains listed here. Repeatable."),
]
PerDay = Annotated[
    float | None,
    Option("--incidents-per-day", metavar="N", help="False incidents to accept, in place of the model's budget."),
]
GeoIp = Annotated[
    list[Path] | None,
    Option("--geoip", metavar="FILE.mmdb", help="A MaxMind-format file of owners or countries. Repeatable."),
]
State = Annotated[
    Path | None, Option(metavar="DIR", help="The folder that keeps incidents.", show_default="~/.local/state/vedette")
]
Keep = Annotated[int, Option(metavar="N", min=1, help="How many incidents the state keeps; the oldest are deleted.")]
Learn = Annotated[
    bool, Option("--learn", help="Keep MODEL current from traffic that raised no incident; make it if there is none.")
]
TimeZone = Annotated[str | None, Option(metavar="ZONE", help="The zone of times that have none. Default: UTC.")]
Cluster = Annotated[str | None, Option(metavar="local|ADDRESS", help="Have Dask workers read the files.")]
HistoryAge = Annotated[
    str | None, Option(metavar="DURATION", help="How long the state keeps connections. Remembered.", show_default="30d")
]
HistorySize = Annotated[
    str | None,
    Option(
        metavar="SIZE", help="The disk space for stored connections; 0 keeps none. Remembered.", show_default="10GB"
    ),
]

Columns = Annotated[
    str | None, Option(metavar="ts=NAME,src_ip=NAME,...", help="Read any CSV or JSON as connections, by these columns.")
]

_READING = {
    "since": Annotated[str | None, Option(metavar="TIME", help="Leave out connections that start earlier.")],
    "until": Annotated[str | None, Option(metavar="TIME", help="Leave out connections that start then or later.")],
    "timezone": TimeZone,
    "columns": Columns,
    "label_column": Annotated[str | None, Option(metavar="NAME", help="The column that holds the labels.")],
    "normal": Annotated[list[str] | None, Option(metavar="LABEL", help="A label that means normal. Repeatable.")],
    "ignore": Annotated[list[str] | None, Option(metavar="NAME", help="A table's column to leave out. Repeatable.")],
    "traffic": Annotated[bool | None, Option("--traffic", help="Read CIC or NF files as connections, not as a table.")],
}


def on_cluster(address: str | None, source: "Input") -> AbstractContextManager["Input"]:
    if not address:
        return nullcontext(source)
    from vedette.cluster import jobs

    return jobs.shared(address, source)


def when(text: str | None) -> float | None:
    """A time in UTC, or how long ago."""
    from vedette.sources.times import moment_or_ago

    return moment_or_ago(text)


def history_limits(age: str | None, size: str | None) -> dict[str, float]:
    """Those of the two options that were given, by their names in `Limits`."""
    given = (("age", age, parse_span), ("size", size, parse_size))
    return {name: parse(text) for name, text, parse in given if text is not None}


def reads_input(command: Callable[..., None]) -> Callable[..., None]:
    """Turn a command's `source` parameter into INPUT... and the options for reading it; it is passed `read(...)`.

    If the parameter is named `open_source`, it is passed that call to make itself.
    """
    signature = inspect.signature(command)
    own = [
        p.replace(name="source", annotation=Inputs) if p.name in ("source", "open_source") else p
        for p in signature.parameters.values()
    ]
    added = [
        inspect.Parameter(name, inspect.Parameter.KEYWORD_ONLY, default=None, annotation=kind)
        for name, kind in _READING.items()
    ]

    @wraps(command)
    def wrapper(**values: Any) -> None:
        from vedette.sources.reading import read

        given = {name: value for name in _READING if (value := values.pop(name))}
        opening = partial(read, *values.pop("source"), **given)
        command(**values, **{"source": opening()} if "source" in signature.parameters else {"open_source": opening})

    wrapper.__signature__ = signature.replace(parameters=own + added)  # type: ignore[attr-defined]
    wrapper.__annotations__ = {parameter.name: parameter.annotation for parameter in own + added}
    return wrapper
