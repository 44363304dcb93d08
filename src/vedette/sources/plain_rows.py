"""Rows as sensors write them: no quotes, unsigned decimal numbers, and the same few addresses and words throughout.

Such a block is read several times as fast as Polars can read any CSV, chiefly since each different text is then checked
once. Anything else in a block gives None, and is left to Polars.
"""

import secrets
from collections.abc import Collection, Mapping, Sequence
from itertools import pairwise
from typing import Any

import numpy as np
import polars as pl

from vedette.kernels.index import distinct_keys
from vedette.kernels.jit import helper, kernel
from vedette.kernels.table import mix
from vedette.kernels.texts import copy_text, from_ascii
from vedette.kernels.words import count_bits, last_bytes, lowest_bit, matches, word_before

_INTEGER, _FLOAT, _TEXT = range(3)
_CHUNK_CELLS = 4096  # found at a time, so that their text is still in the processor's cache when it is read
_SCRATCH_ROWS, _UNROLLED = 6, 12  # of `_scan`; cells in 64 bytes that are noted without asking whether they are there
_FEW = 200  # different texts, of which Python makes a column sooner than Arrow does
_NEWLINE, _RETURN, _DOT = b"\n\r."
_MAX_DIGITS, _MAX_EXACT = 16, 2**53  # up to which a decimal is one division of two exact floats, and so rightly rounded
_POWERS = 10 ** np.arange(_MAX_DIGITS + 1)
_EACH_BYTE = np.uint64(0x0101010101010101)
_SEED = np.uint64(secrets.randbits(64))


def read(
    block: bytes,
    names: Sequence[str],
    types: Mapping[str, Any],
    enums: Collection[str],
    separator: str,
    unset: str,
    comment: str = "",
) -> pl.DataFrame | None:
    """The columns of `types`, or None. Text in `enums` may come as an Enum. `unset` and `comment` may be empty."""
    if len(block) < 64 or any(len(mark.encode()) > 1 for mark in (separator, unset, comment)):
        return None
    kinds = [{pl.Int64: _INTEGER, pl.Float64: _FLOAT}.get(dtype, _TEXT) for dtype in types.values()]
    places = np.where(is_text := np.equal(kinds, _TEXT), is_text.cumsum(), (~is_text).cumsum()) - 1
    wanted = np.array([list(map(names.index, types)), kinds, places])
    text, ends = np.frombuffer(block, np.uint8), np.empty(_CHUNK_CELLS + 2 * len(names) + 128, np.int64)
    if (lines := _count_lines(text, np.uint8(ord(comment or "\r")))) < 0:
        return None
    # The numbers, negative where there is none, and each text's hash and start. Only the numbers outlive this call.
    count = int(is_text.sum())
    numbers, hashes = (np.empty((size, lines), np.int64) for size in (len(kinds) - count, count))
    starts = np.empty(hashes.shape, np.uint32)
    layout = (len(names), np.uint8(ord(separator)), ord(unset) if unset else 256, _SEED)
    scratch = np.empty((_SCRATCH_ROWS, len(ends)), np.int64)
    if not _scan(text, *layout, wanted, ends, scratch, numbers, numbers.view(np.float64), hashes, starts):
        return None
    columns = []
    for name, kind, place in zip(types, kinds, wanted[2], strict=True):
        if kind != _TEXT:
            values = numbers[place]
            column = pl.Series(name, values if kind == _INTEGER else values.view(np.float64))
            columns.append(column.set(pl.Series(values < 0), None) if values.min() < 0 else column)
            continue
        firsts, codes = distinct_keys(hashes[place].view(np.uint64))
        joined, offsets = _joined(text, starts[place, firsts], np.uint8(ord(separator)))
        texts = _texts(joined, offsets, unset, name in enums).alias(name)
        columns.append(texts if len(firsts) == lines else texts[codes])
    return pl.DataFrame(columns)


