"""Write simulated connections as a pcap or pcapng capture."""

import struct
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import polars as pl

from vedette.files import write_atomically
from vedette.simulate.packets import HEADERS, Packets, message_bytes, packets_of
from vedette.simulate.payloads import MAX_MESSAGE, with_messages
from vedette.simulate.rows import Frames, each_frame
from vedette.simulate.sampling import positions

ETHERNET = 1
_CHUNK = 1 << 20  # bytes laid out at once
_SECTION, _INTERFACE, _ENHANCED_PACKET = 0x0A0D0D0A, 1, 6  # pcapng block types


def write_capture(
    frames: Frames, path: str | Path, *, pcapng: bool = False, snaplen: int = HEADERS, names: bool = False
) -> int:
    """Write the connections' packets in time order, each cut at `snaplen` bytes, and return how many there were.

    Rows may come in any order within a frame, but no frame may begin before the one ahead of it.
    With `names`, frames are a company's `Day.records`. Their DNS and DHCP messages, TLS client hellos and HTTP
    requests are written too, and are never cut.
    """
    if snaplen < HEADERS:
        raise ValueError(f"snaplen must be at least {HEADERS} to hold the headers, not {snaplen}")
    count, declared = 0, max(snaplen, HEADERS + MAX_MESSAGE) if names else snaplen
    frames = map(with_messages, each_frame(frames)) if names else frames
    with write_atomically(path, private=False) as stream:
        if pcapng:
            stream.write(struct.pack("<IIIHHqI", _SECTION, 28, 0x1A2B3C4D, 1, 0, -1, 28))
            stream.write(struct.pack("<IIHHII", _INTERFACE, 20, ETHERNET, 0, declared, 20))
        else:
            stream.write(struct.pack("<IHHiIII", 0xA1B2C3D4, 2, 4, 0, 0, declared, ETHERNET))
        for packets in _in_time_order(frames, max(_CHUNK // snaplen, 1)):
            stream.write(_records(packets, snaplen, pcapng).data)
            count += len(packets.times)
    return count


def _in_time_order(frames: Frames, step: int) -> Iterator[Packets]:
    order, began = np.empty(0, np.int64), 0
    waiting = Packets(order, order, np.empty((0, HEADERS), np.uint8), np.empty(0, np.uint8), pl.Series(dtype=pl.String))
    for frame in each_frame(frames):
        previous, began = began, frame["ts"].to_physical().to_numpy().min()
        if began < previous:
            raise ValueError("a frame of connections begins before the one ahead of it")
        due = np.searchsorted(waiting.times[order], began)
        yield from _pieces(waiting, order[:due], step)
        waiting = Packets.joined([waiting.take(order[due:]), *packets_of(frame)])
        order = np.argsort(waiting.times, kind="stable")
    yield from _pieces(waiting, order, step)


def _pieces(packets: Packets, order: np.ndarray, step: int) -> Iterator[Packets]:
    return (packets.take(order[first : first + step]) for first in range(0, len(order), step))


def _records(packets: Packets, snaplen: int, pcapng: bool) -> np.ndarray:
    """Lay records out in rows of one width, then drop the part of each row that its packet does not fill."""
    times, lengths = packets.times, packets.lengths
    text, sizes = message_bytes(packets.messages)
    stored = captured = np.maximum(np.minimum(lengths, snaplen), packets.header_lengths + sizes)
    if pcapng:
        stored = (captured + 3) & ~3
        before, after = (
            [_ENHANCED_PACKET, stored + 32, 0, times >> 32, times & 0xFFFFFFFF, captured, lengths],
            [stored + 32],
        )
    else:
        before, after = [*np.divmod(times, 1_000_000), captured, lengths], []
    room = (max(min(stored.max(), snaplen), HEADERS) + 3) // 4
    words = np.zeros((len(times), len(before) + room + len(after)), "<u4")
    for place, values in (*enumerate(before), *enumerate(after, -len(after))):
        words[:, place] = values
    records, data = words.view(np.uint8), 4 * len(before)
    records[:, data : data + HEADERS] = packets.headers
    offsets = np.arange(-data, records.shape[1] - data, dtype=np.int32)
    offsets[data + 4 * room :] = -1
    laid_out = records[offsets < stored.astype(np.int32)[:, None]]
    if not len(text):
        return laid_out
    # Make room for the messages that outgrow their rows, then copy all of them in.
    beyond, whole = np.maximum(stored - 4 * room, 0), data + stored + 4 * len(after)
    starts = whole.cumsum() - whole + data
    laid_out = np.insert(laid_out, np.repeat(starts + stored - beyond.cumsum(), beyond), 0)
    laid_out[np.repeat(starts + packets.header_lengths, sizes) + positions(sizes)] = text
    return laid_out
