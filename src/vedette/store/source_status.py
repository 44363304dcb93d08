"""How one of a sensor's sources is doing, as its heartbeat says."""

from dataclasses import dataclass

from vedette.text import counted


@dataclass(frozen=True)
class SourceStatus:
    """Times are the sensor's own, in seconds since the epoch. The counts are of the last hour."""

    name: str  # "interface eth0", "NetFlow on 10.0.0.2:2055", or a path
    since: float  # when this run began to read it
    last_event: float | None = None  # when it last gave a connection or a name event, in this run or an earlier one
    missing: bool = False  # its file or folder is not there
    error: str | None = None  # why it cannot be read; the sensor keeps trying
    read: int = 0  # connections and name events
    skipped: int = 0  # rows that could not be read
    unreadable: bool = False  # rows have been skipped since the last one that could be read

    def silence(self, now: float) -> float:
        """For how many seconds it has given nothing. Time while the sensor was down does not count."""
        return max(now - max(self.last_event or 0, self.since), 0)

    @property
    def problem(self) -> str | None:
        """What is wrong other than silence, as a sentence."""
        if self.error:
            return f"{self.name} cannot be read: {self.error.removeprefix(f'{self.name}: ').rstrip('.')}."
        if self.missing:
            return f"{self.name} is missing."
        if self.skipped and (self.unreadable or self.skipped > self.read):
            return f"{self.name} has unreadable rows: {counted(self.skipped, 'row')} skipped in the last hour."
        return None
