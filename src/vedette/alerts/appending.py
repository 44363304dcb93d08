"""Adding alerts to a CSV file that an earlier version began, with fewer columns."""

import csv
import io
from contextlib import suppress
from pathlib import Path

_MAX_HEADER_BYTES = 1 << 16


def narrower_columns(path: Path, header: bytes) -> list[int] | None:
    """The places in `header` of the file's columns, if it has only some of them."""
    with suppress(OSError), path.open("rb") as stream:
        first, ours = stream.readline(_MAX_HEADER_BYTES), header.strip().split(b",")
        if first.endswith(b"\n") and set(theirs := first.strip().split(b",")) < set(ours):
            return list(map(ours.index, theirs))
    return None


def narrowed(lines: bytes, columns: list[int] | None) -> bytes:
    """Lines of CSV with only these columns."""
    if columns is None:
        return lines
    csv.field_size_limit(max(csv.field_size_limit(), len(lines)))
    rows, text = csv.reader(io.StringIO(lines.decode(), newline="")), io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([row[at] for at in columns] for row in rows)
    return text.getvalue().encode()
