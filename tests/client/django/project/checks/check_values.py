import pytest
from blog.tasks import tidy
from django.utils import translation
from django.utils.functional import SimpleLazyObject
from django.utils.safestring import SafeString, mark_safe
from django.utils.text import format_lazy
from shop.models import Customer, Order
from shop.tasks import echo, keep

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
