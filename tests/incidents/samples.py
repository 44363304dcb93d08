"""Incidents made from connections by plain Python, for the tests of what consumes them."""

import polars as pl

from vedette.incidents.incident import LISTED, Incident, Reason

NAMED = pl.DataFrame(
    {
        "dst_name": ["ws.pusher.com", "q7x1.duckdns.org", "q7x1.cloudfront.net", None],
        "src_name": ["laptop", "laptop", "laptop", None],
        "ja4": ["t13d1516h2_8daaf6152771_02713d6af862", None, "q13d0310h3_55b375c5d22e_cd85d2d88918", None],
        "http_method": [None, "GET", None, None],
        "user_agent": [None, "curl/8", None, None],
        "ids_alert": [None, "ET INFO Dynamic DNS", None, None],
    }
).select(
    pl.datetime(2025, 3, 4, 12, pl.int_range(4), time_zone="UTC").alias("ts"),
    pl.all(),
    src_ip=pl.lit("10.0.1.21"), dst_ip=pl.lit("44.201.116.124"), proto=pl.lit("tcp"),
    src_port=pl.lit(50_000, pl.UInt16), dst_port=pl.lit(443, pl.UInt16), duration=1.0, label=None,
)  # fmt: skip


def incident_of(frame, **changes):
    rows = frame.drop("label").with_columns(pl.col("ts").dt.epoch("us") / 1e6).to_dicts()
    values = {
        "id": "3fa21b9c04d7", "verdict": "unusual", "severity": 1, "score": 2.5, "connections": len(rows), "cluster": 3,
        "reasons": [Reason("ports", "1,000 ports in a minute", "baseline: at most 3")], "examples": rows[:3],
        "start": min(row["ts"] for row in rows), "end": max(row["ts"] + row["duration"] for row in rows),
        "protos": sorted({row["proto"] for row in rows}),
    }  # fmt: skip
    for name, column in (("source", "src_ip"), ("target", "dst_ip"), ("port", "dst_port")):
        seen = list(dict.fromkeys(row[column] for row in rows if name != "port" or row["proto"] in ("tcp", "udp")))
        values |= {f"{name}s": seen[:LISTED], f"{name}_count": len(seen)}
    return Incident(**values | changes)


def named_incident(**changes):
    values = {
        "domains": NAMED["dst_name"].drop_nulls().to_list(), "domain_count": 3, "devices": ["laptop"],
        "techniques": ["T1071.001", "T1568"], "ids_alerts": ["ET INFO Dynamic DNS"],
        "enrichment": {"44.201.116.124": {"provider": "AWS", "asn": 64500, "owner": "Example Net", "country": "US"}},
    }  # fmt: skip
    return incident_of(NAMED, **values | changes)


def table_incident(text="smurf"):
    reasons = [Reason(text, f"{text} is new", "baseline: tcp")]
    return Incident("9b1c", text, 2, 1.5, 12, 0, reasons, [{text: text, "ts": 3, "rate": float("inf")}])


def kinds(day):
    """Groups of a simulated day's connections, one of each shape that an incident can have."""
    ipv6, printing = day.filter(pl.col("src_ip").str.contains(":")), day.filter(dst_port=9100).head(1)
    return {
        **{name: day.filter(label=name) for name in ("scan", "sweep", "flood", "beacon")},
        "icmp": day.filter(proto="icmp"),
        "ipv6": ipv6.head(2),
        "mixed": pl.concat([day.filter(proto="icmp"), ipv6.head(1), printing, day.filter(dst_port=123).head(1)]),
    }
