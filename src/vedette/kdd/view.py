"""Connections described by the 41 columns of KDD-99, so that a model trained on that data set runs on traffic.

The package's docstring defines them.
"""

import numpy as np
import polars as pl

from vedette.account import Account
from vedette.connections import STATES
from vedette.kdd import windows
from vedette.kdd.services import SERVICES, service_codes
from vedette.kernels.addresses import host_ids, parse_addresses
from vedette.sources.formats.kdd import FEATURES

_ERRORS = dict.fromkeys(("S0", "S1", "S2", "S3", "SH"), windows.SYN_ERROR)
_ERRORS |= dict.fromkeys(("REJ", "RSTO", "RSTR", "RSTOS0"), windows.REJECTED)
_FLAGS = [state if state in _ERRORS or state == "SF" else "OTH" for state in STATES]  # it has no RSTRH or SHR

_COUNTS = {
    "count": windows.HOST_RECENT,
    "srv_count": windows.SERVICE_RECENT,
    "dst_host_count": windows.HOST_LATEST,
    "dst_host_srv_count": windows.SERVICE_LATEST,
}
# Each rate: its window, and what is divided by the window's size.
_RATES = {
    "same_srv_rate": (windows.HOST_RECENT, windows.SAME_KIND),
    "diff_srv_rate": (windows.HOST_RECENT, windows.KINDS),
    "srv_diff_host_rate": (windows.SERVICE_RECENT, windows.KINDS),
    "dst_host_same_srv_rate": (windows.HOST_LATEST, windows.SAME_KIND),
    "dst_host_diff_srv_rate": (windows.HOST_LATEST, windows.KINDS),
    "dst_host_same_src_port_rate": (windows.HOST_LATEST, windows.SAME_PORT),
    "dst_host_srv_diff_host_rate": (windows.SERVICE_LATEST, windows.KINDS),
}
_ERROR_RATES = {
    name.replace("count", rate): (window, what)
    for name, window in _COUNTS.items()
    for rate, what in (("serror_rate", windows.SYN_ERRORS), ("rerror_rate", windows.REJECTS))
}


class KddView:
    """Stateful over one stream of connections. The result does not depend on how the stream is cut into frames."""

    def __init__(self, account: Account | None = None) -> None:
        self._account = account or Account()
        self._windows = windows.KddWindows()

    def add(self, frame: pl.DataFrame) -> pl.DataFrame:
        """One row for each row of `frame`, with those of the 41 columns that its columns can supply."""
        src, dst = parse_addresses(frame["src_ip"]), parse_addresses(frame["dst_ip"])
        src_port, dst_port = (frame[name].fill_null(0).to_numpy() for name in ("src_port", "dst_port"))
        service, icmp = service_codes(frame["proto"], src_port, dst_port, dst[:, 0] != 0), frame["proto"] == "icmp"
        same_host = (src[:, 0] == dst[:, 0]) & (src[:, 1] == dst[:, 1])
        columns = {name: frame[name] for name in FEATURES if name in frame}
        columns["protocol_type"] = frame["proto"].cast(pl.String)
        columns["service"] = pl.Series(SERVICES).gather(service)
        columns["land"] = ((pl.Series(same_host & (src_port == dst_port))) & ~icmp).cast(pl.Int64)
        if "duration" in frame:
            columns["duration"] = frame["duration"].cast(pl.Int64)
        if "logged_in" in frame:
            columns["logged_in"] = frame["logged_in"] | _counts_as_login(frame, service).cast(pl.Int64)
            columns["num_outbound_cmds"] = pl.zeros(len(frame), pl.Int64, eager=True)

        rows = np.zeros(len(frame), windows.ROW)
        rows["host"] = rows["id"] = host_ids(dst)
        rows["time"] = frame["ts"].dt.epoch("ms").to_numpy()  # only differences matter, so it may wrap
        rows["port"], rows["service"] = src_port, service
        rows["counts"] = ~frame["partial"].fill_null(False).to_numpy() if "partial" in frame else True
        rates = _RATES
        if "state" in frame:
            state = frame["state"].fill_null("OTH").to_physical().to_numpy()
            state = np.where((frame["proto"] == "tcp").to_numpy(), state, STATES.index("SF"))
            columns["flag"] = pl.Series(_FLAGS).gather(state)
            rows["error"] = np.array([_ERRORS.get(flag, 0) for flag in _FLAGS], np.uint8)[state]
            rates = _RATES | _ERROR_RATES

        counts, evicted = self._windows.add(rows)
        self._account.count(f"quiet hosts dropped from the KDD windows, which hold {windows.HOSTS:,}", evicted)
        for name, window in _COUNTS.items():
            columns[name] = pl.Series(counts[window, windows.TOTAL].astype(np.int64))
        for name, (window, what) in rates.items():
            part = counts[window, what]
            if what == windows.KINDS:  # one kind alone is no variety
                part = part * (part > 1)
            columns[name] = pl.Series(np.round(part / counts[window, windows.TOTAL], 2))
        return pl.DataFrame({name: columns[name] for name in FEATURES if name in columns})


def _counts_as_login(frame: pl.DataFrame, service: np.ndarray) -> pl.Series:
    """The data set counts an answered web request, or a file sent by FTP, as logged in."""
    web, files = (pl.Series(service == SERVICES.index(name)) for name in ("http", "ftp_data"))
    return (frame["src_bytes"] > 0) & (files | (web & (frame["dst_bytes"] > 0)))
