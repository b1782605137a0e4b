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
    headrace("schedules", "delete", "sum")
    assert "schedule_not_found" in headrace("schedules", "resume", "sum").err


def test_a_schedules_tenant_is_shown_and_outlasts_a_change(headrace, served):
    served.with_options(tenant="acme").schedules.set("sum", "add", every=3600, kwargs={"a": 1})
    headrace("schedules", "set", "sum", "add", "a=2", "--every", "2h")
    assert headrace("schedules").out.splitlines()[1].split()[:5] == ["sum", "add", "acme", "every", "7200"]


def test_missing_or_extra_words_are_refused(headrace, shop):
    for words in (["pause"], ["set", "sum"], ["list", "sum"], ["delete", "a", "b"], ["backfill", "sum"]):
        assert "invalid_usage" in headrace("schedules", *words).err


def test_a_backfill_with_bare_dates_is_told_its_options(headrace, shop):
    assert "--start and --end" in headrace("schedules", "backfill", "sum", "2022-01-01", "2022-01-02").err
