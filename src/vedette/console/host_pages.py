"""The page of one device, and of one destination."""

from collections.abc import Callable
from typing import Any, NamedTuple

import polars as pl
from starlette.exceptions import HTTPException
from starlette.responses import Response

from vedette import text
from vedette.console import charts, role_words
from vedette.console.charts import HOUR
from vedette.console.links import are_local
from vedette.console.request import PageRequest
from vedette.console.traffic import Coverage
from vedette.errors import UsageError
from vedette.incidents.enrichment import facts_of
from vedette.incidents.wording import note_of
from vedette.model.data import Model
from vedette.names.addresses import describe_addresses
from vedette.names.domains import describe_domains
from vedette.names.owners import Owners
from vedette.store import near_misses, role_names
from vedette.store.filters import parse_host
from vedette.store.history import parse_domain
from vedette.store.history_profiles import DeviceProfile, Profiles, Side, are_addresses, is_address
from vedette.store.history_summary import RARE

SHOWN, MAX_SHOWN = 10, 500  # rows of a table; and once `all` names it
_PEERS, _NAMES, _NEAR_MISSES = 24, 4, 5  # that are listed


class Table(NamedTuple):
    name: str
    rows: list[dict[str, Any]]
    total: int
    expanded: bool


def device(request: PageRequest) -> Response:
    state, model, given = request.state, request.state.view().model, _name(request)
    name, coverage = _address(given) or given, state.traffic.coverage()

    def read(profiles: Profiles) -> tuple[DeviceProfile, pl.DataFrame, pl.DataFrame]:
        found = profiles.device(name if profiles.knows_device(name) else name.lower())
        return found, profiles.rare(found.outgoing.destinations), profiles.server_names

    profile, rare, served = state.traffic.read(read)
    roles = state.inventory.roles(model)
    own = profile.addresses.filter(~pl.col("shared"))["key"].to_list()
    role, out, into = roles.of(profile.name, own), profile.outgoing, profile.incoming
    learned = roles.baseline.devices.filter(device=profile.name)["address"].to_list()
    entry = role and role_names.matched(role_names.stored(state.store), roles.all).get(role.id)
    parties = list(dict.fromkeys([profile.name, *own[:_PEERS]]))
    reached_as = served.filter(pl.col("address").is_in(parties))["name"].unique(maintain_order=True)
    return request.page(
        "device.html",
        profile=profile,
        is_address=is_address(profile.name),
        # A search by name finds only what a device started, and one by address only what it did from there.
        search_as=own[0] if len(own) == len(profile.addresses) == 1 else profile.name,
        coverage=coverage,
        role=role,
        role_title=role and (entry.name if entry else role_words.captions(roles.all)[role.id]),
        deeds=role and role_words.deeds(role),
        server_names=reached_as[:_NAMES].to_list(),
        peers=[other for other in role.devices if other not in (profile.name, *own)][:_PEERS] if role else [],
        addresses=profile.addresses.head(_PEERS).to_dicts() or [{"key": one, "shared": False} for one in learned],
        holders=_table(request, "holders", profile.holders),
        rare=_table(request, "rare", _outside(rare, model), state.owners),
        max_users=RARE,
        destinations=_table(request, "destinations", out.destinations, state.owners),
        clients=_table(request, "clients", into.devices, state.owners),
        services=_table(request, "services", into.services),
        counts=_chart(coverage, outgoing=[(out, "connections")], incoming=[(into, "connections")]),
        sizes=_chart(
            coverage, _size, sent=[(out, "sent"), (into, "received")], received=[(out, "received"), (into, "sent")]
        ),
        parties=parties,
        near=near_misses.strongest(state.store, coverage.start or 0, parties)[:_NEAR_MISSES],
        **_incidents(request, device=parties),
    )


