"""Clusters on the terminal: their cards, and the questions of `vedette label`."""

import shlex
from pathlib import Path
from typing import Any

from vedette.cli import display
from vedette.connections import NORMAL
from vedette.detector.facade import Detector
from vedette.errors import VedetteError
from vedette.scoring.same_channel import Rest, rest_of
from vedette.scoring.summaries import covered, questions
from vedette.text import counted, printable

_SHORT = {"n": "normal", "a": "attack"}


def interview(path: Path) -> None:
    """Ask about one cluster after another. Each answer is saved at once."""
    model, answered = Detector.load(path), 0
    skipped: set[int] = set()
    halves: list[int] = []  # of splits, to ask about first
    last = -1  # the cluster that was labelled last
    while True:
        summaries = _summaries(model)
        waiting = [summary for summary in questions(list(summaries.values())) if summary["id"] not in skipped]
        if not waiting:
            break
        asked = next((one for half in halves for one in waiting if one["id"] == half), waiting[0])
        rest = rest_of(summaries[last], summaries.values()) if last in summaries else None
        answer = _ask(asked, rest, covered(list(summaries.values())), len(waiting))
        if answer.lower() in ("q", "quit"):
            break
        if answer.lower() in ("", "s", "skip"):
            skipped.add(asked["id"])
            continue
        labels = {asked["id"]: _SHORT.get(answer.lower(), answer)}
        if answer.lower() == "r":
            if not rest:
                display.say("No rest of an attack is on offer.")
                continue
            labels = dict.fromkeys(rest.ids, rest.name)
        try:
            with Detector.editing(path) as model:
                _require_as_shown(summaries, _summaries(model), list(labels))
                model.label(labels)
        except VedetteError as error:
            display.say(str(error))
            continue
        answered, last = answered + 1, min(labels)
        if new := model.cluster_ids - summaries.keys():
            halves = [asked["id"], *new, *halves]
    display.emit(f"\nSaved {counted(answered, 'answer')}.")
    if not summaries:
        display.emit(f"{path} has no clusters yet.")
    elif not waiting and not skipped:
        display.emit("Every cluster has a label; change one with CLUSTER=VERDICT.")


def offer_rest(model: Detector, path: Path, labelled: list[int]) -> None:
    """Say how to label the other clusters of these attacks."""
    attacks = [cluster for cluster in labelled if model.on_traffic and model.given.get(cluster, NORMAL) != NORMAL]
    summaries, offered = _summaries(model) if attacks else {}, set[int]()
    for cluster in attacks:
        if (rest := rest_of(summaries[cluster], summaries.values())) and not offered.issuperset(rest.ids):
            offered.update(rest.ids)
            display.say(f"{_offer(rest)} To label the rest:")
            display.say("  " + shlex.join(["vedette", "label", str(path), *(f"{one}={rest.name}" for one in rest.ids)]))


def _summaries(model: Detector) -> dict[int, dict[str, Any]]:
    return {summary["id"]: summary for summary in model.describe() + model.describe_channels()}


def _offer(rest: Rest) -> str:
    return f"{counted(len(rest.ids), 'more cluster')} {'go' if rest.ids[1:] else 'goes'} {rest.words}."


def _ask(summary: dict[str, Any], rest: Rest | None, share: float, waiting: int) -> str:
    """The offer is a further answer and no question of its own, so answers that are piped in keep their places."""
    display.emit(f"\n{share:.0%} of the traffic is labelled; {counted(waiting, 'cluster')} to go.")
    display.emit(card(summary, 4))
    if rest:
        display.emit(printable(f"{_offer(rest)} Answer r to label the rest {rest.name}."))
    try:
        return input("n (normal), an attack's name, split, Enter (skip) or q (quit): ").strip()
    except EOFError:
        return "quit"


def _require_as_shown(shown: dict[int, dict[str, Any]], now: dict[int, dict[str, Any]], clusters: list[int]) -> None:
    """The console or another terminal may have been at work while the question waited."""
    for cluster in clusters:
        if cluster not in now or any(now[cluster][key] != shown[cluster][key] for key in ("size", "top_sources")):
            raise VedetteError(f"cluster {cluster} has been split or trained again meanwhile, so nothing was saved")
        if now[cluster]["labelled_by"]:
            label = now[cluster]["verdict"]
            raise VedetteError(f"cluster {cluster} has been labelled {label} meanwhile, so nothing was saved")


def card(summary: dict[str, Any], examples: int) -> str:
    origin = {None: "assumed", "labels": "from labelled rows", "person": "your label"}[summary["labelled_by"]]
    share = f"{summary['share']:.1%}" if summary["share"] >= 0.001 else "under 0.1%"
    lines = [
        f"Cluster {summary['id']}: {summary['verdict']} ({origin}), {share} of training",
        "  " + summary["description"],
    ]
    if summary["differences"]:
        differences = (f"{item['observed']} (usually {item['usual']})" for item in summary["differences"][:3])
        lines.append(f"  Differs by: {', '.join(differences)}")
    lines += [f"    {_example(row)}" for row in summary["examples"][:examples] if "src_ip" in row]
    return "\n".join(map(printable, lines))


def _example(row: dict[str, Any]) -> str:
    ends = " -> ".join(f"{row[f'{end}_ip']} port {row[f'{end}_port']}" for end in ("src", "dst"))
    sizes = "/".join(f"{row[name]:,}" for name in ("src_bytes", "dst_bytes") if name in row)
    parts = [row["ts"][:19].replace("T", " "), f"{row['proto']} {ends}", row.get("state"), sizes and f"{sizes} bytes"]
    return "  ".join(filter(None, [*parts, row.get("dst_name")]))
