import asyncio
import os
import signal
import threading
from datetime import timedelta
from pathlib import Path
from unittest import mock

from asgiref.sync import sync_to_async
from django.conf import settings
from django.contrib.auth.models import User
from django.db import connection, transaction
from django.db.models import Sum
from django.utils import timezone
from django.utils.translation import gettext

import headrace as hr
from headrace.django import app
from headrace.store import outages
from shop.models import Customer, Order


@app.action
def cleanup() -> str:
    return "shop"


@app.action
def echo(text: str) -> str:
    return text


@app.action(debounce=hr.Debounce(0.1))
def latest(text: str) -> str:
    return text


@app.flow
async def basket() -> list[str]:
    return [await hr.receive("item", str) for _ in range(3)]


@app.action
def speak() -> None:
    hr.context().emit("hello")


@app.action
def keep(value):
    return value


@app.action
def count() -> int:
    return Customer.objects.count()


@app.action
async def acount() -> int:
    return await Customer.objects.acount()


@app.action
async def count_in_threads() -> int:
    both = threading.Barrier(2, timeout=60)

    def meet_and_count():
        both.wait()
        return Customer.objects.count()

    return min(await asyncio.gather(asyncio.to_thread(meet_and_count), asyncio.to_thread(meet_and_count)))


def _query(sql="SELECT pg_backend_pid()"):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchone()[0]


if gate := os.environ.get("SITE_GATE"):
    for name in ("gated", "gated too"):
        app.schedule(name, echo, every=86400, kwargs=lambda tick: {"text": Path(gate).read_text()})


@app.action
def backend() -> int:
    return _query()


@app.action
async def abackend() -> int:
    return await sync_to_async(_query)()


@app.action
async def backend_in_thread() -> int:
    return await asyncio.to_thread(_query)


@app.action
def lose_connection() -> None:
    _query("SELECT pg_terminate_backend(pg_backend_pid())")


@app.action
def leave_transaction_open() -> None:
    transaction.atomic().__enter__()
    _query()


@app.action
def in_transaction() -> bool:
    return connection.in_atomic_block


@app.action(retry=hr.Retry(attempts=2))
def start_despite_a_rollback() -> None:
    if hr.context().attempt == 1:
        with transaction.atomic():
            echo.start("once")
            transaction.set_rollback(True)
    with transaction.atomic():
        echo.start("once")
    if hr.context().attempt == 1:
        raise ConnectionError


@app.action(cache="SITE_UNCACHED" not in os.environ)
def report(name: str) -> list:
    with transaction.atomic():
        customer = Customer.objects.prefetch_related("orders", "friends").get(name=name)
        customer.full_clean()
        orders = Order.objects.open().select_related("customer").filter(customer=customer)
        totals = [sum(order.due for order in orders), orders.aggregate(total=Sum("cents"))["total"]]
        labels = [order.get_state_display() for order in customer.orders.all()]
        facts = [hasattr(customer, "note"), User.objects.count(), _query("SELECT 1"), settings.TIME_ZONE]
        return [*totals, *labels, *facts, gettext("Yes"), timezone.now().year > 2000]


@app.action(retry=hr.Retry(attempts=2))
def enqueue_and_fail_once() -> None:
    from blog.jobs import add

    add.enqueue(1), add.enqueue(1)
    add.using(queue_name="mail" if hr.context().attempt == 1 else "default").enqueue(4)
    with transaction.atomic():
        add.using(run_after=timezone.now() + timedelta(hours=1)).enqueue(2)
    if hr.context().attempt == 1:
        raise ConnectionError
    add.enqueue(3)


@app.action(tier="irreversible")
def commit_in_an_outage(redis_pid: int, noticed: str) -> list[str]:
    """It touches the file `noticed` once a start made anywhere else would have given up."""
    from blog.jobs import add

    def noting(store):
        Path(noticed).touch()
        return outages.attempt_waits_for(store)

    hurried = mock.patch.multiple("headrace.store.connection", PATIENCE_SECONDS=0.05, attempt_waits_for=noting)
    with hurried, transaction.atomic():
        run, task = echo.start("paid"), add.enqueue(1)
        os.kill(redis_pid, signal.SIGKILL)
    return [run.id, task.id]
