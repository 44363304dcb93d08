"""Alerts added to a CSV file from 0.1.0."""

import polars as pl

from tests.sensor.lab import alert
from vedette.alerts.formats import FORMATS
from vedette.sensor.receivers import AlertFile
from vedette.sensor.run_output import RunOutput

HEADER = FORMATS["csv"].header
OLDER = HEADER.removesuffix(",domains,devices,techniques")


def test_watch_and_detect_keep_to_the_files_columns(store, tmp_path):
    (path := tmp_path / "alerts.csv").write_text(OLDER + "\n")
    AlertFile("csv", path).send([alert(0)])
    store.folder.mkdir()
    output = RunOutput(store, path, print, has_header=True)
    output.write(f"{HEADER}\n{FORMATS['csv'].incident(alert(1))}\n".encode())
    output.write(f"{FORMATS['csv'].incident(alert(2))}\n".encode())
    output.seal(), output.flush(), output.close()
    AlertFile("csv", whole := tmp_path / "whole.csv").send([alert(number) for number in range(3)])
    assert pl.read_csv(path).equals(pl.read_csv(whole).drop("domains", "devices", "techniques"))