def destination(request: PageRequest) -> Response:
    state, given = request.state, _name(request)
    name, coverage = _address(given) or given.lower().rstrip("."), state.traffic.coverage()
    profile = state.traffic.read(lambda profiles: profiles.destination(name))
    if not (name.isascii() or profile.incoming or profile.lookups):  # traffic has such a name in Punycode
        profile = state.traffic.read(lambda profiles: profiles.destination(parse_domain(name)))
    into, out, lookups = profile.incoming, profile.outgoing, profile.lookups
    key, addresses = pl.Series([profile.name]), into.addresses["key"].drop_nulls()
    owners = _notes(key if profile.is_address else addresses.head(_PEERS), state.owners)
    return request.page(
        "destination.html",
        profile=profile,
        asked=name,
        servers=state.traffic.read(lambda profiles: profiles.server_names.filter(name=name))["address"][
            :_PEERS
        ].to_list(),
        coverage=coverage,
        listed=(describe_addresses if profile.is_address else describe_domains)(key).row(0, named=True),
        owners=list(dict.fromkeys(filter(None, owners)))[:_NAMES],
        users=_table(request, "users", into.devices),
        askers=_table(request, "askers", lookups.devices),
        targets=_table(request, "targets", out.destinations),
        names=_table(request, "names", into.names),
        addresses=_table(request, "addresses", into.addresses, state.owners),
        services=_table(request, "services", into.services),
        counts=_chart(coverage, outbound=[(into, "connections")], inbound=[(out, "connections")])
        or _chart(coverage, lookups=[(lookups, "connections")]),
        sizes=_chart(
            coverage, _size, sent=[(into, "sent"), (out, "received")], received=[(into, "received"), (out, "sent")]
        ),
        **_incidents(request, destination=profile.name),
    )


def _name(request: PageRequest) -> str:
    if not (name := request.typed("name").get("name")):
        raise HTTPException(404, "This page needs the name or the address that it is about.")
    return name


def _address(name: str) -> str | None:
    """In its usual spelling."""
    try:
        host = parse_host(name)
    except UsageError:
        return None
    return None if isinstance(host, str) or host.num_addresses > 1 else str(host[0])


def _incidents(request: PageRequest, **filters: Any) -> dict[str, Any]:
    """The new ones first."""
    store = request.state.store
    records = store.incidents(limit=SHOWN, status="new", **filters)
    if room := SHOWN - len(records):
        records += store.incidents(limit=room, status=["true", "false", "allowed"], **filters)
    return {"records": request.state.enriched(records), "incidents": store.count(**filters)}


def _outside(destinations: pl.DataFrame, model: Model) -> pl.DataFrame:
    """Those outside the network. What no popularity list has comes first, then what the fewest devices use."""
    keys = destinations["key"]
    destinations = destinations.with_columns(describe_domains(keys)["popular"]).filter(~are_local(keys, model))
    return destinations.sort("popular", "users", -pl.col("connections"), "key")


def _table(request: PageRequest, name: str, rows: pl.DataFrame, owners: Owners | None = None) -> Table:
    expanded = request.http.query_params.get("all") == name
    shown = rows.head(MAX_SHOWN if expanded else SHOWN)
    if not len(keys := shown["key"].fill_null("")):
        return Table(name, [], 0, expanded)
    notes = pl.lit("") if name == "services" else pl.Series(_notes(keys, owners))
    return Table(name, shown.with_columns(is_address=are_addresses(keys), note=notes).to_dicts(), len(rows), expanded)


def _notes(keys: pl.Series, owners: Owners | None) -> list[str]:
    """What is known of each address or domain, in a few words."""
    by_address = are_addresses(keys)
    known = facts_of(keys.filter(by_address), keys.filter(~by_address), owners)
    return [note_of(known.get(key, {})) for key in keys]


def _size(count: float) -> str:
    return text.size(count).replace(".0 ", " ") if count else "0"


def _chart(
    coverage: Coverage, show: Callable[[float], str] = "{:,.0f}".format, **series: list[tuple[Side, str]]
) -> charts.Chart | None:
    """Over the whole history, so that a late start or an early end shows. A series adds up some sides' columns."""
    if coverage.start is None or coverage.end is None:
        return None
    step = max(charts.step_for(coverage.end - coverage.start), HOUR)
    start = pl.col("hour") * HOUR
    bars = {edge // step * step: dict.fromkeys(series, 0.0) for edge in (coverage.start, coverage.end - 1)}
    for name, parts in series.items():
        for side, column in parts:
            hours = side.hours.filter(start.is_between(coverage.start, coverage.end, closed="left"))
            for bar, value in hours.group_by(start // step * step).agg(pl.sum(column)).iter_rows():
                bars.setdefault(bar, dict.fromkeys(series, 0.0))[name] += value
    if not any(value for bar in bars.values() for value in bar.values()):
        return None
    return charts.chart(dict(sorted(bars.items())), step, show=show)
