"""`Detector`: a trained model, and the ways to use it."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from copy import copy
from pathlib import Path
from typing import Any

import polars as pl

from vedette.detector.pipeline import Pipeline, score_all
from vedette.detector.updating import unconfirmed, unreported
from vedette.errors import UsageError, VedetteError
from vedette.features.extract import is_kdd
from vedette.files import locked
from vedette.incidents.allow import AllowList
from vedette.incidents.feedback import MAX_VERDICTS, Feedback
from vedette.incidents.incident import Incident
from vedette.incidents.rule import Widening
from vedette.model import model_file
from vedette.model.data import Budget, Model, TableModel, TrafficModel
from vedette.model.triage import Example
from vedette.names.threats import ThreatList
from vedette.scoring import metrics
from vedette.scoring.summaries import Summariser, Survey
from vedette.sources.reading import Input, as_input
from vedette.tables.summaries import TableSummariser
from vedette.traffic.channel_summaries import channel_summaries
from vedette.traffic.summaries import TrafficSummariser
from vedette.training.calibration import recalibrate
from vedette.training.labelling import relabel
from vedette.training.options import Options
from vedette.training.triage import example_of, learn_verdicts


class Detector(Model, ABC):
    """A model of one network's traffic, or of a feature table. `train` and `load` give the one or the other.

    >>> Detector.train(read("monday.pcap")).save("office.vedette")
    >>> Detector.load("office.vedette").score(read("tuesday.pcap"))

    Wherever a method takes a `source`, a path or a Polars or pandas frame will do as well as the result of `read`.
    """

    @staticmethod
    def train(source: Any, **options: Any) -> "Detector":
        """Learn from traffic or a table. The options are the fields of `vedette.training.options.Options`."""
        return train(as_input(source), training_options(**options))

    @staticmethod
    def load(path: str | Path) -> "Detector":
        return _detector(model_file.load(path))

    @staticmethod
    @contextmanager
    def editing(path: str | Path) -> Iterator["Detector"]:
        """Load, change and save a model under a lock, so that two editors at once lose nothing."""
        with locked(path):
            model = Detector.load(path)
            yield model
            model.save(path)

    def save(self, path: str | Path) -> None:
        model_file.save(self, path)

    def score(self, source: Any, *, allow: AllowList | None = None) -> pl.DataFrame:
        """Every row, with its `cluster`, `score`, `flagged`, `verdict` and `incident`."""
        return score_all(self, as_input(source), allow)

    def detect(self, source: Any, *, allow: AllowList | None = None) -> Iterator[Incident]:
        """Incidents, each as it ends."""
        pipeline, source = Pipeline(self, allow), as_input(source)
        for step in pipeline.run(source):
            yield from step.closed
        source.account.counts.update(pipeline.account.counts)

    def evaluate(self, source: Any) -> dict[str, Any]:
        """Detection and false-alarm figures on labelled input."""
        return evaluate(self, as_input(source))[0]

    def describe(self, survey: Survey | None = None) -> list[dict[str, Any]]:
        """Each cluster in words, the most suspicious first. The `survey` of the same clusters saves time."""
        return self.summariser.summaries(survey or self.summariser.survey())

    def describe_channels(self) -> list[dict[str, Any]]:
        """The same for the clusters of channels, which a model of traffic has. `label` takes their ids too."""
        return channel_summaries(self) if isinstance(self, TrafficModel) else []

    def label(self, labels: dict[int, str]) -> None:
        """Call clusters "normal" or by an attack's name. "split" halves a cluster, and "undo" takes a label back."""
        draft = copy(self)  # a split that fails must not leave the labels before it half applied
        relabel(draft, labels)
        vars(self).update(vars(draft))

    def with_budget(self, incidents_per_day: float | None) -> "Detector":
        """The same model with its thresholds set for so many false incidents per day; itself for None."""
        if incidents_per_day is None:
            return self
        if not self.on_traffic:
            raise UsageError("--incidents-per-day is for traffic, and this model is of a feature table")
        Options(incidents_per_day=incidents_per_day)
        changed = copy(self)
        changed.budget = Budget(incidents_per_day=incidents_per_day)
        recalibrate(changed)
        return changed

    def with_threats(self, *files: str | Path) -> "Detector":
        """The same model, which also reports what these files list. `save` leaves them out."""
        if not files:
            return self
        if not isinstance(changed := copy(self), TrafficModel):
            raise UsageError("--threats is for traffic, and this model is of a feature table")
        changed.threats = ThreatList.load(files)
        return changed

    @abstractmethod
    def feedback(self, incident: Incident, true: bool | None, **widening: bool) -> None:
        """Judge traffic like this incident as true or false from now on; None takes the feedback back.

        With `device`, `destination`, `port` or `size` set, the verdict covers any.
        """

    @property
    @abstractmethod
    def summariser(self) -> Summariser: ...


