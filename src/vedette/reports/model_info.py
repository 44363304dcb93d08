"""What `vedette info` says of a model."""

from dataclasses import asdict
from datetime import UTC, datetime
from typing import Any

from vedette.connections import NORMAL
from vedette.detectors.device_views import DeviceViews
from vedette.detectors.registry import DETECTORS
from vedette.detectors.roles import Role, describe_roles
from vedette.features.home import PRIVATE, Home
from vedette.model.clusters import UNLABELLED
from vedette.model.data import Learning, Model, TrafficModel
from vedette.model.model_file import FORMAT_VERSION
from vedette.model.triage import Triage
from vedette.text import counted, span
from vedette.training.triage import MIN_EACH, MIN_VERDICTS

_MAX_SHOWN = 6  # names in a list
FALSE_ALARMS = "Expected false alarms"


def facts(model: Model) -> dict[str, str]:
    origin = model.provenance
    rows = counted(origin.rows, "connection" if model.on_traffic else "row")
    labels = f"{counted(origin.labelled_rows, 'row')}: {_some(origin.labels)}"
    lines = {
        "Trained on": f"{rows} of {_some(origin.inputs)} ({origin.format})" if origin.rows else "nothing yet",
        "Period": _period(*origin.period) if origin.period else "",
        "Labels seen": labels if origin.labels else "none, so the model is a baseline",
        "Network": _network(model),
        "Clusters": _clusters(model),
        **(_traffic_facts(model) if isinstance(model, TrafficModel) else {}),
        "Needs": _some(model.columns),
        FALSE_ALARMS: expected_false_alarms(model),
        "Made by": f"Vedette {origin.version}, model format {FORMAT_VERSION}",
    }
    return {name: text for name, text in lines.items() if text}


def _traffic_facts(model: TrafficModel) -> dict[str, str]:
    rules = [rule.true for rule in model.rules.values()]
    wide = sum(bool(rule.wide) for rule in model.rules.values())
    verdicts = f"{sum(rules)} true, {len(rules) - sum(rules)} false" + f"; {wide} of them wide" * bool(wide)
    off = {detector.name: detector.off_because(model) for detector in DETECTORS if not detector.optional}
    if not off[DeviceViews.name]:
        off |= DeviceViews.behaviours_off(model)
    return {
        "Feedback": verdicts if rules else "",
        "Verdict MLP": _triage(model.triage),
        "Channels": _channel_clusters(model),
        "Learning": model.learning.describe() if model.learning != Learning() else "",
        "Inside": _inside(model.home),
        **{f"Role {role.id}": f"{role.description} ({_some(role.devices, 3)})" for role in _roles(model)},
        "Detectors off": "; ".join(f"{name} ({why})" for name, why in off.items() if why),
    }


def _triage(triage: Triage) -> str:
    true, false = int(triage.true.sum()), int((~triage.true).sum())
    if not (trial := triage.trial):
        needs = f"verdicts on {MIN_VERDICTS} destinations, at least {MIN_EACH} of each kind"
        return f"not in use: it needs {needs}, and has {true} true and {false} false"
    right = f"held out, it was right on {trial.true_right} of {true} true and {trial.false_right} of {false} false"
    lowered = f", and would have lowered {trial.true_lowered} true" * bool(trial.true_lowered)
    return f"{'in use' if triage.network else 'not in use'}: {right} verdicts{lowered}"


def _triage_figures(triage: Triage) -> dict[str, Any]:
    counts = {"true": int(triage.true.sum()), "false": int((~triage.true).sum())}
    return {"in_use": triage.network is not None, **counts, "held_out": triage.trial and asdict(triage.trial)}


def _roles(model: Model) -> list[Role]:
    baseline = model.baselines.get(DeviceViews.name) if isinstance(model, TrafficModel) else None
    return describe_roles(baseline["devices"], baseline["activity"]) if baseline else []