def _texts(joined: np.ndarray, offsets: np.ndarray, unset: str, as_enum: bool) -> pl.Series:
    is_ascii = joined.max(initial=0) < 128
    if is_ascii and len(offsets) > _FEW:
        texts = from_ascii(joined, offsets)
        blank = (texts == "") | (texts == unset)
        return texts.set(blank, None) if blank.any() else texts
    content = joined.tobytes()
    cells = (content[start:end].decode(errors="replace") for start, end in pairwise(offsets.tolist()))
    few = [None if cell in ("", unset) else cell for cell in cells]
    return pl.Series(values=few, dtype=pl.Enum(list(filter(None, few))) if as_enum and is_ascii else pl.String)


@kernel(_nrt=False)
def _count_lines(text: np.ndarray, comment: np.uint8) -> int:
    """Or -1, if one begins as a comment does or has a carriage return."""
    count, faults, begins = 0, np.uint64(0), np.uint64(1)
    for at in range(0, len(text), 64):
        ends = matches(text, at, np.uint8(_NEWLINE))
        faults |= matches(text, at, np.uint8(_RETURN)) | matches(text, at, comment) & (ends << np.uint64(1) | begins)
        count, begins = count + count_bits(ends), ends >> np.uint64(63)
    return -1 if faults else count


@kernel(_nrt=False)
def _scan(
    text: np.ndarray, width: int, separator: np.uint8, unset: int, seed: np.uint64, wanted: np.ndarray,
    ends: np.ndarray, scratch: np.ndarray, numbers: np.ndarray, floats: np.ndarray, hashes: np.ndarray,
    starts: np.ndarray,
) -> bool:  # fmt: skip
    """Whether every line has `width` cells and every number is plain. `ends[0]` is the end of the cell before."""
    at, row, count, ends[0] = 0, 0, 1, -1
    while at < len(text):
        while at < len(text) and count <= max(_CHUNK_CELLS, width):
            bits = matches(text, at, separator) | matches(text, at, np.uint8(_NEWLINE))
            found, count = ends[count:], count + count_bits(bits)
            while bits:
                for cell in range(_UNROLLED):
                    found[cell] = at + lowest_bit(bits)
                    bits &= bits - np.uint64(1)
                found = found[_UNROLLED:]
            at += 64
        rows = (count - 1) // width
        if row + rows > numbers.shape[1]:
            return False
        # With as many rows as lines, and a newline after each, there is none inside any.
        for line in range(rows):
            if text[ends[(line + 1) * width]] != _NEWLINE:
                return False
        firsts, lasts = scratch[0, :rows], scratch[1, :rows]
        for column in range(wanted.shape[1]):
            before, kind, place = ends[wanted[0, column] :], wanted[1, column], wanted[2, column]
            out = (hashes if kind == _TEXT else numbers)[place, row : row + rows]
            for line in range(rows):
                firsts[line], lasts[line] = before[np.uint64(line * width)] + 1, before[np.uint64(line * width + 1)]
            if kind == _TEXT:
                _read_texts(text, firsts, lasts, seed, scratch, out, starts[place, row:])
            elif kind == _INTEGER:
                if not _read_digits(text, firsts, lasts, unset, scratch, out):
                    return False
            elif not _read_decimals(text, firsts, lasts, unset, scratch, out, floats[place, row:]):
                return False
        count, row = count - rows * width, row + rows
        for cell in range(count):
            ends[cell] = ends[rows * width + cell]
    return row == numbers.shape[1]


# Each of these first collects every cell's last 16 bytes, so that the loop which works on them can be vectorised.


@helper
def _read_texts(
    text: np.ndarray, firsts: np.ndarray, ends: np.ndarray, seed: np.uint64, scratch: np.ndarray, hashes: np.ndarray,
    starts: np.ndarray,
) -> None:  # fmt: skip
    highs, lows = scratch[2], scratch[3]
    for line in range(len(hashes)):
        start, end = firsts[line], ends[line]
        state = seed * np.uint64(end - start + 1)
        for middle in range(start + 8, end - 8, 8):
            state = mix(state ^ word_before(text, middle)) + seed
        hashes[line], starts[line] = state, start
        highs[line], lows[line] = word_before(text, end - 8), word_before(text, end)
    for line in range(len(hashes)):
        length = ends[line] - firsts[line]
        state = mix(np.uint64(hashes[line]) ^ last_bytes(np.uint64(highs[line]), length - 8)) + seed
        hashes[line] = mix(state ^ last_bytes(np.uint64(lows[line]), length))