class TrafficDetector(Detector, TrafficModel):
    def feedback(self, incident: Incident, true: bool | None, **widening: bool) -> None:
        self.feedback_on([incident], true, Widening(**widening))

    def feedback_on(self, incidents: Sequence[Incident], true: bool | None, widening: Widening) -> None:
        """The same verdict on several, from which the model learns in one go."""
        examples: dict[str, Example] = {}
        for incident in incidents:
            if true is None:
                self.rules.pop(incident.id, None)
            elif len(self.rules) >= MAX_VERDICTS and incident.id not in self.rules:
                raise VedetteError(
                    f"the model holds feedback on {MAX_VERDICTS:,} incidents, its limit; "
                    "remove some with `vedette rules`"
                )
            else:
                self.rules[incident.id] = Feedback.of(incident, true, widening)
            examples |= example_of(incident, bool(true))
        learn_verdicts(self, examples)

    def save(self, path: str | Path) -> None:
        learn_verdicts(self, {})  # verdicts may have been taken out of `rules`
        super().save(path)

    @property
    def summariser(self) -> Summariser:
        return TrafficSummariser(self)


class TableDetector(Detector, TableModel):
    def feedback(self, incident: Incident, true: bool | None, **widening: bool) -> None:
        raise VedetteError("feedback is for a model of traffic; for one of a feature table, label its clusters")

    @property
    def summariser(self) -> Summariser:
        return TableSummariser(self)


def training_options(update: Model | str | Path | None = None, **options: Any) -> Options:
    return Options(**options, update=model_file.load(update) if isinstance(update, str | Path) else update)


def train(source: Input, options: Options) -> Detector:
    from vedette.training.tables import TableTraining  # these bring in scikit-learn, which `detect` does without
    from vedette.training.traffic import TrafficTraining

    if options.update and not options.update.on_traffic:
        source.keep_tables()
    traffic = source.kind == "connections"
    if options.update and options.update.on_traffic != traffic:
        raise options.update.mismatch(source.name, "learn")
    if isinstance(old := options.update, TrafficModel):
        with unreported(source, old, labels=options.label_budget is None) as batches:
            return _detector(TrafficTraining(source, options, batches).run() if batches else old)
    if traffic and isinstance(old := options.replaces, TrafficModel) and any(rule.true for rule in old.rules.values()):
        with unconfirmed(source, old, labels=options.label_budget is None) as batches:
            return _detector(TrafficTraining(source, options, batches).run())
    return _detector((TrafficTraining if traffic else TableTraining)(source, options).run())


def evaluate(model: Model, source: Input, *, brief: bool = True) -> tuple[dict[str, Any], pl.DataFrame]:
    """The figures, and the scored rows that they come from."""
    rows = score_all(model, source, brief=brief, cup=is_kdd(model.encoder.columns))
    if rows["label"].null_count() == len(rows):
        raise VedetteError(f"{source.name} has no labels to evaluate against; `vedette detect` needs none")
    return metrics.figures(rows, model.provenance.labels), rows


def _detector(model: Model) -> Detector:
    return TrafficDetector(**vars(model)) if model.on_traffic else TableDetector(**vars(model))
