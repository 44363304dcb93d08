"""Text for kernels. A text that is read 8 or 64 bytes at a time must have at least that many."""

from typing import Any

import numpy as np
import polars as pl
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from vedette.kernels.jit import helper

_WORD, _BYTES = ir.IntType(64), ir.VectorType(ir.IntType(8), 64)


def as_bytes(texts: pl.Series) -> tuple[np.ndarray, np.ndarray]:
    """The texts end to end in UTF-8, and the length of each. A null is empty."""
    texts = texts.fill_null("") if texts.has_nulls() else texts
    joined = np.frombuffer(texts.str.join("").cast(pl.Binary).item(), np.uint8)
    return joined, texts.str.len_bytes().to_numpy(writable=True)


def _load(context: Any, builder: Any, array_type: Any, arguments: Any, kind: Any) -> Any:
    address = builder.gep(context.make_array(array_type)(context, builder, arguments[0]).data, [arguments[1]])
    return builder.load(builder.bitcast(address, kind.as_pointer()), align=1)


def _word_at(typing_context: Any, text: Any, at: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load(context, builder, text, arguments, _WORD)

    return types.uint64(text, types.int64), generate


def _matches(typing_context: Any, text: Any, at: Any, byte: Any) -> Any:

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first = builder.insert_element(_BYTES(ir.Undefined), arguments[2], ir.IntType(32)(0))
        wanted = builder.shuffle_vector(first, first, ir.VectorType(ir.IntType(32), 64)(None))
        found = builder.icmp_unsigned("==", _load(context, builder, text, arguments, _BYTES), wanted)
        return builder.bitcast(found, _WORD)

    return types.uint64(text, types.int64, types.uint8), generate


def _count_bits(typing_context: Any, word: Any) -> Any:
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.ctpop(arguments[0])


def _lowest_bit(typing_context: Any, word: Any) -> Any:
    """64 if no bit is set."""
    return types.int64(types.uint64), lambda _, builder, __, arguments: builder.cttz(arguments[0], ir.IntType(1)(0))


lowest_bit: Any = intrinsic(_lowest_bit)
count_bits: Any = intrinsic(_count_bits)
_unchecked_word_at: Any = intrinsic(_word_at)
_unchecked_matches: Any = intrinsic(_matches)


@helper
def word_at(text: np.ndarray, at: int) -> np.uint64:
    """`text[at : at + 8]` as a little-endian number."""
    inside = min(at, len(text) - 8)
    return _unchecked_word_at(text, inside) >> np.uint64(8 * (at - inside))


@helper
def matches(text: np.ndarray, at: int, byte: np.uint8) -> np.uint64:
    """A bit for each byte of `text[at : at + 64]`, set where it is `byte`."""
    inside = min(at, len(text) - 64)
    return _unchecked_matches(text, inside, byte) >> np.uint64(at - inside)
