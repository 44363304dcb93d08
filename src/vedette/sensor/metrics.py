"""The sensor's health for Prometheus, on loopback."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from socketserver import ThreadingTCPServer
from typing import NamedTuple

from prometheus_client import CollectorRegistry, Metric, MetricsHandler
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from vedette.errors import VedetteError
from vedette.store.receiver_status import ReceiverStatus
from vedette.store.source_status import SourceStatus
from vedette.store.store import Health
from vedette.text import printable

_METRICS = {
    "packets": ("packets_total", "Packets captured."),
    "drops": ("dropped_packets_total", "Packets that the kernel dropped."),
    "connections": ("connections_total", "Connections analysed."),
    "incidents": ("incidents_total", "Incidents reported."),
    "undelivered": ("undelivered_alerts", "Alerts that a receiver has yet to take."),
    "lag": ("lag_seconds", "Time since the sensor last had nothing left to read."),
    "table_fill": ("table_fill_ratio", "How full the table of open connections is."),
    "drift": ("drift_ratio", "Share of about the last hour's connections that are unlike the training traffic."),
    "reported": ("last_report_timestamp_seconds", "When these figures were taken."),
}
_SOURCE_METRICS = {
    "last_event": ("last_event_timestamp_seconds", "When the source last gave a connection or a name event."),
    "missing": ("missing", "1 if the source's file or folder is not there."),
    "error": ("failing", "1 if the source cannot be read."),
    "read": ("recent_rows", "Connections and name events read in the last hour."),
    "skipped": ("recent_skipped_rows", "Rows skipped as unreadable in the last hour."),
}
_RECEIVER_METRICS = {
    "waiting": ("waiting_alerts", "Alerts that the receiver has yet to take."),
    "rejected": ("rejected_alerts", "Alerts that the receiver rejected, which are set aside."),
    "error": ("failing", "1 if the receiver takes no alerts."),
    "last_sent": ("last_sent_timestamp_seconds", "When the receiver last took a message."),
}


class _Collector(NamedTuple):
    health: Callable[[], Health]

    def collect(self) -> Iterator[Metric]:
        health = self.health()
        for field, (name, meaning) in _METRICS.items():
            if (value := getattr(health, field)) is not None:
                family = CounterMetricFamily if name.endswith("_total") else GaugeMetricFamily
                yield family(f"vedette_{name}", meaning, value)
        yield from _labelled("source", _SOURCE_METRICS, health.sources)
        yield from _labelled("receiver", _RECEIVER_METRICS, health.receivers)


def _labelled(
    label: str, metrics: dict[str, tuple[str, str]], statuses: Sequence[SourceStatus | ReceiverStatus]
) -> Iterator[Metric]:
    for field, (name, meaning) in metrics.items():
        gauge = GaugeMetricFamily(f"vedette_{label}_{name}", meaning, labels=[label])
        for status in statuses:
            value = getattr(status, field) or 0
            gauge.add_metric([printable(status.name)], 1 if isinstance(value, str) else value)
        yield gauge


class _Server(ThreadingTCPServer):
    allow_reuse_address = daemon_threads = True

    def handle_error(self, *_: object) -> None:
        """A client that disconnects is not an error."""


@contextmanager
def serving(port: int, health: Callable[[], Health]) -> Iterator[str]:
    """Serve the metrics during the block, which is given their address. Port 0 picks a free one."""

    class Handler(MetricsHandler):
        registry = CollectorRegistry()
        registry.register(_Collector(health))
        timeout = 10  # seconds; the library's own server would keep a thread for each idle client

    try:
        server = _Server(("127.0.0.1", port), Handler)
    except OSError as error:
        raise VedetteError(f"cannot serve metrics on port {port}: {error.strerror}") from error
    with server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_address[1]}/metrics"
        finally:
            server.shutdown()