def _channel_clusters(model: TrafficModel) -> str:
    clusters = model.channel_clusters
    if not clusters.ids:
        return ""
    found = f"{len(clusters.channels):,} regular, long or uploading, in {counted(len(clusters.ids), 'cluster')}"
    return f"{found}; {len(clusters.given)} labelled by you"


def expected_false_alarms(model: Model) -> str:
    if model.thresholds.calibrated and model.clusters.attacks and not model.classifier:
        return f"{_budget(model)}; what falls in an attack's cluster is reported on top of that"
    return _budget(model)


def _budget(model: Model) -> str:
    budget, found = model.budget, model.thresholds
    if budget.incidents_per_day:
        noun = "incident" if budget.incidents_per_day == 1 else "incidents"
        aim = f"a budget of {budget.incidents_per_day:g} false {noun} a day"
    elif budget.false_alarms:
        aim = f"a budget of {100 * budget.false_alarms:g}% false alarms"
    elif budget.unusual:
        aim = f"a budget of {100 * budget.unusual:g}% of normal rows called unusual"
    elif model.classifier:
        return "unknown: the classifier decides at even odds; --false-alarms sets a budget"
    else:
        return "unknown: only the clusters labelled as attacks are reported"
    if not found.calibrated:
        return f"unknown: there was too little to calibrate on for {aim}"
    if found.incidents_per_day is None:
        return f"{aim}; held-out normal rows gave {found.false_alarms:.2%}"
    assert isinstance(model, TrafficModel)
    held_out = span(86400 * model.holdout_days)
    gave = f"{aim}; {held_out} of held-out traffic gave {round(found.incidents_per_day, 1):g} a day"
    if found.incidents_per_day > (budget.incidents_per_day or 0):
        return f"{gave}, so the training traffic may hold attacks: see `vedette clusters`"
    return gave


def _period(first: float, last: float) -> str:
    return " to ".join(f"{datetime.fromtimestamp(time, UTC):%Y-%m-%d %H:%M}" for time in (first, last)) + " UTC"


def _network(model: Model) -> str:
    recipe = model.provenance.recipe
    name = recipe.network
    if name == "auto":
        name += " (ICLN prototypes and an MLP)" if model.classifier else " (ICLN prototypes)"
    return ", ".join([name, f"seed {recipe.seed}", *(f"{key}={value}" for key, value in recipe.settings.items())])


def _clusters(model: Model) -> str:
    labels = [model.clusters.label(cluster) for cluster in model.clusters.trained]
    normal, assumed = sum(label.name == NORMAL for label in labels), labels.count(UNLABELLED)
    kinds = f"{normal} normal ({assumed} unlabelled) and {len(labels) - normal} attack"
    return f"{len(labels)}: {kinds}; {len(model.clusters.given)} labelled by you"


def _inside(home: Home) -> str:
    if home.stated:
        return _some(home.networks)
    learned = [network for network in home.networks if network not in PRIVATE]
    return "what the sensor calls local, else private ranges" + (f" and {_some(learned)}" if learned else "")


def _some(names: list[str], shown: int = _MAX_SHOWN) -> str:
    return ", ".join(names[:shown]) + (f" and {len(names) - shown:,} more" if len(names) > shown else "")


def figures(model: Model) -> dict[str, Any]:
    """The same for programs."""
    origin = {name: value for name, value in asdict(model.provenance).items() if name != "som" and value is not None}
    days, home = (model.holdout_days, model.home.networks) if isinstance(model, TrafficModel) else (None, None)
    return origin | {
        "trial_days": days,
        "format_version": FORMAT_VERSION,
        "clusters": len(model.clusters.trained),
        "channel_clusters": len(model.cluster_ids) - len(model.clusters.trained),
        "verdict_mlp": _triage_figures(model.triage) if isinstance(model, TrafficModel) else None,
        "roles": [role._asdict() for role in _roles(model)],
        "columns": model.columns,
        "home": home,
        "learning": asdict(model.learning) if isinstance(model, TrafficModel) else None,
        "budget": asdict(model.budget),
        "thresholds": asdict(model.thresholds),
    }
