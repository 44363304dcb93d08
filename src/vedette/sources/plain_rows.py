"""Rows as sensors write them: no quotes, unsigned decimal numbers, and the same few addresses and words throughout.

Such a block is read several times as fast as Polars can read any CSV, chiefly since each different text is then checked
once. Anything else in a block gives None, and is left to Polars.
"""

import secrets
from collections.abc import Collection, Mapping, Sequence
from typing import Any

import numpy as np
import polars as pl

from vedette.kernels.index import distinct_keys
from vedette.kernels.jit import helper, kernel
from vedette.kernels.table import mix
from vedette.kernels.words import count_bits, lowest_bit, matches, word_at

_INTEGER, _FLOAT, _TEXT = range(3)
_CHUNK_CELLS = 4096  # found at a time, so that their text is still in the processor's cache when it is read
_NEWLINE, _DOT = ord("\n"), ord(".")
_MAX_DIGITS, _MAX_EXACT = 16, 2**53  # up to which a decimal is one division of two exact floats, and so rightly rounded
_POWERS = 10 ** np.arange(_MAX_DIGITS + 1)
_EACH_BYTE = np.uint64(0x0101010101010101)
_SEED = np.uint64(secrets.randbits(64))


def read(
    block: bytes, names: Sequence[str], types: Mapping[str, Any], enums: Collection[str], separator: str, unset: str
) -> pl.DataFrame | None:
    """The columns of `types`, or None. Text in `enums` may come as an Enum. `unset` is one character, or none."""
    if len(block) < 64 or b"\r" in block or len(unset.encode()) > 1 or len(separator.encode()) > 1:
        return None
    kinds = [{pl.Int64: _INTEGER, pl.Float64: _FLOAT}.get(dtype, _TEXT) for dtype in types.values()]
    wanted = np.array([list(map(names.index, types)), kinds])
    text, ends = np.frombuffer(block, np.uint8), np.empty(_CHUNK_CELLS + 2 * len(names) + 64, np.int64)
    lines = _count_lines(text)
    # Each column's numbers, -1 where there is none; for text, each cell's hash and where it starts.
    cells, starts = np.empty((len(kinds), lines), np.int64), np.empty((len(kinds), lines), np.uint32)
    layout = (len(names), np.uint8(ord(separator)), ord(unset) if unset else -1, _SEED)
    if not _scan(text, *layout, wanted, ends, cells, cells.view(np.float64), starts):
        return None
    columns = []
    for name, kind, values, places in zip(types, kinds, cells, starts, strict=True):
        if kind != _TEXT:
            column = pl.Series(name, values if kind == _INTEGER else values.view(np.float64))
            columns.append(column.set(pl.Series(values < 0), None) if values.min() < 0 else column)
            continue
        firsts, codes = distinct_keys(values.view(np.uint64))
        joined = _joined(text, places[firsts], np.uint8(ord(separator))).tobytes().decode(errors="replace")
        texts = pl.Series(name, [joined]).str.split("\n")[0][:-1].alias(name)
        texts = texts.set(texts.is_in(["", unset]), None)
        if name in enums and joined.isascii():
            texts = texts.cast(pl.Enum(texts.drop_nulls()))
        columns.append(texts[codes])
    return pl.DataFrame(columns)


@kernel(_nrt=False)
def _count_lines(text: np.ndarray) -> int:
    count = 0
    for at in range(0, len(text), 64):
        count += count_bits(matches(text, at, np.uint8(_NEWLINE)))
    return count


@kernel(_nrt=False)
def _scan(
    text: np.ndarray, width: int, separator: np.uint8, unset: int, seed: np.uint64, wanted: np.ndarray,
    ends: np.ndarray, cells: np.ndarray, floats: np.ndarray, starts: np.ndarray,
) -> bool:  # fmt: skip
    """Whether every line has `width` cells and every number is plain. `ends[0]` is the end of the cell before."""
    at, row, count, ends[0] = 0, 0, 1, -1
    while at < len(text):
        while at < len(text) and count <= max(_CHUNK_CELLS, width):
            bits = matches(text, at, separator) | matches(text, at, np.uint8(_NEWLINE))
            while bits:
                ends[np.uint64(count)] = at + lowest_bit(bits)
                bits &= bits - np.uint64(1)
                count += 1
            at += 64
        rows = (count - 1) // width
        if row + rows > cells.shape[1]:
            return False
        # With as many rows as lines, and a newline after each, there is none inside any.
        for line in range(rows):
            if text[ends[(line + 1) * width]] != _NEWLINE:
                return False
        for column in range(wanted.shape[1]):
            before, kind, is_plain = ends[wanted[0, column] :], wanted[1, column], True
            numbers, decimals = cells[column, row : row + rows], floats[column, row : row + rows]
            if kind == _TEXT:
                _read_texts(text, before, width, seed, numbers, starts[column, row:])
            else:
                is_plain = _read_numbers(text, before, width, unset, kind == _FLOAT, numbers, decimals)
            if not is_plain:
                return False
        count, row = count - rows * width, row + rows
        for cell in range(count):
            ends[cell] = ends[rows * width + cell]
    return row == cells.shape[1]


