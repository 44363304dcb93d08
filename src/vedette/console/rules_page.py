"""All that is silenced or confirmed, why, and how often it matched."""

from typing import Any, NamedTuple

from starlette.responses import Response

from vedette.connections import NORMAL
from vedette.console import actions, verdicts
from vedette.console.paging import Paging
from vedette.console.request import PageRequest
from vedette.console.state import View
from vedette.errors import VedetteError
from vedette.incidents.suppression import InForce
from vedette.store import notes
from vedette.store.statuses import hits
from vedette.training.labelling import UNDO

KINDS = {"false": "False alarms", "allowed": "Allow-list", "true": "True alarms"}


class Listed(NamedTuple):
    """The rules that share an id."""

    parts: list[InForce]
    hits: int
    last_hit: float | None
    incidents: int  # stored ones whose status it decides
    origin: str  # the incident that it was made from, if that is still stored
    note: str  # on that incident


class NormalLabel(NamedTuple):
    summary: dict[str, Any]
    overrules: str | None  # the attack that the training's labels called it


def listing(request: PageRequest) -> Response:
    book, store, query = request.state.rulebook, request.state.store, request.http.query_params
    typed = request.typed("text", "status")
    try:
        every, fault = book.rules().by_id, None
    except VedetteError as error:  # someone is editing the allow-list
        every, fault = {}, str(error)
    counts, matched = hits(store), book.matched()
    chosen = [name for name, parts in every.items() if _passes(parts, **typed)]
    chosen.sort(key=lambda name: (every[name][0].status == "true", -counts.get(name, [0])[0], -matched[name], name))
    paging, listed = Paging.of(len(chosen), query), []
    for name in chosen[paging.offset :][: paging.size]:
        origin, (count, last) = every[name][0].incident, counts.get(name, (0, None))
        note = notes.note(store, origin)
        listed.append(Listed(every[name], count, last, matched[name], origin * store.has(origin), note))
    return request.page(
        "rules.html",
        typed=typed,
        kinds=KINDS,
        fault=fault,
        every=len(every),
        paging=paging,
        listed=listed,
        labels=_normal_labels(request.state.view()),
    )


def remove(request: PageRequest) -> Response:
    if (cluster := request.form.get("cluster", "")).isdecimal():
        return request.done(actions.label(request.state, int(cluster[:9]), UNDO, request.form))
    return verdicts.on_rule(request)


def _passes(parts: list[InForce], text: str = "", status: str = "") -> bool:
    if status not in ("", parts[0].status):
        return False
    said = (f"{one.id} {one.incident} {one.words()} {one.entry.comment if one.entry else ''}" for one in parts)
    return not text or any(text.lower() in words.lower() for words in said)


def _normal_labels(view: View) -> list[NormalLabel]:
    """Those that overrule an attack first, and then the most suspicious."""
    trained = {cluster: label.name for cluster, label in view.model.clusters.trained.items() if label.name != NORMAL}
    normal = [view.every_summary[cluster] for cluster, name in view.model.given.items() if name == NORMAL]
    labels = [NormalLabel(summary, trained.get(summary["id"])) for summary in normal]
    return sorted(labels, key=lambda one: (not one.overrules, -one.summary["suspicion"]))
