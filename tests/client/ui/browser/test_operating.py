import pytest

from tests.support.dashboard import reached
from tests.support.waiting import eventually


@pytest.mark.chaos
def test_a_schedule_is_run_paused_and_backfilled_in_its_own_zone(browser, desk):
    desk.open("/schedules")
    browser.see("main", "01-01 02:30:00 CET")
    browser.press("Run now…")
    browser.press("Start it")
    browser.see("#result", "hello")
    desk.open("/schedules")
    browser.press("Pause")
    browser.see("main", "None while it is paused Latest run succeeded")
    browser.press("Backfill…")
    for name, time in (("start", "2024-01-01T02:30"), ("end", "2025-01-01T02:30")):
        browser.execute_script("arguments[0].value = arguments[1]", browser.field(name), time)
    browser.press("Show those ticks")
    browser.see("main", "2024-01-01 02:30:00 CET due")
    browser.press("Start 2 ticks")
    eventually(lambda: len(desk.client.runs(tag="schedule:nightly")) == 3)


@pytest.mark.chaos
def test_selected_runs_are_retried_and_all_that_match_are_cancelled(browser, desk):
    chosen, other = desk.failed("echo", "bad 1"), desk.failed("echo", "bad 2")
    asking, spared = [desk.waiting("deploy", target, tags=["old"]) for target in "ab"], desk.waiting("deploy", "c")
    desk.calls["mended bad 1"] = 1
    desk.open("/")
    browser.one(f"[name=id][value='{chosen.id}']").click()
    browser.press("Retry selected…")
    browser.press("Retry 1 run")
    browser.see("h1", "1 retried")
    assert (reached(chosen, "succeeded").result(), other.status().state) == ("bad 1", "failed")
    desk.open("/", tag="old")
    browser.one("#cancel-all").click()
    browser.see("main", "2 of deploy")
    later = desk.waiting("deploy", "d", tags=["old"])
    browser.press("Cancel 2 runs")
    browser.see("h1", "2 cancelled")
    assert [run.status().state for run in (*asking, spared, later)] == ["cancelled"] * 2 + ["waiting"] * 2


@pytest.mark.chaos
def test_a_queue_is_paused_and_resumed_and_the_charts_count_runs(browser, desk):
    desk.failed("echo", "bad")
    desk.open("/fleet")
    browser.press("Pause default…")
    browser.press("Pause the queue")
    browser.see("#queues", "default is paused")
    run = desk.client.start("echo", "held")
    browser.see("#queues > .scroll", "default paused echo")
    browser.press("Resume default")
    assert run.result(20) == "held"
    browser.see("#activity", "Runs failed 1")
