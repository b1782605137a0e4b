import subprocess
import sys
import traceback

import pytest

from headrace_broker.opening import open_store
from tests.broker.stores import refused
from tests.support.redis_server import free_port

SECRET = "hunter2"


@pytest.mark.parametrize(
    "url",
    [
        "",
        "localhost:6379",
        "redis://",
        "redis://:{}@",
        "amqp://user:{}@127.0.0.1",
        "redis://:{}@127.0.0.1:port",
        "redis://:{}@127.0.0.1:99999",
        "redis://:{}@127.0.0.1/first",
        "redis://:{}@[::1",
        "redis://:{}@a..b",
        "redis://user:{}/x@127.0.0.1",
        "redis://127.0.0.1:1/{}@127.0.0.1",
        "redis://127.0.0.1:1?{}@127.0.0.1",
        "redis://127.0.0.1:1#{}@127.0.0.1",
        "redis://:{}@127.0.0.1?ssl_cert_reqs=none",
        "redis://:{}@127.0.0.1?socket_timeout=0",
        "rediss://:{}@127.0.0.1?ssl_cert_reqs=maybe",
        "redis+sentinel://:{}@127.0.0.1:26379",
        "redis+sentinel://:{}@127.0.0.1:26379,/service",
        "unix://:{}@relative.sock",
        "sqlite://",
        "sqlite:///",
        "sqlite://runs.db",
    ],
)
def test_a_bad_url_is_refused_without_its_password(url):
    with refused("invalid_url") as caught:
        open_store(url.format(SECRET), "app")
    assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("url", ["redis://:{}@127.0.0.1:{}/2", "redis+sentinel://:{}@127.0.0.1:{}/service"])
def test_a_server_that_is_down_is_named_without_its_password(url):
    port = free_port()
    with refused("store_unavailable", f"://127.0.0.1:{port}/") as caught:
        open_store(url.format(SECRET, port), "app")
    assert SECRET not in "".join(traceback.format_exception(caught.value)) + repr(caught.value)


def test_a_relative_file_is_made_with_its_folders(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert open_store("sqlite:///new/folder/runs.db", "app").address == f"sqlite:///{tmp_path}/new/folder/runs.db"
    assert (tmp_path / "new/folder/runs.db").exists()


def test_sqlite_does_not_import_redis():
    code = "import sys, headrace_broker.opening as o; o.open_store('sqlite:///:memory:', 'a'); print(*sys.modules)"
    assert "redis" not in subprocess.check_output([sys.executable, "-c", code], text=True).split()
