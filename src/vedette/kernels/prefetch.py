"""Prefetching memory, which is most of what makes a large hash table fast."""

from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

CACHE_LINE = 64


def _prefetch(typing_context: Any, items: Any, index: Any) -> Any:
    """Start fetching `items[index]` from memory. A hint only: no index can make it fail."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        array = context.make_array(items)(context, builder, arguments[0])
        item = builder.bitcast(builder.gep(array.data, [arguments[1]]), cgutils.voidptr_t)
        kind = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        for_reading, keep_close, as_data = map(cgutils.int32_t, (0, 3, 1))
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        size = context.get_abi_sizeof(array.data.type.pointee)
        for offset in {*range(0, size, CACHE_LINE), size - 1 if CACHE_LINE % size else 0}:
            builder.call(function, [builder.gep(item, [cgutils.intp_t(offset)]), for_reading, keep_close, as_data])

    return types.void(items, types.int64), generate


prefetch: Any = intrinsic(_prefetch)
