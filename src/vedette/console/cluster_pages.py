"""The map, one cluster, and the queue of clusters to label."""

from collections import defaultdict
from typing import Any

from starlette.exceptions import HTTPException
from starlette.responses import Response

from vedette.connections import NORMAL
from vedette.console import actions
from vedette.console.request import PageRequest
from vedette.console.state import View
from vedette.scoring.same_channel import Rest, rest_of
from vedette.scoring.summaries import covered, questions
from vedette.training.labelling import MAX_NAME_LENGTH, SPLIT, attack_name

_COMMON_ATTACKS = ("scan", "flood", "beacon", "brute force", "exfiltration")
_LATEST = 3
_TAGGED = ["new", "true"]  # the statuses of the incidents that the map counts


def cluster_map(request: PageRequest) -> Response:
    view, store = request.state.view(), request.state.store
    summaries = list(view.summaries.values())
    channels = [summary for number, summary in view.every_summary.items() if number not in view.summaries]
    attacks: dict[str, float] = defaultdict(float)
    for summary in summaries:
        if summary["verdict"] != NORMAL:
            attacks[summary["verdict"]] += summary["share"]
    return request.page(
        "map.html",
        attacks=sorted(attacks.items(), key=lambda attack: -attack[1]),
        summaries=summaries,
        channels=sorted(channels, key=lambda summary: summary["verdict"] == NORMAL),
        covered=covered(summaries),
        waiting=questions(list(view.every_summary.values())),
        incidents=store.by_cluster(status=_TAGGED),
        latest=request.state.enriched(store.incidents(limit=_LATEST, status="new")),
    )


def tagged(request: PageRequest, number: int) -> Response:
    """What a tag on the map stands for: the incident, or the list if there are several."""
    records = request.state.store.incidents(limit=2, cluster=number, status=_TAGGED)
    if len(records) == 1:
        return request.redirect(f"/incidents/{records[0].incident.id}")
    return request.redirect("/incidents", cluster=str(number))


def cluster(request: PageRequest, number: int) -> Response:
    return _page(request, number, queue=False)


def relabel(request: PageRequest, number: int) -> Response:
    return _answered(request, number, "/clusters", number)


def first_question(request: PageRequest) -> Response:
    """A question has an address of its own, so that showing the page again shows the same cluster."""
    view, query = request.state.view(), request.http.query_params
    if (number := _next(view, None)) is None:
        return request.page("labelled.html", **_progress(request))
    return request.redirect(f"/label/{number}", did=query.get("did"), after=query.get("after"))


def question(request: PageRequest, number: int) -> Response:
    return _page(request, number, queue=True)


def answer(request: PageRequest, number: int) -> Response:
    return _answered(request, number, "/label", _next(request.state.view(), number))


def _rest_answered(request: PageRequest, number: int, pages: str) -> Response:
    """The page stays, unless it is a question and this has answered it."""
    action, view = actions.label_rest(request.state, request.form), request.state.view()
    following = _next(view, number) if pages == "/label" and number in view.model.given else number
    return request.done(action, _path(pages, following), halves=_listed(_halves(request, number)))


def _answered(request: PageRequest, number: int, pages: str, following: int | None) -> Response:
    """After a split, each half is asked about in turn. After an attack, the rest of its channel is offered."""
    if "rest" in request.form:
        return _rest_answered(request, number, pages)
    verdict, halves = request.form.get("verdict", ""), _halves(request, number)
    if verdict == "attack":
        verdict = attack_name(request.form.get("name", ""))
    before = request.state.view().model.cluster_ids
    action = actions.label(request.state, number, verdict, request.form)
    view = request.state.view()
    if verdict == SPLIT:
        return request.done(action, halves=_listed([*sorted(view.model.cluster_ids - before), *halves]))
    offered = rest_of(view.every_summary[number], view.every_summary.values()) and number
    return request.done(
        action, _path(pages, halves[0] if halves else following), halves=_listed(halves[1:]), rest=offered
    )


def _path(pages: str, number: int | None) -> str:
    return pages if number is None else f"{pages}/{number}"


def _numbers(request: PageRequest, name: str) -> list[int]:
    """The clusters that a query parameter lists. One that an undo has taken away is left out."""
    known = {str(number): number for number in request.state.view().every_summary}
    return [known[text] for text in request.http.query_params.get(name, "").split("-") if text in known]


def _listed(numbers: list[int]) -> str:
    return "-".join(map(str, numbers))


def _halves(request: PageRequest, current: int) -> list[int]:
    """The other halves of splits, which have yet to be asked about."""
    return [number for number in _numbers(request, "halves") if number != current]


def _next(view: View, current: int | None) -> int | None:
    """The question after this one, going round, so that those skipped come last."""
    summaries = [one | {"labelled_by": None} if one["id"] == current else one for one in view.every_summary.values()]
    order = [summary["id"] for summary in questions(summaries)]
    if current in order:
        place = order.index(current)
        order = order[place + 1 :] + order[:place]
    return order[0] if order else None


def _offer(request: PageRequest, number: int) -> Rest | None:
    """The rest of the attack that was just labelled, or of this cluster, or of an attack that this one belongs to."""
    summaries = request.state.view().every_summary
    asked = (rest_of(summaries[attack], summaries.values()) for attack in (*_numbers(request, "rest"), number))
    others = (rest_of(summary, summaries.values()) for summary in summaries.values())
    return next(filter(None, asked), None) or next((rest for rest in others if rest and number in rest.ids), None)


def _progress(request: PageRequest) -> dict[str, Any]:
    query = request.http.query_params
    return {
        "covered": covered(list(request.state.view().summaries.values())),
        "undoable": request.state.history.undoable(query.get("did") or query.get("after")),
    }


def _page(request: PageRequest, number: int, *, queue: bool) -> Response:
    view, halves = request.state.view(), _halves(request, number)
    if number not in view.every_summary:
        raise HTTPException(404, f"The model has no cluster {number}.")
    return request.page(
        "cluster.html",
        **_progress(request),
        queue=queue,
        cluster=view.every_summary[number],
        halves=halves,
        offer=_offer(request, number),
        following=halves[0] if halves else _next(view, number),
        names=sorted({*view.model.clusters.names.tolist(), *view.model.given.values(), *_COMMON_ATTACKS} - {NORMAL}),
        longest=MAX_NAME_LENGTH,
        incidents=request.state.store.count(cluster=number),
    )
