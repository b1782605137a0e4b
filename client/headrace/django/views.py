"""The dashboard as a Django view, behind the site's own sign-in. It works under WSGI and ASGI alike."""

from collections.abc import Callable
from functools import cache
from typing import Any

from django.core.exceptions import PermissionDenied
from django.db import connections, transaction
from django.http import HttpRequest, HttpResponseBase
from django.urls import URLPattern, URLResolver, include, re_path

from headrace.django.project import app
from headrace_core.errors import HeadraceError

try:
    from starlette.requests import Request
    from starlette.types import ASGIApp

    from headrace.django.asgi_bridge import respond
    from headrace.ui import User, create_app
except ModuleNotFoundError as error:
    message = f"The dashboard needs {error.name}. Install Headrace with its `django` extra."
    raise HeadraceError("missing_extra", message) from None

Identify = Callable[[HttpRequest], User | str | None]

_OPEN = ("static/", "hooks/", "healthz")
"""These need no sign-in. A webhook's address is its own proof."""
_USER = "headrace.django.user"


def _superuser(request: HttpRequest) -> str | None:
    user: Any = request.user
    return user.get_username() if user.is_active and user.is_superuser else None


def dashboard(identify: Identify = _superuser) -> tuple[list[URLPattern | URLResolver], str | None, str | None]:
    """Return the dashboard's URL patterns, for `path("jobs/", dashboard())`.

    Args:
        identify: A function from the request to the visitor's name, a `headrace.ui.User`, or `None` to keep the visitor
            out. By default it lets superusers in.
    """

    def view(request: HttpRequest, rest: str) -> HttpResponseBase:
        user = None
        if not rest.startswith(_OPEN) and not (user := identify(request)):
            return _turn_away(request)
        return respond(_asgi_app(), request, request.path.removesuffix(rest).rstrip("/"), {_USER: user})

    # The dashboard refuses cross-site requests itself, and `view` decides who must sign in.
    vars(view).update(csrf_exempt=True, login_required=False)
    for alias in connections:  # Under ATOMIC_REQUESTS, even `healthz` would need every database to be up.
        transaction.non_atomic_requests(alias)(view)
    return include([re_path(r"^(?P<rest>.*)$", view)])  # type: ignore[return-value]


def _turn_away(request: HttpRequest) -> HttpResponseBase:
    from django.contrib.auth.views import redirect_to_login  # It needs the project's models to be loaded.

    if not hasattr(request, "user") or request.user.is_authenticated:
        raise PermissionDenied
    return redirect_to_login(request.get_full_path())


@cache
def _asgi_app() -> ASGIApp:
    def identify(request: Request) -> User | str | None:
        user: User | str | None = request.scope[_USER]
        return user

    return create_app(app.client, identify=identify)
