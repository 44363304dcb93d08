"""The layouts of all that Vedette stores, as today's code writes them.

`python -m tests.golden.layouts` records them in layouts.json, but never over the layout of a released version.
"""

import dataclasses
import json
import re
import sys
import tempfile
from pathlib import Path

import polars as pl

from tests.golden.files import EXPECTED, FOLDER, unzipped
from vedette import Detector, container, read
from vedette.account import Account
from vedette.detector.pipeline import Pipeline
from vedette.incidents import grouping
from vedette.incidents.incident import Incident, Reason
from vedette.sensor.dedup import connection_keys
from vedette.sensor.follow import Follower
from vedette.sensor.journal import Journal
from vedette.sensor.live_names import LiveNames
from vedette.sensor.overlap import Overlap
from vedette.sensor.sources import Sources
from vedette.sources import pairing
from vedette.store import history_files
from vedette.store.history_writer import HistoryWriter
from vedette.store.store import Health, Store

SNAPSHOT = FOLDER / "layouts.json"
RELEASED = {"model": 1, "checkpoint": 1, "store": 1, "position": 1, "history": 0}  # raise these with each release


def _outline(value):
    """The keys and nesting of JSON, without its data. Ids as keys are data."""
    if isinstance(value, dict):
        return {re.sub("^[0-9]+$|^[0-9a-f]{12,}$|^[0-9 ]+$", "*", key): _outline(value[key]) for key in sorted(value)}
    return [_outline(item) for item in value[:1]] if isinstance(value, list) else ""


def _part(part):
    if not isinstance(part, pl.DataFrame):
        return f"{part.dtype}, {part.ndim} dimensions"
    return {name: re.sub(r"Enum\(.*?\)", "Enum", str(dtype)) for name, dtype in part.schema.items()}


def _container(kind, content):
    version, facts, parts = container.unpack(kind, sys.maxsize, content, kind)
    return version, {"facts": _outline(facts), "parts": {name: _part(part) for name, part in parts.items()}}


def _fields(kind):
    return {field.name: re.sub(r"\w+\.|<class '|'>", "", str(field.type)) for field in dataclasses.fields(kind)}


def _model(folder, traffic):
    layouts = {}
    table, binned = (Detector.train(FOLDER / "table.csv", network=network) for network in ("mlp", "auto"))
    for name, model in {"traffic": traffic, "table": table, "binned table": binned}.items():
        model.save(folder / name)
        version, layouts[name] = _container("model", (folder / name).read_bytes())
    return version, layouts


def _checkpoint(model, rows):
    pipeline = Pipeline(model)
    pipeline.feed(rows)
    version, layout = _container("checkpoint", pipeline.checkpoint())
    anchors = ("PAIR", "SOURCE_PORT", "TARGET_PORT", "SOURCE", "TARGET")
    return version, layout | {"anchors": {name: getattr(grouping, name) for name in anchors}}


def _store(folder, model, rows):
    with Store(folder) as store:
        journal = Journal(store, "watch", "a log", model, None)
        journal.checkpoint()
        statements = store.query("SELECT name, sql FROM sqlite_schema WHERE sql IS NOT NULL")
        return store.number("PRAGMA user_version"), {
            "tables": {name: " ".join(sql.split()) for name, sql in statements},
            "checkpoint facts": _container("checkpoint", store.get_value(journal.slot))[1]["facts"],
            "checkpoint about": _outline(json.loads(store.get_value(f"{journal.slot}, about"))),
            "bodies": {kind.__name__: _fields(kind) for kind in (Incident, Reason, Health)},
            "dedup keys": sorted(
                f"{key:016x}" for key in connection_keys(rows.unique(["proto", "state"], keep="first"))
            ),
        }


def _history(folder, rows):
    with Store(folder) as store:
        writer = HistoryWriter(store, Account())
        every = {kind: pl.DataFrame(schema=schema).drop("row") for kind, schema in history_files.SCHEMAS.items()}
        one = {kind: pl.concat([frame, rows.head(1)], how="diagonal_relaxed") for kind, frame in every.items()}
        writer.add(one["connections"], one["lookups"], one["members"])
        writer.commit()
        paths = sorted((folder / "history").glob("*/*"))
        (version,) = {int(pl.read_parquet_metadata(path)["vedette.history"]) for path in paths}
        return version, {
            re.sub(r"\d", "0", str(path.relative_to(folder))): _part(pl.read_parquet(path)) for path in paths
        }


def _position(log):
    (follower := Sources([Follower(log)])).start()
    assert sum(len(batch.rows) for batch in follower.read()) and not list(follower.finish())
    version, layout = _container("position", follower.position())
    lane = container.unpack("position", version, follower.position(), "position").parts["sources.0"].tobytes()
    layout["source"] = _container("position", lane)[1]
    layout["log"] = _container("position", follower.feeds[0].position())[1]
    layout["overlap"] = {name: _part(part) for name, part in Overlap("", Account()).state().items()}
    # Flow records that wait for their other direction are stored as they lie in memory, and with their Enum codes.
    (names := LiveNames()).join.supplies.add("dst_name")
    waiting = pairing.Pairing(Account()).state()
    return version, layout | {
        "waiting flows": {name: _part(part) for name, part in waiting.items()},
        "names": {name: _part(part) for name, part in names.state().items()},
        "flow record": str(pairing._FLOW),
        "protocols": " ".join(waiting["names"].schema["proto"].categories),
    }


def current():
    """For each kind of stored data, its version and its layout."""
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        (log := folder / "conn.log").write_bytes(b"".join(unzipped("conn.log").splitlines(True)[: EXPECTED["cut"]]))
        rows = read(log).collect()
        model = Detector.train(rows.head(-400))  # all but the scan
        model.label({model.describe()[0]["id"]: "attack"})
        model.feedback(max(model.detect(log), key=lambda incident: incident.port_count), True)
        found = {
            "model": _model(folder, model),
            "checkpoint": _checkpoint(model, rows),
            "store": _store(folder / "state", model, rows),
            "position": _position(log),
            "history": _history(folder / "state", rows),
        }
    return {kind: {"version": version, "layout": layout} for kind, (version, layout) in found.items()}


if __name__ == "__main__":
    old, new = json.loads(SNAPSHOT.read_text()), current()
    if frozen := [kind for kind in old if new[kind] != old[kind] and new[kind]["version"] <= RELEASED[kind]]:
        sys.exit(
            f"The layout of a released {' and '.join(frozen)} has changed: raise its version, and add a migration."
        )
    SNAPSHOT.write_text(json.dumps(new, indent=1, sort_keys=True) + "\n")