@helper(forceinline=False)
def _read_digits(
    text: np.ndarray, firsts: np.ndarray, ends: np.ndarray, unset: int, scratch: np.ndarray, out: np.ndarray
) -> bool:
    """Whether each cell has 1 to 16 digits, or is empty or `unset`, which gives -1."""
    highs, lows, faults = scratch[2], scratch[3], 0
    for line in range(len(out)):
        highs[line], lows[line] = word_before(text, ends[line] - 8), word_before(text, ends[line])
    for line in range(len(out)):
        length = ends[line] - firsts[line]
        high, low = _eight_digits(highs[line], length - 8), _eight_digits(lows[line], length)
        is_blank = (length == 0) | (length == 1) & (lows[line] >> 56 == unset)
        faults += (not is_blank) & ((high | low < 0) | (length > _MAX_DIGITS))
        out[line] = -1 if is_blank else high * 10**8 + low
    return not faults


@helper
def _eight_digits(last: int, count: int) -> int:
    """The number in a word's last bytes, or -1. Neighbouring digits are joined in pairs, then fours, then eights."""
    word = last_bytes(np.uint64(last) ^ _EACH_BYTE * np.uint64(ord("0")), count)
    above_nine = (word + _EACH_BYTE * np.uint64(0x80 - 10) | word) & _EACH_BYTE * np.uint64(0x80)
    word = word * np.uint64(10 << 8 | 1) >> np.uint64(8) & np.uint64(0x00FF00FF00FF00FF)
    word = word * np.uint64(100 << 16 | 1) >> np.uint64(16) & np.uint64(0x0000FFFF0000FFFF)
    return -1 if above_nine else np.int64(word * np.uint64(10_000 << 32 | 1) >> np.uint64(32))  # type: ignore[return-value]


@helper
def _read_decimals(
    text: np.ndarray, firsts: np.ndarray, ends: np.ndarray, unset: int, scratch: np.ndarray, out: np.ndarray,
    floats: np.ndarray,
) -> bool:  # fmt: skip
    """The same for digits with at most one point between them. `floats` is the same memory as `out`."""
    points, fractions, faults = scratch[4, : len(out)], scratch[5, : len(out)], 0
    for line in range(len(out)):
        points[line] = min(firsts[line] + lowest_bit(matches(text, firsts[line], np.uint8(_DOT))), ends[line])
    faults += not _read_digits(text, firsts, points, unset, scratch, out)
    for line in range(len(out)):
        faults += ends[line] - firsts[line] - (points[line] < ends[line]) > _MAX_DIGITS
        firsts[line] = min(points[line] + 1, ends[line])
    if faults or not _read_digits(text, firsts, ends, unset, scratch, fractions):
        return False
    for line in range(len(out)):
        whole, fraction, power = out[line], fractions[line], _POWERS[np.uint64(ends[line] - firsts[line])]
        scaled = whole * power + max(fraction, 0)
        faults += (points[line] < ends[line]) & (whole | fraction < 0) | (scaled > _MAX_EXACT)
        floats[line] = scaled / power
    return not faults


@kernel
def _joined(text: np.ndarray, starts: np.ndarray, separator: np.uint8) -> tuple[np.ndarray, np.ndarray]:
    """The cells that start at these places, end to end, and the offsets before and after each."""
    joined, offsets = np.empty(len(text), np.uint8), np.zeros(len(starts) + 1, np.int64)
    for cell in range(len(starts)):
        start = end = np.int64(starts[cell])
        step = 64
        while step == 64:
            step = lowest_bit(matches(text, end, separator) | matches(text, end, np.uint8(_NEWLINE)))
            end += step
        copy_text(joined, offsets[cell], text[start:end])
        offsets[cell + 1] = offsets[cell] + end - start
    return joined[: offsets[-1]], offsets
