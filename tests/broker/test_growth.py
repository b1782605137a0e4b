from contextlib import closing

import pytest

from headrace_broker.batch import Batch
from headrace_broker.growth import Mark, Marker, bytes_per_second
from headrace_broker.sqlite import SqliteStore

MB = 10**6


@pytest.mark.parametrize(
    ("size_at", "least", "most"),
    [
        pytest.param(lambda second: 50 * MB + second % 7 * 1000, 0, 0, id="idle"),
        pytest.param(lambda second: second * MB, MB, MB, id="fast"),
        pytest.param(lambda second: second * 2000, 1800, 2200, id="slow"),
        pytest.param(lambda second: min(second, 60) * MB, 0, 400, id="a burst long ago"),
        pytest.param(lambda second: max(second - 3570, 0) * MB, MB, MB, id="a burst now"),
    ],
)
def test_the_rate_is_the_present_one(size_at, least, most):
    with closing(SqliteStore(":memory:", "app")) as store:
        marker = Marker(store)
        for second in range(0, 3600, 5):
            marker.note(Mark(second, size_at(second)), batch := Batch())
            store.write(batch)
        assert least <= bytes_per_second(store, Mark(3600, size_at(3600))) <= most
