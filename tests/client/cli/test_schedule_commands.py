from contextlib import ExitStack

from headrace.cli.commands import schedules
from tests.support.fleet import load_app
from tests.support.waiting import eventually


def test_a_schedule_is_made_steered_and_deleted(headrace, either_store):
    made = headrace("schedules", "set", "sum", "add", "a=2", "--cron", "0 8 1 1 *", "--timezone", "Asia/Tokyo")
    assert made.out == "Schedule 'sum' is set.\n"
    assert "08:00:00 JST" in headrace("schedules").out
    headrace("schedules", "pause", "sum")
    shown = headrace("schedules", "show", "sum", "--json").json
    assert (shown["paused"], shown["kwargs"]["a"]) == (True, 2)
    triggered = headrace("schedules", "trigger", "sum")
    result = headrace("result", triggered.out.strip())
    assert result.out.strip() == "3", triggered.err + result.err
    past = headrace("schedules", "backfill", "sum", "--start", "2019-06-01T00:00Z", "--end", "2021-06-01T00:00Z")
    assert past.out.split() == ["sum@2019-12-31T23:00:00Z", "sum@2020-12-31T23:00:00Z"]
    day = headrace("schedules", "backfill", "sum", "--start", "2022-01-01", "--end", "2022-01-01")
    assert day.out.split() == ["sum@2021-12-31T23:00:00Z"]  # 08:00 on that day in Tokyo
    assert "--tag schedule:sum" in headrace("schedules", "show", "sum").err
    assert past.out.split()[0] in headrace("runs", "--tag", "schedule:sum").out
    headrace("schedules", "delete", "sum")
    assert "schedule_not_found" in headrace("schedules", "resume", "sum").err


def test_a_backfill_shows_its_plan_and_says_what_it_leaves_out(headrace, served):
    def backfill(end, *more):
        return headrace("schedules", "backfill", "sum", "--start", "2020-01-01", "--end", end, *more)

    headrace("schedules", "set", "sum", "add", "a=2", "--cron", "0 8 1 1 *")
    served.get(backfill("2020-01-01").out.strip()).result(30)
    headrace("schedules", "set", "sum", "add", "--cron", "0 9 1 1 *")
    plan = backfill("2021-01-01", "--dry-run")
    assert [line.split() for line in plan.out.splitlines()[1:]] == [
        ["2020-01-01", "09:00:00", "UTC", "covered", "sum@2020-01-01T08:00:00Z", "succeeded"],
        ["2021-01-01", "09:00:00", "UTC", "due", "sum@2021-01-01T09:00:00Z", "-"],
    ]
    assert ("1 tick would start" in plan.err, len(served.runs())) == (True, 1)
    done = backfill("2021-01-01")
    assert done.out.split() == ["sum@2020-01-01T08:00:00Z", "sum@2021-01-01T09:00:00Z"]
    assert "--repeat" in done.err
    assert backfill("2020-01-01", "--repeat").out == "sum@2020-01-01T09:00:00Z+r1\n"
    assert "invalid_usage" in headrace("schedules", "delete", "sum", "--dry-run").err


def test_a_schedules_tenant_is_shown_and_outlasts_a_change(headrace, served):
    served.with_options(tenant="acme").schedules.set("sum", "add", every=3600, kwargs={"a": 1})
    headrace("schedules", "set", "sum", "add", "a=2", "--every", "2h")
    assert headrace("schedules").out.splitlines()[1].split()[:5] == ["sum", "add", "acme", "every", "7200"]


def test_missing_or_extra_words_are_refused(headrace, shop):
    for words in (["pause"], ["set", "sum"], ["list", "sum"], ["delete", "a", "b"], ["backfill", "sum"]):
        assert "invalid_usage" in headrace("schedules", *words).err


def test_a_backfill_with_bare_dates_is_told_its_options(headrace, shop):
    assert "--start and --end" in headrace("schedules", "backfill", "sum", "2022-01-01", "2022-01-02").err


