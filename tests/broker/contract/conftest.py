import pytest

from headrace_broker.opening import open_store


@pytest.fixture
def store(store_url, app_name):
    store = open_store(store_url, app_name)
    yield store
    store.close()
