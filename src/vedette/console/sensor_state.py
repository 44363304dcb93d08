"""What the sensor's last report amounts to, for every page that shows it."""

import time
from dataclasses import dataclass
from typing import Literal

from vedette.store.source_status import SourceStatus
from vedette.store.store import Health
from vedette.text import span

_STALE_SECONDS = 20  # a running sensor reports at least every 5
_QUIET_SECONDS = 5400  # without an event from a source; a folder of hourly logs is quiet for an hour


@dataclass(frozen=True)
class SensorState:
    status: Literal["running", "troubled", "silent", "idle"]
    now: float
    age: float  # of the report, in seconds
    warnings: list[str]  # sentences

    @property
    def word(self) -> str:
        return {"idle": "not running", "troubled": "needs attention"}.get(self.status, self.status)


def is_watching(health: Health | None) -> bool:
    return bool(health and sensor_state(health).status in ("running", "troubled"))


def sensor_state(health: Health) -> SensorState:
    now = time.time()
    age = max(now - health.reported, 0)
    undelivered = [problem for receiver in health.receivers for problem in receiver.problems]
    if not health.running:
        return SensorState("idle", now, age, undelivered)
    if age > _STALE_SECONDS:
        stopped = "The sensor stopped reporting. Nothing is being watched until `vedette watch` runs again."
        return SensorState("silent", now, age, [stopped, *undelivered])
    warnings = [warning for source in health.sources if (warning := _warning(source, health.reported))] + undelivered
    return SensorState("troubled" if warnings else "running", now, age, warnings)


def is_quiet(source: SourceStatus, now: float) -> bool:
    return source.silence(now) > _QUIET_SECONDS


def _warning(source: SourceStatus, now: float) -> str | None:
    quiet = is_quiet(source, now) and f"Nothing arrives from {source.name}."
    if not (problem := source.problem or quiet):
        return None
    if source.last_event is None:
        return f"{problem} It has given no connection yet."
    when = time.strftime("%Y-%m-%d %H:%M:%S", time.gmtime(source.last_event))
    return f"{problem} Its last connection came at {when} UTC, {span(round(max(now - source.last_event, 0)))} ago."
