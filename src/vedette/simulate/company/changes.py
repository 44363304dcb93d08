"""Harmless changes that resemble attacks. Each should raise nothing, or one low incident for its whole cause."""

from collections.abc import Callable, Iterator
from copy import copy
from functools import partial
from typing import NamedTuple

import numpy as np
import polars as pl

from vedette.connections import NORMAL
from vedette.simulate.company import exposure
from vedette.simulate.company.attacks.control import beacon
from vedette.simulate.company.internet import CLIENTS
from vedette.simulate.company.inventory import WORKSTATIONS, in_subnets
from vedette.simulate.company.ordinary import agents, browsing, servers, work
from vedette.simulate.company.ordinary.catalog import DEVICES
from vedette.simulate.company.scene import Scene
from vedette.simulate.company.vocabulary import BASE32
from vedette.simulate.network import DAY, HOUR, MINUTE
from vedette.simulate.rows import QUOTED

Alteration = Callable[[pl.DataFrame], pl.DataFrame]  # applied to each part of the day's harmless drafts


class Change(NamedTuple):
    """A change adds traffic, alters what there is, or both."""

    plant: Callable[[Scene], Iterator[pl.DataFrame]] | None = None
    alteration: Callable[[Scene], Alteration] | None = None


def _altered(scene: Scene, drafts: pl.DataFrame, where: pl.Expr, **values: pl.Expr) -> pl.DataFrame:
    """Change some drafts, and label those that no other change has."""
    values["label"] = pl.col("label").replace(NORMAL, scene.label)
    mask = drafts.select(where.fill_null(False)).to_series()
    if not mask.any():
        return drafts
    for name, value in values.items():
        changed = pl.when(mask).then(value.cast(drafts.schema[name])).otherwise(name)
        drafts = drafts.with_columns(changed.alias(name))
    return drafts


def service_move(scene: Scene) -> Alteration:
    """The agent on every desk keeps its name, but from 10:00 all its addresses are new."""
    name, hosts = agents.endpoint_agent(scene), np.arange(1000)
    old = scene.pool(name, hosts, hosts).unique().sort()
    new = scene.new_addresses(len(old))
    where = (pl.coalesce("dst_name", "query") == name) & (pl.col("start") > 10 * HOUR)
    moved = {column: pl.col(column).replace(old, new) for column in ("dst_ip", "answer")}
    return lambda drafts: _altered(scene, drafts, where, **moved)


def new_agent(scene: Scene) -> Iterator[pl.DataFrame]:
    """Installed on four desks in five during the morning; it calls an unknown vendor every five minutes."""
    hosts, name = scene.present(*WORKSTATIONS, share=0.8, trait="new agent"), scene.new_name()
    start, pool = scene.after_arrival(hosts, 0.5, 3), scene.new_addresses(4)
    yield scene.talk(start, hosts, pool.gather(hosts % 4), 443, (2e3, 3e7, 15), 0.02, dst_name=name)
    who, times = scene.every(hosts, 5 * MINUTE, 0.05, start + MINUTE)
    yield scene.talk(times, who, pool.gather(who % 4), 443, (1500, 3900, 0.3), 0.05, dst_name=name)


