"""An action's own log lines show no secret of its run, whatever name it reached the action under."""

import logging
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from pydantic import SecretStr

import headrace as hr
from headrace_broker.run_secrets import RunSecrets
from tests.support.logs import captured_logs
from tests.support.stage import PATIENCE

SECRET = "open-SEKRET"


class Pin(SecretStr):
    pass


def tell(text, other="public"):
    hr.context().log.warning(f"context {text} {other}")
    logging.getLogger("shop").warning("standard %s %s", text, other)
    try:
        raise ValueError(text)
    except ValueError:
        logging.getLogger("shop").exception("refused")


async def tell_async(text, other="public"):
    tell(text, other)


def assert_masked(caplog, other="public"):
    assert "SEKRET" not in caplog.text
    for line in (f"context *** {other}", f"standard *** {other}", "ValueError: ***"):
        assert line in caplog.text


@pytest.fixture
def lookups(monkeypatch):
    asked, look_up = [], RunSecrets.in_lineages
    monkeypatch.setattr(RunSecrets, "in_lineages", lambda self, runs: asked.append(runs) or look_up(self, runs))
    return asked


@pytest.mark.parametrize("function", [tell, tell_async])
@pytest.mark.parametrize("way", ["call", "chain", "child", "round"])
def test_an_argument_of_the_run_or_of_an_ancestor(stage, caplog, function, way):
    app = stage.app
    log, echo = app.action(function, name="log"), app.action(lambda text: text, name="echo")
    inner = app.flow(lambda text: log(text, "public"), name="inner")
    middle = app.flow(lambda text: inner.child(text), name="middle")
    ways = {"call": inner, "chain": lambda text: inner(echo(echo(text))), "child": middle.child, "round": inner.to}
    stage.execute(app.flow(lambda password: ways[way](password), name="login"), SECRET)
    assert_masked(caplog)


@pytest.mark.parametrize(
    ("given", "read"),
    [
        ({"API-Key": SECRET}, lambda given: given["API-Key"]),
        ({"dsnUrl": SECRET}, lambda given: given["dsnUrl"]),
        ({"password": SECRET, "padding": "x" * 100_000}, lambda given: given["password"]),
        (f"postgres://ada:{SECRET}@db/shop", lambda given: SECRET),
        (Pin(SECRET), lambda given: given.get_secret_value()),
    ],
    ids=["key", "camel case", "large", "url", "type"],
)
def test_a_secret_inside_an_argument(virtual, caplog, given, read):
    log = virtual.app.action(tell)
    virtual.execute(virtual.app.flow(lambda given: log(read(given)), name="login"), given)
    assert_masked(caplog)


@pytest.mark.parametrize(("wait", "give"), [(hr.wait_for, hr.Run.signal), (hr.receive, hr.Run.send)])
def test_a_signal_or_a_message(virtual, caplog, wait, give):
    log = virtual.app.action(tell)
    run = virtual.start(virtual.app.flow(lambda: log(wait("password", str)), name="login"))
    give(run, "password", SECRET)
    run.result()
    assert_masked(caplog)


def test_an_item_of_a_batch(stage, caplog):
    log = stage.app.batch(lambda texts: [tell(*sorted(texts))] * 2, name="log", size=2, wait=600)
    login = stage.app.flow(lambda password: log(password), name="login")
    stage.client.results([stage.start(log, "public"), stage.start(login, SECRET)], PATIENCE)
    assert_masked(caplog)


def test_what_a_failure_hook_is_told(virtual, caplog):
    fail = virtual.app.action(lambda text: 1 / 0, name="fail")
    virtual.app.on_failure(lambda failure, arguments, final: tell(arguments["text"]))
    virtual.failure(virtual.start(virtual.app.flow(lambda password: fail(password), name="login"), SECRET))
    assert_masked(caplog)


def test_a_program_that_has_configured_structlog_itself(virtual):
    log = virtual.app.action(tell)
    with captured_logs() as events:
        virtual.execute(virtual.app.flow(lambda password: log(password), name="login"), SECRET)
    assert "context *** public" in [event["event"] for event in events]


def test_a_thread_that_is_given_the_log(virtual, caplog):
    @virtual.app.action
    def log(text):
        thread = threading.Thread(target=hr.context().log.warning, args=[f"tried {text}"])
        thread.start()
        thread.join()

    virtual.execute(virtual.app.flow(lambda password: log(password), name="login"), SECRET)
    assert "tried ***" in caplog.text


def test_a_function_that_is_given_to_a_thread_pool(virtual, caplog):
    @virtual.app.action
    def log(text):
        with ThreadPoolExecutor(1) as pool:
            pool.submit(logging.getLogger("shop").warning, "tried %s", text)

    virtual.execute(virtual.app.flow(lambda password: log(password), name="login"), SECRET)
    assert "tried ***" in caplog.text


def test_every_argument_is_masked_while_the_store_is_away(virtual, caplog, monkeypatch):
    def away(self, runs):
        raise hr.HeadraceError("store_unavailable", "The store is away.")

    monkeypatch.setattr(RunSecrets, "in_lineages", away)
    log = virtual.app.action(tell)
    virtual.execute(virtual.app.flow(lambda password: log(password, "public"), name="login"), SECRET)
    assert_masked(caplog, other="***")


def test_nothing_is_looked_up_without_a_need(virtual, caplog, lookups):
    log, quiet = virtual.app.action(tell), virtual.app.action(lambda text: None, name="quiet")
    virtual.execute(virtual.app.flow(lambda url: log(url), name="plain"), "https://shop/a")
    virtual.execute(virtual.app.flow(lambda password: quiet(password), name="silent"), SECRET)
    virtual.execute(virtual.app.action(lambda password: tell(password), name="lone"), SECRET)
    assert "standard https://shop/a public" in caplog.text
    assert_masked(caplog)
    assert lookups == []
