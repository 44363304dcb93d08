import numpy as np
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy.spatial.distance import cdist

from vedette import Detector
from vedette.detector.pipeline import Pipeline
from vedette.networks.nearest_by_kind import nearest_by_kind
from vedette.simulate.bulk import bulk_connections
from vedette.traffic.scorer import TrafficScorer


@given(
    rows=st.integers(0, 150),
    columns=st.integers(0, 25),
    count=st.integers(1, 70),
    kinds=st.integers(1, 6),
    apart=st.sampled_from([0, 1, 100]),
)
def test_against_scipy_in_any_batch(rows, columns, count, kinds, apart):
    rng = np.random.default_rng(rows)
    numbers, prototypes = (rng.normal(size=(size, columns)).astype(np.float32) for size in (rows, count))
    own, offsets = rng.integers(kinds, size=rows, dtype=np.uint32), rng.integers(3, size=(kinds, count)) * float(apart)
    exact = np.sqrt(cdist(numbers, prototypes, "sqeuclidean") + offsets[own])
    index, distance = nearest_by_kind(numbers.T.copy(), own, prototypes, offsets)
    np.testing.assert_allclose(distance, exact.min(axis=1), rtol=1e-6)
    np.testing.assert_allclose(distance, exact[np.arange(rows), index], rtol=1e-6)
    for row in range(0, rows, 10):
        alone = nearest_by_kind(numbers[row : row + 1].T.copy(), own[row : row + 1], prototypes, offsets)
        assert alone == (index[row], distance[row])


@pytest.mark.parametrize("options", [{}, {"categories": "codes", "scaling": "minmax"}, {"scaling": "unit"}], ids=str)
def test_connections_are_as_far_from_normal_as_their_whole_vectors(options):
    model = Detector.train(pl.concat(bulk_connections(3000, hosts=20, seed=100)), settings=options)
    traffic = *bulk_connections(2000, hosts=20, seed=101), *bulk_connections(500, shape="scan")
    for rows in (Pipeline(model).extract(batch) for batch in traffic):
        exact = cdist(model.encoder.transform(rows), model.clusters.prototypes).min(axis=1)
        np.testing.assert_allclose(TrafficScorer(model).judge(rows).match.distance, exact, rtol=1e-5, atol=1e-6)
