import tempfile
from pathlib import Path

import pytest

from tests.traffic import connections
from vedette.connections import LOOKUP_SCHEMA, Traffic
from vedette.detector import spool


@pytest.mark.parametrize("memory_rows", [0, 7, 100])
def test_batches_come_again_in_order_from_memory_and_from_the_file(memory_rows, monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_ROWS", memory_rows)
    batches = [
        Traffic(connections(range(count), src_port=count), LOOKUP_SCHEMA.to_frame() if count % 2 else None)
        for count in (5, 4, 1, 2)
    ]

    def plain(batches):
        return [(rows.rows(), lookups is None) for rows, lookups in batches]

    with spool.spooled() as kept:
        assert plain(kept.fill(batches)) == plain(kept) == plain(kept) == plain(batches)


def test_a_full_disk_is_named_and_not_taken_for_damaged_input(monkeypatch):
    monkeypatch.setattr(spool, "MEMORY_ROWS", 0)
    with Path("/dev/full").open("w+b") as full, pytest.raises(OSError, match=r"set TMPDIR.*No space") as caught:
        list(spool.Spool(full).fill([Traffic(connections(range(3)), None)]))
    assert caught.value.filename == tempfile.gettempdir()
