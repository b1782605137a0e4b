"""Finds the project's flows, actions and tasks when Django starts."""

from asgiref.sync import markcoroutinefunction
from django.apps import AppConfig
from django.conf import settings
from django.utils.module_loading import autodiscover_modules, import_string

from headrace.startable import Startable


class HeadraceConfig(AppConfig):
    name = "headrace.django"
    label = "headrace"

    def ready(self) -> None:
        markcoroutinefunction(Startable.astart)  # It is no `async def`, so `async_to_sync` would warn of it.
        # Importing the backend declares what runs its tasks, which a worker needs before it has met any of them.
        for backend in getattr(settings, "TASKS", {}).values():
            if not backend["BACKEND"].startswith(("django.", "django_tasks.")):
                import_string(backend["BACKEND"])
        autodiscover_modules("tasks")
