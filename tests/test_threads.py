import itertools
import threading

import pytest

from vedette.threads import ahead, in_parallel


def test_items_come_in_order_and_an_error_after_them():
    def items():
        yield from range(5)
        raise KeyError("late")

    got = []
    with pytest.raises(KeyError, match="late"):
        got.extend(ahead(items()))
    assert got == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("depth", [1, 3])
def test_stopping_closes_the_producer_which_was_only_depth_ahead(depth):
    made, closed = [], threading.Event()

    def items():
        try:
            for item in itertools.count():
                made.append(item)
                yield item
        finally:
            closed.set()

    stream = ahead(items(), depth)
    assert next(stream) == 0
    stream.close()
    assert closed.wait(10)
    assert len(made) <= 1 + depth


def test_parallel_results_keep_their_order_when_the_second_finishes_first():
    second = threading.Event()

    def work(item):
        assert second.wait(10) if item == 0 else not second.set()
        return 6 // (3 - item)

    got = []
    with pytest.raises(ZeroDivisionError):
        got.extend(in_parallel(work, range(10)))
    assert got == [2, 3, 6]


def test_meanwhile_runs_while_the_first_item_is_made():
    both = threading.Barrier(2, timeout=30)
    items = (both.wait() * 0 for _ in range(1))
    assert list(ahead(items, meanwhile=both.wait)) == [0]
