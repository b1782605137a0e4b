from tests.support.waiting import eventually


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
    browser.press("Start those ticks")
    eventually(lambda: len(desk.client.runs(tag="schedule:nightly")) == 3)
