"""The tables of the store, and how each version of them becomes the next."""

import ast
import json
import re
import sqlite3
import zlib

# Only a sensor upgrades a store. All else that reads or marks incidents must work on every version so far.
VERSION = 2

# What lists and charts scan is kept apart from the bulky bodies.
_TABLES = """
CREATE TABLE incidents (
    n INTEGER PRIMARY KEY AUTOINCREMENT, id TEXT NOT NULL UNIQUE, start REAL NOT NULL, end REAL NOT NULL,
    severity INTEGER NOT NULL, cluster INTEGER NOT NULL, status TEXT NOT NULL DEFAULT 'new', open INTEGER NOT NULL);
CREATE INDEX by_time ON incidents (start, id, end, severity, status);
CREATE INDEX still_open ON incidents (open) WHERE open;
CREATE INDEX by_cluster ON incidents (cluster);
CREATE TABLE bodies (n INTEGER PRIMARY KEY REFERENCES incidents ON DELETE CASCADE, body BLOB NOT NULL);
CREATE TABLE hosts (
    n INTEGER REFERENCES incidents ON DELETE CASCADE, address BLOB, PRIMARY KEY (n, address)) WITHOUT ROWID;
CREATE INDEX by_address ON hosts (address);
CREATE TABLE days (day TEXT PRIMARY KEY, connections INTEGER NOT NULL, suspicious INTEGER NOT NULL) WITHOUT ROWID;
CREATE TABLE alerts (n INTEGER PRIMARY KEY AUTOINCREMENT, body BLOB NOT NULL);
CREATE TABLE seen (hour INTEGER PRIMARY KEY, keys BLOB NOT NULL);
CREATE TABLE facts (name TEXT PRIMARY KEY, value);
INSERT INTO facts VALUES ('revision', 0)
"""
_HISTORY = """
CREATE TABLE history (
    name TEXT PRIMARY KEY, kind TEXT NOT NULL, hour INTEGER NOT NULL, rows INTEGER NOT NULL, bytes INTEGER NOT NULL,
    first_row INTEGER NOT NULL, columns TEXT NOT NULL, version INTEGER NOT NULL);
CREATE INDEX by_hour ON history (kind, hour);
CREATE TABLE history_keys (name TEXT PRIMARY KEY REFERENCES history ON DELETE CASCADE, keys BLOB NOT NULL)
"""
_NEAR_MISSES = """
CREATE TABLE near_misses (
    address TEXT NOT NULL, behaviour TEXT NOT NULL, destination TEXT NOT NULL, device TEXT, score REAL NOT NULL,
    time REAL NOT NULL, reason TEXT NOT NULL, PRIMARY KEY (address, behaviour, destination))
"""
# `announced` is the highest severity that receivers were told of. An alert's `kind` is "incident" or one of NOTICES.
_DELIVERY = """
ALTER TABLE incidents ADD COLUMN announced INTEGER;
CREATE INDEX risen ON incidents (n) WHERE severity < announced;
ALTER TABLE alerts ADD COLUMN kind TEXT NOT NULL DEFAULT 'incident';
ALTER TABLE alerts ADD COLUMN severity INTEGER;
ALTER TABLE alerts ADD COLUMN before INTEGER;
CREATE INDEX by_number ON alerts (n, kind, severity, before);
CREATE TABLE receivers (
    id INTEGER PRIMARY KEY, kind TEXT NOT NULL, fingerprint TEXT, name TEXT, position INTEGER NOT NULL,
    progress TEXT NOT NULL DEFAULT '{}');
CREATE TABLE rejected (
    receiver INTEGER NOT NULL REFERENCES receivers ON DELETE CASCADE, n INTEGER NOT NULL, time REAL NOT NULL,
    reason TEXT NOT NULL, again INTEGER NOT NULL DEFAULT 0, kind TEXT NOT NULL, severity INTEGER, before INTEGER,
    body BLOB NOT NULL, UNIQUE (receiver, n));
CREATE INDEX by_receiver ON rejected (receiver, again, time)
"""
# All of this follows from the bodies and the rules. What is missing is worked out again, so a migration may empty it.
_OF_INCIDENT = " REFERENCES incidents ON DELETE CASCADE"
_DERIVED = f"""
CREATE TABLE samples (
    serial INTEGER PRIMARY KEY AUTOINCREMENT, n INTEGER NOT NULL UNIQUE{_OF_INCIDENT}, end REAL NOT NULL,
    rows INTEGER NOT NULL, maxima TEXT NOT NULL, findings TEXT NOT NULL);
CREATE TABLE features (n INTEGER PRIMARY KEY{_OF_INCIDENT}, exact INTEGER NOT NULL, features TEXT NOT NULL);
CREATE TABLE csv_rows (n INTEGER PRIMARY KEY{_OF_INCIDENT}, head BLOB NOT NULL, tail BLOB NOT NULL);
CREATE TABLE names (kind TEXT, name TEXT, n INTEGER{_OF_INCIDENT}, PRIMARY KEY (n, kind, name)) WITHOUT ROWID;
CREATE INDEX by_name ON names (kind, name);
CREATE TABLE subjects (
    n INTEGER{_OF_INCIDENT}, address TEXT, device TEXT, verdict TEXT NOT NULL, PRIMARY KEY (n, address)) WITHOUT ROWID;
CREATE TABLE decided (n INTEGER{_OF_INCIDENT}, rule TEXT, PRIMARY KEY (n, rule)) WITHOUT ROWID;
CREATE INDEX by_rule ON decided (rule);
CREATE TABLE review (serial INTEGER NOT NULL, rules TEXT NOT NULL)
"""
_ADDED_IN_2 = f"{_HISTORY};{_NEAR_MISSES};{_DELIVERY};{_DERIVED}"


