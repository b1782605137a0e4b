"""The contract is kept by each kind of store, by one shard of a cluster, and by an app's shards taken together."""

import pytest

from headrace_broker.opening import open_store
from headrace_broker.redis import RedisStore
from headrace_broker.shards import reaching
from headrace_broker.shards.layout import Layout
from headrace_core import names
from tests.support.servers import ON_CLUSTER


class ScatteringLayout(Layout):
    """These tests' short names would all be in the first shard. Their messages, which name no run, still are."""

    def of_record(self, record):
        return self.of_name(record)

    def of_task(self, id):
        return self.of_name(names.task_run(id) or id.decode("latin-1"))

    def of_new_records(self, records):
        return list(map(self.of_record, records))

    def of_tasks(self, ids):
        return list(map(self.of_task, ids))


_SHARDS = pytest.param("shards", marks=pytest.mark.also_on_cluster)


@pytest.fixture(params=[_SHARDS] if ON_CLUSTER else ["redis", "sqlite", "cluster"])
def open_one(request, tmp_path, monkeypatch):
    """Opens an app's store."""
    if request.param == "sqlite":
        return lambda app: open_store(f"sqlite:///{tmp_path / 'store.db'}", app)
    url = request.getfixturevalue("redis_server" if request.param == "redis" else "redis_cluster").url
    if request.param == "shards":
        monkeypatch.setattr(reaching, "Layout", ScatteringLayout)
        return lambda app: open_store(f"{url}?shards=3", app)
    return lambda app: RedisStore(url, app)


@pytest.fixture
def store(open_one, app_name):
    store = open_one(app_name)
    yield store
    store.close()
