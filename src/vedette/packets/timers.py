"""When connections time out: a clock that tolerates bad timestamps, and a timer wheel on that clock.

The clock starts at 0 and only goes forward. It moves when two packets in a row agree that time has passed, so one wild
timestamp ends no other connection; and after the capture's time has stepped back permanently, it carries on from there.
"""

import numpy as np

from vedette.connections import SECOND
from vedette.kernels.jit import helper
from vedette.kernels.table import zeros
from vedette.packets.connection import INTERACTIVE_TIMEOUT
from vedette.packets.memory import Record

MAX_STEP = INTERACTIVE_TIMEOUT + 60 * SECOND  # every connection is over by then, so longer is no different
_STEP_BACK, _STEP_BACK_PACKETS = SECOND, 256  # so far behind, for so many packets in a row, is permanent

TICK_BITS = 19  # timers fire to the half second
_SLOTS = 1 << 14  # enough ticks for the longest step and the longest timeout together

FIELDS = [
    ("clock", "i8"),
    ("mark", "i8"),  # the capture's time at `clock`
    ("previous", "i8"),  # the time of the packet before
    ("behind", "i8"),  # packets in a row that were well before the mark
    ("tick", "i8"),  # no timer is set for an earlier tick
]

# Each slot of the wheel heads a circular list, oldest first. Connection n has link _SLOTS + n.
_LINK = np.dtype([("before", "u4"), ("after", "u4")])


def new_wheel(capacity: int) -> np.ndarray:
    wheel = zeros(_SLOTS + capacity + 1, _LINK)
    wheel["before"][:_SLOTS] = wheel["after"][:_SLOTS] = np.arange(_SLOTS)
    return wheel


@helper
def on_clock(state: Record, time: int) -> int:
    """What the clock will show if this time proves right."""
    ahead = time - state.mark
    return state.clock + (0 if ahead < 0 else ahead if ahead < MAX_STEP else MAX_STEP)


@helper
def observe(state: Record, time: int) -> None:
    """Advance the clock by a packet's time."""
    agreed = time if time < state.previous else state.previous
    state.previous = time
    state.behind = state.behind + 1 if time < state.mark - _STEP_BACK else 0
    if agreed > state.mark or state.behind == _STEP_BACK_PACKETS:
        state.clock, state.mark = on_clock(state, agreed), agreed


@helper
def set_timer(state: Record, wheel: np.ndarray, node: int, tick: int) -> None:
    slot, link = tick & (_SLOTS - 1), _SLOTS + node
    newest = wheel[slot].before
    wheel[link].before, wheel[link].after = newest, slot
    wheel[newest].after = wheel[slot].before = link
    if tick < state.tick:
        state.tick = tick


@helper
def clear_timer(wheel: np.ndarray, node: int) -> None:
    link = wheel[_SLOTS + node]
    wheel[link.before].after, wheel[link.after].before = link.after, link.before


@helper
def timer_after(wheel: np.ndarray, node: int) -> int:
    """The connection whose timer is next in the same tick, or 0."""
    after = wheel[_SLOTS + node].after
    return after - _SLOTS if after >= _SLOTS else 0


@helper
def next_timer(state: Record, wheel: np.ndarray, limit: int) -> int:
    """The connection with the earliest timer before tick `limit`, or 0."""
    while state.tick < limit:
        oldest = wheel[state.tick & (_SLOTS - 1)].after
        if oldest >= _SLOTS:
            return oldest - _SLOTS
        state.tick += 1
    return 0
