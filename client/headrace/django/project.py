"""The project's one app, made from `settings.HEADRACE`."""

import inspect
import sys
from collections.abc import Callable, Mapping
from contextlib import suppress
from functools import cache, cached_property, partial
from typing import Any

import django
from django.apps import apps
from django.conf import settings
from django.db import connections

from headrace.app import App
from headrace.app_client import Destination, Destinations
from headrace.client import Client
from headrace.django import ownership
from headrace.django.outbox.health import Level, examine
from headrace.django.outbox.outbox import DatabaseOutbox
from headrace.django.transactions import DjangoTransactions
from headrace.store.connection import Connection
from headrace.store.lazy_connection import LazyConnection
from headrace_broker.store import Store
from headrace_core.deploys import Judgement
from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.declarations.settings import history_url
from headrace_core.names import DJANGO_TASKS

CALL_TASK, AWAIT_TASK = "django.tasks.call", "django.tasks.acall"
_URLS = ("URL", "TEST_URL", "TEST_HISTORY", "TEST_BLOBS")
_OPTIONS = [*_URLS, *(name.upper() for name in inspect.signature(App).parameters)]

declared_tasks: dict[str, str] = {}
"""By import path, the parameters of the `django.tasks` tasks that this process has met."""


class _NotInTests:
    """A URL of the project's, which reads as another attribute of the app while tests run."""

    def __init__(self, in_tests: str) -> None:
        self._in_tests = in_tests

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, app: App | None, owner: type | None = None) -> Any:
        return self if app is None else vars(app).get(self._in_tests if is_testing() else self._name)

    def __set__(self, app: App, url: str | None) -> None:
        vars(app)[self._name] = url


class _Destinations(Destinations):
    """Tests get a client of their own, since the project may have connected while it loaded, before they began."""

    @cached_property
    def _for_tests(self) -> Destination:
        return Destination(self._app, self._connect)

    def current(self, fleet: Destination | None = None) -> Destination:
        return super().current(self._for_tests if is_testing() else fleet)

    def disconnect(self) -> None:
        super().disconnect()
        if for_tests := vars(self).pop("_for_tests", None):
            for_tests.close()


class DjangoApp(App):
    _destinations_class = _Destinations
    transactions = DjangoTransactions()
    configured_url: Any = _NotInTests("test_url")
    history: Any = _NotInTests("test_history")
    blobs: Any = _NotInTests("test_blobs")
    test_url: str | None = None
    test_history: str | None = None
    test_blobs: str | None = None
    has_default_name = False
    task_misfit: Callable[[Any], Judgement] | None = None
    """Set by the `django.tasks` backend, if the project uses it."""
    _watched: DatabaseOutbox | None = None

    def _stands_for(self, action: str) -> list[str] | None:
        if action not in (CALL_TASK, AWAIT_TASK):
            return None
        return sorted(f"{path}({parameters})" for path, parameters in declared_tasks.copy().items())

    def _misfit(self, flow: str, arguments: Callable[[], Mapping[str, Any]]) -> Judgement:
        return self.task_misfit(arguments()["call"]) if self.task_misfit and flow == DJANGO_TASKS else None

    def _load(self) -> None:
        if not apps.ready:
            django.setup()

    def connect(self, url: str | None = None) -> Client:
        return self._with_outbox(super().connect(url), url)

    def _connect_client(self) -> Client:
        return self._with_outbox(super()._connect_client(), None)

    def _with_outbox(self, client: Client, url: str | None) -> Client:
        """Rows name no store, since its address may change in an outage. So only the project's own has an outbox."""
        own = self._own_url()
        if own and url in (None, own) and not is_testing():
            client.connection.outbox = _outbox(self, own)
        return client

    def _check_store(self, store: Store) -> None:
        if self.has_default_name:
            ownership.claim(store)

    def _work_on(self, url: str) -> None:
        from headrace_worker.attempts.django_connections import have_pools_test

        have_pools_test()
        if _has_database():
            self._watched = _outbox(self, self._own_url() or url)
            self._watched.watch()

    def _findings(self) -> list[tuple[Level, str, str]]:
        if not _has_database():
            return []
        return [(level, "outbox", detail) for level, detail in examine(_outbox(self, self._own_url() or ""))]

    def _repeat_seconds(self) -> float:
        return self._watched.doubt_seconds() if self._watched else 0.0

    def _own_url(self) -> str | None:
        with suppress(HeadraceError):
            return self._store_url(None)
        return None

    def _store_url(self, url: str | None, default: str | None = None) -> str:
        """Tests never use the project's own store, whose workers would run their jobs on the real database.

        The URL of its Dramatiq broker is the project's too, and no choice of the test's.
        """
        if not is_testing() or (url and not (self.broker and url == self.broker._url)):
            return super()._store_url(url, default)
        if self.test_url:
            return self.test_url
        raise HeadraceError(
            "real_store_in_test",
            "This test would use the project's real store, whose workers would run its jobs. Give the test an engine: "
            "the `headrace_engine` fixture, or `self.enterContext(Engine(app))` in a TestCase. To test against "
            'real services, name their store in HEADRACE["TEST_URL"].',
        )


@cache
def _outbox(app: App, url: str) -> DatabaseOutbox:
    return DatabaseOutbox(app.name, partial(LazyConnection, app, partial(Connection.open, url, app.name, app)))


def _has_database() -> bool:
    return any(each["ENGINE"] != "django.db.backends.dummy" for each in connections.settings.values())


def is_testing() -> bool:
    """Whether Django's `setup_test_environment` is in effect, as under `manage.py test` and pytest-django."""
    utils = sys.modules.get("django.test.utils")
    return utils is not None and hasattr(utils._TestState, "saved_data")


def _checked_url(name: str, url: object) -> str | None:
    if not isinstance(url, str | None):
        raise checks.invalid(f'HEADRACE["{name}"]', type(url), "text, such as redis://localhost:6379", "invalid_url")
    return url


def _from_settings(given: object) -> DjangoApp:
    if not isinstance(given, Mapping):
        raise checks.invalid("HEADRACE", type(given), 'a dict, such as {"URL": "redis://localhost:6379"}')
    if unknown := [name for name in given if name not in _OPTIONS]:
        raise checks.invalid("HEADRACE", unknown[0], f"a dict with keys among {', '.join(_OPTIONS)}")
    options: dict[str, Any] = {"name": "django", "qualified_names": True}
    options |= {name.lower(): value for name, value in given.items()}
    url, test_url, test_history, test_blobs = (_checked_url(name, options.pop(name.lower(), None)) for name in _URLS)
    made = DjangoApp(**options)
    made.configured_url, made.test_url = url, test_url
    made.test_history, made.test_blobs = history_url(test_history) if test_history else None, test_blobs
    made.has_default_name = "NAME" not in given
    made.default_timezone = settings.TIME_ZONE or made.default_timezone
    return made


app = _from_settings(getattr(settings, "HEADRACE", {}))
"""The project's `App`, made from the `HEADRACE` setting. Its flows and actions are named `module.function`."""
