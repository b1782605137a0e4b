from datetime import UTC, datetime, timedelta, timezone

import pytest

import headrace as hr
from headrace.testing import Engine
from tests.support.waiting import eventually

NOW = datetime(2030, 1, 1, tzinfo=UTC)
HOUR = timedelta(hours=1)


@pytest.fixture(params=[False, True], ids=["steady", "forgetful"])
def engine(shop, request):
    with Engine(shop.app, now=NOW, forgetful=request.param) as engine:
        yield engine


def test_a_run_begins_at_its_time_and_its_deadline_counts_from_there(shop, engine):
    at = (NOW + HOUR).astimezone(timezone(-5 * HOUR))
    run = shop.double.with_options(at=at, deadline=60).start(1)
    engine.advance(3599)
    assert [(wait.reason, wait.until) for wait in run.status().waiting] == [("timer", at)]
    assert (run.result(), engine.now) == (2, at)


@pytest.mark.parametrize("at", [NOW - HOUR, NOW, datetime(1900, 1, 1, tzinfo=UTC)])
def test_a_time_in_the_past_means_now(shop, engine, at):
    assert engine.with_options(at=at, deadline=60).start(shop.double, 1).status().state == "succeeded"


def test_the_later_of_two_calls_decides_when(shop, engine):
    late, soon = {"at": NOW + HOUR}, {"delay": 60}
    runs = [shop.double.with_options(**one).with_options(**two).start(1) for one, two in [(late, soon), (soon, late)]]
    assert [run.status().waiting[0].until for run in runs] == [NOW + timedelta(seconds=60), NOW + HOUR]


@pytest.mark.parametrize(
    "options", [{"at": datetime(2030, 1, 1)}, {"at": NOW.date()}, {"at": 5}, {"at": NOW, "delay": 1}]
)
def test_a_time_that_is_unclear_is_refused(shop, options):
    with pytest.raises(hr.HeadraceError, match=r"`at` is .*\[invalid_deadline\]"):
        shop.double.with_options(**options)


def test_the_time_does_not_slip_while_no_scheduler_is_up(shop, store_url):
    at = datetime.now(UTC).replace(microsecond=0) + HOUR
    with shop.app.connect(store_url) as client:
        run = client.with_options(at=at).start(shop.double, 1)
        with shop.app.serve(store_url):
            assert eventually(lambda: [wait.until for wait in run.status().waiting if wait.until]) == [at]
