"""From Python 3.14 an annotation may name what isn't defined yet, with no quotes. Before, that takes an import."""

import sys

from headrace.testing import Engine
from tests.support.caching import outcome
from tests.support.projects import Projects

SHOP = (
    ("" if sys.version_info >= (3, 14) else "from __future__ import annotations")
    + """
import dataclasses, typing, pydantic
import headrace as hr
if typing.TYPE_CHECKING:
    from decimal import Decimal
app = hr.App("lazy")
@app.action(cache=True)
def total(cart: Cart, rate: Decimal | None = None) -> Receipt:
    return Receipt(amount=cart.price())
def amount(receipt: Receipt, rate: Decimal | None = None) -> int:
    return receipt.amount
@app.flow
def billed(cart: Cart, rate: Decimal | None = None) -> int:
    return hr.apply(amount, total(cart))
@dataclasses.dataclass
class Cart:
    size: int
    rate: Decimal | None = None
    def price(self): return self.size
class Receipt(pydantic.BaseModel):
    amount: int
"""
)


def test_annotations_may_name_later_classes_and_those_only_a_type_checker_imports(tmp_path):
    projects = Projects(tmp_path)
    shop = projects.load(SHOP)
    with Engine(shop.app) as engine:
        assert [outcome(engine, shop.billed, shop.Cart(2)) for _ in range(2)] == [(2, "ran"), (2, "hit")]
        shop.Cart.price = lambda self: 7
        assert outcome(engine, shop.billed, shop.Cart(2)) == (7, "ran")
    projects.unload()
