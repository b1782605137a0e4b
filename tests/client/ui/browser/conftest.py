import sys
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.support import incidents
from tests.support.browser import open_browser
from tests.support.dashboard import dashboard, reached
from tests.support.fleet import load_app, own_app


@pytest.fixture(scope="session")
def chromium():
    with open_browser() as browser:
        yield browser


@pytest.fixture
def browser(chromium):
    chromium.get_log("browser")
    yield chromium
    errors = [entry for entry in chromium.get_log("browser") if entry["source"] != "network"]
    chromium.get("about:blank")
    assert errors == []  # no script failed, and the policy blocked nothing


@pytest.fixture
def desk(browser, redis_url, app_name, tmp_path):
    """An app of this test's own, whose dashboard Ana has open."""
    file = own_app(Path(incidents.__file__), tmp_path, app_name)
    with load_app(file).serve(redis_url) as client, dashboard(client, identify=lambda _: "ana") as http:
        yield SimpleNamespace(
            client=client,
            calls=sys.modules[file.stem].calls,
            waiting=lambda *args, **options: reached(client.with_options(**options).start(*args), "waiting"),
            failed=lambda *args: reached(client.start(*args), "failed"),
            open=lambda path, **query: browser.get(str(http.build_request("GET", path, params=query).url)),
        )
