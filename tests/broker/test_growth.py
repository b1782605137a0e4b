from contextlib import closing

import pytest

from headrace.cli.findings.store import filling
from headrace_broker.batch import Batch, Health, PrimaryMemory
from headrace_broker.growth import SETTLING_SECONDS, Mark, Marker, bytes_per_second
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


def test_the_jump_when_a_fleet_starts_is_not_growth():
    with closing(SqliteStore(":memory:", "app")) as store:
        marker, rates = Marker(store, SETTLING_SECONDS), []
        for second in range(0, 90, 5):
            now = Mark(second, 20 * MB + min(second, 10) * MB)
            rates.append(bytes_per_second(store, now))
            marker.note(now, batch := Batch())
            store.write(batch)
    assert rates == [None] * 12 + [0] * 6


def test_the_figures_of_a_cluster_add_up_for_its_fullest_primary():
    health = Health("Redis", 404 * MB, 4040 * MB, (), fullest=PrimaryMemory("a", 101 * MB, 1010 * MB))
    with closing(SqliteStore(":memory:", "app")) as store:
        Marker(store).note(Mark(store.now() - 6000, 0), batch := Batch())
        store.write(batch)
        (finding,) = filling(store, health)
    assert "1.0 MB a minute on the fullest primary, the store will be full in 12.5 h." in finding.detail
    assert "Starts are refused after 757.5 MB more." in finding.detail
