import pytest
from blog.tasks import tidy
from django.utils import translation
from django.utils.functional import SimpleLazyObject
from django.utils.safestring import SafeString, mark_safe
from django.utils.text import format_lazy
from shop.models import Customer, Order, Orders
from shop.tasks import echo, keep, report

import headrace as hr
from headrace.django import app

pytestmark = pytest.mark.usefixtures("headrace_engine")


def test_two_apps_can_use_one_name():
    assert [app.client.execute(f"{name}.tasks.cleanup") for name in ("shop", "blog")] == ["shop", "blog"]
    assert tidy.start().result() == ["blog", "blog"]


def test_lazy_text_travels_in_the_callers_language():
    yes = translation.gettext_lazy("Yes")
    with translation.override("de"):
        runs = echo.start(yes), keep.start({"all": [format_lazy("{}!", yes)] * 40})
    assert [run.result() for run in runs] == ["Ja", {"all": ["Ja!"] * 40}]


@pytest.mark.parametrize("text", [mark_safe("<b>"), mark_safe(translation.gettext_lazy("<b>"))])
def test_safe_text_stays_safe(text):
    result = echo.start(text).result()
    assert (type(result), result) == (SafeString, "<b>")


def test_choices_travel():
    assert keep.start(Order.State.OPEN).result() is Order.State.OPEN


@pytest.mark.parametrize(
    "make", [Customer, lambda: [Customer()], Customer.objects.all, lambda: SimpleLazyObject(Customer)]
)
def test_a_model_is_refused_with_advice(make):
    with pytest.raises(hr.HeadraceError, match=r"Pass .*key.*pk") as caught:
        keep.start(make())
    assert caught.value.code == "unencodable_value"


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
