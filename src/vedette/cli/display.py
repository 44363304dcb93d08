"""Results go to standard output. Progress, warnings and the account of what was read go to standard error."""

import io
import logging
import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from vedette.errors import UsageError
from vedette.text import printable

if TYPE_CHECKING:
    from vedette.sources.reading import Input


def emit(text: str | bytes | memoryview, end: str = "\n") -> None:
    """Print a result; bytes get no `end`. A reader that has seen enough, such as `head`, ends the command quietly."""
    try:
        is_own = isinstance(sys.stdout, io.TextIOWrapper)  # or else the progress bar has taken its place
        if not isinstance(text, str) and not (is_own and sys.stdout.encoding == "utf-8"):
            text, end = str(text, errors="replace"), ""
        if not is_own:
            print(text, end=end, flush=True)
            return
        rest = memoryview(
            (text + end).encode(sys.stdout.encoding, "backslashreplace") if isinstance(text, str) else text
        )
        while rest:  # under PYTHONUNBUFFERED, `print` drops silently what a full disk does not take
            rest = rest[sys.stdout.buffer.write(rest) :]
        sys.stdout.flush()
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        raise typer.Exit from None


def say(text: str) -> None:
    print(printable(text), file=sys.stderr)


class _Log(logging.Handler):
    """Says the library's messages, and remembers the stage of work that it last named."""

    stage = ""

    def emit(self, record: logging.LogRecord) -> None:
        if record.name == "vedette.stage":
            self.stage = record.getMessage()
        else:
            say(("Warning: " if record.levelno >= logging.WARNING else "") + record.getMessage())


_log = _Log()


def show_log() -> None:
    logger = logging.getLogger("vedette")
    logger.addHandler(_log)
    logger.setLevel(logging.INFO)
    logging.getLogger("vedette.stage").setLevel(logging.DEBUG)


@contextmanager
def working(stage: str, done: Callable[[], float | None] = lambda: None) -> Iterator[None]:
    """On a terminal, show the stage of work, and a bar while `done()` gives a fraction."""
    _log.stage = stage
    if not sys.stderr.isatty():
        yield
        return
    from rich.console import Console
    from rich.live import Live
    from rich.progress_bar import ProgressBar
    from rich.table import Table
    from rich.text import Text

    def bar() -> Table:
        fraction, line = done() if _log.stage == stage else None, Table.grid(padding=(0, 1))
        shown = ProgressBar(total=None if fraction is None else 1, completed=fraction or 0, width=30)
        line.add_row(Text(printable(_log.stage)), shown, "" if fraction is None else f"{fraction:.0%}")
        return line

    # Results that share the terminal are printed above the bar.
    with Live(
        get_renderable=bar,
        console=Console(stderr=True, soft_wrap=True),
        transient=True,
        redirect_stdout=sys.stdout.isatty(),
    ):
        yield


@contextmanager
def reading(source: "Input") -> Iterator[None]:
    """Show progress through a source, and afterwards its account."""

    def done() -> float | None:
        account = source.account
        return min(account.bytes_read / account.bytes_total, 1) if account.bytes_total else None

    with working(f"Reading {source.name}", done):
        yield
    for line in source.account.lines():
        say(line)


def protect(output: Path | None, *inputs: Path | str | None) -> None:
    """Refuse to write a result over one of the files that it is made from."""
    if output and output.is_file() and any(path and Path(path).exists() and output.samefile(path) for path in inputs):
        raise UsageError(f"{output} is also an input; write to another file")
