"""`detect --each` words whole columns at once, and must say what an incident says of the same row."""

import numpy as np
import polars as pl
import pytest

from vedette import Detector, read
from vedette.detector.pipeline import Pipeline
from vedette.features.traffic import FEATURES, port_name
from vedette.features.wording import said
from vedette.simulate.attacks import ATTACKS
from vedette.simulate.office import office_day


def assert_same_reasons(model, source):
    pipeline = Pipeline(model)
    rows = pl.concat(batch.connections for batch in pipeline.assessed(read(source)))
    rows, explainer = rows.sample(min(len(rows), 3000), seed=0), pipeline._scorer.reasons
    firsts = [reasons[0] for reasons in explainer.explain(rows)]
    assert explainer.strongest(rows).to_list() == list(map(str, firsts))
    return {reason.feature for reason in firsts}


def test_connections():
    model = Detector.train(office_day(0).drop("label"))
    features = assert_same_reasons(model, office_day(1, attacks=ATTACKS))
    assert len(features) > 8 and {"new_port", "failures_minute"} <= features


def test_a_table_with_gaps_and_braces():
    random = np.random.default_rng(0)

    def table(spread, kinds):
        sizes, rates = random.lognormal(6, spread, 600).round(), random.normal(0, spread, 600)
        columns = {"size {x}": sizes, "rate": rates, "kind": random.choice(kinds, 600), "count": np.arange(600) % 7}
        return pl.DataFrame(columns).with_columns(pl.when(pl.col("count") > 0).then(pl.col("rate", "kind")))

    assert len(assert_same_reasons(Detector.train(table(1, ["a", "b"])), table(4, ["a", "b", "c"]))) >= 3


@pytest.mark.parametrize("name", ["burst", "duration", "src_bytes", "failure_rate"])
@pytest.mark.parametrize("more", [[], [None, -3.0, 1e30]])
def test_a_phrase_for_a_column(name, more):
    values = pl.Series(
        [0, 0.5, 1, 1.4, 1.5, 2.5, 999, 999.5, 1000, 1001, 20_050, 1e6, 123_456_789, *more], dtype=pl.Float32
    )
    ports = pl.Series([443 + 65536 * (at % 3) for at in range(len(values))])
    expected = [FEATURES[name].say(value, port_name(port)) for value, port in zip(values, ports, strict=True)]
    assert said(FEATURES[name], values, ports).to_list() == expected
