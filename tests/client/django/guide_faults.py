"""Faults in the guide's examples. `test_guide.py` runs these in the project that it builds from the guide."""

import sys
from datetime import timedelta

import pytest
from django.db import OperationalError, connection
from shop import tasks
from shop.models import Order

from headrace import HeadraceError
from headrace.django import app
from headrace.testing import Engine


@pytest.fixture
def engine(transactional_db):
    with Engine(app) as engine:
        yield engine


@pytest.fixture
def pay(engine, monkeypatch):
    """Gives an order's run, and the key of each request to the provider. `fault` follows the first request."""

    def pay(fault=lambda: None):
        keys = []

        def provider(order_id, key):
            keys.append(key)
            if len(keys) == 1:
                fault()

        monkeypatch.setattr(tasks, "call_provider", provider)
        return tasks.pay.start(Order.objects.create().pk), keys

    return pay


def lose_the_answer():
    raise ConnectionError


def test_the_database_is_away_after_the_payment(engine, pay):
    def away(execute, sql, *rest):
        if sql.startswith("UPDATE"):
            raise OperationalError
        return execute(sql, *rest)

    with connection.execute_wrapper(away):
        run, keys = pay()
        engine.advance(timedelta(days=1))
        assert run.status().failure.type == "OperationalError"
    run.retry()
    run.result()
    assert (len(keys), Order.objects.get().paid) == (1, True)


@pytest.mark.parametrize("slow", [False, True])
def test_a_payment_in_doubt_is_repeated_only_with_its_key(engine, pay, slow):
    run, keys = pay((lambda: engine.advance(90)) if slow else lose_the_answer)
    run.result()
    assert (keys, Order.objects.get().paid) == ([f"charge-{Order.objects.get().pk}"] * 2, True)


def test_without_keys_a_settled_payment_is_marked_as_paid(engine, pay):
    run, keys = pay(lambda: engine.advance(90))
    failure = run.status().failure
    assert failure.code == "outcome_unknown"
    run.settle(failure.node, None)
    run.retry()
    run.result()
    assert (len(keys), Order.objects.get().paid) == (1, True)


def test_the_database_is_away_before_the_mail(engine, django_user_model, mailoutbox):
    def away(*_):
        raise OperationalError

    user = django_user_model.objects.create(email="ada@example.com")
    with connection.execute_wrapper(away):
        run = tasks.thank.start(user.pk)
    run.result()
    assert (len(mailoutbox), run.nodes()[0].attempts) == (1, 2)


def test_the_dashboard_names_the_extra_that_it_lacks(monkeypatch):
    monkeypatch.delitem(sys.modules, "headrace.django.views", raising=False)
    monkeypatch.setitem(sys.modules, "starlette.requests", None)
    with pytest.raises(HeadraceError, match="its `django` extra"):
        from headrace.django import dashboard  # noqa: F401
