import os

import pytest

import headrace as hr
from headrace_broker import refusals
from headrace_broker.store import CHUNK_BYTES


@pytest.fixture
def app():
    app = hr.App(f"large-{os.urandom(4).hex()}")
    app.action(name="backwards")(lambda data: data[::-1])
    return app


def test_the_large_arguments_of_many_starts_share_bounded_writes(app, store_url, monkeypatch):
    values = [os.urandom(size) for size in [100_000] * 15 + [CHUNK_BYTES + 1, 10]]
    with app.connect(store_url) as client:
        blobs, writes = client.connection.blobs, []
        for name in "put_small", "send_small":
            put = getattr(blobs, name)
            monkeypatch.setattr(blobs, name, lambda contents, put=put: writes.append(contents) or put(contents))
        runs = client.start_many("backwards", [{"data": value} for value in [*values, values[0]]])
        assert list(map(len, writes)) == [10, 5]
        with app.serve(store_url):
            assert client.results(runs, 30) == [value[::-1] for value in [*values, values[0]]]


def test_no_run_starts_until_every_write_of_arguments_has_finished(app, store_url, monkeypatch):
    def refuse():
        raise refusals.full("there", "Wait")

    with app.connect(store_url) as client:
        monkeypatch.setattr(client.connection.blobs, "send_small", lambda _: refuse)
        with pytest.raises(hr.HeadraceError) as caught:
            client.start_many("backwards", [{"data": os.urandom(100_000)} for _ in range(15)])
        assert caught.value.code == "store_full"
        assert client.runs("backwards") == []
