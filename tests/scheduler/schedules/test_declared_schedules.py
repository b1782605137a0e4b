from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest

import headrace as hr
from headrace.testing import Engine
from tests.support.logs import captured_logs
from tests.support.waiting import eventually

PARIS = ZoneInfo("Europe/Paris")


def ticking(name="ticks", **options):
    app, seen = hr.App(name), []

    @app.action
    def note(tick: datetime) -> None:
        seen.append(tick)

    app.schedule("often", note, kwargs=lambda tick: {"tick": tick}, **options)
    return app, seen


def clock_times(seen):
    return [f"{tick:%d %H:%M %z}" for tick in seen]


def test_each_tick_fires_once_across_restarts():
    app, seen = ticking(cron="0 * * * *")
    with Engine(app, now=datetime(2027, 1, 1, 0, 30, tzinfo=UTC)) as engine:
        for _ in range(6):
            engine.advance(timedelta(minutes=30))
            engine.restart()
        assert [tick.hour for tick in seen] == [1, 2, 3]
        assert len(engine.runs(tag="schedule:often")) == 3


def test_a_time_that_the_clocks_skip_fires_when_they_have():
    app, seen = ticking(cron="30 2 * * *", timezone="Europe/Paris")
    with Engine(app, now=datetime(2027, 3, 27, tzinfo=PARIS)) as engine:
        engine.advance(timedelta(days=3))
    assert clock_times(seen) == ["27 02:30 +0100", "28 03:00 +0200", "29 02:30 +0200"]


def test_a_time_that_the_clocks_repeat_fires_once_even_with_restarts_in_between():
    app, seen = ticking(cron="30 2 * * *", timezone="Europe/Paris")
    with Engine(app, now=datetime(2027, 10, 31, tzinfo=PARIS)) as engine:
        for _ in range(15):
            engine.advance(timedelta(minutes=20))
            engine.restart()
        engine.advance(timedelta(days=1))
    assert clock_times(seen) == ["31 02:30 +0200", "01 02:30 +0100"]


def test_an_hourly_line_fires_in_both_of_the_repeated_hours():
    app, seen = ticking(cron="30 * * * *", timezone="Europe/Paris")
    with Engine(app, now=datetime(2027, 10, 31, 2, tzinfo=PARIS)) as engine:
        engine.advance(timedelta(hours=3))
    assert clock_times(seen) == ["31 02:30 +0200", "31 02:30 +0100", "31 03:30 +0100"]


def test_after_downtime_only_the_latest_missed_tick_fires():
    app, seen = ticking(cron="* * * * *")
    with Engine(app, now=datetime(2027, 1, 1, 0, 0, 30, tzinfo=UTC)) as engine:
        engine.connection.time += timedelta(days=400).total_seconds()
        engine.restart()
    assert seen == [datetime(2028, 2, 5, tzinfo=UTC)]


@pytest.mark.parametrize(("overlap", "runs"), [("skip", 2), ("allow", 5)])
def test_a_tick_during_the_last_run_follows_overlap(overlap, runs):
    app = hr.App("overlap")

    @app.flow
    def slow() -> None:
        return hr.sleep(150)

    app.schedule("slow", slow, cron="* * * * *", overlap=overlap)
    with Engine(app, now=datetime(2027, 1, 1, 0, 0, 30, tzinfo=UTC)) as engine:
        engine.advance(300)
        assert len(engine.runs(slow)) == runs


def test_the_log_tells_a_skipped_tick_from_a_missed_one():
    app = hr.App("logged")
    app.schedule("slow", app.flow(lambda: hr.sleep(3600), name="slow"), cron="* * * * *")
    with captured_logs() as entries, Engine(app, now=datetime(2027, 1, 1, 0, 0, 30, tzinfo=UTC)) as engine:
        engine.advance(120)
        engine.connection.time += 180
        engine.restart()
    logged = [(entry["event"], entry["ticks"]) for entry in entries if "ticks" in entry]
    assert logged == [("tick skipped", 1), ("tick missed", 2), ("tick skipped", 1)]


def test_a_kwargs_function_that_raises_misses_only_its_tick():
    app = hr.App("raising")

    @app.action
    def share(part: float) -> float:
        return part

    app.schedule("share", share, cron="* * * * *", kwargs=lambda tick: {"part": 1 / (tick.minute - 1)})
    with Engine(app, now=datetime(2027, 1, 1, 0, 0, 30, tzinfo=UTC)) as engine:
        engine.advance(180)
        assert engine.results(engine.runs(share)) == [0.5, 1.0]


def test_two_schedulers_fire_each_tick_once(redis_url, app_name):
    app, seen = ticking(app_name, cron="* * * * * *", overlap="allow")
    with app.serve(redis_url), app.serve(redis_url):
        eventually(lambda: len(seen) >= 3)
    assert len(set(seen)) == len(seen)


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"cron": "61 * * * *"}, "cron"),
        ({"cron": "* * * * *", "timezone": "Mars/Olympus"}, "timezone"),
        ({"cron": "* * * * *", "overlap": "queue"}, "overlap"),
    ],
)
def test_a_bad_declaration_names_its_option(options, named):
    with pytest.raises(hr.HeadraceError, match=named) as refused:
        ticking(**options)
    assert refused.value.code == "invalid_declaration"
