"""An app for the clients' tests."""

import asyncio
from dataclasses import dataclass
from types import SimpleNamespace

import headrace as hr


@dataclass
class Item:
    name: str
    count: int = 1


def make_shop(name):
    app = hr.App(name)
    calls = []

    @app.action
    def double(x: int) -> int:
        calls.append(x)
        return 2 * x

    @app.action
    def restock(item: Item) -> Item:
        return Item(item.name, item.count + 1)

    @app.action
    def explode(why: str) -> int:
        raise KeyError(why)

    @app.action
    async def introduce() -> tuple[str, str, int]:
        await asyncio.sleep(0)
        return hr.context().run_id, hr.context().node_id, hr.context().attempt

    @app.action
    def anything(value):
        return value

    @app.flow
    def gated(x: int = 1) -> int:
        with hr.after(double(x)):
            return double(hr.wait_for("go", int))

    @app.flow(idempotency_key=lambda order, note="": order)
    def keyed(order: int, note: str = "") -> int:
        return double(order)

    return SimpleNamespace(app=app, calls=calls, **app.actions, **app.flows)
