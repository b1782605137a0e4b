"""The dashboard as a Django view, behind the site's own sign-in. It works under WSGI and ASGI alike."""

from collections.abc import Callable
from functools import cache
from typing import Any

from asgiref.sync import async_to_sync
from django.core.exceptions import PermissionDenied
from django.http import HttpRequest, HttpResponse
from django.urls import URLPattern, URLResolver, include, re_path
from starlette.requests import Request
from starlette.types import ASGIApp, Message, Scope

from headrace.django.project import app
from headrace.ui import User, create_app

Identify = Callable[[HttpRequest], User | str | None]

_OPEN = ("static/", "hooks/", "healthz")
"""These need no sign-in. A webhook's address is its own proof."""
_USER = "headrace.django.user"


def _superuser(request: HttpRequest) -> str | None:
    user: Any = request.user
    return user.get_username() if user.is_active and user.is_superuser else None


def dashboard(identify: Identify = _superuser) -> tuple[list[URLPattern | URLResolver], str | None, str | None]:
    """For `path("jobs/", dashboard())`. `identify` gives a visitor's name, a `ui.User`, or `None` to keep them out."""

    def view(request: HttpRequest, rest: str) -> HttpResponse:
        user = None
        if not rest.startswith(_OPEN) and not (user := identify(request)):
            return _turn_away(request)
        return _respond(_scope(request, rest) | {_USER: user}, request.body)

    # The dashboard refuses cross-site requests itself, and `view` decides who must sign in.
    vars(view).update(csrf_exempt=True, login_required=False)
    return include([re_path(r"^(?P<rest>.*)$", view)])  # type: ignore[return-value]


def _turn_away(request: HttpRequest) -> HttpResponse:
    from django.contrib.auth.views import redirect_to_login  # It needs the project's models to be loaded.

    if not hasattr(request, "user") or request.user.is_authenticated:
        raise PermissionDenied
    return redirect_to_login(request.get_full_path())


def _scope(request: HttpRequest, rest: str) -> dict[str, Any]:
    headers = {name.lower(): value for name, value in request.headers.items()} | {"host": request.get_host()}
    return {
        "type": "http",
        "method": request.method,
        "scheme": request.scheme,
        "path": request.path,
        "root_path": request.path.removesuffix(rest).rstrip("/"),
        "query_string": request.META.get("QUERY_STRING", "").encode("latin-1", "replace"),
        "headers": [(name.encode("latin-1"), value.encode("latin-1", "replace")) for name, value in headers.items()],
        "client": (request.META.get("REMOTE_ADDR", ""), 0),
    }


@cache
def _asgi_app() -> ASGIApp:
    def identify(request: Request) -> User | str | None:
        user: User | str | None = request.scope[_USER]
        return user

    return create_app(app.client, identify=identify)


@async_to_sync
async def _respond(scope: Scope, body: bytes) -> HttpResponse:
    response = HttpResponse()
    del response["Content-Type"]
    incoming: list[Message] = [{"type": "http.request", "body": body}]

    async def receive() -> Message:
        return incoming.pop() if incoming else {"type": "http.disconnect"}

    async def send(message: Message) -> None:
        if message["type"] == "http.response.start":
            response.status_code = message["status"]
            for name, value in message["headers"]:
                response[str(name, "latin-1")] = str(value, "latin-1")
        else:
            response.write(message.get("body", b""))

    await _asgi_app()(scope, receive, send)
    return response
