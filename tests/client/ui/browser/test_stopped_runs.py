import pytest
from selenium.webdriver import Keys

from tests.support.dashboard import reached
from tests.support.waiting import eventually


def settle(browser, form, outcome, label="Record the outcome", result=""):
    form.find_element("css selector", f"[value={outcome}]").click()
    if result:
        form.find_element("name", "result").send_keys(result)
    form.find_element("name", "confirmed").click()
    browser.press(label, form)


@pytest.mark.chaos
def test_an_outcome_is_chosen_and_confirmed_and_can_be_corrected_until_the_retry(browser, desk):
    run = desk.failed("pay", "rent", "tax")
    desk.open("/run", id=run.id)
    browser.field("error").send_keys("Still looking", Keys.ENTER)
    browser.await_update()
    assert [node.failure.code for node in run.nodes()] == ["outcome_unknown"] * 2

    settle(browser, browser.one(".settle"), "effect", result='"unfinished')
    browser.see(".banner", "is not JSON")
    results = [each.get_property("value") for each in browser.find_elements("name", "result")]
    assert results == ['"unfinished', ""]
    browser.refresh()
    browser.see("#failure", "What became of")

    settle(browser, browser.one(".settle"), "none")
    browser.see("#failure", "is recorded as not having taken effect. A retry will run it again.")
    settle(browser, browser.one(".wait > .settle"), "effect", result="second")
    browser.see("#retrying", "Retry")
    browser.press("Correct this")
    settle(browser, browser.one("details > .settle"), "effect", "Correct the record", "first")
    eventually(lambda: browser.text("#failure").count("is recorded as having taken effect") == 2)
    browser.press("Retry")
    assert (reached(run, "succeeded").result(), desk.calls["rent"]) == (["first", "second"], 1)
    browser.see("#events", 'Settled by ana wire "first"')
    browser.see("#earlier-failures", "Failed at wire")


@pytest.mark.chaos
def test_a_cancelled_run_shows_its_unknown_outcome(browser, desk):
    run = desk.client.start("countdown", "rocket")
    eventually(lambda: desk.calls["rocket"])
    desk.open("/run", id=run.id)
    browser.press("Cancel…")
    browser.see(":popover-open", f"Cancel countdown run {run.id}?")
    browser.switch_to.active_element.send_keys(Keys.ESCAPE)
    assert browser.text(":popover-open") == ""
    browser.press("Cancel…")
    browser.press("Cancel the run")
    browser.see("#failure", "Cancelled, with an unknown outcome")
    browser.see("#failure", "What became of launch?")
    desk.open("/")
    browser.see("#runs", "Outcome unknown at launch")


@pytest.mark.chaos
def test_a_paused_each_counts_all_its_items_and_why_says_how_far_it_got(browser, desk):
    run = desk.waiting("batch", 300)
    desk.open("/run", id=run.id)
    browser.see(".tile.pending", "36 of 300")
    browser.see("#nodes", "264 not reached")
    desk.open("/run/node", id=run.id, node="each")
    run.cancel()
    browser.see("#why", "It began, and was stopped because the run was cancelled. It finished 36 of its 300 items.")


def test_why_blames_no_failure_for_an_arm_that_was_not_taken(browser, desk):
    desk.open("/run", id=desk.failed("forked").id)
    browser.one(".tile.skipped").click()
    browser.see("#why", "its arm wasn't taken")
