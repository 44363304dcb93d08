"""The changes that a person can make. Each returns a message and a function that undoes it.

Undo is refused if anyone has changed the same thing since, so that it never discards another's work.
"""

from collections.abc import Callable
from dataclasses import replace

from vedette.console.state import ConsoleState, same_clusters, training_id
from vedette.console.undo import StaleError
from vedette.detector.facade import Detector
from vedette.errors import VedetteError
from vedette.model.data import TrafficModel
from vedette.scoring.same_channel import rest_of
from vedette.text import counted
from vedette.training.labelling import UNDO, undo_split

Undoable = tuple[str, Callable[[], None]]

_CHANGED = "{} has been changed since, so this step cannot be undone"


def label(state: ConsoleState, cluster: int, verdict: str, shown: dict[str, str]) -> Undoable:
    """`shown` has the `training_id` of the model that the person was shown, and the cluster's `label` and `size`."""
    with Detector.editing(state.model_path) as model:
        _require_same_training(model, shown)
        _require_as_shown(state, cluster, model.given.get(cluster, UNDO), shown)
        before = replace(model)
        model.label({cluster: verdict})
    if new := model.cluster_ids - before.cluster_ids:
        message = f"Cluster {cluster} is split; cluster {min(new)} is its other half"
        undo = _undo_split if cluster in model.clusters.trained else _undo_channel_split
        return message, lambda: undo(state, before, model)
    name = model.given.get(cluster)
    message = f"Cluster {cluster} is labelled {name}" if name else f"Your label is off cluster {cluster}"
    return message, lambda: _undo_labels(state, before, model, [cluster])


def label_rest(state: ConsoleState, shown: dict[str, str]) -> Undoable:
    """`shown` is the offer: the attack's cluster as `rest`, its `label`, and the `clusters` that were listed."""
    with Detector.editing(state.model_path) as model:
        _require_same_training(model, shown)
        summaries = state.view().every_summary.values()
        rest = next((rest_of(one, summaries) for one in summaries if str(one["id"]) == shown["rest"]), None)
        if not rest or (rest.name, " ".join(map(str, rest.ids))) != (shown.get("label"), shown.get("clusters")):
            raise StaleError("those clusters have changed since this page was shown, so nothing was saved")
        before = replace(model)
        model.label(dict.fromkeys(rest.ids, rest.name))
    message = f"{counted(len(rest.ids), 'more cluster')} labelled {rest.name}"
    return message, lambda: _undo_labels(state, before, model, rest.ids)


def _require_same_training(model: Detector, shown: dict[str, str]) -> None:
    if shown.get("training_id") not in (None, training_id(model)):
        raise StaleError("the model has been trained again since this page was shown, so nothing was saved")


def _require_as_shown(state: ConsoleState, cluster: int, given: str, shown: dict[str, str]) -> None:
    summary = state.view().every_summary.get(cluster)
    if shown.get("label", given) != given:
        change = f"has been labelled {given}" if given != UNDO else "has had its label removed"
    elif summary and shown.get("size") not in (None, str(summary["size"])):
        change = "has been split or updated"
    else:
        return
    raise StaleError(f"cluster {cluster} {change} since this page was shown, so nothing was saved")


def _undo_labels(state: ConsoleState, before: Detector, after: Detector, clusters: list[int]) -> None:
    with Detector.editing(state.model_path) as now:
        for cluster in clusters:
            if training_id(now) != training_id(after) or now.given.get(cluster) != after.given.get(cluster):
                raise VedetteError(_CHANGED.format(f"cluster {cluster}"))
        now.label({cluster: before.given.get(cluster, UNDO) for cluster in clusters})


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
