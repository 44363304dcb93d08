"""The first week of `--learn` without a baseline. As in `hunt`, the judged traffic says what is widely used."""

from dataclasses import replace
from pathlib import Path

import polars as pl

from vedette.account import Account
from vedette.connections import HOUR, Traffic, conform, start_times
from vedette.detector.facade import Detector
from vedette.detectors.baseline import Baseline
from vedette.detectors.channel_counts import ChannelCounts
from vedette.detectors.device_views import DeviceViews
from vedette.features.extract import Extractor
from vedette.features.home import PRIVATE, Home
from vedette.files import locked
from vedette.model import model_file
from vedette.model.data import TrafficModel
from vedette.model.untrained import untrained_model
from vedette.training.saving import check_target, replace_model

_GROWTH = 0.5  # the model is written again once the traffic has grown by this share, or after an hour of it
MAX_ROWS, _MAX_BATCHES = 1_000_000, 20_000  # that wait for it


def ensure_model(path: Path, input_format: str) -> None:
    """Write a model that has learned nothing, if there is none. One that lacks a baseline starts to build one."""
    check_target(path, force=True)
    with locked(path):
        if is_new := not path.exists():
            home = Home(list(PRIVATE))
            model = untrained_model(Extractor(home, Account()).add(_any_row()), home, input_format)
        elif not isinstance(model := model_file.load(path), TrafficModel):  # type: ignore[assignment]
            raise model.mismatch("--learn", "learn")
        if model.budget.incidents_per_day and DeviceViews.name not in model.baselines:
            model.baselines[DeviceViews.name] = Baseline().frames()
            model.settings[DeviceViews.name] = {"hunting": True}
            model.learning = replace(model.learning, progress=0.0)
            (model_file.save if is_new else replace_model)(model, path)


def _any_row() -> pl.DataFrame:
    row = {"ts": 0, "src_ip": "10.0.0.1", "dst_ip": "10.0.0.2", "proto": "tcp", "state": "SF"}
    numbers = ("src_port", "dst_port", "duration", "src_bytes", "dst_bytes", "src_packets", "dst_packets")
    return conform(pl.DataFrame([row | dict.fromkeys(numbers, 1)]))


class Survey:
    """Traffic that is about to be judged, on its way into the model at `path`."""

    def __init__(self, path: Path, account: Account) -> None:
        self._path, self._account = path, account
        self._batches: list[Traffic] = []
        self._times: list[int] = []  # of each batch's first and last row
        self.rows = self._written = 0

    def add(self, batch: Traffic) -> None:
        rows = batch.connections
        if len(rows := rows.filter(~pl.col("partial")) if "partial" in rows else rows):
            self._times += start_times(rows)[[0, -1]].tolist()
            self.rows += len(rows)
        if not batch.is_empty:
            self._batches.append(batch._replace(connections=rows))

    @property
    def span(self) -> int:
        return self._times[-1] - self._times[0] if self._times else 0

    @property
    def is_due(self) -> bool:
        grown = self.rows > min(_GROWTH * self._written, MAX_ROWS)
        return grown or self.span > HOUR or len(self._batches) > _MAX_BATCHES

    def write(self, progress: float) -> None:
        with Detector.editing(self._path) as model:
            if isinstance(model, TrafficModel) and model.learning.progress is not None:
                if model.untrained and self.rows:
                    first = next(rows for rows, _ in self._batches if len(rows))
                    model.home = model.home.learn(first.with_columns(weight=1.0))
                counts = ChannelCounts(model.home, model.baselines[DeviceViews.name], self._account)
                counts.add_traffic(self._batches)
                model.baselines[DeviceViews.name] = counts.baseline()
                model.learning = replace(model.learning, progress=progress)
        self._batches, self._times, self.rows, self._written = [], [], 0, self._written + self.rows
