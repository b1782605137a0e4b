import pytest

from tests.support.redis_server import RedisServer


@pytest.fixture
def server(tmp_path):
    """A server of the test's own."""
    with RedisServer(tmp_path, "--repl-diskless-sync-delay", 0) as server:
        yield server
