import asyncio
from datetime import UTC, date, datetime, timedelta, timezone

import pytest

import headrace as hr
from headrace import schedule_status
from headrace.testing import Engine
from headrace_core import names
from headrace_scheduler import ticker
from headrace_scheduler.machine.schedules import ledger
from headrace_scheduler.machine.schedules.state import ScheduleState
from headrace_scheduler.stepper import Stepper
from tests.support.waiting import eventually

NOW = datetime(2027, 1, 1, 0, 0, 30, tzinfo=UTC)
HOUR = timedelta(hours=1)


def make_app(name="live", **settings):
    app = hr.App(name, **settings)

    @app.action
    def greet(who: str = "all", password: str = "") -> str:
        return f"hello {who}"

    @app.action
    def stamp(tick: datetime) -> datetime:
        return tick

    @app.flow
    def slow() -> None:
        return hr.sleep(150)

    return app


@pytest.fixture(params=[False, True], ids=["remembering", "forgetful"])
def engine(request):
    with Engine(make_app(), now=NOW, forgetful=request.param) as engine:
        yield engine


def ids(runs):
    return [run.id.partition("T")[2][:8] for run in runs]


def code_of(call, *args, **kwargs):
    with pytest.raises(hr.HeadraceError) as refused:
        call(*args, **kwargs)
    return refused.value.code


def test_it_fires_until_it_is_deleted(engine):
    assert engine.schedules.set("hi", "greet", cron="* * * * *", kwargs={"who": "Zoë"}) == "accepted"
    engine.advance(120)
    engine.restart()
    engine.advance(60)
    status = engine.schedules.get("hi")
    assert (status.run, status.state, status.declared) == ("hi@2027-01-01T00:03:00Z", "succeeded", False)
    engine.schedules.delete("hi")
    engine.advance(600)
    assert engine.results(engine.runs(tag="schedule:hi")) == ["hello Zoë"] * 3
    assert engine.schedules.list() == []


def test_a_change_keeps_the_options_that_its_client_was_not_given(engine):
    def template():
        return schedule_status.records_of(engine.connection, ["hi"])["hi"].template

    options = {"priority": 3, "delay": 5, "deadline": 600, "approval": True, "tags": ("vip",), "queue": "mail"}
    engine.with_options(**options).schedules.set("hi", "greet", every=60)
    engine.schedules.set("hi", "greet", every=120)
    assert {name: getattr(template(), name) for name in options} == options
    engine.with_options(priority=0).with_options(queue=None).schedules.set("hi", "greet")
    assert {name: getattr(template(), name) for name in options} == options | {"priority": 0, "queue": ""}


def test_a_change_keeps_the_files(tmp_path):
    app = hr.App("files")

    @app.action(reads=["notes.txt"])
    def read() -> str:
        return (hr.context().workspace / "notes.txt").read_text()

    (tmp_path / "notes.txt").write_text("kept")
    with Engine(app, now=NOW) as engine:
        engine.with_options(workspace=tmp_path).schedules.set("hi", read, every=86400)
        engine.schedules.set("hi", read, every=2 * 86400)
        engine.advance(2 * HOUR)
        engine.connection.blobs.sweep(100, grace=0)
        assert engine.schedules.trigger("hi").result() == "kept"


def test_a_change_keeps_the_tenant_unless_it_names_another(engine):
    def set_as(tenant, every):
        engine.with_options(tenant=tenant).schedules.set("hi", "greet", every=every)
        return engine.schedules.get("hi").tenant, engine.schedules.trigger("hi").status().tenant

    assert set_as("acme", 60) == set_as(None, 120) == ("acme", "acme")
    assert engine.schedules.get("hi").every == 120
    assert set_as("zenith", 60) == ("zenith", "zenith")
    engine.schedules.delete("hi")
    assert set_as(None, 60) == (None, None)


@pytest.mark.parametrize("who", ["Zoë", "Z" * 200_000], ids=["small", "large"])
def test_a_change_keeps_what_it_leaves_out(engine, who):
    def set_with(**given):
        engine.schedules.set("hi", "greet", cron="0 9 * * *", **given)
        engine.advance(2 * HOUR)
        status = engine.schedules.get("hi")
        return status.timezone, status.overlap, engine.schedules.trigger("hi").result()

    first = set_with(timezone="Asia/Tokyo", overlap="allow", kwargs={"who": who})
    assert first == set_with() == set_with() == ("Asia/Tokyo", "allow", f"hello {who}")
    assert set_with(timezone="UTC", overlap="skip", kwargs={}) == ("UTC", "skip", "hello all")