def add_stand_ins(sql: sqlite3.Connection) -> None:
    """For a store of version 1: tables of what is derived, which last as long as the connection."""
    for statement in _DERIVED.replace(_OF_INCIDENT, "").replace("CREATE TABLE", "CREATE TEMP TABLE").split(";"):
        sql.execute(statement)


def drop_stand_ins(sql: sqlite3.Connection) -> None:
    for table in re.findall(r"CREATE TABLE (\w+)", _DERIVED):
        sql.execute(f"DROP TABLE IF EXISTS temp.{table}")


def upgrade(sql: sqlite3.Connection, version: int) -> None:
    """Bring a store to VERSION, inside the caller's transaction. An empty file has version 0."""
    drop_stand_ins(sql)
    if version:
        for step in range(version, VERSION):
            _MIGRATIONS[step](sql)
    else:
        for statement in f"{_TABLES};{_ADDED_IN_2}".split(";"):
            sql.execute(statement)
    sql.execute(f"PRAGMA user_version = {VERSION}")


def _from_version_1(sql: sqlite3.Connection) -> None:
    """Version 1 cached each incident's line of CSV, and said what a checkpoint was of in a Python literal."""
    sql.execute("DROP TABLE csv_lines")
    for statement in _ADDED_IN_2.split(";"):
        sql.execute(statement)
    for name, value in sql.execute("SELECT * FROM facts WHERE name LIKE 'checkpoint of %, about'").fetchall():
        stream, features = ast.literal_eval(value)
        about = json.dumps({"stream": stream, "features": sorted(features)})
        sql.execute("UPDATE facts SET value = ? WHERE name = ?", (about, name))
    _delivery_from_version_1(sql)


def _delivery_from_version_1(sql: sqlite3.Connection) -> None:
    """Version 1 had one receiver of each kind, and sent each of them every alert."""
    sql.create_function("severity_in", 1, lambda body: json.loads(zlib.decompress(body))["severity"])
    sql.execute("UPDATE alerts SET severity = severity_in(body)")
    for (positions,) in sql.execute("SELECT value FROM facts WHERE name = 'delivered'").fetchall():
        sql.executemany(
            "INSERT INTO receivers (kind, name, position) VALUES (?1, ?1, ?2)", json.loads(positions).items()
        )
    sql.execute("DELETE FROM facts WHERE name = 'delivered'")


_MIGRATIONS = {1: _from_version_1}
