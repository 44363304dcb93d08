import numpy as np
import polars as pl
import pytest

from vedette import Detector
from vedette.training import estimators, hard_rows


def test_drawn_rows_estimate_the_total_of_all():
    random = np.random.default_rng(0)
    weights, importance, values = random.uniform(1, 3, 2000), random.lognormal(0, 2, 2000), random.random(2000)
    samples = [hard_rows.drawn(weights, importance, 400, random) for _ in range(500)]
    assert np.mean([len(places) for places, _ in samples]) == pytest.approx(400, rel=0.01)
    assert np.mean([scaled @ values[places] for places, scaled in samples]) == pytest.approx(weights @ values, rel=0.04)
    assert all(importance.argmax() in places for places, _ in samples)


def test_a_large_table_keeps_its_boundary_and_its_rare_attack(monkeypatch):
    for module, name, rows in (
        (estimators, "CLASSIFIER_ROWS", 4000),
        (hard_rows, "ROWS", 1000),
        (hard_rows, "_PILOT_ROWS", 400),
    ):
        monkeypatch.setattr(module, name, rows)

    def table(seed):
        x, y = np.random.default_rng(seed).random((2, 10_000))
        label = np.where(x + y > 1.3, "flood", "normal").astype(object)
        x[:4], y[:4], label[:4] = 0.1, np.linspace(3, 3.1, 4), "rare"
        return pl.DataFrame({"x": x, "y": y, "label": label.tolist()})

    scored = Detector.train(table(0)).score(table(1))
    assert (scored["verdict"] == scored["label"]).mean() > 0.99 and set(scored["verdict"][:4]) == {"rare"}
