"""Text read where Polars keeps it, through the kernels that copy and parse it."""

import gc
import random

import polars as pl
import pytest

from tests.kernels.test_addresses import reference
from vedette.alerts.lines import lines
from vedette.kernels.addresses import parse_addresses
from vedette.kernels.texts import interleaved, views_of


def texts(count):
    rng = random.Random(count)
    return [rng.choice([None, "".join(rng.choices("aé\0🙂", k=rng.randrange(20)))]) for _ in range(count)]


SHAPES = {
    "whole": lambda column: column,
    "sliced": lambda column: column[7:-5],
    "in chunks": lambda column: pl.concat([column[9:], column[:9], column]),
    "gathered": lambda column: column.reverse().gather_every(3),
    "with text under its nulls": lambda column: column.fill_null("a text that is not inline").set(
        column.is_null(), None
    ),
    "without nulls, sliced": lambda column: column.drop_nulls()[3:-3],
    "one row": lambda column: column.drop_nulls()[4:5],
}


@pytest.mark.parametrize("shape", SHAPES)
@pytest.mark.parametrize("kernel_rows", [0, 10**9])
def test_lines_are_those_that_python_joins(shape, kernel_rows, monkeypatch):
    monkeypatch.setattr("vedette.alerts.lines.KERNEL_ROWS", kernel_rows)
    column = SHAPES[shape](pl.Series(texts(20_000)))
    numbers = pl.int_range(len(column), eager=True)
    expected = "".join(f"<{text or ''}|{number}>\n" for number, text in enumerate(column))
    assert b"".join(lines(["<", column, "|", numbers, ">"], len(column))) == expected.encode()
    assert b"".join(lines(["the same", column[:1].fill_null("")], 3)).count(b"the same") == 3


def test_a_column_of_another_length_is_refused():
    with pytest.raises(AssertionError):
        interleaved([pl.Series(["a", "b"])], 3)


def test_views_outlive_their_column():
    views, _ = views_of(pl.Series(["abc"] * 100_000))
    gc.collect()
    assert len([pl.Series(["xyz"] * 100_000) for _ in range(10)]) == 10
    assert views.tobytes() == b"\3\0\0\0abc".ljust(16, b"\0") * 100_000


def test_every_small_change_to_an_ipv4_address_parses_as_in_the_standard_library():
    sound = ["0.0.0.0", "1.22.133.4", "10.20.30.40", "192.168.10.1", "192.168.100.1", "255.255.255.255", "::1.2.3.44"]
    changed = [
        text[:at] + new + text[at + cut :]
        for text in sound
        for at in range(len(text) + 1)
        for cut in (0, 1)
        for new in ("", *"0569./: \0", "é", "000")
    ]
    assert parse_addresses(pl.Series(changed)).tolist() == [reference(text) or [0, 0] for text in changed]
