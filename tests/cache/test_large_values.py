import hashlib

import pytest

import headrace as hr
from headrace.testing import Engine
from headrace_broker.blobs import RESERVE_SECONDS
from headrace_core.values import MAX_VALUE_BYTES
from tests.support.caching import cache_of, finish, outcome
from tests.support.waiting import eventually

SIZE = 70_000


def page(letter):
    return letter * SIZE


def digest_of(app, value):
    return hashlib.sha256(app.values.encode(value)).hexdigest()


@pytest.fixture(params=["in the store", "at a URL"])
def app(request, app_name, tmp_path):
    return hr.App(app_name, blobs=(tmp_path / "blobs").as_uri() if request.param == "at a URL" else None)


def test_large_values_pass_as_arguments_results_fields_and_items(app, serve):
    @app.action(cache=True)
    def split(text):
        return {"first": text[0], "pages": [text.upper(), text.title()]}

    @app.action(cache=True)
    def ends(text):
        return text[0] + text[-1]

    @app.flow
    def book(text):
        parts = split(text)
        return [ends(parts["first"]), ends(parts["pages"][1]), hr.each(parts["pages"], ends), parts["pages"][0]]

    with serve(app) as client:
        for state in ("ran", "hit"):
            assert outcome(client, book, page("a")) == (["aa", "Aa", ["AA", "Aa"], page("A")], state)
        assert client.connection.store.reserve_blobs([digest_of(app, page("a"))], 1) == [True]


@pytest.mark.parametrize("damaged", [False, True])
def test_an_entry_whose_blob_is_lost_or_damaged_is_a_miss(app, serve, tmp_path, damaged):
    action, digest = app.action(page, cache=True), digest_of(app, page("a"))
    with serve(app) as client:
        assert [outcome(client, action, "a")[1] for _ in range(2)] == ["ran", "hit"]
    with serve(app) as client:
        if app.blobs:
            (file,) = (tmp_path / "blobs" / digest).iterdir()
            file.write_bytes(app.values.encode(page("b"))) if damaged else file.unlink()
        else:
            client.connection.store.drop_blob(digest)
            if damaged:
                client.connection.store.put_blob(digest, [app.values.encode(page("b"))])
        assert [outcome(client, action, "a") for _ in range(2)] == [(page("a"), "ran"), (page("a"), "hit")]


def test_a_blob_goes_when_neither_a_run_nor_the_cache_needs_it(app, tmp_path, monkeypatch):
    monkeypatch.setattr("headrace.testing._FOR_EVER", 100 * RESERVE_SECONDS)
    action, digest = app.action(page, cache=True), digest_of(app, page("a"))
    waiting = app.flow(lambda: [action("a"), hr.wait_for("go")], name="waiting")

    def survives(seconds):
        for _ in range(2):
            engine.connection.time += seconds
            engine.advance(10)
        return engine.connection.store.reserve_blobs([digest], 0) == [True]

    with Engine(app) as engine:
        finish(engine, action, "a")
        assert survives(60 * RESERVE_SECONDS)
        assert engine.runs() == []
        run = engine.start(waiting)
        assert cache_of(engine).clear() == 1
        assert survives(2 * RESERVE_SECONDS)
        run.signal("go")
        assert run.result() == [page("a"), None]
        assert not survives(101 * RESERVE_SECONDS)
    eventually(lambda: not list(tmp_path.glob("blobs/*")))


def test_a_value_past_the_limit_is_refused_as_an_argument_and_as_a_result(app, engine):
    make = app.action(lambda size: bytes(size), name="make", cache=True)
    with pytest.raises(hr.HeadraceError) as refusal:
        engine.start(make, bytes(MAX_VALUE_BYTES + 1))
    with pytest.raises(hr.RunFailed) as failed:
        engine.execute(make, MAX_VALUE_BYTES + 1)
    assert refusal.value.code == failed.value.failure.code == "value_too_large"
