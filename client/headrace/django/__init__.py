"""Headrace in a Django project. Add "headrace.django" to `INSTALLED_APPS`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from headrace.django.backend import Backend
    from headrace.django.project import app
    from headrace.django.views import dashboard

__all__ = ["Backend", "app", "dashboard"]

_HOMES = {"Backend": "backend", "app": "project", "dashboard": "views"}


def __getattr__(name: str) -> Any:
    """Each is imported on first use, since `app` needs the settings, and `Backend` a library that 5.2 lacks."""
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
