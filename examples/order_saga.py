"""An order: reserve stock, charge, wait for the fraud check's webhook, and ship. If any of it fails, refund.

`python examples/order_saga.py` starts a small shop service on loopback, places a good order and a fraudulent one,
and prints the shop's ledger. With HEADRACE_URL set it uses your fleet.
"""

import os
from dataclasses import dataclass, field
from queue import SimpleQueue
from urllib.error import HTTPError

from loopback import Refused, post, service

import headrace as hr

app = hr.App("orders")
patient = hr.Retry(attempts=5, on=OSError, never=HTTPError)


@dataclass(frozen=True)
class Order:
    id: str
    item: str
    cents: int


@dataclass(frozen=True)
class Verdict:
    genuine: bool


class Fraud(Exception):
    pass


@app.action(tier="compensable", retry=patient, idempotency_key=True)
def reserve(shop: str, order: Order) -> None:
    post(f"{shop}/enter", key=hr.context().idempotency_key, order=order.id, entry=f"reserve {order.item}")


@reserve.undo
def release(result: None, shop: str, order: Order) -> None:
    post(f"{shop}/reverse", key=hr.context().idempotency_key, order=order.id, entry=f"reserve {order.item}")


@app.action(tier="compensable", retry=patient, idempotency_key=True)
def charge(shop: str, order: Order, webhook: str) -> None:
    """The payment service calls back later, with the verdict of its fraud check."""
    key = hr.context().idempotency_key
    post(f"{shop}/enter", key=key, order=order.id, entry=f"charge {order.cents}", webhook=webhook)


@charge.undo
def refund(result: None, shop: str, order: Order, webhook: str) -> None:
    post(f"{shop}/reverse", key=hr.context().idempotency_key, order=order.id, entry=f"charge {order.cents}")


@app.action(tier="irreversible", retry=patient, idempotency_key=lambda shop, order: f"ship-{order.id}")
def ship(shop: str, order: Order) -> str:
    post(f"{shop}/enter", key=hr.context().idempotency_key, order=order.id, entry=f"ship {order.item}")
    return "shipped"


def require_genuine(verdict: Verdict) -> None:
    if not verdict.genuine:
        raise Fraud("the payment failed its fraud check")


@app.flow
def fulfil(shop: str, order: Order) -> str:
    with hr.in_order():
        reserve(shop, order)
        charge(shop, order, webhook=hr.token("verdict"))
        hr.apply(require_genuine, hr.wait_for("verdict", Verdict, timeout=86400))
        return ship(shop, order)


@app.flow(idempotency_key=lambda shop, order: order.id)
def place(shop: str, order: Order) -> str:
    """The handler runs once the charge and the reservation have been undone."""
    return hr.catch(lambda: fulfil(shop, order), lambda failure: hr.apply("refunded: {}".format, failure.message))


@dataclass
class Shop:
    """The outside world. Like a real payment service, it acts once for each idempotency key."""

    ledger: list[tuple[str, str]] = field(default_factory=list)
    webhooks: SimpleQueue[tuple[str, str]] = field(default_factory=SimpleQueue)
    keys: set[str] = field(default_factory=set)

    def serve(self):
        return service(self.enter, self.reverse)

    def enter(self, key: str, order: str, entry: str, webhook: str | None = None) -> None:
        if entry == "ship anvil":
            raise Refused("too heavy to ship")
        if key not in self.keys:
            self.keys.add(key)
            self.ledger.append((order, entry))
            if webhook:
                self.webhooks.put((order, webhook))

    def reverse(self, key: str, order: str, entry: str) -> None:
        """An undo may come for something that never happened, if its outcome was unknown."""
        if (order, entry) in self.ledger:
            self.enter(key, order, f"undo {entry}")


def main() -> None:
    shop, suffix = Shop(), os.urandom(2).hex()
    orders = [Order(f"good-{suffix}", "kettle", 2900), Order(f"stolen-{suffix}", "laptop", 99900)]
    with shop.serve() as url, app.connect() if "HEADRACE_URL" in os.environ else app.serve() as client:
        runs = [client.start(place, url, order) for order in orders]
        for _ in orders:
            order, token = shop.webhooks.get()
            client.complete(token, {"genuine": order.startswith("good")})
        for order, result in zip(orders, client.results(runs), strict=True):
            print(f"{order.id}: {result}", [entry for id, entry in shop.ledger if id == order.id])


if __name__ == "__main__":
    main()