def test_a_change_may_leave_out_required_arguments_unless_it_is_to_another_flow(engine):
    assert code_of(engine.schedules.set, "hi", "stamp", every=60) == "invalid_payload"
    engine.schedules.set("hi", "stamp", every=60, kwargs={"tick": NOW})
    engine.schedules.set("hi", "stamp", every=120)
    assert engine.schedules.trigger("hi").result() == NOW
    engine.schedules.set("hi", "greet", every=120)
    assert engine.schedules.trigger("hi").result() == "hello all"
    assert code_of(engine.schedules.set, "hi", "stamp", every=60) == "invalid_payload"


def test_a_backfill_takes_dates_as_whole_days_in_the_schedules_zone(engine):
    backfill, day = engine.schedules.backfill, date(2026, 12, 20)
    engine.schedules.set("hi", "greet", cron="0 0,23 * * *", timezone="Asia/Tokyo")
    assert [run.id for run in backfill("hi", day, day)] == ["hi@2026-12-19T15:00:00Z", "hi@2026-12-20T14:00:00Z"]
    assert ids(backfill("hi", date(2027, 1, 1), date.max)) == ["15:00:00"]
    assert code_of(backfill, "typo", day, day) == "schedule_not_found"


def test_an_interval_counts_from_when_it_was_first_set(engine):
    for _ in range(5):
        engine.schedules.set("hi", "greet", every=timedelta(minutes=2))
        engine.advance(60)
    assert ids(engine.runs()) == ["00:04:30", "00:02:30"]


def test_a_change_keeps_the_pause_and_takes_the_new_arguments(engine):
    engine.schedules.set("hi", "greet", every=60)
    engine.schedules.pause("hi")
    engine.with_options(tags="vip").schedules.set("hi", "greet", every=60, kwargs={"who": "you"})
    engine.advance(200)
    assert (engine.runs(), engine.schedules.get("hi").next) == ([], None)
    engine.schedules.resume("hi")
    engine.advance(60)
    assert engine.results(engine.runs(tag="vip")) == ["hello you"]
    assert [(gap.reason, gap.count) for gap in engine.schedules.get("hi").gaps] == [("paused", 3)]


@pytest.mark.parametrize(
    ("zone", "shown"), [("Asia/Tokyo", "08:00 +0900"), (timezone(-HOUR * 3.5, "x"), "08:00 -0330")]
)
def test_the_next_tick_is_in_its_own_zone(engine, zone, shown):
    engine.schedules.set("hi", "greet", cron="0 8 * * *", timezone=zone)
    assert f"{engine.schedules.get('hi').next:%H:%M %z}" == shown


def test_skipped_and_missed_ticks_show_and_can_be_backfilled(engine):
    engine.schedules.set("slow", "slow", cron="* * * * *")
    engine.advance(200)
    engine.connection.time += 300
    engine.restart()
    status = engine.schedules.get("slow")
    assert [(gap.reason, gap.count) for gap in status.gaps][-2:] == [("missed", 4), ("skipped", 2)]
    assert (status.missed, status.skipped >= 2) == (4, True)
    assert ids(engine.schedules.backfill("slow", status.gaps[-1].first, status.gaps[-1].last)) == [
        "00:02:00",
        "00:03:00",
    ]


def test_a_tick_waits_while_the_shard_of_the_last_run_is_down(engine, monkeypatch):
    engine.schedules.set("hi", "greet", every=HOUR)
    engine.advance(2 * HOUR - timedelta(seconds=1))
    store, last = engine.connection.store, names.run_record(engine.runs("greet")[0].id)
    read = store.read

    def read_elsewhere(records, field):
        if last in records:
            raise hr.HeadraceError("store_unavailable", "It is down.", {"shard": 1})
        return read(records, field)

    with monkeypatch.context() as patch:
        patch.setattr(store, "read", read_elsewhere)
        engine.advance(5)
    engine.advance(1)
    assert (len(engine.runs("greet")), engine.schedules.get("hi").skipped) == (2, 0)


def test_a_trigger_starts_a_run_each_time_even_when_paused(engine):
    engine.schedules.set("slow", "slow", every=HOUR)
    engine.schedules.pause("slow")
    runs = [engine.schedules.trigger("slow") for _ in range(2)]
    assert engine.results(runs) == [None, None]
    assert len(engine.runs(tag="schedule:slow")) == 2


def test_a_backfill_gives_each_past_tick_one_run(engine):
    engine.schedules.set("hi", "greet", cron="0 * * * *")
    engine.advance(2 * HOUR)
    for _ in range(2):
        runs = engine.schedules.backfill("hi", NOW - 2 * HOUR, NOW + 9 * HOUR)
        assert ids(runs) == ["23:00:00", "00:00:00", "01:00:00", "02:00:00"]
    assert engine.calls("greet") == 4


