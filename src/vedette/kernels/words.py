"""Reading a text 8 or 64 bytes at a time. It must have at least that many."""

from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from vedette.kernels.jit import helper

_WORD, _BYTES = ir.IntType(64), ir.VectorType(ir.IntType(8), 64)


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
word_inside: Any = intrinsic(_word_at)  # `text[at : at + 8]` as a little-endian number, unchecked
_unchecked_matches: Any = intrinsic(_matches)


@helper
def word_before(text: np.ndarray, end: int) -> np.uint64:
    """`text[end - 8 : end]` as a little-endian number. What lies before the text reads as anything."""
    inside = max(end - 8, 0)
    return word_inside(text, inside) << np.uint64(8 * (inside + 8 - end) & 63)


@helper
def last_bytes(word: np.uint64, count: int) -> np.uint64:
    """The word with all but its last `count` bytes cleared."""
    half = np.uint64(4 * min(max(count, 0), 8))
    return word & ~(~np.uint64(0) >> half >> half)


@helper
def matches(text: np.ndarray, at: int, byte: np.uint8) -> np.uint64:
    """A bit for each byte of `text[at : at + 64]`, set where it is `byte`."""
    inside = min(at, len(text) - 64)
    return _unchecked_matches(text, inside, byte) >> np.uint64(at - inside)
