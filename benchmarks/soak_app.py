"""The chaos run's app, with the workloads that strain a fleet. Each flow has a key, so a start can be sent twice."""

import asyncio
import os
import random
import time
from datetime import UTC, datetime

import headrace as hr
from tests.support.mixed import app, inc

app.retention = float(os.environ["SOAK_RETENTION"])

_DEADLY = "deadly"
"""The queue of the tasks that kill their workers, and of their neighbours."""
HELD_BYTES = 60_000

numbered_flow = app.flow(idempotency_key=lambda n, **_: n)


@app.action
def noise(n: int) -> bytes:
    return random.Random(n).randbytes(HELD_BYTES)


@app.action
def length(data: bytes, part: int) -> int:
    return len(data)


@numbered_flow
def wake_up(n: int, at: float) -> int:
    data = noise(n)
    with hr.after(hr.sleep(until=datetime.fromtimestamp(at, UTC))):
        return hr.apply(sum, [length(data, part) for part in range(8)])


def slowly(item):
    time.sleep(0.1)
    return item


@numbered_flow
def slow_apply(n: int, items: int) -> int:
    return hr.apply(sum, hr.each(list(range(items)), lambda item: hr.apply(slowly, item)))


@app.action(limit=hr.Limit("per_user", rate=1, per=5, key=lambda n, user: [n, user]))
def notify(n: int, user: int) -> int:
    return 1


@numbered_flow
def rate_keys(n: int, users: int) -> int:
    return hr.apply(sum, hr.each(list(range(users)), lambda user: notify(n, user)))


@app.flow(idempotency_key=lambda n, depth: [n, depth])
def diamond(n: int, depth: int) -> int:
    if depth < 2:
        return inc(depth - 1)
    return hr.apply(sum, [diamond.child(n, depth - 1), diamond.child(n, depth - 2)])


@app.action
def explode(size: int) -> int:
    error = ValueError("huge")
    error.body = "x" * size
    raise error


@numbered_flow
def huge_exception(n: int, size: int) -> int:
    return hr.catch(lambda: explode(size), lambda failure: -1, errors=ValueError)


@app.action(queue=_DEADLY)
async def kill_or_wait(kills: bool) -> str:
    if kills:
        os._exit(1)
    await asyncio.sleep(0.5)
    return "spared"


@numbered_flow
def beside_a_killer(n: int, kills: bool) -> str:
    return hr.catch(lambda: kill_or_wait(kills), lambda failure: failure.code)
