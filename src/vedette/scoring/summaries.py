"""Clusters in words, and which of them deserve a look first."""

from abc import ABC, abstractmethod
from collections import Counter
from typing import Any, NamedTuple

import numpy as np
import polars as pl

from vedette.connections import NORMAL, column_name
from vedette.features.traffic import Feature
from vedette.model.data import Model
from vedette.text import counted

MAX_EXAMPLES, MAX_DIFFERENCES, MAX_CATEGORIES = 5, 4, 3  # in one summary
_TOP_LISTS = ("top_sources", "top_targets", "top_ports", "top_domains", "top_devices")
_MIN_GAP = 0.01  # squared distance along a feature; less is no difference worth naming
_SIZE_WEIGHT = 5  # suspicion that a cluster of all the rows is worth, in the order of questions
_NEIGHBOURS = 20  # oddness is the distance at which one in so many of the other rows is met


class Survey(NamedTuple):
    """The part of the summaries that takes the time, and that no label changes. A split or an update does."""

    groups: list[dict[str, Any]]  # like the next four, in the order of the clusters' ids
    typical: list[dict[str, Any]]
    vectors: np.ndarray
    shares: np.ndarray
    oddness: np.ndarray
    parties: dict[int, dict[str, Any]]


class Summariser(ABC):
    def __init__(self, model: Model) -> None:
        self.model = model

    def survey(self) -> Survey:
        model = self.model
        if model.sample.is_empty():  # as in the first week of `--learn`
            return Survey([], [], np.empty((0, model.encoder.starts[-1])), np.empty(0), np.empty(0), {})
        sample = model.sample.with_columns(cluster=model.clusters.owners[model.sample["prototype"]]).sort("sample_key")
        examples = pl.struct(self._example()).head(MAX_EXAMPLES)
        groups = sample.group_by("cluster").agg(size=pl.sum("weight"), examples=examples).sort("cluster")
        typical = _typical(sample, model.encoder.columns)
        vectors, shares = model.encoder.transform(typical), (groups["size"] / groups["size"].sum()).to_numpy()
        oddness = _oddness(vectors, shares)
        return Survey(groups.to_dicts(), typical.to_dicts(), vectors, shares, oddness, self._parties())

    def summaries(self, survey: Survey) -> list[dict[str, Any]]:
        """One JSON-ready object per cluster. `share` is of the training rows."""
        if not survey.groups:
            return []
        model, encoder, normal = self.model, self.model.encoder, self.model.normal(self.model.sample)
        normal = self._reweighted(normal if len(normal) else model.sample)
        usual = _typical(normal.with_columns(cluster=0), encoder.columns)
        gaps = np.add.reduceat((survey.vectors - encoder.transform(usual)) ** 2, encoder.starts[:-1], axis=1)
        usual_row, summaries = usual.row(0, named=True), []
        clusters = zip(survey.groups, survey.typical, gaps, survey.shares, survey.oddness, strict=True)
        for group, row, gap, share, oddness in clusters:
            label, parties = model.clusters.label(group["cluster"]), survey.parties.get(group["cluster"], {})
            names = [encoder.columns[place] for place in np.argsort(-gap, kind="stable") if gap[place] > _MIN_GAP]
            names = self._worth_naming(names, row, usual_row)[:MAX_DIFFERENCES]
            summaries.append(
                {
                    "id": group["cluster"],
                    "kind": "connections" if model.on_traffic else "rows",
                    "size": round(group["size"]),
                    "share": float(share),
                    "verdict": label.name,
                    "labelled_by": None if label.origin == "baseline" else label.origin,
                    "suspicion": round(float(oddness + self._loudness(row)), 3),
                    "description": self._description(group["size"], row, names, parties),
                    "also_named": {"devices": [], "destinations": []},  # these descriptions name only the busiest
                    "differences": [self._difference(name, row, usual_row) for name in names],
                    **{name: parties.get(name, []) for name in _TOP_LISTS},
                    "examples": group["examples"],
                }
            )
        _mark_down_repeats(summaries)
        return ranked(summaries)

    def _difference(self, name: str, row: dict[str, Any], usual: dict[str, Any]) -> dict[str, str]:
        feature = self._feature(name)
        observed = feature.say(row[name], "one port").replace(" (one port)", "")
        return {"feature": column_name(name), "observed": observed, "usual": feature.shown(usual[name])}

    @abstractmethod
    def _example(self) -> list[pl.Expr]: ...

    @abstractmethod
    def _feature(self, name: str) -> Feature: ...

    def _description(self, count: float, row: dict[str, Any], unusual: list[str], parties: dict[str, Any]) -> str:
        kinds = [f"{column_name(key)} {value}" for key, value in row.items() if isinstance(value, str)]
        unlike = [self._difference(key, row, row)["observed"] for key in unusual if not isinstance(row[key], str)]
        mostly = f", mostly {', '.join(kinds[:MAX_CATEGORIES])}" if kinds else ""
        return counted(count, "row") + mostly + (f"; typically {', '.join(unlike)}" if unlike else "")

    def _reweighted(self, normal: pl.DataFrame) -> pl.DataFrame:
        return normal

    def _worth_naming(self, names: list[str], row: dict[str, Any], usual: dict[str, Any]) -> list[str]:
        return names

    def _loudness(self, row: dict[str, Any]) -> float:
        return 0

    def _parties(self) -> dict[int, dict[str, Any]]:
        return {}


