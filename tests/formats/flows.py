"""The app whose runs the stored samples hold. A change here must leave those runs able to finish."""

from collections.abc import Iterator
from dataclasses import dataclass
from datetime import timedelta

import dramatiq

import headrace as hr
from headrace.dramatiq import Broker

AGES = timedelta(days=200 * 365)
ABANDONED = "abandoned"
"""A queue whose only worker died before the samples were taken."""

app = hr.App("formats", retention=AGES)
outage = {"on": False}
refunds, batches, greetings = [], [], []


@dataclass(frozen=True)
class Parcel:
    label: str
    contents: bytes


@app.action(cache=True)
def double(x: int) -> int:
    return 2 * x


@app.action(queue="unserved")
def remote(x: int) -> int:
    return x + 1


@app.action
def fragile(x: int) -> int:
    """It fails by its result's type, since a traceback would put this file's path in the samples."""
    return None if outage["on"] else x


@app.action(tier="compensable")
def charge(cents: int) -> int:
    return cents


@charge.undo
def refund(result: int | None, cents: int) -> None:
    refunds.append(result)


@app.action(writes="label.txt")
def pack(label: str) -> Parcel:
    (hr.context().workspace / "label.txt").write_text(label)
    return Parcel(label, bytes(100_000))


@app.flow
def fan(x: int) -> int:
    return hr.apply(sum, hr.each([double(x), x], remote))


@app.flow
def brittle(x: int) -> int:
    return fragile(double(x))


@app.flow
def signalled(x: int) -> list[int]:
    return [charge(x), hr.wait_for("number", int)]


@app.flow
def asking(x: int) -> int:
    return hr.branch(hr.ask("go", "Go on?", bool), then=lambda: double(x), otherwise=lambda: 0)


@app.flow
def napping(x: int) -> int:
    with hr.after(hr.sleep(3)):
        return double(x)


@app.flow
def parent(x: int) -> list[int]:
    return signalled.child(x)


@app.flow
def counting(left: int) -> list[int]:
    return counting.to(left - 1) if left else signalled(left)


# The rest is in the samples from format 2 on.


@app.flow
async def awaiting(x: int) -> list[int]:
    charged = await charge(x)
    return [charged, await double(await hr.wait_for("number", int))]


@app.flow
def racing(x: int) -> tuple[str, int]:
    return hr.first(number=lambda: hr.wait_for("number", int), word=lambda: [charge(x), hr.wait_for("word", str)])


@app.flow
async def reading(count: int) -> list[str]:
    await hr.wait_for("number", int)
    return [await hr.receive("word", str) for _ in range(count)]


@app.action
def spell(word: str) -> Iterator[str]:
    yield from word


@app.flow
async def streaming(word: str) -> None:
    await spell(word)
    await hr.emit(await hr.wait_for("number", int))


@app.flow(unique=hr.Unique(key=lambda: "key", then="follow"))
def unique(x: int) -> list[int]:
    return [x, hr.wait_for("number", int)]


@app.flow(debounce=hr.Debounce(0.01))
def debounced(x: int) -> list[int]:
    return [x, hr.wait_for("number", int)]


@app.action(debounce=hr.Debounce(AGES))
def postponed(x: int) -> int:
    return x


@app.batch(size=4, wait=AGES)
def negate(numbers: list[int]) -> list[int]:
    batches.append(sorted(numbers))
    return [-number for number in numbers]


@app.action
def square(x: int) -> int:
    return x * x


@app.action(queue=ABANDONED)
def increment(x: int) -> int:
    return x + 1


@app.flow
def chain(x: int) -> int:
    return increment(increment(increment(x)))


@app.flow
def wide(x: int) -> list[int]:
    return [increment(x + n) for n in range(12)]


@dramatiq.actor(broker=Broker(app, middleware=[]), queue_name=ABANDONED)
def greet(name):
    greetings.append(name)


def with_history(url):
    """The app whose runs the sample of the history database holds."""
    archived = hr.App("formats", history=url, history_retention=AGES)
    shipped, checked = archived.action(pack.fn, writes="label.txt"), archived.action(fragile.fn)

    @archived.flow
    def ship(label: str) -> Parcel:
        return shipped(label)

    @archived.flow
    def check(rounds: int) -> int:
        return check.to(rounds - 1) if rounds > 1 else checked(hr.wait_for("number", int))

    return archived
