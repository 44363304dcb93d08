"""What a receiver can be sent: a new incident, a rise in an incident's severity, or a notice about the sensor."""

from dataclasses import dataclass

from vedette.incidents.incident import Incident

NOTICES = ("rise", "silence", "digest")  # what a receiver can be told besides new incidents


@dataclass(frozen=True)
class Rise:
    incident: Incident  # as it is now
    before: int  # the severity that was last reported

    @property
    def id(self) -> str:
        return f"{self.incident.id}-{self.incident.severity}"


@dataclass(frozen=True)
class Notice:
    kind: str  # "silence", "digest" or "test"
    id: str
    time: float  # seconds since the epoch
    title: str
    lines: list[str]
    warning: bool = False


Alert = Incident | Rise | Notice  # its `id` is the same whenever it is sent again, and differs from every other's


def incident_in(alert: Incident | Rise) -> Incident:
    return alert.incident if isinstance(alert, Rise) else alert
