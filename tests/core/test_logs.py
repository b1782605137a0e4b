import logging
from base64 import b64encode
from dataclasses import dataclass
from datetime import date
from urllib.parse import quote_plus

import pytest

import headrace as hr
from headrace.testing import Engine
from headrace_core import logs
from headrace_core.logs import logger


@pytest.mark.parametrize("spell", [str, quote_plus, lambda text: b64encode(text.encode()).decode()])
def test_an_actions_log_lines_lose_its_secret_arguments(caplog, spell):
    app = hr.App("logs")

    @app.action
    def sign_in(user: str, password: str) -> None:
        hr.context().log.warning(f"{user} tried {spell(password)}")

    with caplog.at_level(logging.WARNING), Engine(app) as engine:
        engine.execute(sign_in, "ada", "open sesame/1")
    assert "ada tried *** (" in caplog.text


@dataclass
class Login:
    user: str
    password: object


@pytest.mark.parametrize(
    "detail",
    [
        Login("ada", "20240229"),
        Login("ada", 20240229),
        ("postgres://ada:20240229@db/shop",),
        {"postgres://ada:20240229@db/shop": "is down"},
        {frozenset({"postgres://ada:20240229@db/shop"})},
        ConnectionError("no route to postgres://ada:20240229@db/shop"),
    ],
    ids=repr,
)
def test_a_secret_is_masked_in_any_kind_of_detail(caplog, detail):
    logger().warning("tried", detail=detail, on=date(2030, 1, 31))
    assert ("***" in caplog.text, "20240229" in caplog.text) == (True, False)
    assert "on=datetime.date(2030, 1, 31)" in caplog.text


def test_an_actions_log_lines_lose_the_secrets_in_its_large_arguments(caplog):
    app = hr.App("logs")

    @app.action
    def connect(settings: dict) -> None:
        hr.context().log.warning(f"tried {settings['password']}", given=[(settings["password"],)])

    with caplog.at_level(logging.WARNING), Engine(app) as engine:
        engine.execute(connect, {"password": "open sesame", "certificates": "x" * 100_000})
    assert ("tried *** (" in caplog.text, "sesame" in caplog.text) == (True, False)


@pytest.fixture
def without_logging(monkeypatch):
    """As in a program that has set up neither structlog nor a handler."""
    monkeypatch.setattr("structlog.is_configured", lambda: False)
    monkeypatch.setattr(logging.getLogger("headrace"), "hasHandlers", lambda: False)
    monkeypatch.setattr(logs, "_quiet_until", {})


def test_without_logging_an_action_may_log_a_dict(without_logging, caplog):
    app = hr.App("logs")

    @app.action
    def count() -> None:
        for _ in range(2):
            hr.context().log.warning({"rows": 3})

    with caplog.at_level(logging.WARNING), Engine(app) as engine:
        engine.execute(count)
    assert caplog.text.count("{'rows': 3}") == 1


def test_without_logging_lines_that_all_differ_are_not_remembered_for_ever(without_logging):
    log = logger()
    for order in range(3000):
        log.warning(f"order {order} is late")
    assert 0 < len(logs._quiet_until) < 2000
