"""One flow for each feature, sized by `n`."""

import asyncio
import time
from dataclasses import dataclass

from pydantic import BaseModel

import headrace as hr

app = hr.App("wide")
items = app.queue("items", payload=int, result=int)


@dataclass
class Row:
    id: int
    name: str
    scores: list[float]


class Model(BaseModel):
    id: int
    name: str
    scores: list[float]


@app.action
def inc(x: int) -> int:
    return x + 1


@app.action
async def inc_async(x: int) -> int:
    return x + 1


@app.action(tier="irreversible")
def inc_once(x: int) -> int:
    return x + 1


@app.action(unique=hr.Unique())
def inc_unique(x: int) -> int:
    return x + 1


@app.action(unique=hr.Unique(lambda x: "all", "follow"))
def inc_latest(x: int) -> int:
    return x + 1


@app.action(debounce=hr.Debounce(0.01, lambda x: x))
def inc_debounced(x: int) -> int:
    return x + 1


@app.action(debounce=hr.Debounce(0.01))
def inc_settled(x: int) -> int:
    return x + 1


@app.action(retention=0)
def inc_forgotten(x: int) -> int:
    return x + 1


@app.action
def start_jobs(n: int) -> int:
    return len(app.client.results([inc.start(x) for x in range(n)]))


@app.batch(size=100, wait=0.01)
def inc_batched(x: list[int]) -> list[int]:
    return [each + 1 for each in x]


@app.action
def inc_second_time(x: int) -> int:
    if hr.context().attempt == 1:
        raise hr.RetryAfter(0)
    return x + 1


@app.action(cache=True)
def inc_cached(x: int) -> int:
    return x + 1


@app.action(limit=hr.Limit("wide", concurrency=64))
def inc_limited(x: int) -> int:
    return x + 1


@items.worker(concurrency=4)
def handle(x: int) -> int:
    return x + 1


@app.action
def refuse(x: int) -> int:
    raise ValueError(x)


@app.action
def numbers(n: int) -> list[int]:
    return list(range(n))


@app.action
def echo_bytes(x: bytes) -> bytes:
    return x[::-1]


@app.action
def echo_rows(x: list[Row]) -> list[Row]:
    return x


@app.action
def echo_models(x: list[Model]) -> list[Model]:
    return x


@app.action
def block(x: float) -> None:
    time.sleep(x)


_together = {"now": 0, "most": 0}


@app.action
async def rest(x: float) -> int:
    """Gives the most that have been running at once in this process."""
    _together["now"] += 1
    _together["most"] = max(_together.values())
    await asyncio.sleep(x)
    _together["now"] -= 1
    return _together["most"]


@app.flow
def one_cached(x: int) -> int:
    return inc_cached(x)


@app.flow
def one(x: int) -> int:
    return inc(x)


@app.flow
def chain(n: int) -> int:
    x = 0
    for _ in range(n):
        x = inc(x)
    return x


@app.flow
def fan(n: int) -> int:
    return hr.apply(len, [inc(i) for i in range(n)])


@app.flow
def branches(n: int) -> int:
    return hr.apply(len, [hr.branch(inc(i), then=lambda i=i: inc(i), otherwise=lambda: 0) for i in range(n)])


@app.flow
def catches(n: int) -> int:
    return hr.apply(len, [hr.catch(lambda i=i: refuse(i), lambda failure: 0) for i in range(n)])


@app.flow
def applies(n: int) -> int:
    x = 0
    for _ in range(n):
        x = hr.apply(lambda value: value + 1, x)
    return x


@app.flow
def legs(n: int) -> int:
    return hr.apply(len, hr.each(numbers(n), inc))


@app.flow
def children(n: int) -> int:
    return hr.apply(len, [one.child(i) for i in range(n)])


@app.flow
def loop(n: int, done: int = 0) -> int:
    return done if done == n else loop.to(n, inc(done))


@app.flow
def queued(n: int) -> int:
    return hr.apply(len, [items.process(i) for i in range(n)])


@app.flow
def gated(x: int) -> int:
    return hr.wait_for("go", int)


@app.flow
def nap(x: float) -> None:
    return hr.sleep(x)


@app.action
def clock_ticks(n: int, pause: float) -> None:
    for _ in range(n):
        hr.context().emit(time.time())
        if pause:
            time.sleep(pause)


@app.action
def began_at(seconds: float) -> float:
    began = time.time()
    time.sleep(seconds)
    return began


@app.flow
async def awaited_chain(n: int) -> int:
    x = 0
    for _ in range(n):
        x = await inc(x)
    return x


@app.flow
async def gathered_fan(n: int) -> int:
    return len(await asyncio.gather(*map(inc, range(n))))


@app.flow
def races(n: int) -> int:
    return hr.apply(len, [hr.first(lambda i=i: inc(i), lambda: hr.sleep(3600)) for i in range(n)])


@app.flow
async def listener() -> int:
    heard = 0
    while await hr.receive("say", int):
        heard += 1
    return heard
