"""Connections that are new to the model but no sign of an attack, or that the behaviours judge better than novelty."""

from dataclasses import dataclass

import numpy as np
import polars as pl

from vedette.detectors.behaviour import FAMILIAR, retrying
from vedette.detectors.behaviours.password_guessing import LOGIN_SERVICES
from vedette.detectors.destinations import WEB_PORTS
from vedette.detectors.views import Views
from vedette.features.selection import Selection

# Names, addresses, time and discovery: what hosts send unasked, and what comes back too late to count as a reply.
_CHORES = [53, 67, 68, 123, 137, 138, 546, 547, 1900, 3478, 3702, 5353, 5355]
_LIGHT_BYTES, _LIGHT_REPEATS = 20e6, 20  # a document or two; connections per minute
_ECHO_REQUESTS = [8, 128]


@dataclass
class Everyday:
    views: Views
    loud: float  # connections per minute to one port, from which nothing is everyday
    loud_probes: float
    min_probers: int

    def __call__(self, rows: Selection) -> np.ndarray:
        """`rows` are described by the views, and have `target_minute`."""
        known, udp, port, direction = self.views.known, pl.col("proto") == "udp", pl.col("port"), pl.col("direction")
        chore = pl.col("src_port").is_in(_CHORES) | (port.is_in(_CHORES) & (direction != "inbound"))
        stray = (udp & chore) | (pl.col("proto") == "igmp") | (direction == "broadcast")
        reply = (pl.col("proto") == "icmp") & ~port.is_in(_ECHO_REQUESTS)
        # Behaviours follow a name whose addresses change, and know who else uses it.
        by_many = (pl.col("users") >= known.shared) & port.is_in(WEB_PORTS)
        shared = (pl.col("rarity") <= FAMILIAR) & (by_many | (pl.col("baseline_users") == 0))
        outside = pl.col("outbound") & (pl.col("named") | pl.col("proxied") | udp | shared)
        server = (direction == "internal") & pl.Series(known.clients(rows) >= known.shared)
        outage = retrying() | (pl.col("outage") & server)
        scanner = np.maximum(self.views.usual("scan", rows), self.views.usual("sweep", rows)) >= self.loud
        reply |= (direction == "internal") & pl.Series(scanner)  # the behaviours hold it to what it usually does
        # A mass copy from a shared server is novelty's to find.
        moved = pl.sum_horizontal(0, *(name for name in ("src_bytes", "dst_bytes") if name in rows))
        light = ~pl.col("failed") & (moved < _LIGHT_BYTES) & (pl.col("repeats_minute") < _LIGHT_REPEATS)
        quiet = (pl.col("target_minute") < self.loud) & (stray | outside | (server & light))
        return rows.evaluate(reply | outage | quiet | self._probe(rows)).to_numpy()

    def _probe(self, rows: Selection) -> pl.Expr:
        """The Internet's scanning and guessing, where the baseline shows that it is steady."""
        channels, inbound = self.views.known.channels, pl.col("direction") == "inbound"
        if not rows.evaluate(inbound).any() or channels.filter(kind="probe")["device"].n_unique() < self.min_probers:
            return pl.lit(False)
        login = pl.col("service").is_in(LOGIN_SERVICES) & pl.Series(self.views.known.exposed(rows) > 0)
        in_vain = (pl.col("failed") | pl.col("empty")) & (pl.col("target_minute") < self.loud_probes)
        return inbound & (login | in_vain)
