"""Devices grouped into roles by ICLN, from the services that each manages, serves and uses.

A role excuses its members for what enough of them did, above all for managing machines. So what a device manages weighs
most, and what varies from one desk to the next, such as how much it browses, weighs almost nothing.

Roles are made again at each update, and numbered by size, up to 64. Administrators who used different services in the
baseline may get different roles, and so excuse each other less.
"""

import re
from typing import NamedTuple

import numpy as np
import polars as pl

from vedette.text import counted

MAX_ROLES = 64
RESOLUTION = 1.7  # one trait of managing or serving makes another role; a few other services do not
WEIGHTS = {"manages": 4.0, "serves": 2.0, "is": 2.0, "uses": 0.15}
_PER_DOUBLING = 0.1  # of the machines that it manages, as a share of that weight
_SHELLS = ("ssh", "rdp", "winrm", "vnc", "telnet", "snmp")
_FILES = ("smb", "rpc")  # every Windows machine uses these with its servers, so only many more peers count
_MIN_CLIENTS = 4  # a desk is reached by the help desk, the patch server and a scanner
_MIN_SITES = 5  # to be browsing, and not only fetching updates
_MAX_NAMED = 4  # services or devices in a description


class Role(NamedTuple):
    id: int
    size: int
    description: str
    devices: list[str]

    @property
    def behaviour(self) -> str:
        """The description without its count, and so always in the plural: "serve dns; log in to the domain"."""
        return re.sub(r"(^|; )(manage|serve|log|browse|use)s\b", r"\1\2", self.description.partition(" that ")[2])


def traits(activity: pl.DataFrame) -> pl.DataFrame:
    """For each `device`, what it does: the `verb` (a key of WEIGHTS), its `service`, and that axis's `value`."""
    kind, service, peers = pl.col("kind"), pl.col("service"), pl.col("peers")
    parts = pl.col("activity").str.splitn(" ", 2).struct.rename_fields(["kind", "service"])
    rows = activity.with_columns(parts.struct.unnest())
    typical = peers.quantile(0.5, "lower").over("activity") * (pl.len().over("activity") > 2)
    manages = (kind == "internal") & (service.is_in(_SHELLS) | (service.is_in(_FILES) & (peers > 2 * typical + 3)))
    manages |= (kind == "outbound") & (service == "ssh")  # a developer who happened to use no inside host is still one
    browses = (kind == "outbound") & service.is_in(["http", "https"]) & (peers >= _MIN_SITES)
    logs_in = (kind == "internal") & (service == "kerberos")
    verb = (
        pl.when(manages).then(pl.lit("manages"))
        .when((kind == "serves") & (peers >= _MIN_CLIENTS)).then(pl.lit("serves"))
        .when(logs_in).then(pl.lit("is"))
        .when(kind != "serves").then(pl.lit("uses"))
    )  # fmt: skip
    # The weight is shared among the services, so admins stay together though each skips one on some days.
    share = (1 + _PER_DOUBLING * peers.log(2).floor()) / pl.len().over("device", "verb")
    weight = pl.col("verb").replace_strict(WEIGHTS, return_dtype=pl.Float64)
    return (
        rows.with_columns(verb=verb, service=pl.when(browses).then(pl.lit("the web")).otherwise(service))
        .drop_nulls("verb")
        .group_by("device", "verb", "service")
        .agg(pl.max("peers"))
        .with_columns(value=weight * pl.when(pl.col("verb") == "manages").then(share).otherwise(1))
    )


def trait_vectors(activity: pl.DataFrame) -> tuple[pl.Series, np.ndarray]:
    """The devices that have any trait, in order, and a row for each."""
    if (found := traits(activity)).is_empty():
        return found["device"], np.empty((0, 0), np.float32)
    found = found.with_columns(axis=pl.format("{} {}", "verb", "service"))
    managers = found.filter(verb="manages").unique("device").with_columns(axis=pl.col("verb"), value=WEIGHTS["manages"])
    table = pl.concat([found, managers]).pivot("axis", index="device", values="value", sort_columns=True).sort("device")
    return table["device"], table.drop("device").fill_null(0).to_numpy().astype(np.float32)


def assign_roles(activity: pl.DataFrame, seed: int = 0) -> pl.DataFrame:
    """Each `device` and its `role`, from 1, the largest first. Role 0 is left for devices that did nothing."""
    from vedette.networks.resolution import groups  # brings in scikit-learn, which `detect` does without

    devices, vectors = trait_vectors(activity)
    return pl.DataFrame({"device": devices, "role": groups(vectors, RESOLUTION, MAX_ROLES, seed) + 1})


def describe_roles(devices: pl.DataFrame, activity: pl.DataFrame) -> list[Role]:
    """From the baseline's frames of those names. A role is described by what most of its devices do."""
    members = devices.filter(pl.col("role") > 0).select("device", "role").unique().sort("role", "device")
    done = traits(activity).join(members.with_columns(size=pl.len().over("role")), "device")
    common = done.group_by("role", "verb", "service").agg(pl.max("peers"), share=pl.len() / pl.first("size"))
    common = common.filter(pl.col("share") >= 0.5).sort("peers", "service", descending=[True, False])
    return [
        Role(role, len(names), _in_words(len(names), common.filter(role=role)), names)
        for role, names in members.group_by("role", maintain_order=True).agg("device").iter_rows()
    ]


def _in_words(count: int, common: pl.DataFrame) -> str:
    """For example "2 devices that manage machines by rdp; log in to the domain; browse"."""
    services = {verb: common.filter(verb=verb)["service"].to_list() for verb in WEIGHTS}
    named, s = {verb: ", ".join(names[:_MAX_NAMED]) for verb, names in services.items()}, "s" * (count == 1)
    deeds = [f"manage{s} machines by {named['manages']}"] * bool(services["manages"])
    deeds += [f"serve{s} {named['serves']}"] * bool(services["serves"])
    deeds += [f"log{s} in to the domain"] * bool(services["is"])
    deeds += [f"browse{s}"] * ("the web" in services["uses"])
    deeds = deeds or [f"use{s} {named['uses'] or 'various services'}"]
    return f"{counted(count, 'device')} that {'; '.join(deeds)}"
