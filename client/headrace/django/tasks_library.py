"""`django.tasks`, or its backport where that is installed as an app or Django is older than 6."""

from importlib import import_module
from typing import Any

import django
from django.conf import settings

from headrace_core.errors import HeadraceError

_BACKPORT = django.VERSION < (6, 0) or any(app.partition(".")[0] == "django_tasks" for app in settings.INSTALLED_APPS)


def _part(name: str) -> Any:
    try:
        return import_module(f"{'django_tasks' if _BACKPORT else 'django.tasks'}.{name}")
    except ModuleNotFoundError as error:
        message = (
            f"On Django {django.__version__}, headrace.django.Backend needs `django-tasks`. Install it, add "
            '"django_tasks" to INSTALLED_APPS, and import `task` from django_tasks.'
        )
        raise HeadraceError("missing_extra", message) from error


base = _part("base")
exceptions = _part("exceptions")
signals = _part("signals")
BaseTaskBackend: Any = _part("backends.base").BaseTaskBackend
InvalidTask = exceptions.InvalidTaskError if _BACKPORT else exceptions.InvalidTask
normalize_json = (_part("utils") if _BACKPORT else import_module("django.utils.json")).normalize_json
