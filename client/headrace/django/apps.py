"""Finds the project's flows, actions and tasks when Django starts."""

from asgiref.sync import markcoroutinefunction
from django.apps import AppConfig
from django.conf import settings
from django.db import connections
from django.db.backends.signals import connection_created
from django.utils.module_loading import autodiscover_modules, import_string

from headrace.django.commit_hooks import CommitHooks
from headrace.startable import Startable


class HeadraceConfig(AppConfig):
    name = "headrace.django"
    label = "headrace"

    def ready(self) -> None:
        markcoroutinefunction(Startable.astart)  # It is no `async def`, so `async_to_sync` would warn of it.
        connection_created.connect(_follow_hooks)
        for connection in connections.all(initialized_only=True):
            _follow_hooks(connection)
        # Importing the backend declares what runs its tasks, which a worker needs before it has met any of them.
        for backend in getattr(settings, "TASKS", {}).values():
            if not backend["BACKEND"].startswith(("django.", "django_tasks.")):
                import_string(backend["BACKEND"])
        autodiscover_modules("tasks")


def _follow_hooks(connection: object, **_: object) -> None:
    """From the first commit on, so that a start in one of the project's own hooks is known for what it is."""
    CommitHooks.of(connection)
