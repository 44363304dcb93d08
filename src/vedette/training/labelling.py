"""A person's labels, applied to a trained model without its input."""

from dataclasses import replace

import numpy as np
import polars as pl
from numpy.typing import ArrayLike

from vedette.connections import NORMAL
from vedette.errors import VedetteError
from vedette.incidents.incident import UNUSUAL
from vedette.model.channel_clusters import ChannelClusters
from vedette.model.clusters import spreads_around, value_ranges
from vedette.model.data import Model, TrafficModel
from vedette.networks.nearest import nearest
from vedette.training.calibration import recalibrate
from vedette.training.sampling import limit_channels

SPLIT, UNDO = "split", "undo"
MAX_NAME_LENGTH = 80
_SAME = {"benign": NORMAL, "unknown": UNDO}
# Taken for an attack's name, "ok" would have the cluster reported for ever.
_UNCLEAR = (UNUSUAL, "y", "yes", "no", "true", "false", "ok", "good")


def relabel(model: Model, labels: dict[int, str]) -> None:
    """Check every label, then apply them all and set the thresholds again."""
    names = {cluster: _checked(model, cluster, label) for cluster, label in labels.items()}
    for cluster, name in names.items():
        if isinstance(model, TrafficModel) and cluster in model.channel_clusters.ids:
            model.channel_clusters = _relabelled_channels(model.channel_clusters, cluster, name)
        elif name == SPLIT:
            _split(model, cluster)
        else:
            given = {other: label for other, label in model.clusters.given.items() if other != cluster}
            model.clusters = replace(model.clusters, given=given if name == UNDO else given | {cluster: name})
    recalibrate(model)


def undo_split(model: Model, whole: Model, half: int) -> None:
    """Go back to the clusters of `whole`, from which `half` was split off. Other labels stay."""
    given = {cluster: name for cluster, name in model.clusters.given.items() if cluster != half}
    vars(model).update({name: getattr(whole, name) for name in whole.FRAMES})
    model.clusters = replace(whole.clusters, given=given)
    recalibrate(model)


def attack_name(name: str) -> str:
    """For a name that is meant as an attack's, and so must not be read as anything else."""
    if name.strip().lower() in (NORMAL, SPLIT, UNDO, *_SAME):
        raise VedetteError(f"{name.strip()!r} cannot name an attack, since it has another meaning; choose another name")
    return name.strip() or "attack"


def _checked(model: Model, cluster: int, label: str) -> str:
    if cluster not in model.cluster_ids:
        raise VedetteError(f"the model has no cluster {cluster}; `vedette clusters` lists them")
    name = label.strip().lower()
    if not 0 < len(name) <= MAX_NAME_LENGTH or not name.isprintable() or name in _UNCLEAR:
        allowed = f"{NORMAL}, or an attack's name of up to {MAX_NAME_LENGTH} characters"
        raise VedetteError(f"{label[:100]!r} cannot be a label: use {allowed}")
    return _SAME.get(name, name)


def _relabelled_channels(clusters: ChannelClusters, cluster: int, name: str) -> ChannelClusters:
    """A split gives the strongest channel's destination a new id; if there is only one, that channel's device."""
    if name != SPLIT:
        given = {other: label for other, label in clusters.given.items() if other != cluster}
        return replace(clusters, given=given if name == UNDO else given | {cluster: name})
    members = clusters.channels.filter(cluster=cluster).sort(-pl.col("score"), "device", "destination")
    if not (column := next((key for key in ("destination", "device") if members[key].n_unique() > 1), None)):
        raise VedetteError(f"cluster {cluster} cannot be split: it is of one device and one destination")
    new, moved = max(clusters.ids) + 1, (pl.col("cluster") == cluster) & (pl.col(column) == members[column][0])
    channels = clusters.channels.with_columns(cluster=pl.when(moved).then(new).otherwise("cluster"))
    return ChannelClusters(
        channels, clusters.given | ({new: clusters.given[cluster]} if cluster in clusters.given else {})
    )


def _split(model: Model, cluster: int) -> None:
    """Give half of a cluster a new id. Both halves keep its label."""
    members = np.flatnonzero(model.clusters.owners == cluster)
    if len(members) == 1:
        members = np.array([members[0], _split_prototype(model, int(members[0]), cluster)])
    clusters = model.clusters
    new, owners = max(clusters.trained) + 1, clusters.owners.copy()
    owners[members[_halves(clusters.prototypes[members], cluster)]] = new
    given = clusters.given | ({new: clusters.given[cluster]} if cluster in clusters.given else {})
    model.clusters = replace(
        clusters, owners=owners, trained=clusters.trained | {new: clusters.trained[cluster]}, given=given
    )


