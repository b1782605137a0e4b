"""Headless Chromium, driven as a person would."""

import os
import shutil
from contextlib import contextmanager, suppress

from selenium import webdriver
from selenium.webdriver.common.by import By

from tests.support.waiting import eventually

_FLAGS = [
    "--headless",
    "--disable-gpu",
    "--disable-quic",
    "--no-first-run",
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-features=WebUIOmniboxPopup,WebUIOmniboxAimPopup",  # Hidden pages, which double the cost of a start.
    "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
    "--window-size=1280,1000",
]


class Browser(webdriver.Chrome):
    def one(self, selector):
        return self.find_element(By.CSS_SELECTOR, selector)

    def field(self, name):
        return self.find_element(By.NAME, name)

    def value(self, name):
        return self.field(name).get_property("value")

    def text(self, selector):
        """Read in one step, since the page changes by itself."""
        script = "return [...document.querySelectorAll(arguments[0])].map((each) => each.innerText ?? each.textContent)"
        return " ".join(" ".join(self.execute_script(script, selector)).split())

    def see(self, selector, text):
        with suppress(AssertionError):  # the assertion below shows what was there instead
            eventually(lambda: text in self.text(selector))  # A slow page pauses for up to 15 s.
        assert text in self.text(selector), self.text("body")

    def button(self, label, within=None):
        path = f".//*[self::button or self::summary][normalize-space()='{label}']"
        return (within or self).find_element(By.XPATH, path)

    def press(self, label, within=None):
        self.button(label, within).click()

    def await_update(self):
        """Wait until a live update has been fetched and applied."""
        self.execute_script("document.getElementById('sections').dataset.old = 'yes'")
        eventually(lambda: not self.execute_script("return document.getElementById('sections').dataset.old"))

    @contextmanager
    def emulating(self, command, on, off):
        self.execute_cdp_cmd(command, on)
        try:
            yield
        finally:
            self.execute_cdp_cmd(command, off)

    def on_a_phone(self):
        screen = {"width": 390, "height": 844, "deviceScaleFactor": 1, "mobile": False}
        return self.emulating("Emulation.setDeviceMetricsOverride", screen, screen | {"width": 0, "height": 0})

    def without_scripts(self):
        return self.emulating("Emulation.setScriptExecutionDisabled", {"value": True}, {"value": False})

    def offline(self):
        self.execute_cdp_cmd("Network.enable", {})
        network = {"latency": 0, "downloadThroughput": -1, "uploadThroughput": -1}
        return self.emulating(
            "Network.emulateNetworkConditions", network | {"offline": True}, network | {"offline": False}
        )


def open_browser():
    binary, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert None not in (binary, driver), "Install chromium and chromium-driver."
    options = webdriver.ChromeOptions()
    options.binary_location = binary
    for flag in _FLAGS + ["--no-sandbox"] * (os.geteuid() == 0):
        options.add_argument(flag)
    browser = Browser(options, webdriver.ChromeService(driver))
    browser.implicitly_wait(10)
    return browser