def test_a_backfill_sums_up_and_can_be_run_again_after_a_fix(headrace, served):
    def backfill(*more):
        return headrace("schedules", "backfill", "sum", "--start", "2020-01-01", "--end", "2021-01-01", *more)

    served.with_options(approval=True).schedules.set("sum", "add", cron="0 8 1 1 *", kwargs={"a": 2})
    first = backfill()
    assert "2 ticks started." in first.err
    stopped, waiting = first.out.split()
    served.get(stopped).cancel()
    eventually(served.get(stopped).done)
    assert backfill("--dry-run").out.splitlines()[1].split()[-3:] == ["ran", stopped, "cancelled"]
    assert "0 ticks started, 2 had already run (1 cancelled, 1 unfinished). To run" in backfill().err
    again = backfill("--repeat")
    assert again.out.split() == [f"{stopped}+r1", waiting]
    assert "1 tick started, 1 had already run (1 unfinished).\n" in again.err
    eventually(lambda: "2 started: 1 waiting, 1 cancelled" in headrace("schedules", "show", "sum").out)
    assert "A backfill is running." in headrace("schedules").out
    latest, _ = headrace("schedules", "show", "sum", "--json").json["backfills"]
    assert [run["id"] for run in headrace("runs", "--tag", latest["tag"], "--json").json] == [f"{stopped}+r1"]


def test_a_backfill_can_be_waited_for(headrace, either_store):
    def backfill(end):
        return headrace("schedules", "backfill", "sum", "--start", "2020-01-01", "--end", end, "--wait")

    headrace("schedules", "set", "sum", "add", "a=2", "--cron", "0 8 1 1 *")
    good = backfill("2020-01-01")
    assert (good.code, good.out, "1 succeeded." in good.err) == (0, "sum@2020-01-01T08:00:00Z\n", True)
    headrace("schedules", "set", "sum", "fragile", "needs=nothing")
    bad = backfill("2021-01-01")
    assert (bad.code, len(bad.out.split()), "Run sum@2021-01-01T08:00:00Z failed" in bad.err) == (1, 2, True)


def test_a_backfill_totals_the_steps_of_a_few_runs_that_use_the_cache(headrace, shop, monkeypatch):
    def backfill(name, end):
        return headrace("schedules", "backfill", name, "--start", "2020-01-01", "--end", end, "--wait").err

    headrace("schedules", "set", "plain", "add", "a=2", "--cron", "0 8 1 1 *")
    assert backfill("plain", "2020-01-01").endswith("1 succeeded.\n")
    headrace("schedules", "set", "cached", "total", "n=2", "--cron", "0 8 1 1 *")
    assert backfill("cached", "2022-01-01").endswith("3 succeeded.\nSteps in total: 4 computed, 2 cached.\n")
    monkeypatch.setattr("headrace.cli.progress.many._MOST_TOTALLED", 2)
    assert backfill("cached", "2022-01-01").endswith("3 succeeded.\n")


def test_the_note_says_when_the_arguments_no_longer_fit(headrace, shop):
    headrace("schedules", "set", "sum", "add", "a=2", "--every", "1h")
    assert "don't fit" not in headrace("schedules").out
    edited = shop.with_stem(f"{shop.stem}_edited")
    edited.write_text(shop.read_text().replace("def add(a: int,", "def add(first: int,"))
    for words in ((), ("show", "sum")):
        assert "Its arguments don't fit: " in headrace("schedules", "-A", edited, *words).out


def test_a_trigger_or_a_backfill_waits_a_while_for_a_scheduler(headrace, shop, redis_url, monkeypatch):
    monkeypatch.setenv("HEADRACE_URL", redis_url)
    headrace("schedules", "set", "sum", "add", "a=2", "--cron", "0 8 1 1 *")
    with monkeypatch.context() as brief:
        brief.setattr(schedules, "_SCHEDULER_SECONDS", 0.2)
        for words in (["trigger", "sum"], ["backfill", "sum", "--start", "2020-01-01", "--end", "2020-01-01"]):
            said = headrace("schedules", *words).err
            assert (said.count("Waiting up to 0.2 s"), "no_scheduler" in said) == (1, True)
    app = load_app(shop)
    with ExitStack() as fleet:
        monkeypatch.setattr(schedules, "note", lambda _: fleet.enter_context(app.serve(redis_url)))
        assert headrace("schedules", "trigger", "sum", "--json").json["runs"]


def test_a_trigger_waits_until_a_scheduler_has_the_schedule_in_its_code(headrace, shop, redis_url, monkeypatch):
    monkeypatch.setenv("HEADRACE_URL", redis_url)
    old = load_app(shop)
    declaring = shop.with_name("declaring.py")
    declaring.write_text(f"{shop.read_text()}\napp.schedule('sum', add, cron='0 8 1 1 *', kwargs={{'a': 2}})\n")
    with ExitStack() as fleet:
        fleet.enter_context(old.serve(redis_url))

        def deploy(_):
            fleet.close()
            fleet.enter_context(load_app(declaring).serve(redis_url))

        monkeypatch.setattr(schedules, "note", deploy)
        assert headrace("schedules", "trigger", "sum", "-A", str(declaring), "--json").json["runs"]
