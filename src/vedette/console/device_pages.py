"""The map and list of devices, and the naming of their roles."""

import hashlib

import polars as pl
from starlette.responses import Response

from vedette.console import role_words
from vedette.console.paging import Paging
from vedette.console.request import PageRequest
from vedette.console.state import ConsoleState
from vedette.console.undo import StaleError
from vedette.detectors.roles import Role
from vedette.errors import UsageError
from vedette.kernels.addresses import parse_addresses
from vedette.store import role_names
from vedette.store.filters import parse_host
from vedette.store.history import in_network

PAGE = 100
NO_ROLE = "none"
_FILTERS = ("q", "role", "mark", "sort")
# Each order's columns, and whether the largest comes first. A "-" before its name turns it round.
_ORDERS = {
    "incidents": ([-pl.col("severity"), pl.col("incidents"), pl.col("connections")], True),
    "device": ([pl.col("device")], False),
    "address": ([pl.col("high"), pl.col("low")], False),
    "role": ([pl.col("role").replace(0, None)], False),
    **{name: ([pl.col(name)], True) for name in ("connections", "sent", "received", "last")},
}


def listing(request: PageRequest) -> Response:
    state, model = request.state, request.state.view().model
    roles, typed = state.inventory.roles(model), request.typed(*_FILTERS)
    coverage = state.traffic.coverage()
    devices = state.traffic.read(lambda profiles: state.inventory.table(model, profiles))
    marks = roles.map.marks if roles.map else []
    chosen = next((mark for number, mark in enumerate(marks, 1) if str(number) == typed.get("mark")), None)
    rows = _filtered(devices, typed)
    if "mark" in typed:
        rows = rows.filter(pl.col("learned").is_in(chosen.devices if chosen else []))
    paging = Paging.of(len(rows), request.http.query_params, PAGE)
    names = role_names.stored(state.store)
    named = role_names.matched(names, roles.all)
    waiting = dict(devices.filter(pl.col("incidents") > 0).select("learned", "incidents").iter_rows())
    return request.page(
        "devices.html",
        coverage=coverage,
        roles=roles.all,
        atlas=roles.map,
        named={role: entry.name for role, entry in named.items()},
        unmatched=[entry.name for entry in names if entry not in named.values()],
        captions=role_words.captions(roles.all),
        map_lines=role_words.map_lines,
        deeds={role.id: role_words.deeds(role) for role in roles.all},
        editions={role.id: _edition(role) for role in roles.all},
        waiting=[sum(waiting.get(device, 0) for device in mark.devices) for mark in marks],
        served=dict(devices.drop_nulls("server_name").select("device", "server_name").iter_rows()),
        everyone=len(devices),
        roleless=len(_filtered(devices, {"role": NO_ROLE})),
        rows=_sorted(rows, typed.get("sort", "")).slice(paging.offset, PAGE).to_dicts(),
        largest_first={name: largest for name, (_, largest) in _ORDERS.items()},
        typed=typed,
        paging=paging,
        max_length=role_names.MAX_LENGTH,
    )


def name_role(request: PageRequest) -> Response:
    state, form = request.state, request.form
    roles = state.inventory.roles(state.view().model).all
    with state.store.writing():
        before = role_names.stored(state.store)
        if "forget" in form:
            after = [entry for entry in before if entry.name != form["forget"]]
            message = f"The name {form['forget']} is forgotten"
        else:
            if not (role := next((role for role in roles if _edition(role) == form.get("role")), None)):
                raise StaleError("the model has changed, and its roles with it; here they are again")
            if (name := _name_of(role, before, roles)) != form.get("shown", ""):
                raise StaleError(f"role {role.id} has meanwhile {f'been named {name}' if name else 'lost its name'}")
            after = role_names.renamed(before, roles, role, form.get("name", ""))
            name = _name_of(role, after, roles)
            message = f"Role {role.id} is named {name}" if name else f"Role {role.id} has no name"
        role_names.save(state.store, after)
    return request.done((message, lambda: _restore(state, before, after)), **request.typed(*_FILTERS, "page"))


def _name_of(role: Role, names: list[role_names.RoleName], roles: list[Role]) -> str:
    entry = role_names.matched(names, roles).get(role.id)
    return entry.name if entry else ""


def _restore(state: ConsoleState, before: list[role_names.RoleName], after: list[role_names.RoleName]) -> None:
    with state.store.writing():
        if role_names.stored(state.store) != after:
            raise StaleError("the names of roles have been changed again since; type the old name instead")
        role_names.save(state.store, before)


def _edition(role: Role) -> str:
    """Says which role a form is about, whatever its number has since become."""
    return hashlib.sha256(repr(role.devices).encode()).hexdigest()[:16]


def _filtered(devices: pl.DataFrame, typed: dict[str, str]) -> pl.DataFrame:
    if role := typed.get("role"):
        devices = devices.filter(pl.col("role").fill_null(0).cast(pl.String) == ("0" if role == NO_ROLE else role))
    if not (text := typed.get("q", "").lower()):
        return devices
    try:
        host = parse_host(text)
    except UsageError:  # the start of an address
        host = text
    if isinstance(host, str):
        at_address = pl.col("addresses").list.eval(pl.element().str.starts_with(text)).list.any()
        in_name = pl.col("device", "server_name").str.to_lowercase().str.contains(text, literal=True)
        return devices.filter(pl.any_horizontal(in_name, at_address))
    return devices.filter(pl.col("addresses").list.eval(in_network(pl.element(), host)).list.any())


def _sorted(devices: pl.DataFrame, order: str) -> pl.DataFrame:
    columns, largest_first = _ORDERS.get(order.removeprefix("-"), _ORDERS["incidents"])
    high, low = parse_addresses(devices["addresses"].list.first()).T
    descending = [largest_first != order.startswith("-")] * len(columns)
    devices = devices.with_columns(high=pl.Series(high), low=pl.Series(low))
    return devices.sort(*columns, "device", descending=[*descending, False], nulls_last=True)
