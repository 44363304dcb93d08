"""The kernel that reads sensors' rows, against Python's own splitting and number parsing."""

import random

import polars as pl
import pytest

from vedette import read
from vedette.simulate.bulk import bulk_connections
from vedette.simulate.zeek import write_zeek_log
from vedette.sources import delimited, plain_rows

TYPES = {"count": pl.Int64, "word": pl.String, "time": pl.Float64, "text": pl.String}
NAMES = ["count", "unread", "word", "time", "text"]


def parsed(lines, names=NAMES):
    return plain_rows.read("".join(line + "\n" for line in lines).encode(), names, TYPES, ["word"], "\t", "-")


def random_cells(rng):
    digits = lambda most: "".join(rng.choices("0123456789", k=rng.randint(1, most)))  # noqa: E731
    text = lambda letters: "".join(rng.choices(letters, k=rng.randint(1, 30)))  # noqa: E731
    time = rng.choice([digits(15), f"{digits(9)}.{digits(6)}", f"0.{digits(14)}"])
    cells = [digits(16), text("ab.-"), rng.choice(["tcp", "tcp ", "udp", "--"]), time, text("a\0é .1")]
    return [rng.choice([cell] * 8 + ["", "-"]) for cell in cells]


@pytest.mark.parametrize("count", [5, 819, 820, 5000])
def test_every_value_is_the_one_that_python_reads(count):
    rng = random.Random(count)
    rows = [random_cells(rng) for _ in range(count)]
    kinds = (int, str, float, str)
    expected = [
        tuple(None if cell in ("", "-") else kind(cell) for kind, cell in zip(kinds, (row[0], *row[2:]), strict=True))
        for row in rows
    ]
    assert parsed(map("\t".join, rows)).rows() == expected


@pytest.mark.parametrize(
    "line",
    [
        *(f"{count}\tx\ttcp\t1.5\ty" for count in ("-1", "+1", " 1", "1.0", "1e3", "0x1", "1" * 17, "12345678:", "/")),
        *(f"1\tx\ttcp\t{time}\ty" for time in ("-1.5", "1.", ".5", "1.2.3", "1e3", "nan", "1,5", "9007199254.740993")),
        "1\tx\ttcp\t1.5",
        "1\tx\ttcp\t1.5\ty\tz",
        "1\tx\ttcp\t1.5\ty\r",
        "1\tx\n2\t1.5\ty",  # two short rows with the cells of one
        "",
    ],
)
@pytest.mark.parametrize("place", [0, 900, 1000])
def test_anything_else_is_left_to_polars(line, place):
    lines = ["1\tx\ttcp\t1.5\ty"] * 1000
    assert len(parsed(lines)) == 1000
    assert parsed([*lines[:place], line, *lines[place:]]) is None


@pytest.mark.parametrize("place", range(66))
def test_a_comment_is_left_to_polars_but_its_mark_within_a_row_is_not(place):
    def read_with(line):
        block = "".join(["a" * place + "\tb\n", line, "c\td\n" * 20]).encode()
        return plain_rows.read(block, ["x", "y"], {"y": pl.String}, [], "\t", "-", "#")

    assert read_with("#a\tb\n") is None
    assert read_with("a#\t#b\n")["y"][1] == "#b"


def test_long_texts_that_differ_in_any_one_byte_are_told_apart():
    texts = ["a" * at + "b" + "a" * (length - at - 1) for length in range(1, 45) for at in range(length)]
    assert parsed(f"1\tx\ttcp\t1\t{text}" for text in texts)["text"].to_list() == texts


def test_rows_wider_than_a_chunk():
    names = [*map(str, range(9000)), *NAMES]
    assert parsed(["\t" * 9000 + "7\tx\tudp\t2.5\ty"] * 3, names).rows() == [(7, "udp", 2.5, "y")] * 3


def test_a_log_with_faults_reads_the_same_either_way(tmp_path, monkeypatch):
    write_zeek_log(bulk_connections(3000, hosts=20), path := tmp_path / "conn.log")
    lines = [line.split("\t") for line in path.read_text().splitlines()]
    lines[100][2], lines[200][4], lines[300][6], lines[400][11] = "10.0.0.256", "::FFFF:10.0.0.1", "TCP", "-"
    path.write_text("".join("\t".join(line) + "\n" for line in lines))
    results = []
    for size in (1, 1 << 30):
        monkeypatch.setattr(delimited, "PLAIN_BYTES", size)
        source = read(path)
        results.append((source.collect().rows(), source.account.lines()))
    assert results[0] == results[1]
    assert len(results[0][0]) == 2998


@pytest.mark.parametrize("count", [100, 1000])
def test_texts_of_every_length_arrive_whole(count):
    texts = [str(at) + "x" * (at % 200) for at in range(count)]
    assert parsed(f"1\tx\ttcp\t1.5\t{text}" for text in texts)["text"].to_list() == texts