def test_a_backfill_after_a_new_line_leaves_out_what_the_old_one_ran(store_url, app_name):
    app = make_app(app_name, retention=0.05)
    start = datetime(2020, 1, 1, tzinfo=UTC)
    with app.serve(store_url, threads=1) as client:
        client.schedules.set("hi", "greet", cron="0 */2 1 1 *")
        client.schedules.backfill("hi", start, start + 4 * HOUR)
        eventually(lambda: not client.runs())
        assert client.schedules.backfill("hi", start, start + 4 * HOUR) == []
        client.schedules.set("hi", "greet", cron="0 * 1 1 *")
        assert ids(client.schedules.backfill("hi", start, start + 4 * HOUR)) == ["01:00:00", "03:00:00"]


def test_ticks_that_the_ledger_has_forgotten_are_not_backfilled(engine, monkeypatch):
    monkeypatch.setattr(ledger, "MOST_SPANS", 2)
    engine.schedules.set("slow", "slow", cron="* * * * *")
    engine.advance(600)
    assert code_of(engine.schedules.backfill, "slow", NOW, engine.now) == "backfill_refused"
    assert len(engine.schedules.backfill("slow", NOW - timedelta(minutes=2), NOW)) == 2


def test_a_schedule_in_code_can_be_steered_but_not_changed():
    app = make_app()
    app.schedule("daily", app.find("stamp"), cron="@daily", kwargs=lambda tick: {"tick": tick})
    with Engine(app, now=NOW, schedules=False) as engine:
        engine.advance(timedelta(days=40))
        assert engine.runs() == []
        days = engine.results(engine.schedules.backfill("daily", NOW, engine.now))
        assert days == [datetime(2027, 1, 2, tzinfo=UTC) + timedelta(days=n) for n in range(40)]
        assert engine.schedules.trigger("daily").result() == engine.now
        assert code_of(engine.schedules.delete, "daily") == "schedule_in_code"
        assert code_of(engine.schedules.set, "daily", "greet", every=60) == "schedule_in_code"


def test_a_kwargs_function_that_raises_refuses_a_trigger_without_its_password():
    app = make_app()
    app.schedule("bad", app.find("greet"), every=60, kwargs=lambda _: {}["redis://u:hunter22@host"])
    with Engine(app, now=NOW) as engine:
        assert code_of(engine.schedules.trigger, "bad") == "tick_failed"
        engine.advance(120)
        status = engine.schedules.get("bad")
    assert [(gap.reason, gap.count) for gap in status.gaps] == [("failed", 2)]
    assert "KeyError" in status.note
    assert "hunter22" not in repr(status)


def test_secrets_in_kwargs_reach_the_run_and_not_the_listing(engine):
    engine.schedules.set("hi", "greet", every=60, kwargs={"who": "hunter22!", "password": "hunter22"})
    assert engine.schedules.get("hi").kwargs == {"who": "***!", "password": "***"}
    assert engine.schedules.trigger("hi").result() == "hello hunter22!"


def test_large_kwargs_are_kept_for_as_long_as_the_schedule_or_a_run_needs_them(engine):
    def kept():
        engine.connection.time += 86400
        return engine.connection.store.sweep_blobs(0, 10) == []

    for letter in "ab":
        engine.schedules.set("hi", "greet", cron="@yearly", kwargs={"who": letter * 100_000})
    kept()
    assert engine.schedules.trigger("hi").result() == "hello " + "b" * 100_000
    engine.schedules.set("hi", "greet", cron="@yearly", kwargs={"who": "c" * 100_000})
    assert kept()
    engine.schedules.delete("hi")
    assert not kept()


@pytest.mark.parametrize(
    ("options", "code"),
    [
        ({}, "invalid_declaration"),
        ({"cron": "@daily", "every": 60}, "invalid_declaration"),
        ({"cron": "often"}, "invalid_declaration"),
        ({"every": 0.5}, "invalid_declaration"),
        ({"every": 60, "timezone": "Mars/Olympus"}, "invalid_declaration"),
        ({"every": 60, "kwargs": lambda tick: {}}, "invalid_declaration"),
        ({"every": 60, "kwargs": {"who": 7}}, "invalid_payload"),
    ],
)
def test_a_bad_definition_changes_nothing(options, code):
    with Engine(make_app(), now=NOW) as engine:
        assert code_of(engine.schedules.set, "hi", "greet", **options) == code
        assert engine.schedules.count() == 0


