"""One request, and the ways to answer it. Templates escape every value."""

import re
import shlex
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from markupsafe import Markup, escape
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from vedette import text
from vedette.console.actions import Undoable
from vedette.console.links import RESULT_MEANINGS, STATE_MEANINGS, Links, current_links, home_networks
from vedette.console.sensor_state import sensor_state
from vedette.console.state import ConsoleState
from vedette.errors import VedetteError
from vedette.incidents import wording
from vedette.incidents.incident import SEVERITIES
from vedette.tables.summaries import feature_of
from vedette.templates import html_templates

_HEADINGS = {403: "This console is private", 404: "There is no such page"}
_PASSING = ("token", "did", "after")  # query parameters that do not say which page it is


def _moment(value: float | str, form: str = "%Y-%m-%d %H:%M:%S") -> str:
    when = datetime.fromisoformat(value) if isinstance(value, str) else datetime.fromtimestamp(value, UTC)
    return when.strftime(form)


def _share(fraction: float) -> str:
    """Never rounded to none or all."""
    if 0 < fraction < 0.001:
        return "<0.1%"
    if 0.99 < fraction < 1 - 1e-9:
        return ">99%"
    return f"{fraction:.1%}" if 0 < fraction < 0.1 else f"{fraction:.0%}"


def _sentence(words: str) -> Markup:
    """With `commands` set as code."""
    return Markup(re.sub("`([^`]+)`", r"<code>\1</code>", str(escape(text.printable(words)))))


_templates = html_templates("vedette.console", "templates")
_templates.filters |= {
    "counted": text.counted, "size": text.size, "span": text.span, "number": "{:,.0f}".format,
    "plain": feature_of("").shown, "moment": _moment, "share": _share, "sentence": _sentence,
    "quoted": lambda path: shlex.quote(str(path)),
}  # fmt: skip
_templates.globals |= {"wording": wording, "SEVERITIES": SEVERITIES}
_templates.globals |= {"links_here": current_links.get}
_templates.globals |= {"STATE_MEANINGS": STATE_MEANINGS, "RESULT_MEANINGS": RESULT_MEANINGS}


def compile_templates() -> None:
    """So that no page is slow the first time."""
    for name in _templates.list_templates():
        _templates.get_template(name)


def problem(status: int, words: str, root: str | None = None) -> Response:
    """A page that tells nothing of the model, nor, without `root`, where the other pages are."""
    html = _templates.get_template("problem.html").render(heading=_heading(status), words=words, root=root)
    return HTMLResponse(html, status)


def _heading(status: int) -> str:
    return _HEADINGS.get(status, "That did not work")


@dataclass
class PageRequest:
    state: ConsoleState
    http: Request
    form: dict[str, str]

    def link(self, path: str, /, **query: Any) -> str:
        given = urlencode({name: value for name, value in query.items() if value})
        return self.http.state.root + path + ("?" + given if given else "")

    def typed(self, *names: str) -> dict[str, str]:
        """Those of these query parameters that are not blank."""
        return {name: value for name in names if (value := self.http.query_params.get(name, "").strip())}

    def page(self, template: str, status: int = 200, **values: Any) -> Response:
        state, did = self.state, self.http.query_params.get("did")
        current_links.set(Links(self.link, home_networks(state.view().model)))
        html = _templates.get_template(template).render(
            values,
            link=self.link,
            root=self.http.state.root,
            state=state,
            view=state.view(),
            new_incidents=state.store.count(status="new"),
            troubles=len(sensor_state(health).warnings) if (health := state.store.health()) else 0,
            did=state.history.latest(lambda action: str(action.number) == did),
        )
        return HTMLResponse(html, status)

    def redirect(self, path: str, /, **query: Any) -> Response:
        """A client that sent the token may keep no cookies, so it is told to send it again."""
        return RedirectResponse(self.link(path, **query, token=self.http.query_params.get("token")), 303)

    def done(self, action: Undoable, then: str | None = None, **query: Any) -> Response:
        """Remember an action, and report it on the page `then`, or on this one with its filters."""
        message, reverse = action
        here = self.http.scope["path"]
        place = {name: value for name, value in self.http.query_params.items() if name not in _PASSING}
        did = self.state.history.add(message, here, reverse, self.form.get("after"), place)
        return self.redirect(then or here, **(query if then else place | query), did=did)

    def problem(self, status: int, words: str) -> Response:
        """With the bar and its keys, unless the problem is that the files behind the bar cannot be read."""
        try:
            return self.page("refusal.html", status, heading=_heading(status), words=words)
        except (VedetteError, OSError):
            return problem(status, words, self.http.state.root)
