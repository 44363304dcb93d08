import numpy as np
import pytest

from vedette.kernels.index import Index, combine


@pytest.mark.parametrize("count", [0, 1, 255, 3000])
def test_keys_are_found_where_a_dictionary_has_them(count):
    rng = np.random.default_rng(count)
    keys, wanted = (rng.integers(0, 400, size).astype(np.uint64) * 64 for size in (count, 2000))  # which collide
    places = {key: place for place, key in reversed(list(enumerate(keys.tolist())))}
    assert Index(keys).find(wanted).tolist() == [places.get(key, -1) for key in wanted.tolist()]


@pytest.mark.parametrize("count", range(1, 8))
def test_combined_keys_are_those_that_checkpoints_hold(count):
    ids = np.random.default_rng(count).integers(0, 2**64, (count, 20), np.uint64)
    expected = np.zeros(20, np.uint64)
    for each in ids:
        expected = (expected ^ each) * np.uint64(0x9E3779B97F4A7C15)
        expected ^= expected >> np.uint64(32)
    assert combine(*ids).tolist() == expected.tolist()
