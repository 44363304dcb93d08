"""Putting a newly trained model in place without losing anyone's labels or verdicts."""

import os
from pathlib import Path

import numpy as np

from vedette.errors import VedetteError
from vedette.files import locked, write_atomically
from vedette.model import model_file
from vedette.model.data import Model, TrafficModel
from vedette.training.calibration import recalibrate
from vedette.training.triage import learn_verdicts


def check_target(path: Path, *, force: bool) -> Model | None:
    """Refuse a path that cannot be written or, without `force`, one whose loss would matter. Gives the model there."""
    if path.is_dir() or not os.access(path.resolve().parent, os.W_OK):
        raise VedetteError(
            f"{path}: cannot be written: it must name a file in a folder that exists and that you may write to"
        )
    if force or not path.is_file() or not path.stat().st_size:
        return None
    try:
        old = model_file.load(path)
    except VedetteError as error:
        raise VedetteError(f"{error}; --force overwrites it") from error
    if old.given:  # they are on clusters that a new model will not have
        raise VedetteError(
            f"{path} holds your labels; --update {path} keeps them, and --force discards them and any verdicts"
        )
    return old


def store(model: Model, path: Path, *, force: bool, replacing: Model | None = None) -> None:
    """`replacing` is the model at `path` as it was loaded for an update. Labels given since then are carried over.

    Verdicts do not depend on what was learned, so any model that is overwritten hands them on, unless with `force`.
    """
    with locked(path):
        if replacing is None:
            old = check_target(path, force=force)
            if isinstance(old, TrafficModel) and old.rules:
                if not isinstance(model, TrafficModel):
                    raise VedetteError(f"{path} holds your verdicts on traffic; --force discards them")
                model.rules = model.rules | old.rules
                learn_verdicts(model, old.triage.examples)
        else:
            now = model_file.load(path)
            forgotten = now.clusters.given.keys() - model.clusters.trained.keys()  # and labelled meanwhile
            if (
                forgotten
                or not np.array_equal(now.clusters.prototypes, replacing.clusters.prototypes)
                or now.clusters.trained != replacing.clusters.trained
            ):
                raise VedetteError(
                    f"{path} was split or retrained during the update, and is left as it is; run the update again"
                )
            model.copy_labels(now)
            recalibrate(model)
        (replace_model if replacing else model_file.save)(model, path)


def replace_model(model: Model, path: Path) -> None:
    """Save a model, and keep the one that was there beside it. The caller holds the lock."""
    with write_atomically(previous_path(path)) as stream:
        stream.write(path.read_bytes())
    model_file.save(model, path)


def previous_path(path: Path) -> Path:
    return path.with_name(path.name + ".previous")