@helper
def _read_texts(
    text: np.ndarray, before: np.ndarray, width: int, seed: np.uint64, hashes: np.ndarray, starts: np.ndarray
) -> None:
    for line in range(len(hashes)):
        start, end = before[np.uint64(line * width)] + 1, before[np.uint64(line * width + 1)]
        hashes[line], starts[line] = _hashed(text, start, end, seed), start


@helper
def _read_numbers(
    text: np.ndarray, before: np.ndarray, width: int, unset: int, is_float: bool, out: np.ndarray, floats: np.ndarray
) -> bool:
    """`floats` is the same memory as `out`."""
    for line in range(len(out)):
        start, end = before[np.uint64(line * width)] + 1, before[np.uint64(line * width + 1)]
        if is_float:
            floats[line] = _decimal(text, start, end)
        else:
            out[line] = _digits(text, start, end)
        if out[line] < 0:
            if end > start and (end - start > 1 or text[start] != unset):
                return False
            out[line] = -1
    return True


@helper
def _hashed(text: np.ndarray, start: int, end: int, seed: np.uint64) -> np.uint64:
    state = seed * np.uint64(end - start + 1)
    while end - start > 8:
        state, start = mix(state ^ word_at(text, start)) + seed, start + 8
    return mix(state ^ word_at(text, start) << np.uint64(64 - 8 * (end - start))) if end > start else state


@helper
def _digits(text: np.ndarray, start: int, end: int) -> int:
    """The number that 1 to 16 digits spell; negative for anything else."""
    if end - start <= 8:
        return _eight_digits(text, start, end) if end > start else -1
    if end - start > _MAX_DIGITS:
        return -1
    high, low = _eight_digits(text, start, end - 8), _eight_digits(text, end - 8, end)
    return high * 10**8 + low if high | low >= 0 else -1


@helper
def _eight_digits(text: np.ndarray, start: int, end: int) -> int:
    """Neighbouring digits are joined in pairs, then fours, then eights, all within one word."""
    word = (word_at(text, start) ^ _EACH_BYTE * np.uint64(ord("0"))) << np.uint64(64 - 8 * (end - start))
    above_nine = (word + _EACH_BYTE * np.uint64(0x80 - 10) | word) & _EACH_BYTE * np.uint64(0x80)
    word = word * np.uint64(10 << 8 | 1) >> np.uint64(8) & np.uint64(0x00FF00FF00FF00FF)
    word = word * np.uint64(100 << 16 | 1) >> np.uint64(16) & np.uint64(0x0000FFFF0000FFFF)
    return -1 if above_nine else np.int64(word * np.uint64(10_000 << 32 | 1) >> np.uint64(32))  # type: ignore[return-value]


@helper
def _decimal(text: np.ndarray, start: int, end: int) -> float:
    """The value of digits with at most one point between them; negative for anything else."""
    point = min(start + lowest_bit(matches(text, start, np.uint8(_DOT))), end)
    places = max(end - point - 1, 0)
    whole, fraction = _digits(text, start, point), _digits(text, point + 1, end) if point < end else 0
    if whole | fraction < 0 or point - start + places > _MAX_DIGITS:
        return -1
    scaled = whole * _POWERS[places] + fraction
    return scaled / _POWERS[places] if scaled <= _MAX_EXACT else -1


@kernel
def _joined(text: np.ndarray, starts: np.ndarray, separator: np.uint8) -> np.ndarray:
    """The cells that start at these places, with a newline after each."""
    joined, size = np.empty(len(text), np.uint8), 0
    for start in starts:
        at = np.uint64(start)
        while text[at] != separator and text[at] != _NEWLINE:
            joined[np.uint64(size)], size, at = text[at], size + 1, at + np.uint64(1)
        joined[np.uint64(size)], size = _NEWLINE, size + 1
    return joined[:size]
