import sys

import pytest

from tests.support.redis_server import free_port


@pytest.mark.parametrize(
    ("words", "code"),
    [
        (["run", "-A", "absent.py", "add"], "invalid_app"),
        (["plan"], "invalid_usage"),
        (["plan", "careless", "n=0"], "plan_failed"),
    ],
)
def test_a_refusal_ends_with_its_code(headrace, shop, words, code):
    outcome = headrace(*words)
    assert (outcome.code, outcome.err.split()[-1]) == (2, f"[{code}]")


@pytest.mark.parametrize(
    ("command", "module", "extra"),
    [(["ui", "--port"], "jinja2", "`ui`"), (["scheduler", "--metrics-port"], "prometheus_client", "`metrics`")],
)
def test_a_missing_extra_is_named(headrace, shop, monkeypatch, command, module, extra):
    for name in [name for name in sys.modules if name.startswith("headrace.ui")]:
        monkeypatch.delitem(sys.modules, name)
    monkeypatch.setitem(sys.modules, module, None)
    outcome = headrace(*command, free_port())
    assert extra in outcome.err
    assert "[missing_extra]" in outcome.err


def test_dev_needs_a_redis_server(headrace, shop, monkeypatch):
    monkeypatch.setenv("PATH", "")
    assert "[dev_failed]" in headrace("dev", "--redis-port", free_port(), "--port", free_port()).err
