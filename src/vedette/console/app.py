"""The console's routes and error handling."""

from collections.abc import Callable
from functools import partial
from urllib.parse import parse_qsl

from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from vedette.console import (
    cluster_pages,
    device_pages,
    health_page,
    host_pages,
    incident_detail,
    incident_pages,
    overview_page,
    rules_page,
    search_pages,
    verdicts,
)
from vedette.console.guard import STATIC, Guard
from vedette.console.request import PageRequest, compile_templates, problem
from vedette.console.state import ConsoleState
from vedette.console.undo import StaleError
from vedette.errors import VedetteError

MAX_BODY_BYTES = 16_000  # bytes


def _revision(request: PageRequest) -> Response:
    return PlainTextResponse(request.state.revision())


def _undo(request: PageRequest, number: int) -> Response:
    action = request.state.history.undo(number)
    return request.redirect(action.page, did=number, **action.query)


_PAGES: dict[str, Callable[..., Response]] = {
    "GET /": overview_page.overview,
    "POST /": verdicts.on_ticked,
    "GET /map": cluster_pages.cluster_map,
    "GET /label": cluster_pages.first_question,
    "GET /label/{number:int}": cluster_pages.question,
    "POST /label/{number:int}": cluster_pages.answer,
    "GET /clusters/{number:int}": cluster_pages.cluster,
    "GET /clusters/{number:int}/incidents": cluster_pages.tagged,
    "POST /clusters/{number:int}": cluster_pages.relabel,
    "GET /incidents": incident_pages.listing,
    "POST /incidents": verdicts.on_ticked,
    "GET /incidents.csv": incident_pages.export,
    "GET /incidents/{name}": incident_detail.detail,
    "GET /incidents/{name}/hosts.txt": incident_detail.hosts,
    "POST /incidents/{name}": verdicts.on_incident,
    "GET /covers": verdicts.covers,
    "GET /rules": rules_page.listing,
    "POST /rules": rules_page.remove,
    "GET /devices": device_pages.listing,
    "POST /devices": device_pages.name_role,
    "GET /device": host_pages.device,
    "POST /device": verdicts.on_ticked,
    "GET /destination": host_pages.destination,
    "POST /destination": verdicts.on_ticked,
    "GET /search": search_pages.search,
    "GET /search.csv": search_pages.export,
    "POST /find": search_pages.find,
    "GET /indicators": search_pages.indicators,
    "GET /health": health_page.health,
    "GET /revision": _revision,
    "POST /undo/{number:int}": _undo,
}


def application(state: ConsoleState, token: str) -> ASGIApp:
    def route(address: str, page: Callable[..., Response]) -> Route:
        method, path = address.split()

        def answer(request: PageRequest) -> Response:
            state.store.refresh()
            if method == "GET":
                state.rulebook.refresh_unless_busy()
            else:
                state.rulebook.refresh()
            if page.__module__ == cluster_pages.__name__ and not state.view().has_clusters:
                return request.page("learning.html", path=path)
            return page(request, **request.http.path_params)

        async def endpoint(http: Request) -> Response:
            form = dict(parse_qsl((await http.body()).decode(errors="replace"))) if method == "POST" else {}
            return await run_in_threadpool(answer, PageRequest(state, http, form))

        return Route(path, endpoint, methods=[method])

    compile_templates()
    failed = partial(_failed, state)
    routes = [route(address, page) for address, page in _PAGES.items()]
    app = Starlette(
        routes=[*routes, Mount(STATIC, StaticFiles(packages=[("vedette.console", "static")]))],
        exception_handlers=dict.fromkeys((HTTPException, VedetteError, OSError, ClientDisconnect), failed),
        max_body_size=MAX_BODY_BYTES,
    )
    app.router.redirect_slashes = False
    return Guard(app, token, problem)


def _failed(state: ConsoleState, request: Request, error: Exception) -> Response:
    status, text = 409 if isinstance(error, StaleError) else 400, str(error)
    if isinstance(error, HTTPException):
        status, text = error.status_code, error.detail
    if request.scope["path"].startswith(STATIC + "/"):  # anyone may ask for these, so the answer must not link to root
        return problem(status, text)
    return PageRequest(state, request, {}).problem(status, text)
