"""How rare a row's destination is. It multiplies a behaviour's evidence, since either alone is everyday traffic."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import polars as pl

from vedette.connections import HOUR, SERVICE_PORTS, places_of
from vedette.detectors.baseline import Known
from vedette.detectors.destinations import NAMED, UNNAMED, WEB_PORTS, Destinations, networks
from vedette.features.selection import Selection
from vedette.features.summaries import Distinct, Shed, Totals
from vedette.names.addresses import describe_addresses
from vedette.text import counted

WELL_KNOWN = 20_000  # the rank up to which a domain is popular
# Named services, and those of push notifications and chat, which any new phone or program may bring.
_COMMON_PORTS = [port for ports in SERVICE_PORTS.values() for port in ports] + [43, 5222, 5223, 5228, 5938, 8081, 8888]
# Services that carry files, mail or a shell, and that a desk has little cause to use with a stranger.
_RISKY_PORTS = (21, 23, 25, 135, 139, 445, 465, 587, 3389, 5900, 5985, 6667)


@dataclass(frozen=True)
class RaritySettings:
    """Rarities are relative: 1 is a new address with no name, on a network where nearly everything has one."""

    known: float = 0.3  # used in the baseline by this device or by several, or among the 20,000 most popular domains
    known_to_few: float = 0.45  # used by one or two others, which excuses them and not everyone
    proxy: float = 0.4  # a proxy that does not show what it was asked for
    listed: float = 0.55  # new here and among the top million domains, as are many hacked sites
    unlisted: float = 0.7  # new here and on no list, as is some of everyone's browsing
    tenant: float = 0.8  # of a shared host: anyone can have one in a minute
    dynamic_dns: float = 1.0
    unnamed: float = 1.0
    unnamed_as_usual: float = 0.6  # where the sensor sees no names, so that having none says nothing
    unnamed_shares: Sequence[float] = (0.1, 0.6)  # of addresses, between which the one gives way to the other
    min_lost: float = 20  # connections, so that the first few without their usual name change nothing
    stray: float = 0.55  # a popular name at an address of no big provider, in a /16 that the baseline never used
    own_service: float = 0.5  # factor for an address of Microsoft's, Apple's or Google's own services
    neighbour: float = (
        0.75  # at most, for a new address in a /24 or /48 that the baseline used: services move within one
    )
    own_port: float = 0.6  # factor for one on a port, not the web's, that this device used: the service has moved
    new_port: float = 0.4  # added for a common port that the baseline never used with the outside
    odd_port: float = 0.8  # added for an uncommon one (for a listed domain, `new_port` is), and for a risky service
    self_signed: float = 0.4  # added for such a certificate: a public site cannot do with one
    habit: int = 3  # destinations on a port in the baseline, as a mail server has, after which the port adds nothing
    few_devices: int = 5  # an infection may reach so many; with more, or over half of all, it counts for less
    widespread: float = 0.5  # the least factor for that, so that a new agent on every desk is still one low incident


RARITY_COLUMNS = ("rarity", "users", "baseline_users", "new_port", "unnamed_share", "stray_address")
_SEVERAL = 3  # devices


class Rarity:
    """Adds the RARITY_COLUMNS to rows that have channels and profiles. Stateful: it counts each destination's users."""

    def __init__(self, settings: RaritySettings, shed: Shed, *, lookups: bool) -> None:
        self.settings, self._lookups = settings, lookups
        self.handshakes = Totals(shed, maxima=["named", "familiar"])
        self.users, self.naming = Distinct(shed), Totals(shed, ["unnamed"], period=HOUR)

    def use(self, known: Known, destinations: Destinations) -> None:
        self._hunting, self._known = known.hunting, destinations
        self._relays, self._exposed = known.relays, known.exposed
        self._few = min(self.settings.few_devices, max(destinations.device_count / 2, 2))

    def add(self, rows: pl.DataFrame) -> pl.DataFrame:
        judged = rows["named" if self._lookups else "outbound"]
        columns = {name: np.full(len(rows), name == "rarity", np.float32) for name in RARITY_COLUMNS}
        if judged.any():
            has_names, places = not rows["without_names"][0], places_of(judged)
            for name, values in self._of_outbound(Selection(rows, judged), has_names).items():
                columns[name][places] = values
        return rows.with_columns_seq(**columns)

    def _of_outbound(self, rows: Selection, has_names: bool) -> dict[str, np.ndarray]:
        settings, named, proxied = self.settings, rows["named"].to_numpy(), rows["proxied"].to_numpy()
        users, none = self._known.users(rows), np.zeros(len(rows))
        seen = (none if self._lookups else self._known.addresses(rows)).astype(np.int8)
        unnamed_share = self._unnamed_share(rows, ~named & (seen >= NAMED)) if has_names else none + 1
        # An address counts for a row without a name, and for any row if the baseline reached it without one.
        by_address = np.where(named, (seen & UNNAMED > 0) & ~proxied, seen > 0)
        baseline_users = none if self._hunting else np.where(users > 0, users, _SEVERAL * by_address)
        rarity, new_port, stray = none + settings.known, none.copy(), none > 0
        if len(few := np.flatnonzero(by_few := (baseline_users > 0) & (baseline_users < _SEVERAL))):
            own = self._known.own(rows.filter(by_few))
            rarity[few] = np.where(own > 0, settings.known, settings.known_to_few)
        if len(new := np.flatnonzero(baseline_users == 0)):
            fresh = rows.filter(baseline_users == 0)
            rarity[new], new_port[new] = self._of_new(fresh, unnamed_share[new])
            if not self._hunting:
                fresh = fresh.with_columns(rarity=rarity[new])
                own_use = self._relays(fresh, destination_key="source_key") == 0
                so_far = self.users.add(fresh, fresh["destination_key"], fresh["profile_key"], own_use)
                users[new] = np.maximum(so_far["distinct"], 1)
            rarity[new] *= np.clip(self._few / np.maximum(users[new], 1), settings.widespread, 1)
        popular = (rows["rank_tier"] <= WELL_KNOWN).fill_null(False).to_numpy() & named
        rarity = np.where(popular, settings.known, np.maximum(rarity, settings.known))
        if has_names and not self._lookups and (is_unseen := ((seen == 0) | self._hunting) & ~proxied).any():
            unseen, rows = np.flatnonzero(is_unseen), rows.filter(is_unseen)
            stray[unseen] = self._stray(rows, popular[unseen])
            rarity[stray] = settings.stray
            rarity[unseen] = self._named_elsewhere(rows, rarity[unseen], new_port[unseen])
        rarity[proxied & ~named] = settings.proxy
        return dict(
            zip(RARITY_COLUMNS, (rarity, users, baseline_users, new_port > 0, unnamed_share, stray), strict=True)
        )

    def _unnamed_share(self, rows: Selection, lost: np.ndarray) -> np.ndarray:
        """Of the addresses on this port, by the baseline. It rises when familiar addresses have `lost` their names."""
        # A connection whose handshake was missed can have no name.
        share = np.maximum(self._known.unnamed_by_port(rows, self._known.unnamed), rows["midstream"].to_numpy())
        if self._lookups or self._hunting:
            return share
        recent = self.naming.add(
            rows.with_columns(rarity=np.ones(len(rows))), np.ones(len(rows), np.uint64), unnamed=lost
        )
        return np.maximum(share, recent["unnamed"] / (recent["count"] + self.settings.min_lost))

    def _stray(self, rows: Selection, popular: np.ndarray) -> np.ndarray:
        """A client can claim any name. A popular one counts for less at an address far from all that is known."""
        stray = popular & ((rows["proto"] == "tcp") & rows["port"].is_in(WEB_PORTS)).to_numpy()
        addresses = rows["dst_ip"].filter(stray)
        far = self._known.ranges(networks(addresses)) <= self._hunting
        if far.any():
            far[far] = describe_addresses(addresses.filter(far))["provider"].is_null().to_numpy()
        stray[stray] = far
        return stray

    def _named_elsewhere(self, rows: Selection, rarity: np.ndarray, new_port: np.ndarray) -> np.ndarray:
        """An address that had a name in another connection is no rarer for lacking it in this one."""
        settings, named = self.settings, rows["named"].to_numpy()
        familiar = named & (rarity <= settings.known)
        other = self.handshakes.add(
            rows.with_columns(rarity=rarity), rows["target_key"], named=named, familiar=familiar
        )
        limit = np.select([other["familiar"] > 0, other["named"] > 0], [settings.known, settings.unlisted], np.inf)
        return np.where(named, rarity, np.minimum(rarity, limit + new_port))

    def _of_new(self, rows: Selection, unnamed_share: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The rarity of destinations that the baseline lacks, and what their ports add to it."""
        settings, port, known = self.settings, pl.col("port"), self._known
        by_name = (
            pl.when("dynamic_dns").then(settings.dynamic_dns)
            .when(pl.col("rank_tier").is_not_null()).then(settings.listed)
            .when("tenant").then(settings.tenant)
            .otherwise(settings.unlisted)
        )  # fmt: skip
        own_port = known.own_ports(rows)
        if self._hunting:  # the habit may be the suspect's, unless it serves that port too, as a mail server does
            own_port *= self._exposed(rows, destination_key="source_key") > 0
        used = pl.Series(known.port_users(rows) > settings.few_devices * self._hunting)
        by_port = (
            pl.when((pl.col("proto") != "tcp") | port.is_in(WEB_PORTS) | pl.col("proxied")).then(0)
            .when(pl.Series(own_port >= settings.habit)).then(0)
            .when(port.is_in(_RISKY_PORTS)).then(settings.odd_port)
            .when(used).then(0)
            .when(port.is_in(_COMMON_PORTS)).then(settings.new_port * ~pl.col("named"))
            .otherwise(pl.when(pl.col("rank_tier").is_null()).then(settings.odd_port).otherwise(settings.new_port))
        )  # fmt: skip
        rarity, added = (column.to_numpy().astype(float) for column in rows.select(name=by_name, port=by_port))
        factor = np.ones(len(rows))
        if len(bare := np.flatnonzero(~rows["named"].to_numpy())):
            addresses = rows["dst_ip"].gather(bare)
            own = np.interp(unnamed_share[bare], settings.unnamed_shares, (settings.unnamed, settings.unnamed_as_usual))
            neighbour = (known.subnets(networks(addresses)) > 0) & (not self._hunting)
            rarity[bare] = np.where(neighbour, np.minimum(own, settings.neighbour), own)
            listed = describe_addresses(addresses)
            own_service = (listed["provider"].is_not_null() & ~listed["rentable"]).to_numpy()
            factor[bare] = np.where(own_service, settings.own_service, 1) * np.where(
                own_port[bare], settings.own_port, 1
            )
        return (rarity + added + settings.self_signed * rows["self_signed"].to_numpy()) * factor, added


def describe_destination(row: dict[str, Any], *, hunting: bool) -> str:
    """As "x.example, not in the baseline, used by no other device"."""
    name, facts = row["destination"], []
    if row["proxied"]:
        name = f"{name} through the proxy" if row["named"] else f"the proxy {name}"
    elif row["proto"] != "icmp" and row["port"] not in WEB_PORTS and not row.get("qtype"):
        name += f" on {'UDP ' * (row['proto'] == 'udp')}port {row['port']}"
    if not row["outbound"] and not row.get("qtype"):
        return name
    if row["stray_address"]:
        return f"{name}, a popular name, but at {row['dst_ip']}, far from any address known for it"
    if row["baseline_users"]:
        return f"{name}, in the baseline but with different traffic"
    facts += [] if hunting else ["not in the baseline"]
    facts += ["direct to IP"] * (not row["named"] and not row["proxied"] and row["unnamed_share"] < 0.5)
    facts += ["a dynamic DNS name"] if row["dynamic_dns"] else ["on shared hosting"] * row["tenant"]
    facts += ["a popular domain"] * ((row["rank_tier"] or np.inf) <= WELL_KNOWN)
    facts += ["a self-signed certificate"] * bool(row.get("self_signed"))
    facts += ["an unusual port"] * bool(row["new_port"])
    others = round(row["users"]) - 1
    facts.append(f"used by {counted(others, 'other device')}" if others > 0 else "used by no other device")
    return ", ".join([name, *facts])
