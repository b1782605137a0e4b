import pytest
from django.utils import translation
from shop.models import Customer, Order, Orders
from shop.tasks import report

pytestmark = pytest.mark.usefixtures("headrace_engine")


def test_using_the_orm_is_no_reason_to_miss(headrace_engine):
    Order.objects.create(customer=Customer.objects.create(name="ada"))
    first = report.start("ada")
    assert first.result()[:3] == [99, 100, "Open"]
    assert first.nodes()[0].notes == ()
    Customer.objects.create(name="bob").delete()
    with translation.override("fr"):
        assert report.start("ada").result() == first.result()
    assert headrace_engine.calls(report) == 1


@pytest.mark.parametrize(
    ("owner", "name", "edited"), [(Customer, "discount", lambda self: 2), (Orders, "open", lambda self: self.none())]
)
def test_an_edit_to_a_model_is_a_miss(monkeypatch, owner, name, edited):
    Order.objects.create(customer=Customer.objects.create(name="ada"))
    assert report.start("ada").result()[0] == 99
    monkeypatch.setattr(owner, name, edited)
    assert report.start("ada").result()[0] != 99