def test_bad_requests_are_refused(engine):
    schedules = engine.schedules
    for verb in (schedules.get, schedules.pause, schedules.resume, schedules.trigger, schedules.delete):
        assert code_of(verb, "none") == "schedule_not_found"
    schedules.set("hi", "greet", every=1)
    assert code_of(schedules.backfill, "hi", NOW, NOW - HOUR) == "backfill_refused"
    assert code_of(schedules.backfill, "hi", NOW - 100 * HOUR, NOW) == "backfill_refused"
    assert code_of(schedules.backfill, "hi", NOW.replace(tzinfo=None), NOW) == "backfill_refused"


def test_many_that_are_due_at_once_take_bounded_steps_and_idle_ones_none(monkeypatch):
    monkeypatch.setattr(ticker, "PAGE", 4)
    with Engine(make_app(), now=NOW) as engine:
        for number in range(30):
            engine.schedules.set(f"s{number:02}", "greet", cron="@hourly")
        assert [each.name for each in engine.schedules.list(2, 10)] == ["s10", "s11"]
        steps, handle = [], ScheduleState.handle
        monkeypatch.setattr(ScheduleState, "handle", lambda *args: (steps.append(args[2]), handle(*args)))
        engine.restart()
        engine.advance(3000)
        assert steps == []
        engine.advance(600)
        assert (engine.calls("greet"), max(map(steps.count, steps))) == (30, 4)
        assert sum(engine.connection.store.count([*map(names.ticks, names.PARTITIONS)])) == 30


def test_a_crowd_of_ticks_waits_in_its_index_and_not_in_the_inboxes(monkeypatch):
    monkeypatch.setattr(ticker, "PAGE", 16)
    with Engine(make_app(), now=NOW) as engine:
        for number in range(160):
            engine.schedules.set(f"s{number}", "greet", cron="@hourly")
        unread, begin = [], Stepper.begin
        monkeypatch.setattr(Stepper, "begin", lambda *args: (unread.append(len(args[1].messages)), begin(*args))[1])
        engine.advance(3600)
        assert engine.calls("greet") == 160
        assert max(unread) <= 2 * 16  # Each tick leads to three more events.


def test_a_client_without_the_code_and_the_async_client(store_url, app_name):
    async def use():
        async with hr.aconnect(store_url, app=app_name) as client:
            await client.schedules.set("at", "stamp", every=1, kwargs={"tick": "2027-01-01T00:00:30Z"})
            assert await (await client.schedules.trigger("at")).result(10) == NOW
            past = await client.schedules.backfill("at", NOW - 9000 * HOUR, NOW - 9000 * HOUR + timedelta(seconds=299))
            assert await client.results(past, 20) == [NOW] * 300
            return [each.name for each in await client.schedules.list()]

    with make_app(app_name).serve(store_url, threads=1) as client:
        assert asyncio.run(use()) == ["at"]
        eventually(lambda: "+" not in client.schedules.get("at").run)


def test_changes_wait_in_the_store_for_a_scheduler(store_url, app_name):
    app = make_app(app_name)
    with app.connect(store_url) as client:
        assert client.schedules.set("hi", "greet", cron="@yearly") == client.schedules.pause("hi") == "queued"
        assert code_of(client.schedules.trigger, "hi") == "no_scheduler"
        day = date(2020, 1, 1)
        assert code_of(client.schedules.backfill, "hi", day, day) == "no_scheduler"
        for read in (client.schedules.get, lambda name: client.schedules.plan_backfill(name, day, day)):
            with pytest.raises(hr.HeadraceError, match=r"No scheduler is up.*schedule_not_found"):
                read("hi")
        with app.serve(store_url, threads=1):
            eventually(lambda: [each.paused for each in client.schedules.list()] == [True])
            with pytest.raises(hr.HeadraceError, match="`headrace schedules` lists them"):
                client.schedules.get("typo")


@pytest.mark.parametrize("timing", [{"cron": "0 8 * * *"}, {"every": 3600}])
def test_a_change_keeps_the_timing_that_it_leaves_out(engine, timing):
    schedules = engine.schedules
    assert code_of(schedules.set, "hi", "greet") == "invalid_declaration"
    schedules.set("hi", "greet", **timing)
    before = schedules.get("hi")
    engine.advance(60)
    schedules.set("hi", "greet", kwargs={"who": "Ada"})
    assert schedules.get("hi").next == before.next
    schedules.set("hi", "greet", timezone="Asia/Tokyo")
    after = schedules.get("hi")
    assert (after.cron, after.every, after.timezone) == (before.cron, before.every, "Asia/Tokyo")
    assert schedules.trigger("hi").result() == "hello Ada"
