import json
import logging
import os
import sys
from dataclasses import dataclass

import pytest

from headrace.cli import main
from tests.support.fleet import load_app, own_app

SHOP = """
import os
import time
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from pathlib import Path

import headrace as hr

app = hr.App("shop")


@dataclass
class Item:
    name: str
    price: Decimal


@app.action(cache=True)
def double(n: int) -> int:
    return 2 * n


@app.action
def add(a: int, b: int = 1) -> int:
    return a + b


@app.action
def echo(text: str) -> str:
    return text


@app.action
def kinds(text: str, day: date, items: list[Item], flag: bool = False) -> list[str]:
    return [repr(text), repr(day), repr(items[0].price), repr(flag)]


@app.action
def noisy() -> int:
    print("from print")
    os.system("echo from a program")
    return 7


@app.action
def fragile(needs: str) -> str:
    if not os.path.exists(needs):
        raise ValueError(f"no {needs}")
    return "mended"


@app.action
def hold(until: str) -> str:
    Path(until + ".began").touch()
    while not os.path.exists(until):
        time.sleep(0.01)
    return "held"


@app.action(tier="irreversible", timeout=0.05)
def charge() -> str:
    time.sleep(0.3)
    return "late"


@app.action(tier="irreversible")
def pay(until: str) -> str:
    return hold.fn(until)


@app.action(queue="gpu")
def render() -> int:
    return 1


@app.action(retry=hr.Retry(attempts=3, initial=200))
def vendor() -> int:
    raise ConnectionError("503 " * 40)


@app.action(cache=True, reads=["in.txt"], writes=["out.txt"])
def shout(path: str) -> None:
    folder = hr.context().workspace
    (folder / "out.txt").write_text((folder / path).read_text().upper())


@app.flow
def total(n: int) -> int:
    return add(double(n), 1)


@app.flow
def brittle(needs: str) -> list:
    return [fragile(hr.apply(lambda _: needs, double(1)))]


@app.flow
def slow(until: str) -> str:
    return echo(hold(until))


@app.flow
def gated() -> str:
    return echo(hr.wait_for("word", str))


@app.flow
def asking() -> str:
    return hr.branch(hr.ask("ship", "Ship it?", bool), then=lambda: "shipped", otherwise=lambda: "kept")


@app.flow
def polling_two() -> list[int]:
    return hr.each([1, 2], lambda _: hr.ask("count", "How many?", int))


@app.flow
def loud() -> list[None]:
    return [shout(path) for path in hr.glob("*.txt")]


@app.flow
def iffy() -> int:
    return 1 if add(1) else 0


@app.flow
def paid() -> int:
    return add(hr.wait_for("paid", int))


@app.flow
def reviewed() -> str:
    return hr.ask("verdict", echo("Well?"), str)


@app.flow
def parent() -> str:
    return asking.child()


@app.flow
def charging() -> str:
    return charge()


@app.flow
def billing() -> str:
    return charging.child()


@app.flow
def mended(needs: str) -> str:
    return hr.apply(lambda text: text + "!", fragile(needs))


@app.flow
def careless(n: int) -> int:
    return add(1 // n)
"""


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        assert self.code == 0, self.err
        return json.loads(self.out)


@pytest.fixture
def headrace(tmp_path, monkeypatch, capfd):
    """Runs a command in this process, in an empty folder."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    monkeypatch.setattr(logging.getLogger("headrace"), "propagate", False)  # as if pytest had no handlers
    for name in [name for name in os.environ if name.startswith("HEADRACE_")]:
        monkeypatch.delenv(name)

    def command(*words):
        capfd.readouterr()
        with pytest.raises(SystemExit) as ended:
            main([str(word) for word in words])
        return Outcome(ended.value.code, *capfd.readouterr())

    return command


@pytest.fixture
def shop(headrace, tmp_path, app_name, monkeypatch):
    """The app's file, which HEADRACE_APP names."""
    file = own_app(SHOP, tmp_path, app_name)
    monkeypatch.setenv("HEADRACE_APP", str(file))
    return file


@pytest.fixture
def served(shop, redis_url, monkeypatch):
    """A client of a scheduler and a worker on Redis, which HEADRACE_URL names."""
    monkeypatch.setenv("HEADRACE_URL", redis_url)
    with load_app(shop).serve(redis_url) as client:
        yield client


@pytest.fixture(params=["shop", "served"], ids=["embedded", "redis"])
def either_store(request):
    request.getfixturevalue(request.param)


@pytest.fixture
def waiting_run(headrace):
    """Starts a flow, and gives the run's id once it waits for something other than a worker."""

    def begin(*words):
        id = headrace("start", *words).out.strip()
        for _ in range(200):
            headrace("result", id, "--timeout", "20ms")
            status = headrace("status", id, "--json").json
            if status["state"] == "waiting" and not {"action", "queue"} & {
                wait["reason"] for wait in status["waiting"]
            }:
                return id
        raise AssertionError(f"run {id} never waited")

    return begin