def video_calls(scene: Scene) -> Iterator[pl.DataFrame]:
    """Calls are set up by name. The media go to bare addresses: a relay, or straight to the other party."""
    people = scene.unreserved(*WORKSTATIONS)
    who, times = scene.at_work(scene.sample(people, 3 + len(people) // 10), 1.5)
    yield scene.call(times, who, "us04web.zoom.us", (8e3, 7e4, 30))
    relay = scene.new_addresses(40).gather(scene.random.integers(40, size=len(who)))
    yield scene.talk(times + 2, who, relay, 3478, (200, 180, 0.2), 0.2, proto="udp")
    direct = scene.random.random(len(who)) < 0.3
    dst = scene.internet.address(CLIENTS, scene.random.integers(len(CLIENTS), size=len(who)))
    port = np.where(direct, scene.random.integers(20000, 65000, len(who)), 8801)
    size = (1.2e8, 1.5e8, 35 * MINUTE)
    yield scene.talk(times + 3, who, dst.zip_with(pl.Series(direct), relay), port, size, 0.6, proto="udp")


def polling_tab(scene: Scene) -> Iterator[pl.DataFrame]:
    """Somebody opens a site that is new to the company, and leaves the tab open until going home."""
    host, site = scene.reserve(role="desk"), scene.new_sites()
    start = scene.after_arrival(host)
    page = start + np.r_[0, scene.random.uniform(0.2, 3, 11)]
    sites = np.r_[site.repeat(5), scene.random.integers(40, size=7)]
    loaded = browsing.fetches(scene, page, host.repeat(12), sites, np.arange(12) % 3)
    own = pl.col("dst_name").is_in(scene.internet.names(site.repeat(3), np.arange(3)).to_list())
    yield loaded.with_columns(implied=pl.col("implied") | ~own)
    yield browsing.polling(scene, start, scene.schedule.leaves[host], host, site)


def antivirus_lookups(scene: Scene) -> Iterator[pl.DataFrame]:
    """A new anti-virus asks its vendor about each unknown file, with the file's hash in a DNS name."""
    hosts = scene.present(*WORKSTATIONS, share=0.7, trait="anti-virus")
    who, times = scene.at_work(hosts, 8)
    batch, times = scene.bursts(times, 5, 10)
    names = scene.text(len(times), 52, BASE32) + ".rep." + scene.new_domain()
    yield scene.lookup(times, who[batch], names, "TXT", data=30)


def patch_day(scene: Scene) -> Iterator[pl.DataFrame]:
    yield from servers.push_patches(scene, scene.present(*WORKSTATIONS), 6e7)


def new_laptops(scene: Scene) -> Iterator[pl.DataFrame]:
    """Laptops that were never seen before do all that others do."""
    scene = copy(scene)
    scene.up, scene.schedule = scene.hosts.in_stock, copy(scene.schedule)
    scene.schedule.attended = scene.hosts.in_stock
    for generator in DEVICES:
        yield from generator(scene)


def new_leases(scene: Scene) -> Iterator[pl.DataFrame]:
    laptops = scene.unreserved("laptop")
    yield agents.leases(scene, scene.schedule.wakes[laptops] - 1, laptops)


def renumbering(scene: Scene) -> Alteration:
    """The wireless network is renumbered over lunch: laptops wake up with addresses in a new range."""
    laptops = scene.unreserved("laptop")
    old, new = scene.address(laptops), in_subnets("10.40.0.0", scene.random.permutation(len(laptops)))

    def alter(drafts: pl.DataFrame) -> pl.DataFrame:
        for end in ("src_ip", "dst_ip"):
            since = pl.col(end).replace_strict(old, scene.schedule.wakes[laptops] - 2, default=None)
            drafts = _altered(scene, drafts, pl.col("start") > since, **{end: pl.col(end).replace(old, new)})
        return drafts

    return alter


def uplink_outage(scene: Scene, drafts: pl.DataFrame) -> pl.DataFrame:
    """For 25 minutes nothing outside answers. The resolver reports failures, and programs try twice more."""
    during = pl.col("start").is_between(14 * HOUR, 14 * HOUR + 25 * MINUTE)
    drafts = drafts.filter(~(during & pl.col("src_ip").str.starts_with("198.")))
    outward = pl.col("dst_ip").str.contains(r"^(19[28]\.|2001:)")
    failed = during & ~pl.col("query").str.ends_with(scene.hosts.search_suffix)
    drafts = _altered(
        scene, drafts, failed, rcode=pl.when(~outward).then(pl.lit("SERVFAIL")), answer=pl.lit(None),
        dst_bytes=pl.col("src_bytes"),
    )  # fmt: skip
    tcp = pl.col("proto") == "tcp"
    drafts = _altered(
        scene, drafts, during & outward, state=pl.lit("S0"), duration=3.0 * tcp,
        src_bytes=pl.col("src_bytes").clip(0, 1250),
    )  # fmt: skip
    lost = drafts.filter(during & outward & tcp)
    retries = (
        lost.with_columns(pl.col("start") + wait, pl.col("src_port") - 2000 * turn) for turn, wait in ((1, 8), (2, 30))
    )
    return pl.concat([drafts, *retries])


def stray_packets(scene: Scene) -> Iterator[pl.DataFrame]:
    """Halves of DHCP and NTP exchanges whose other half the sensor missed, and IGMP reports."""
    hosts = scene.unreserved(*WORKSTATIONS)
    who, times = scene.every(scene.sample(hosts, 4 + len(hosts) // 20), 3 * HOUR, 0.5)
    one_way = partial(scene.draft, proto="udp", state="S0")
    yield one_way(times, "0.0.0.0", "255.255.255.255", 67, 300, src_port=68)
    yield one_way(times + 0.01, scene.server("dc"), who, 68, 300, src_port=67)
    clocks = scene.new_addresses(6).gather(scene.random.integers(6, size=len(who)))
    yield one_way(times + 20, who, clocks, 123, 48, src_port=123)
    yield one_way(times + 900, clocks, who, 123, 48, src_port=123)
    yield scene.draft(times + 2, who, "224.0.0.22", 0, 8, proto="igmp", state="OTH", src_port=0)


def icmp_replies(scene: Scene) -> Iterator[pl.DataFrame]:
    """The company's scanner tries UDP ports too, and each scanned host answers "port unreachable"."""
    scanner, targets = scene.server("scanner"), np.repeat(scene.sample(scene.present("files", "app"), 3), 100)
    times = 12 * HOUR + scene.random.uniform(0.9, 1.1, len(targets)).cumsum()
    ports = scene.random.integers(200, 1024, len(targets))
    yield scene.draft(times, scanner, targets, ports, 8, proto="udp", state="S0")
    # A tracker joins one host's replies into one row.
    yield scene.draft(
        times[::100] + 3e-4, targets[::100], scanner, 3, 100 * QUOTED, 0, 99, proto="icmp", state="OTH", src_port=3
    )
    # The exposed server answers the Internet's UDP probes in the same way, and so seems to ping hundreds of hosts.
    times = scene.random.uniform(0, DAY, 320)
    sources = scene.internet.address(CLIENTS, scene.random.integers(len(CLIENTS), size=len(times)))
    www, ports = scene.server("www"), scene.random.choice([161, 500, 1900, 5060, 11211], len(times))
    yield scene.draft(times, sources, www, ports, 8, proto="udp", state="S0")
    yield scene.draft(times + 1e-4, www, sources, 3, QUOTED, proto="icmp", state="OTH", src_port=3)


CHANGES = {
    "new-agent": Change(new_agent),
    "video-calls": Change(video_calls),
    "polling-tab": Change(polling_tab),
    "antivirus-lookups": Change(antivirus_lookups),
    "help-desk": Change(partial(work.support, per_day=12)),
    "patch-day": Change(patch_day),
    "new-laptops": Change(new_laptops),
    "stray-packets": Change(stray_packets),
    "icmp-replies": Change(icmp_replies),
    "internet-scanning": Change(exposure.scanning),
    "internet-guessing": Change(exposure.guessing),
    "service-move": Change(alteration=service_move),
    "uplink-outage": Change(alteration=lambda scene: partial(uplink_outage, scene)),
    "new-leases": Change(new_leases, renumbering),
}

# Harmless, and too brief for an incident: what the demo's console shows as near misses.
DEMO = {
    "live-scores": Change(partial(beacon, period=5 * MINUTE, jitter=0.05, hours=0.9)),
    "parcel-tracking": Change(partial(beacon, period=4 * MINUTE, jitter=0.1, hours=0.85)),
}
