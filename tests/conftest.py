import gc
import os
import uuid

import pytest

from tests.support.redis_cluster import RedisCluster
from tests.support.redis_server import RedisServer
from tests.support.s3_server import S3Server
from tests.support.servers import ON_CLUSTER

pytest_plugins = ["tests.support.codes.plugin"]
pytest.register_assert_rewrite("tests.support.queries")

_CLUSTER_FIXTURES = {"redis_url", "servers"}
"""Under `HEADRACE_TEST_CLUSTER=1` these give a cluster, and so an app of several shards."""
_CLUSTER_PARAMETERS = {"redis", "served"}
"""These make a fixture ask for `redis_url`."""


def pytest_collection_modifyitems(config, items):
    """On a cluster, only the tests that it makes a difference to are run."""
    if ON_CLUSTER:
        config.hook.pytest_deselected(items=[item for item in items if not _runs_on_cluster(item)])
        items[:] = filter(_runs_on_cluster, items)


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    """Thousands of tests and every library are loaded here, and stay. The garbage collector needn't go through them."""
    gc.disable()
    try:
        return (yield)
    finally:
        gc.freeze()
        gc.set_threshold(10_000)
        gc.enable()


def _runs_on_cluster(item):
    if item.get_closest_marker("one_shard"):
        return False
    parameters = item.callspec.params.values() if hasattr(item, "callspec") else ()
    is_chosen = any(isinstance(value, str) and value in _CLUSTER_PARAMETERS for value in parameters)
    return is_chosen or bool(item.get_closest_marker("also_on_cluster") or _CLUSTER_FIXTURES & {*item.fixturenames})


@pytest.fixture(scope="session", autouse=True)
def state_home(tmp_path_factory):
    """Schedulers keep copies of history keys there."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_STATE_HOME", str(tmp_path_factory.mktemp("state")))
        yield


@pytest.fixture(scope="session")
def redis_server(tmp_path_factory):
    """Shared by all tests, which `app_name` keeps apart. A test that disturbs the server starts its own."""
    with RedisServer(tmp_path_factory.mktemp("redis")) as server:
        yield server


@pytest.fixture(scope="session")
def redis_url(request):
    return request.getfixturevalue("redis_cluster" if ON_CLUSTER else "redis_server").url


@pytest.fixture(scope="session")
def redis_cluster(tmp_path_factory):
    """Three primaries with a replica each, shared as `redis_server` is. Tests may move their own apps' slots."""
    with RedisCluster(tmp_path_factory.mktemp("cluster"), node_timeout=5) as cluster:
        yield cluster


@pytest.fixture(scope="session")
def postgres_server():
    """Shared by all tests, each of which makes a database of its own. It starts only if some test asks for it."""
    from tests.support.postgres import PostgresServer

    with PostgresServer() as server:
        yield server


@pytest.fixture
def postgres_url(postgres_server):
    return postgres_server.url(postgres_server.new_database())


@pytest.fixture
def app_name():
    return f"test-{uuid.uuid4().hex[:12]}"


@pytest.fixture(params=["redis"] if ON_CLUSTER else ["redis", "sqlite"])
def store_url(request, tmp_path_factory):
    if request.param == "redis":
        return request.getfixturevalue("redis_url")
    return f"sqlite:///{tmp_path_factory.mktemp('sqlite') / 'store.db'}"


@pytest.fixture
def one_shard_url(store_url):
    """For a test that turns a scheduler by hand."""
    return store_url + "?shards=1" if ON_CLUSTER else store_url


@pytest.fixture
def s3(monkeypatch):
    """The server behind `s3://bucket/`, for this process and those that it starts."""
    from s3fs import S3FileSystem

    with S3Server() as server:
        for name in [name for name in os.environ if name.startswith(("AWS_", "FSSPEC_"))]:
            monkeypatch.delenv(name)
        for name, value in server.environment.items():
            monkeypatch.setenv(name, value)
        S3FileSystem.clear_instance_cache()
        yield server
