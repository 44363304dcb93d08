"""The changes that a person can make. Each returns a message and a function that undoes it.

Undo is refused if anyone has changed the same thing since, so that it never discards another's work.
"""

from collections.abc import Callable
from dataclasses import replace

from vedette.console.state import ConsoleState, same_clusters, training_id
from vedette.detector.facade import Detector
from vedette.errors import VedetteError
from vedette.model.data import TrafficModel
from vedette.training.labelling import UNDO, undo_split

Undoable = tuple[str, Callable[[], None]]

_CHANGED = "{} has been changed since, so this step cannot be undone"


def label(state: ConsoleState, cluster: int, verdict: str, shown: dict[str, str]) -> Undoable:
    """`shown` has the `training_id` of the model that the person was shown, and the cluster's `label` and `size`."""
    with Detector.editing(state.model_path) as model:
        trained = training_id(model)
        if shown.get("training_id", trained) != trained:
            raise VedetteError("the model has been trained again since this page was shown; open the cluster again")
        _require_as_shown(state, cluster, model.given.get(cluster, UNDO), shown)
        before = replace(model)
        model.label({cluster: verdict})
    if new := model.cluster_ids - before.cluster_ids:
        message = f"Cluster {cluster} is split; cluster {min(new)} is its other half"
        undo = _undo_split if cluster in model.clusters.trained else _undo_channel_split
        return message, lambda: undo(state, before, model)
    was, name = before.given.get(cluster, UNDO), model.given.get(cluster)

    def reverse() -> None:
        with Detector.editing(state.model_path) as now:
            if training_id(now) != trained or now.given.get(cluster) != name:
                raise VedetteError(_CHANGED.format(f"cluster {cluster}"))
            now.label({cluster: was})

    return f"Cluster {cluster} is labelled {name}" if name else f"Your label is off cluster {cluster}", reverse


def _require_as_shown(state: ConsoleState, cluster: int, given: str, shown: dict[str, str]) -> None:
    if shown.get("label", given) != given:
        change = f"has been labelled {given}" if given != UNDO else "has had its label removed"
        raise VedetteError(f"cluster {cluster} {change} since this page was shown; open it again")
    summary = state.view().every_summary.get(cluster)
    if summary and shown.get("size") not in (None, str(summary["size"])):
        raise VedetteError(f"cluster {cluster} has been split or updated since this page was shown; open it again")


def _undo_split(state: ConsoleState, whole: Detector, split: Detector) -> None:
    (half,) = split.clusters.trained.keys() - whole.clusters.trained.keys()
    with Detector.editing(state.model_path) as now:
        if not same_clusters(now, split) or now.clusters.given.get(half) != split.clusters.given.get(half):
            raise VedetteError(_CHANGED.format("the model"))
        undo_split(now, whole, half)


def _undo_channel_split(state: ConsoleState, whole: Detector, split: Detector) -> None:
    with Detector.editing(state.model_path) as now:
        assert isinstance(now, TrafficModel) and isinstance(whole, TrafficModel) and isinstance(split, TrafficModel)
        if not now.channel_clusters.channels.equals(split.channel_clusters.channels) or now.given != split.given:
            raise VedetteError(_CHANGED.format("the model"))
        now.channel_clusters = whole.channel_clusters
