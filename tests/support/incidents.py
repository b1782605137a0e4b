"""An app whose runs get into the states that an engineer on call finds them in. Load it with `own_app`."""

import threading
from collections import Counter
from decimal import Decimal
from typing import Literal

from pydantic import BaseModel, Field

import headrace as hr

app = hr.App("incidents")
calls = Counter()
released = threading.Event()


class Line(BaseModel):
    sku: str = Field(min_length=3)
    count: int = Field(1, ge=1, le=9)


class Address(BaseModel):
    city: str


class Order(BaseModel):
    lines: list[Line] = Field(min_length=1)
    speed: Literal["slow", "fast"] = "slow"
    to: Address | None = None


class Refund(BaseModel):
    amount: Decimal
    secretary: str
    greeting: str = "Dear customer"
    password: str = ""


@app.action
def echo(text: str) -> str:
    if text.startswith("bad") and not calls[f"mended {text}"]:
        raise ValueError(f"can't say {text}")
    return text


@app.action(tier="irreversible", timeout=0.1)
def wire(account: str, memo: str = "") -> str:
    """Its first attempt for an account outlasts its timeout."""
    calls[account] += 1
    if calls[account] == 1:
        released.wait(0.3)
    return f"sent to {account}"


@app.action(tier="irreversible")
def launch(name: str) -> str:
    """It is cut short by a cancel. Wait for its progress: a cancel can still keep a `running` node from beginning."""
    calls[name] += 1
    hr.context().progress(1)
    while not hr.context().cancelled:
        released.wait(0.01)
    raise hr.HeadraceError("cancelled", "It was told to stop.")


@app.action
def numbers(count: int) -> list[int]:
    return list(range(count))


@app.action
def step(n: int) -> int:
    """The 36th pauses its own run."""
    if n == 35:
        app.client.get(hr.context().run_id).pause()
    return n


@app.flow
def deploy(target: str) -> bool:
    return hr.ask("sure", "Deploy?", bool)


@app.flow
def refund() -> Refund:
    return hr.ask("refund", "How much goes back?", Refund, attempts=5)


@app.flow
def order() -> Order:
    return hr.ask("order", "What goes out?", Order)


@app.flow
def regions() -> list[bool]:
    return hr.each(["europe", "asia"], lambda region: hr.ask("sure", "Roll out?", bool))


@app.flow
def pay(first: str, second: str) -> list[str]:
    return [wire(first), wire(second)]


@app.flow
def transfer(memo: str) -> str:
    return wire("savings", memo)


@app.flow
def countdown(name: str) -> str:
    return launch(name)


@app.flow
def launching(name: str) -> str:
    return countdown.child(name)


@app.flow
def batch(count: int) -> list[int]:
    return hr.each(numbers(count), lambda n: step(n), concurrency=1)


@app.flow
def forked() -> str:
    taken = hr.branch(echo("yes"), then=lambda: echo("taken"), otherwise=lambda: numbers(1))
    caught = hr.catch(lambda: echo(taken), lambda _: step(0))
    return wire(echo(hr.apply(lambda _: "bad luck", caught)))


@app.flow
def looping(left: int) -> str:
    if not left:
        return echo("done")
    return hr.branch(hr.ask("again", "Again?", bool), then=lambda: looping.to(left - 1), otherwise=lambda: "stopped")


app.schedule("nightly", echo, cron="30 2 1 1 *", timezone="Europe/Paris", kwargs={"text": "hello"})
