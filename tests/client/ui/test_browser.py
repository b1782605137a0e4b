import os
import runpy
import shutil
from pathlib import Path
from types import SimpleNamespace

import pytest
from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.support.dashboard import Refund, dashboard, reached
from tests.support.waiting import eventually

EXAMPLES = Path(__file__).parents[3] / "examples"
FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--window-size=1280,1000",
]


@pytest.fixture(scope="module")
def chromium():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert None not in (binary, driver), "Install chromium and chromium-driver."
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    with webdriver.Chrome(options, webdriver.ChromeService(driver)) as browser:
        browser.implicitly_wait(20)
        yield browser


@pytest.fixture
def browser(chromium):
    chromium.get_log("browser")
    yield chromium
    chromium.get("about:blank")


def see(browser, selector, text):
    """Read in one step, since the page changes by itself."""
    script = "return document.querySelector(arguments[0])?.textContent ?? ''"
    return eventually(lambda: text in browser.execute_script(script, selector))


def press(browser, label):
    browser.find_element(By.XPATH, f"//*[self::button or self::summary][normalize-space()='{label}']").click()


def test_the_release_example_waits_is_answered_in_the_page_and_finishes(browser, redis_url, app_name, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    monkeypatch.setenv("EXAMPLE_APP", app_name)
    release = SimpleNamespace(**runpy.run_path(str(EXAMPLES / "release.py")))

    platform, token = release.Platform(), "correct-horse-battery"
    with platform.serve() as url, release.app.serve(redis_url) as client, dashboard(client, token) as http:
        browser.get(str(http.base_url))
        browser.find_element(By.NAME, "token").send_keys(token)
        press(browser, "Sign in")
        see(browser, "#runs", "No runs yet")
        browser.get_log("browser")

        client.start(release.release, url, "v2")
        see(browser, "#runs", "waiting")
        browser.find_element(By.LINK_TEXT, "release").click()
        see(browser, "#waits", "Release v2?")
        see(browser, ".tile.waiting", "approve")

        press(browser, "Yes")
        see(browser, "#state", "succeeded")
        see(browser, "#result", "v2 is live")
        assert platform.announcements == ["v2 is live"]
        assert browser.get_log("browser") == []  # no script failed, and the policy blocked nothing


def test_a_live_update_keeps_what_is_being_typed(browser, site):
    earlier = reached(site.client.start("confirm", "First?"), "waiting")
    run = reached(site.client.start("refund"), "waiting")
    browser.get(f"{site.bare.base_url}/inbox")
    browser.find_element(By.NAME, "value.0").send_keys("250")
    browser.find_element(By.NAME, "value.1").send_keys("late")
    browser.find_element(By.TAG_NAME, "h1").click()
    earlier.cancel()
    site.client.start("confirm", "Third?")
    see(browser, "#inbox", "Third?")
    assert "First?" not in browser.page_source
    press(browser, "Send answer")
    assert run.result(20) == Refund(amount=250, reason="late")


def test_forms_work_without_scripts(browser, site):
    run = reached(site.client.start("paid"), "waiting")
    browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": True})
    try:
        browser.get(f"{site.http.base_url}/run?id={run.id}")
        press(browser, "Cancel…")
        press(browser, "Cancel the run")
        assert reached(run, "cancelled").done()
    finally:
        browser.execute_cdp_cmd("Emulation.setScriptExecutionDisabled", {"value": False})
