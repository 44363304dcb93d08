"""Text for kernels. Those that read 8 or 64 bytes at a time check no bounds, so their text must end in PADDING."""

from typing import Any

import numpy as np
import polars as pl
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

PADDING = bytes(64)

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
    """`text[at : at + 8]` as a little-endian number."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return _load(context, builder, text, arguments, _WORD)

    return types.uint64(text, types.int64), generate


def _matches(typing_context: Any, text: Any, at: Any, byte: Any) -> Any:
    """A bit for each of the 64 bytes from `at` on, set where it is `byte`."""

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
word_at: Any = intrinsic(_word_at)
matches: Any = intrinsic(_matches)
