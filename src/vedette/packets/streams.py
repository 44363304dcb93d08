"""TCP reassembly, for as long as a parser needs it.

Most messages come whole and in order, and are read where they lie in the capture. A stream borrows a window only while
a message is incomplete or a segment has come early. Where segments overlap, the first to arrive wins.
"""

import numpy as np

from vedette.kernels.jit import helper
from vedette.kernels.table import zeros
from vedette.packets.memory import Record, byte

WINDOW = 1 << 14  # bytes of a stream held at once: a TLS record
MAX_WINDOWS = 1 << 12

# One direction of a connection. Its number is twice its connection's place in the tracker, plus 1 for the responder.
STREAM = np.dtype(
    [
        ("next", "i4"),  # the sequence number of the first byte not yet used, which is the first of the window
        ("acked", "i4"),  # the other end's latest acknowledgment
        ("cell", "u4"),  # the first of its fields: see vedette.packets.fields
        ("window", "u2"),  # 0 if it has none
        ("started", "?"),  # `next` is known
        ("protocol", "u1"),
        ("stage", "u1"),
        ("tries", "u1"),  # packets that brought nothing
    ],
    align=True,
)
# Window 0 is none. Its `next_free` heads the list of free windows, and its `stream` counts those taken off no list.
_WINDOW = np.dtype([(name, "i8") for name in ("stream", "next_free", "filled", "extent")])


def new_windows() -> tuple[np.ndarray, np.ndarray]:
    """The windows, and their bytes. Each has WINDOW bytes of the stream, then as many that say which have arrived."""
    return zeros(MAX_WINDOWS + 1, _WINDOW), zeros((MAX_WINDOWS + 1) * 2 * WINDOW, np.uint8)


@helper
def start_of(window: int) -> int:
    return window * 2 * WINDOW


@helper
def borrow(windows: np.ndarray, number: int) -> tuple[int, int]:
    """An empty window for this stream. If none is free they are taken in turn: also returns the loser, or 0."""
    window, loser = windows[0].next_free, 0
    if window:
        windows[0].next_free = windows[window].next_free
    else:
        window = windows[0].stream % MAX_WINDOWS + 1
        windows[0].stream += 1
        loser = windows[window].stream
    windows[window].stream, windows[window].filled, windows[window].extent = number, 0, 0
    return window, loser


@helper
def release(windows: np.ndarray, stream: Record) -> None:
    if stream.window:
        windows[stream.window].next_free, windows[0].next_free = windows[0].next_free, stream.window
        stream.window = 0


@helper(forceinline=False)
def put(window: Record, held: np.ndarray, start: int, offset: int, data: np.ndarray, at: int, count: int) -> None:
    """Add `count` bytes that belong `offset` bytes into the window, as far as they fit."""
    end = offset + count if offset + count < WINDOW else WINDOW
    for place in range(window.extent, end):
        held[np.uint64(start + WINDOW + place)] = 0
    for place in range(offset if offset > window.filled else window.filled, end):
        if not byte(held, start + WINDOW + place):
            held[np.uint64(start + place)] = byte(data, at + place - offset)
            held[np.uint64(start + WINDOW + place)] = 1
    window.extent = end if end > window.extent else window.extent
    filled = window.filled
    while filled < window.extent and byte(held, start + WINDOW + filled):
        filled += 1
    window.filled = filled


@helper
def slide(window: Record, held: np.ndarray, start: int, count: int) -> None:
    """Drop the first `count` bytes."""
    window.extent = window.extent - count if window.extent > count else 0
    window.filled, whole = 0, True
    for place in range(start, start + window.extent):
        held[np.uint64(place)] = byte(held, place + count)
        held[np.uint64(place + WINDOW)] = byte(held, place + WINDOW + count)
        whole &= byte(held, place + WINDOW) != 0
        window.filled += whole
