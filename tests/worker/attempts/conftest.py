import pytest

import headrace as hr
from headrace.testing import Engine


@pytest.fixture
def app(app_name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return hr.App(app_name)


@pytest.fixture(params=["engine", "serve"])
def client_of(request, redis_url):
    """With one thread, so that each attempt follows the last on it."""
    return Engine if request.param == "engine" else lambda app: app.serve(redis_url, threads=1)