def _mark_down_repeats(summaries: list[dict[str, Any]]) -> None:
    """Halve the suspicion of each further cluster about one target and port, so that one flood cannot fill the list."""
    seen = Counter[tuple[str, str]]()
    for summary in sorted(summaries, key=lambda summary: -summary["suspicion"]):
        if summary["top_targets"]:
            subject = (summary["top_targets"][0][0], summary["top_ports"][0][0])
            summary["suspicion"] = round(summary["suspicion"] / 2 ** seen[subject], 3)
            seen[subject] += 1


def ranked(summaries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """Attacks first, then the most suspicious."""
    return sorted(summaries, key=lambda summary: (summary["verdict"] == NORMAL, -summary["suspicion"]))


def questions(summaries: list[dict[str, Any]]) -> list[dict[str, Any]]:
    """The clusters that nobody has labelled, the most useful question first: the suspicious and the large."""
    waiting = [summary for summary in summaries if not summary["labelled_by"]]
    return sorted(waiting, key=lambda summary: -summary["suspicion"] - _SIZE_WEIGHT * summary["share"])


def covered(summaries: list[dict[str, Any]]) -> float:
    """The share of the training rows whose cluster has a label."""
    return sum(each["share"] for each in summaries if each["labelled_by"] and each["kind"] != "channels")


def _typical(sample: pl.DataFrame, columns: list[str]) -> pl.DataFrame:
    """One row per cluster: the weighted median of each number, and the commonest of each category."""
    weight = pl.col("weight")

    def middle(name: str) -> pl.Expr:
        reached = weight.sort_by(name).cum_sum() >= weight.sum() * (0.5 - 1e-9)  # rounding must not break a tie
        return pl.col(name).sort().get(reached.arg_max())

    numbers = [name for name in columns if sample.schema[name].is_numeric()]
    typical = sample.group_by("cluster").agg(map(middle, numbers)).sort("cluster")
    for name in (name for name in columns if name not in numbers):
        weights = sample.group_by("cluster", name).agg(weight.sum().round(6)).sort("cluster", name)
        commonest = weights.group_by("cluster", maintain_order=True).agg(pl.col(name).get(weight.arg_max()))
        typical = typical.with_columns(commonest[name])
    return typical.select("cluster", *columns)


def _oddness(vectors: np.ndarray, shares: np.ndarray) -> np.ndarray:
    """How far one must go from each cluster to meet some of the other rows, scaled to at most 1."""
    squares = (vectors**2).sum(axis=1)
    distances = np.sqrt(np.maximum(squares[:, None] + squares - 2 * vectors @ vectors.T, 0))
    np.fill_diagonal(distances, -1)
    order = np.argsort(distances, axis=1, kind="stable")
    met = (np.cumsum(shares[order], axis=1) - shares[:, None] >= (1 - shares[:, None]) / _NEIGHBOURS).argmax(axis=1)
    reach = np.take_along_axis(distances, order, axis=1)[np.arange(len(shares)), met].clip(0)
    return reach / max(reach.max(), 1e-9)
