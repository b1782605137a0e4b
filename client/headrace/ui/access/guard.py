"""Checks access as middleware in front of every route, so that a route added later is guarded too."""

from ipaddress import ip_address

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from headrace.ui.access.users import Access, User
from headrace.ui.addresses import path_of
from headrace.ui.responses import refusal
from headrace_core.errors import HeadraceError

_OPEN = ("/static/", "/hooks/", "/healthz", "/login", "/logout")
"""The paths that need no user. A webhook is authorised by the token in its own address."""


def is_loopback(host: str) -> bool:
    """Judged by spelling and not by DNS, since whoever owns a name can make it resolve to anything."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Guard:
    def __init__(self, app: ASGIApp, access: Access, prefix: str) -> None:
        self._app = app
        self._access = access
        self._prefix = prefix

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        objection = None
        if scope["type"] == "http":
            scope = _under(self._prefix, scope)
            request = Request(scope)
            try:
                objection = await self._admit(request)
            except HeadraceError as error:
                objection = refusal(request, error, has_tokens=bool(self._access.tokens))
        await (objection or self._app)(scope, receive, send)

    async def _admit(self, request: Request) -> Response | None:
        """Notes the user in the request's scope. Gives a response if the site that mounts us has one of its own."""
        # With sign-ins any host name is safe: under DNS rebinding, the browser has no cookie for the rebound name.
        if not self._access.required and not _is_local(request):
            raise HeadraceError(
                "foreign_host",
                "Without an access token, the dashboard answers only as localhost, 127.0.0.1 or [::1]. "
                "Use one of those, or start it with a token.",
            )
        if _is_cross_site(request):
            raise HeadraceError("foreign_origin", "Another site made this request. Use the dashboard's own pages.")
        user = User("webhook") if path_of(request).startswith(_OPEN) else await self._access.user(request)
        if isinstance(user, Response):
            return user
        if user is None:
            how = "Give the access token, as `Authorization: Bearer <token>`."
            raise HeadraceError("unauthorized", how if self._access.tokens else "Sign in to this site first.")
        if user.read_only and request.method not in ("GET", "HEAD"):
            raise user.forbidden()
        request.scope["headrace.user"] = user
        return None


def _under(prefix: str, scope: Scope) -> Scope:
    """Proxies and servers differ on whether the path still has its prefix. Starlette's mounts need it to."""
    root, path = prefix or scope.get("root_path", "").rstrip("/"), scope["path"]
    return {**scope, "root_path": root, "path": path if f"{path}/".startswith(f"{root}/") else root + path}


def _is_local(request: Request) -> bool:
    """The name guards against DNS rebinding, and the address against an ASGI server that was bound too widely."""
    host = request.headers.get("host", "")
    name = host[1:].partition("]")[0] if host.startswith("[") else host.partition(":")[0]
    address, port = request.scope.get("server") or ("", None)
    return is_loopback(name) and (port is None or is_loopback(address))


def _is_cross_site(request: Request) -> bool:
    headers = request.headers
    if site := headers.get("sec-fetch-site"):  # set by the browser, and right even behind a proxy that rewrites Host
        followed_link = request.method == "GET" and headers.get("sec-fetch-dest") == "document"
        return site not in ("same-origin", "none") and not followed_link
    return "origin" in headers and headers["origin"].partition("://")[2] != headers.get("host")
