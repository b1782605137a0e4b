"""A dashboard on loopback, and an app with a run of every kind that it shows."""

import threading
from contextlib import contextmanager
from dataclasses import dataclass
from html.parser import HTMLParser
from typing import Literal

import httpx
from pydantic import BaseModel, Field

import headrace as hr
from headrace.ui.server import create_app, http_server, listen
from tests.support.waiting import eventually


def dashboard(client, token=None, **options):
    """Gives an HTTP client of a real server."""
    return served(create_app(client, token, **options))


@contextmanager
def served(app):
    server = http_server(app)
    with listen("127.0.0.1", 0, False) as listener:
        address = f"http://127.0.0.1:{listener.getsockname()[1]}"
        thread = threading.Thread(target=server.run, args=([listener],))
        thread.start()
        try:
            with httpx.Client(base_url=address, trust_env=False, verify=False, timeout=20) as http:
                yield http
        finally:
            server.should_exit = server.force_exit = True
            thread.join()


def reached(run, state):
    eventually(lambda: run.status().state == state)
    return run


class Page(HTMLParser):
    """What a browser would make of a response: its text, and its elements."""

    def __init__(self, response):
        super().__init__()
        self.elements, self._pieces = [], []
        self.feed(response.text)
        self.text = " ".join("".join(self._pieces).split())

    def handle_starttag(self, tag, attributes):
        self.elements.append((tag, dict(attributes)))

    def handle_data(self, data):
        self._pieces.append(data)

    def all(self, tag):
        return [attributes for name, attributes in self.elements if name == tag]

    def hidden(self):
        return {each["name"]: each["value"] for each in self.all("input") if each.get("type") == "hidden"}

    def tiles(self):
        return [each for each in self.all("a") if each.get("class", "").startswith("tile")]


class Refund(BaseModel):
    amount: int = Field(ge=1, description="In cents")
    reason: Literal["damaged", "late", "other"]
    notify: bool = True
    note: str | None = None


@dataclass
class Parcel:
    name: str
    api_key: str


def shop(name):
    app = hr.App(name)
    broken = set()

    @app.action(cache=True)
    def double(n: int) -> int:
        return 2 * n

    @app.action
    def numbers(count: int) -> list[int]:
        return list(range(count))

    @app.action
    def pack(name: str, password: str) -> Parcel:
        return Parcel(f"{name} for {password}", "key-of-the-parcel")

    @app.action
    def echo(text: str) -> str:
        if text in broken:
            raise ValueError(f"can't say {text}")
        return text

    @app.action
    def blank(size: int) -> str:
        return "x" * size

    @app.action(tier="irreversible", timeout=0.05)
    def charge() -> str:
        eventually(lambda: hr.context().cancelled)
        return "too late"

    @app.flow
    def say(text: str) -> str:
        return echo(text)

    @app.flow
    def insist(text: str) -> str:
        return echo.options(retry=hr.Retry(initial=60))(text)

    @app.flow
    def delegate(text: str) -> str:
        return say.child(text)

    @app.flow
    def ship(name: str, password: str) -> str:
        return echo(pack(name, password).name)

    @app.flow
    def bulky(size: int) -> str:
        return echo(blank(size))

    @app.flow
    def spread(count: int) -> list[int]:
        return hr.each(numbers(count), lambda n: double(n))

    @app.flow
    def fan(count: int) -> list[int]:
        return [double(n) for n in range(count)]

    @app.flow
    def confirm(prompt: str) -> str:
        return hr.branch(hr.ask("sure", prompt, bool), then=lambda: echo("yes"), otherwise=lambda: blank(1))

    @app.flow
    def refund() -> Refund:
        return hr.ask("refund", "How much goes back?", Refund)

    @app.flow
    def paid() -> int:
        return hr.wait_for("payment", int)

    @app.flow
    def bill() -> str:
        return echo(charge())

    app.schedule("yearly", say, cron="0 0 1 6 *", kwargs={"text": "hello"})
    return app, broken
