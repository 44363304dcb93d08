"""Placing prototypes on the training rows, giving each a label, and grouping them into clusters."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
import polars as pl
from scipy.cluster.hierarchy import fcluster, linkage
from scipy.spatial.distance import pdist

from vedette.connections import NORMAL
from vedette.features.encoder import Encoder
from vedette.kernels.index import distinct_rows
from vedette.model.clusters import FLOOR_POWER, Clusters, Label, spreads_around, value_ranges
from vedette.networks.nearest import nearest
from vedette.training.estimators import Estimators
from vedette.training.label_queries import FIRST_ROUND, ask, sample_each, spread, vote
from vedette.training.options import CLUSTERING
from vedette.training.sampling import thin
from vedette.training.vectors import Vectors

MAX_CLUSTERS = 48  # before those with mixed labels are split
MAX_ROWS = 60_000  # that prototypes are fitted on
_PER_ATTACK, _FOR_ATTACKS = 16, 256  # prototypes, at most: attacks vary less than normal traffic
_SIZE_POWER, _TIME_POWER = 0.2, 0.5  # a prototype's stake grows faster with its time slots than with its rows
_HOST_DISTANCE = 0.5  # along each host's axis, in label queries
_MIN_SEPARATION = 0.12  # of the widest distance between prototypes; nearer groups are much the same
_PLACING = ("place", "content", "label", "weight", "stratum", "sample_key")


class QueryHints(NamedTuple):
    """What label queries may go by, besides the features."""

    slot: pl.Expr  # each row's time slot
    hosts: tuple[str, ...]  # the columns that say who took part


@dataclass
class Placement:
    rows: pl.DataFrame  # with their `prototype` and the `gap` to it, and only the labels that training saw
    prototypes: np.ndarray
    spreads: np.ndarray
    groups: np.ndarray  # prototypes of one group and label are one cluster
    labels: list[Label] = field(default_factory=list)
    som: Any = None  # the fitted map, whose neurons are the groups

    def clusters(self, encoder: Encoder) -> Clusters:
        keys = list(zip(self.groups.tolist(), self.labels, strict=True))
        ids = {key: number for number, key in enumerate(sorted(set(keys)), 1)}
        rows = self.rows.filter(pl.struct("content", "prototype").is_first_distinct())
        ranges = value_ranges(encoder.values(rows), rows["prototype"].to_numpy(), len(keys))
        trained = {number: label for (_, label), number in ids.items()}
        return Clusters(self.prototypes, self.spreads, np.array([ids[key] for key in keys]), *ranges, trained, {})


def fit(estimators: Estimators, rows: pl.DataFrame, vectors: Vectors, limit: int | None = None) -> Any:
    """A network fitted to rows whose `place` is in `vectors`. The papers' networks see every row."""
    if estimators.network not in CLUSTERING:
        rows = thin(rows.unique("content", keep="first", maintain_order=True), MAX_ROWS)
    return estimators.cluster(vectors[rows["place"]], limit)


def place(
    estimators: Estimators, rows: pl.DataFrame, vectors: Vectors, budget: int | None, hints: QueryHints
) -> Placement:
    """With a `budget`, no more labels than that are looked at."""
    # Placing sorts and divides its rows, so it gets only the columns that it reads.
    placed = _place(estimators, rows.select(*_PLACING, *hints.hosts, slot=hints.slot), vectors, budget, hints)
    if len(placed.rows) < len(rows):
        rows = rows.filter(pl.col("place").is_in(placed.rows["place"].implode()))
    placed.rows = rows.with_columns(*placed.rows["label", "sample_key", "prototype", "gap"])
    return placed


def _place(
    estimators: Estimators, rows: pl.DataFrame, vectors: Vectors, budget: int | None, hints: QueryHints
) -> Placement:
    mostly_labelled = budget is None and (rows["label"] != NORMAL).any() and rows["label"].count() >= len(rows) / 2
    if mostly_labelled and estimators.network not in CLUSTERING:
        return _by_label(estimators, rows.drop_nulls("label"), vectors)
    network = fit(estimators, rows, vectors)
    placed = assign(estimators, rows, vectors, network)
    if estimators.network not in CLUSTERING:
        placed.groups = _group(placed.prototypes, MAX_CLUSTERS)
    if budget is None:
        placed.labels = vote(placed.rows, len(placed.groups))
    elif estimators.network in CLUSTERING or budget == 0:
        placed.rows = _keep_labels(placed.rows, sample_each(placed.rows, budget))
        placed.labels = spread(vote(placed.rows.with_columns(weight=1.0), len(placed.groups)), placed.prototypes)
    else:
        _query(placed, vectors, budget, hints.hosts)
    placed.som = network if estimators.network == "som" else None
    return placed


