"""The pytest plugin. It is outside the package, so that a test run that doesn't use it imports nothing of Headrace."""

from collections.abc import Iterator
from typing import TYPE_CHECKING

import pytest

if TYPE_CHECKING:
    from headrace.testing import Engine


@pytest.fixture
def headrace_engine(db: None) -> Iterator["Engine"]:
    """A test engine for the Django project's app. Its actions, async ones too, use pytest-django's database."""
    from headrace.django import app
    from headrace.testing import Engine

    with Engine(app) as engine:
        yield engine
