import pytest
from blog import jobs
from django.utils import timezone, translation
from shop.tasks import cleanup

from headrace.django import app
from headrace.testing import Engine

DEFAULTS = "en-us Asia/Tokyo"


def locale():
    return f"{translation.get_language()} {timezone.get_current_timezone_name()}"


async def awaited_locale():
    return locale()


@pytest.mark.parametrize("fake", [locale, awaited_locale])
def test_an_action_starts_in_the_default_language_and_zone(headrace_engine, fake):
    with headrace_engine.override(cleanup, fake), translation.override("fr"), timezone.override("America/Lima"):
        assert (cleanup.start().result(), locale()) == (DEFAULTS, "fr America/Lima")


def test_a_task_does_too_even_if_others_were_active_when_the_engine_was_made(db):
    with translation.override("fr"), timezone.override("America/Lima"), Engine(app):
        result = jobs.locale.enqueue()
        result.refresh()
        assert (result.return_value, locale()) == (DEFAULTS, "fr America/Lima")
