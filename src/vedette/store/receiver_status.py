"""How one of a sensor's receivers is doing, as its heartbeat says. No field holds any part of a URL."""

from dataclasses import dataclass

from vedette.text import counted


@dataclass(frozen=True)
class ReceiverStatus:
    name: str  # "Slack", "webhook 2"
    min_severity: str = "low"
    waiting: int = 0  # alerts
    rejected: int = 0  # alerts that it refused, and that are set aside
    rejection: str | None = None  # the latest one's reason
    error: str | None = None  # why it takes nothing now; the sensor keeps trying
    last_sent: float | None = None  # seconds since the epoch

    @property
    def problems(self) -> list[str]:
        """What is wrong, as sentences."""
        failing = f"Cannot deliver to {self.name}: {self.error}. Waiting: {counted(self.waiting, 'alert')}."
        rejected = (
            f"{counted(self.rejected, 'alert')} rejected by {self.name}: {self.rejection}. "
            "To send again: vedette notify --resend"
        )
        return [text for text, applies in ((failing, self.error), (rejected, self.rejected)) if applies]
