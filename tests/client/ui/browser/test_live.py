import runpy
from pathlib import Path
from types import SimpleNamespace

import pytest
from selenium.webdriver import Keys
from starlette.applications import Starlette
from starlette.responses import HTMLResponse, RedirectResponse
from starlette.routing import Mount, Route

import headrace as hr
from headrace import ui
from tests.support.dashboard import dashboard, reached, served
from tests.support.waiting import eventually

EXAMPLES = Path(__file__).parents[4] / "examples"


@pytest.mark.chaos
def test_the_release_example_waits_is_answered_in_the_page_and_finishes(browser, redis_url, app_name, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setenv("EXAMPLE_APP", app_name)
    release = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "release.py")))

    platform, token = release.Platform(), "correct-horse-battery"
    with platform.serve() as url, release.app.serve(redis_url) as client, dashboard(client, token) as http:
        browser.get(str(http.base_url))
        browser.field("token").send_keys(token)
        browser.press("Sign in")
        browser.see("#runs", "No runs yet")

        client.start(release.release, url, "v2")
        browser.see("#runs", "waiting")
        browser.find_element("link text", "release").click()
        browser.see("#waits", "Release v2?")
        browser.see(".tile.waiting", "approve")

        browser.press("Yes")
        browser.see("#state", "succeeded")
        browser.see("#result", "v2 is live")
        assert platform.announcements == ["v2 is live"]


@pytest.mark.chaos
def test_forms_work_without_scripts(browser, desk):
    run = desk.waiting("order")
    with browser.without_scripts():
        desk.open("/run", id=run.id)
        browser.press("Add")
        browser.field("value.0.1.0")
        desk.open("/run", id=run.id)
        browser.press("Cancel…")
        browser.press("Cancel the run")
        assert reached(run, "cancelled").done()


@pytest.mark.chaos
def test_an_update_keeps_the_focus_and_the_filters_match_the_list_after_back(browser, desk):
    older, _ = desk.waiting("deploy", "staging"), desk.waiting("refund")
    desk.open("/")
    browser.execute_script("arguments[0].focus()", link := browser.find_element("link text", "deploy"))
    older.signal("sure", True)
    browser.see("tbody tr:first-child", "succeeded")
    assert browser.switch_to.active_element == link
    browser.field("flow").send_keys(Keys.ARROW_DOWN)
    browser.await_update()
    assert "flow=" not in browser.current_url
    browser.press("Filter")
    browser.see("#runs", "No run matches")
    browser.back()
    eventually(lambda: browser.execute_script("return document.querySelector('[name=flow]')?.value") == "")


def test_a_watched_node_of_a_loop_outlives_its_round(browser, desk):
    run = desk.waiting("looping", 1)
    desk.open("/run/node", id=run.id, node=run.status().waiting[0].node)
    browser.press("Yes")
    browser.see("main", "Round 2 of the")


def test_a_flow_is_started_from_a_form_and_run_again(browser, desk):
    desk.open("/start", flow="batch")
    browser.field("value.0").send_keys("1.5", Keys.ENTER)
    browser.see("label:has([aria-invalid])", "must be a whole number")
    browser.field("value.0").clear()
    browser.field("value.0").send_keys("2", Keys.ENTER)
    browser.see("#result", "[0, 1]")
    browser.press("Run again…")
    browser.press("Start a new run")
    eventually(lambda: len(desk.client.runs("batch", "succeeded")) == 2)


def test_a_visitor_whom_the_site_has_signed_out_is_taken_to_its_sign_in(browser, desk):
    visitors = ["ana"]
    jobs = ui.create_app(desk.client, identify=lambda _: visitors[0] if visitors else RedirectResponse("/sign-in"))
    site = Starlette(routes=[Route("/sign-in", HTMLResponse("<h1>Who are you?</h1>")), Mount("/jobs", jobs)])
    with served(site) as http:
        browser.get(f"{http.base_url}/jobs/")
        browser.see("h1", "Runs")
        visitors.clear()
        browser.see("h1", "Who are you?")


def test_a_large_plan_opens_at_the_node_that_failed(browser, redis_url, app_name):
    app = hr.App(app_name)

    def check(fails: bool) -> None:
        assert not fails

    checks = [app.action(check, name=f"check{n}") for n in range(40)]

    @app.flow(keep_going=True)
    def tall():
        return [each(each is checks[30]) for each in checks]

    with app.serve(redis_url) as client, dashboard(client) as http:
        browser.get(f"{http.base_url}/run?id={reached(client.start(tall), 'failed').id}")
        tile, view = (
            browser.execute_script("return arguments[0].getBoundingClientRect()", browser.one(each))
            for each in (".tile.failed", ".canvas")
        )
    assert view["top"] < tile["top"] < tile["bottom"] < view["bottom"]
