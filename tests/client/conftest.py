import pytest

from tests.support.redis_server import RedisServer
from tests.support.shop import make_shop


@pytest.fixture(autouse=True)
def no_ambient_store(monkeypatch):
    monkeypatch.delenv("HEADRACE_URL", raising=False)


@pytest.fixture
def shop(app_name):
    return make_shop(app_name)


@pytest.fixture
def client(shop, store_url):
    with shop.app.serve(store_url, threads=2) as client:
        yield client


@pytest.fixture
def own_redis(tmp_path):
    with RedisServer(tmp_path / "redis", "--appendfsync", "always") as server:
        yield server
