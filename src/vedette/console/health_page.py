"""The model, its expected false alarms, and the sensor's health."""

import time

from starlette.responses import Response

from vedette.console import charts
from vedette.console.charts import DAY
from vedette.console.request import PageRequest
from vedette.console.sensor_state import is_quiet, sensor_state
from vedette.reports.model_info import facts
from vedette.store.store import Store

DAYS = 30
_MIN_CONNECTIONS = 10  # in a day; fewer are rows with a wild time, or too few to give a share
_SERIES = {"false": ["false", "allowed"], "new": ["new"], "true": ["true"]}


def health(request: PageRequest) -> Response:
    model, store = request.state.view().model, request.state.store
    sensor = store.health()
    days = {day.start: day for day in sensor.days if day.connections} if sensor else {}
    busy = {start: day for start, day in days.items() if day.connections >= _MIN_CONNECTIONS} or days
    last = _last_day(store, list(busy))
    since = last - (DAYS - 1) * DAY
    shown = {start: day for start, day in busy.items() if since <= start <= last}
    alerts = _alerts(store, since, last + DAY - 1e-3, list(shown))
    drift = {start: {"unlike training": day.suspicious / day.connections} for start, day in shown.items()}
    return request.page(
        "health.html",
        facts=facts(model),
        sensor=sensor,
        condition=sensor and sensor_state(sensor),
        is_quiet=is_quiet,
        later=[day for start, day in days.items() if start > last + DAY],
        budget=model.budget.incidents_per_day,
        alerts=alerts and charts.chart(alerts, DAY, limit=model.budget.incidents_per_day),
        drift=drift and charts.chart(drift, DAY, show="{:.1%}".format, minimum=0.01),
    )


def _last_day(store: Store, watched: list[float]) -> float:
    """Where the charts end. An incident far beyond the days that were watched has a wild time, and does not count."""
    tomorrow = time.time() + DAY
    last = max((start for start in watched if start <= tomorrow), default=0)
    newest = store.incidents(limit=1, until=min(last + DAYS * DAY - 1, tomorrow) if last else tomorrow)
    return max([last, *((record.incident.start or 0) // DAY * DAY for record in newest)])


def _alerts(store: Store, since: float, until: float, watched: list[float]) -> dict[float, dict[str, float]]:
    days: dict[float, dict[str, float]] = {start: {} for start in watched}
    for name, statuses in _SERIES.items():
        for bucket in store.timeline(DAY, since=since, until=until, status=statuses):
            if bucket.start >= since:
                days.setdefault(bucket.start, {})[name] = sum(bucket.counts.values())
    return days
