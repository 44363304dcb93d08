"""The figures of a comparison: of each run, and over runs.

Each of the JSON's `results` has the means of `accuracy`, `precision`, `recall`, `f1` and `false_alarm_rate` at the
method's own threshold, `roc_auc`, `average_precision`, `recall_at_RATE`, `unseen_recall`, `train_seconds` and
`score_seconds`; also `name`, `error`, `warnings`, `learns_from`, `std`, `flagged_per_label` and `runs`. A mean is
over the runs that define it. Seconds include features, encoding and calibration, but not reading.
"""

from collections import Counter
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from vedette.comparison.methods import Outcome
from vedette.scoring import metrics, ranking

# Where curves are sampled, so that those of several runs can be averaged.
FALSE_ALARM_GRID = np.geomspace(1e-4, 1, 241)
RECALL_GRID = np.linspace(0, 1, 201)

_RATES = ("accuracy", "precision", "recall", "false_alarm_rate", "f1", "roc_auc", "average_precision", "unseen_recall")


class Measure(NamedTuple):
    key: str
    title: str
    form: str = "{:.2%}"
    higher_is_better: bool = True

    @property
    def at_own_threshold(self) -> bool:
        return self.key in ("accuracy", "f1", "recall", "false_alarm_rate", "unseen_recall")


def measures(rates: list[float]) -> list[Measure]:
    """The columns of the table."""
    return [
        Measure("accuracy", "Accuracy"),
        Measure("f1", "F1", "{:.4f}"),
        Measure("recall", "Recall"),
        Measure("false_alarm_rate", "False alarms", higher_is_better=False),
        Measure("roc_auc", "ROC area", "{:.4f}"),
        Measure("average_precision", "PR area", "{:.4f}"),
        *(Measure(_key(rate), f"Recall at {100 * rate:g}%") for rate in rates),
        Measure("unseen_recall", "Unseen attacks"),
        Measure("train_seconds", "Training (s)", "{:.2f}", higher_is_better=False),
        Measure("score_seconds", "Scoring (s)", "{:.3f}", higher_is_better=False),
    ]


def _key(rate: float) -> str:
    return f"recall_at_{rate:g}"


@dataclass
class Result:
    """One method's runs. If any failed, there is an `error` and no figures."""

    name: str
    error: str | None = None
    learns_from: str | None = None
    warnings: list[str] = field(default_factory=list)
    runs: list[dict[str, Any]] = field(default_factory=list)
    roc: list[np.ndarray] = field(default_factory=list)  # each run's recall along FALSE_ALARM_GRID
    precision_recall: list[np.ndarray] = field(default_factory=list)  # and its precision along RECALL_GRID
    tested: Counter[str] = field(default_factory=Counter)  # rows of each label, over all runs
    flagged: Counter[str] = field(default_factory=Counter)

    def add(self, outcome: Outcome, seen: list[str], rates: list[float], **run: int) -> None:
        figures, curve = metrics.figures(outcome.rows, seen), ranking.curve(outcome.rows)
        self.learns_from = outcome.learns_from
        self.runs.append(
            run
            | {key: figures[key] for key in ("rows", "attacks", *_RATES)}
            | {_key(rate): curve and float(curve.recall_at(rate)) for rate in rates}
            | {"train_seconds": outcome.train_seconds, "score_seconds": outcome.score_seconds}
        )
        if curve:
            self.roc.append(curve.recall_at(FALSE_ALARM_GRID))
            self.precision_recall.append(curve.precision_at(RECALL_GRID))
        for label, counts in figures["per_label"].items():
            self.tested[label] += counts["rows"]
            self.flagged[label] += counts["flagged"]

    def mean(self, key: str) -> float | None:
        """Over the runs in which the measure is defined."""
        values = self._values(key)
        return float(np.mean(values)) if values else None

    def deviation(self, key: str) -> float | None:
        values = self._values(key)
        return float(np.std(values, ddof=1)) if len(values) > 1 else None

    def shown(self, measure: Measure) -> str:
        return "-" if (value := self.mean(measure.key)) is None else measure.form.format(value)

    def figures(self, rates: list[float]) -> dict[str, Any]:
        keys = list(dict.fromkeys([*_RATES, *(measure.key for measure in measures(rates))]))
        return {
            "name": self.name,
            "error": self.error,
            "learns_from": self.learns_from,
            **{key: self.mean(key) for key in keys},
            "std": {key: self.deviation(key) for key in keys},
            "flagged_per_label": {label: self.flagged[label] / rows for label, rows in self.tested.most_common()},
            "warnings": self.warnings,
            "runs": self.runs,
        }

    def _values(self, key: str) -> list[float]:
        return [run[key] for run in self.runs if run[key] is not None]
