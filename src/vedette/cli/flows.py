"""`vedette flows`."""

from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import Option, Typer

from vedette.cli import display
from vedette.cli.options import reads_input
from vedette.errors import UsageError

if TYPE_CHECKING:
    from vedette.sources.reading import Input

commands = Typer()


@commands.command(epilog="Example: vedette flows monday.pcap -o monday.parquet")
@reads_input
def flows(
    source: "Input",
    output: Annotated[
        Path | None, Option("--output", "-o", metavar="FILE", help="A .csv, .jsonl or .parquet file.")
    ] = None,
    kdd: Annotated[bool, Option("--kdd", help="Write a capture's 41 KDD-99 features instead.")] = False,
    features: Annotated[bool, Option("--features", help="Write the features that the detector sees.")] = False,
    home: Annotated[
        list[str] | None, Option(metavar="CIDR", help="For --features, an internal network. Repeatable.")
    ] = None,
    truth: Annotated[
        Path | None, Option(metavar="FILE", help="Label the rows from a table of times, addresses and ports.")
    ] = None,
) -> None:
    """Write the connections in captures or logs as a table."""
    from vedette.export import as_flows, csv_text, write_rows

    display.protect(output, truth, *source.paths)
    if kdd and features:
        raise UsageError("give --kdd or --features, not both")
    if home and not features:
        raise UsageError("--home is for --features, whose `direction` it decides")
    if kdd or features or truth:  # these load Numba, which plain logs do without
        from vedette.features import data_sets
        from vedette.features.home import Home

    if kdd:
        batches = data_sets.kdd_rows(source, truth)
    elif features:
        batches = data_sets.feature_rows(source, Home.of(home) if home else None, truth)
    else:
        batches = map(as_flows, data_sets.labelled(source, truth) if truth else source)
    with display.reading(source):
        if output:
            write_rows(batches, output, salvage=source.is_capture and not truth)
        else:
            for text in csv_text(batches):
                display.emit(text, end="")
