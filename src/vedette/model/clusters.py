"""Prototypes, the clusters they form, and what each cluster is taken to be.

Distance is measured to prototypes, of which there may be hundreds. People are asked about clusters, of which there are
a few dozen. With the papers' networks each prototype is a cluster of its own.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Literal, NamedTuple

import numpy as np

from vedette.connections import NORMAL
from vedette.networks.nearest import Search

ARRAYS = ("prototypes", "spreads", "owners", "lows", "highs")  # the fields with one entry per prototype
MIN_SPREAD = 0.02  # of a column's range in training: one that never varied still gets some room
FLOOR_POWER = 0.25  # see `spreads_around`
FAR = 1e6  # the distance to a kind of prototype that the model has none of


class Label(NamedTuple):
    name: str  # NORMAL or an attack's name
    origin: Literal["baseline", "labels", "person"]  # assumed, taken from labelled rows, or given with `label`


UNLABELLED = Label(NORMAL, "baseline")


class Nearest(NamedTuple):
    """For each row, its nearest prototype of some kind (-1 if there is none) and the distance to it."""

    prototype: np.ndarray
    distance: np.ndarray

    @classmethod
    def none(cls, rows: int) -> "Nearest":
        return cls(np.full(rows, -1), np.full(rows, FAR, np.float32))


@dataclass(frozen=True)
class Clusters:
    prototypes: np.ndarray  # float32, shape (m, vector length)
    spreads: np.ndarray  # of the same shape: how much each prototype's rows vary
    owners: np.ndarray  # shape (m,): the id of each prototype's cluster
    lows: np.ndarray  # shape (m, numbers): the range of each prototype's training rows, in real units
    highs: np.ndarray
    trained: dict[int, Label]  # by cluster id
    given: dict[int, str]  # a person's labels, which override those

    def label(self, cluster: int) -> Label:
        return Label(self.given[cluster], "person") if cluster in self.given else self.trained[cluster]

    @cached_property
    def names(self) -> np.ndarray:
        """Each prototype's label."""
        return np.array([self.label(owner).name for owner in self.owners.tolist()])

    @cached_property
    def normal(self) -> np.ndarray:
        return self.names == NORMAL

    @cached_property
    def attacks(self) -> list[str]:
        return sorted(set(self.names.tolist()) - {NORMAL})

    @cached_property
    def attack_codes(self) -> np.ndarray:
        """Each prototype's place in `attacks`; 0 for a normal one."""
        return np.where(self.normal, 0, np.searchsorted(self.attacks, self.names))

    @cached_property
    def by_person(self) -> np.ndarray:
        return np.isin(self.owners, list(self.given))

    def nearest(self, vectors: np.ndarray, among: np.ndarray) -> Nearest:
        """`among` is a mask over the prototypes."""
        return self.search(among)(vectors)

    def search(self, among: np.ndarray) -> Callable[[np.ndarray], Nearest]:
        """`nearest`, for many calls."""
        places, search = np.flatnonzero(among), Search(self.prototypes[among])

        def nearest(vectors: np.ndarray) -> Nearest:
            if not len(places):
                return Nearest.none(len(vectors))
            index, distance = search(vectors)
            return Nearest(places[index], distance)

        return nearest


def value_ranges(values: np.ndarray, prototypes: np.ndarray, count: int) -> tuple[np.ndarray, np.ndarray]:
    """`lows` and `highs` for `count` prototypes, from values of shape (numbers, rows) and each row's prototype."""
    lows, highs = np.full((len(values), count), np.inf, np.float32), np.full((len(values), count), -np.inf, np.float32)
    for column, low, high in zip(values, lows, highs, strict=True):
        np.minimum.at(low, prototypes, column)
        np.maximum.at(high, prototypes, column)
    return lows.T, highs.T


def spreads_around(prototypes: np.ndarray, vectors: np.ndarray, nearest: np.ndarray, lone: float) -> np.ndarray:
    """How much each prototype's rows vary along each axis: float32, of the prototypes' shape.

    Few rows say little about how much a column may vary. So a prototype of one row gets at least the spread `lone`, and
    that floor falls as the fourth root of the rows, down to MIN_SPREAD.
    """
    spreads = np.full(prototypes.shape, MIN_SPREAD, np.float32)
    order = np.argsort(nearest, kind="stable")
    for prototype, places in enumerate(np.split(order, np.cumsum(np.bincount(nearest))[:-1])):
        if len(places):
            floor = max(lone * len(places) ** -FLOOR_POWER, MIN_SPREAD)
            spreads[prototype] = np.sqrt(((vectors[places] - prototypes[prototype]) ** 2).mean(axis=0) + floor**2)
    return spreads