def assign(estimators: Estimators, rows: pl.DataFrame, vectors: Vectors, network: Any, share: float = 1) -> Placement:
    """Give each row to its nearest neuron. Neurons that get any are the prototypes, and their numbers the groups.

    If the rows are only a `share` of training's, the spreads are as narrow as all the rows would make them.
    """
    centres = network.cluster_centers_.astype(np.float32)
    firsts, kinds = distinct_rows(rows["content"])
    winners, gaps = nearest(members := vectors[rows["place"][firsts]], centres)
    used, prototype = np.unique(winners, return_inverse=True)
    spreads = spreads_around(centres[used], members, prototype, estimators.lone_spread * share**FLOOR_POWER)
    rows = rows.with_columns(prototype=prototype.astype(np.int32)[kinds], gap=gaps[kinds])
    return Placement(rows, centres[used], spreads, used)


def _query(placed: Placement, vectors: Vectors, budget: int, hosts: tuple[str, ...]) -> None:
    """Ask about the typical rows of some prototypes. Much hangs on one with many rows, or with rows all day long."""
    rows = placed.rows.with_row_index("typical")
    stake = pl.sum("weight") ** _SIZE_POWER * pl.n_unique("slot") ** _TIME_POWER
    typical = rows.group_by("prototype").agg(pl.col("typical").get(pl.col("gap").arg_min()), stake=stake)
    places, stakes = (typical.sort("prototype")[name].to_numpy() for name in ("typical", "stake"))
    candidates = rows[places]
    first_round = _group(placed.prototypes, max(round(FIRST_ROUND * budget), 1))
    points = vectors[candidates["place"]]
    if hosts:  # an answer says more about the same hosts' traffic than about others' that merely looks alike
        took_part = candidates.select(hosts).to_dummies().to_numpy()
        points = np.hstack([points, _HOST_DISTANCE * took_part], dtype=np.float32)
    asked, placed.labels = ask(points, stakes, first_round, candidates["label"].to_list(), budget)
    placed.rows = _keep_labels(placed.rows, places[asked])


def _by_label(estimators: Estimators, rows: pl.DataFrame, vectors: Vectors) -> Placement:
    """With most rows labelled, each label gets prototypes of its own."""
    parts: list[Placement] = []
    labels: list[Label] = []
    each = max(min(_PER_ATTACK, _FOR_ATTACKS // rows["label"].n_unique()), 1)
    for (label,), own in sorted(rows.partition_by("label", as_dict=True).items()):
        part = assign(estimators, own, vectors, fit(estimators, own, vectors, None if label == NORMAL else each))
        part.rows = part.rows.with_columns(pl.col("prototype") + len(labels))
        parts.append(part)
        labels += [Label(label, "labels")] * len(part.groups)
    centres, spreads = np.vstack([part.prototypes for part in parts]), np.vstack([part.spreads for part in parts])
    rows = pl.concat(part.rows for part in parts).sort("place")
    return Placement(rows, centres, spreads, _group(centres, MAX_CLUSTERS // 2), labels)


def _keep_labels(rows: pl.DataFrame, places: np.ndarray) -> pl.DataFrame:
    """Hide all other rows' labels. The answered rows get the lowest key, so that the model's sample keeps them."""
    asked = pl.int_range(pl.len()).is_in(places.tolist())
    key = pl.when(asked).then(0).otherwise("sample_key")
    return rows.with_columns(label=pl.when(asked).then("label"), sample_key=key)


def _group(prototypes: np.ndarray, limit: int) -> np.ndarray:
    """At most `limit` groups of near prototypes; fewer if more would only tell apart what is much the same."""
    if len(prototypes) == 1:
        return np.zeros(1, int)
    tree = linkage(pdist(prototypes), "complete")
    heights = tree[:, 2]
    lowest = heights[-limit] if limit <= len(heights) else 0
    return fcluster(tree, max(lowest, _MIN_SEPARATION * heights[-1]), "distance")
