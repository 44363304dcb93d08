"""The first page: what needs attention."""

import time

from starlette.responses import Response

from vedette.console.charts import DAY
from vedette.console.request import PageRequest
from vedette.console.sensor_state import sensor_state
from vedette.incidents.incident import SEVERITIES
from vedette.scoring.summaries import covered
from vedette.store import near_misses, subjects
from vedette.store.store import Health, Store, StoredIncident

INCIDENTS, DEVICES, NEAR_MISSES = 8, 6, 5  # shown at first
MAX_NEAR_MISSES = 50
RISK_DAYS, NEAR_MISS_DAYS = 30, 7


def overview(request: PageRequest) -> Response:
    state, store = request.state, request.state.store
    sensor, counts = store.health(), store.by_severity(status="new")
    urgent: list[StoredIncident] = []
    for severity in SEVERITIES:
        if counts.get(severity) and len(urgent) < INCIDENTS:
            urgent += store.incidents(limit=INCIDENTS - len(urgent), status="new", severity=severity)
    latest = _latest(store, sensor)
    near = near_misses.strongest(store, latest - NEAR_MISS_DAYS * DAY)
    return request.page(
        "overview.html",
        sensor=sensor,
        condition=sensor and sensor_state(sensor),
        counts=counts,
        stored=store.count(),
        urgent=state.enriched(urgent),
        risks=subjects.most_at_risk(store, latest - RISK_DAYS * DAY, near)[:DEVICES],
        near=near[:NEAR_MISSES],
        more_near=near[NEAR_MISSES:MAX_NEAR_MISSES],
        near_count=len(near),
        risk_days=RISK_DAYS,
        near_days=NEAR_MISS_DAYS,
        covered=covered(list(state.view().summaries.values())),
    )


def _latest(store: Store, sensor: Health | None) -> float:
    """How far the traffic has come, which for old logs is long ago. A time in the future does not count."""
    now = time.time()
    days = [day.start for day in (sensor.days if sensor else ())]
    starts = [record.incident.start or 0 for record in store.incidents(limit=1, until=now)]
    return max((start for start in (*days, *starts) if start <= now), default=0)