def _halves(points: np.ndarray, cluster: int) -> np.ndarray:
    """Which points go with the one farthest from the middle, rather than with the one farthest from that."""
    if not (points != points[:1]).any():
        raise VedetteError(f"cluster {cluster} cannot be split: its rows are all alike")
    outermost = points[((points - points.mean(axis=0)) ** 2).sum(axis=1).argmax()]
    opposite = points[((points - outermost) ** 2).sum(axis=1).argmax()]
    return nearest(points, np.array([opposite, outermost]))[0] == 1


def _split_prototype(model: Model, old: int, cluster: int) -> int:
    """Refit one prototype as two on its sample, and return the new one's index."""
    clusters, new = model.clusters, len(model.clusters.owners)
    vectors, before = model.encoder.transform(model.sample), model.sample["prototype"].to_numpy()
    own, weights = vectors[before == old], model.sample["weight"].to_numpy()[before == old]
    half = _halves(own, cluster)
    centres = np.array([np.average(own[side], axis=0, weights=weights[side]) for side in (~half, half)])
    floor = clusters.spreads[old].min()  # as the threshold was calibrated with
    spreads = np.maximum(spreads_around(centres, own, half.astype(int), 0), floor)

    def with_pair(array: np.ndarray, pair: ArrayLike) -> np.ndarray:
        array = np.vstack([array, array[old]], dtype=np.float32)
        array[[old, new]] = pair
        return array

    prototypes, sides = with_pair(clusters.prototypes, centres), before.copy()
    sides[before == old] = np.where(half, new, old)
    after = _refiled(vectors, prototypes, sides, [old, new])
    lows, highs = value_ranges(model.encoder.values(model.sample), after, new + 1)
    model.clusters = replace(
        clusters,
        owners=np.append(clusters.owners, cluster),
        prototypes=prototypes,
        spreads=with_pair(clusters.spreads, spreads),
        lows=np.minimum(with_pair(clusters.lows, np.inf), lows),
        highs=np.maximum(with_pair(clusters.highs, -np.inf), highs),
    )
    for source, target in sorted(
        set(zip(before[before != after].tolist(), after[before != after].tolist(), strict=True))
    ):
        _move(model, (before == source) & (after == target), source, target)
    return new


def _refiled(vectors: np.ndarray, prototypes: np.ndarray, filed: np.ndarray, pair: list[int]) -> np.ndarray:
    """Each row's prototype, now that the `pair` has moved. No prototype loses its last rows.

    A SOM's neuron does not lie amid its rows, so the pair can take many from its neighbours, and lose some to them.
    """
    closest = nearest(vectors, prototypes)[0]
    after = np.where(np.isin(filed, pair) | np.isin(closest, pair), closest, filed)
    while (emptied := ~np.isin(filed, after)).any():
        after[emptied] = filed[emptied]
    return after


def _move(model: Model, moving: np.ndarray, old: int, new: int) -> None:
    """Give these rows of the sample to another prototype, and with them their share of the channels."""
    rows = model.sample.with_columns(half=moving).filter(prototype=old)
    model.sample = model.sample.with_columns(model.sample["prototype"].clone().scatter(np.flatnonzero(moving), new))
    if isinstance(model, TrafficModel):
        model.channels = limit_channels(_shared_out(model.channels, rows, old, new))
        moved = _shares(model.holdout, rows, old) >= 0.5
        model.holdout = model.holdout.with_columns(prototype=pl.when(moved).then(new).otherwise("prototype"))


def _shared_out(channels: pl.DataFrame, rows: pl.DataFrame, old: int, new: int) -> pl.DataFrame:
    """A channel with rows in both halves belongs to both, with its connections divided as those rows are."""
    channels, share = channels.with_columns(share=_shares(channels, rows, old)), pl.col("share")
    stayed = channels.filter(share < 1).with_columns(pl.col("weight") * (1 - share))
    moved = channels.filter(share > 0).with_columns(pl.col("weight") * share, prototype=pl.lit(new, pl.Int32))
    return pl.concat([stayed, moved]).drop("share")


def _shares(channels: pl.DataFrame, rows: pl.DataFrame, old: int) -> pl.Series:
    """How much of each channel leaves prototype `old`, whose sample is `rows`, with the `half` of those that leaves.

    Channels hold no features. One that is not in the sample goes whole, with most of the rows that are most like it.
    """
    share = (pl.col("weight") * pl.col("half")).sum() / pl.sum("weight")
    places = np.flatnonzero(channels["prototype"] == old)
    own, shares = channels["src_id", "dst_id", "port_id"][places], list[pl.Series]()
    for keys in (["src_id", "dst_id", "port_id"], ["dst_id", "port_id"], ["src_id", "port_id"], ["port_id"]):
        known = rows.group_by(keys).agg(share=share.round() if shares else share)
        shares.append(own.join(known, keys, "left", maintain_order="left")["share"])
    return pl.zeros(len(channels), eager=True).scatter(places, pl.select(pl.coalesce(*shares, 0)).to_series())
