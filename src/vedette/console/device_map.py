"""The self-organising map of devices, on the traits that their roles were made from.

In a small network each device has a hexagon. In a larger one, devices of one role that have about the same winning
neuron share a mark, so a role of two stays in sight beside one of two thousand.
"""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl
from scipy.spatial.distance import cdist

from vedette.console.hexagons import Hexagons, Point
from vedette.detectors.roles import Role, trait_vectors

_MAX_SINGLE = 60  # devices that each get a mark
_MARKS = 56  # shared among the roles by the roots of their sizes; each role has at least one
_ASPECT_RATIO = 1.25


class Mark(NamedTuple):
    role: int
    place: Point
    devices: list[str]


class Region(NamedTuple):
    role: int
    path: str  # SVG
    label: Point


@dataclass(frozen=True)
class DeviceMap:
    grid: Hexagons
    marks: list[Mark]
    regions: list[Region]
    borders: str  # an SVG path


def map_devices(roles: list[Role], activity: pl.DataFrame) -> DeviceMap | None:
    """None if no device has a role."""
    if not roles:
        return None
    devices, vectors = trait_vectors(activity)
    members = [np.flatnonzero(devices.is_in(role.devices)) for role in roles]
    if not (roles := [role for role, own in zip(roles, members, strict=True) if len(own)]):
        return None
    members = [own for own in members if len(own)]
    sizes = np.array([len(own) for own in members])
    quotas = sizes if sizes.sum() <= _MAX_SINGLE else np.ceil(_MARKS * sizes**0.5 / (sizes**0.5).sum()).clip(max=sizes)
    # Each role weighs as much as it has marks, or the largest would take the whole map.
    shares = [
        np.resize(own[:: math.ceil(len(own) / (8 * quota))], int(8 * quota + 8))
        for own, quota in zip(members, quotas, strict=True)
    ]
    grid = Hexagons(vectors[np.concatenate(shares)], int(quotas.sum()) + len(roles) // 2, _ASPECT_RATIO)
    groups = [
        (role.id, own[group])
        for role, own, quota in zip(roles, members, quotas, strict=True)
        for group in _grouped(grid, vectors[own], int(quota))
    ]
    # A role's label takes a cell as its devices do.
    placed = [*groups, *zip((role.id for role in roles), members, strict=True)]
    cells = grid.own_cells(np.array([vectors[own].mean(axis=0) for _, own in placed]))
    places, regions = (
        grid.positions[cells].round(3).tolist(),
        grid.regions(cells, np.array([role for role, _ in placed])),
    )
    return DeviceMap(
        grid,
        [Mark(role, place, devices[own].to_list()) for (role, own), place in zip(groups, places, strict=False)],
        [
            Region(role.id, grid.path(regions == role.id), place)
            for role, place in zip(roles, places[len(groups) :], strict=True)
        ],
        grid.borders(regions),
    )


def _grouped(grid: Hexagons, vectors: np.ndarray, quota: int) -> list[np.ndarray]:
    """The rows' places, in at most `quota` groups: around the neurons that win most of them."""
    if len(vectors) <= quota:
        return list(np.arange(len(vectors))[:, None])
    wins = np.bincount(grid.som.predict(vectors))
    busiest = np.argsort(-wins, kind="stable")[: min(quota, np.count_nonzero(wins))]
    nearest = cdist(vectors, grid.som.cluster_centers_[busiest]).argmin(axis=1)
    return [np.flatnonzero(nearest == group) for group in np.unique(nearest)]
