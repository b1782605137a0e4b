"""Who may reach the dashboard, and from where."""

import hmac
from ipaddress import ip_address

from starlette.requests import Request
from starlette.responses import Response
from starlette.types import ASGIApp, Receive, Scope, Send

from headrace.ui.responses import refusal
from headrace_core.errors import HeadraceError

_SHORTEST_TOKEN = 12
_OPEN = ("/static/", "/hooks/", "/healthz", "/login")
"""The paths that need no access token. A webhook is authorised by the token in its own address."""


def is_loopback(host: str) -> bool:
    """Judged by spelling and not by DNS, since whoever owns a name can make it resolve to anything."""
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class Access:
    def __init__(self, token: str | None) -> None:
        if token is not None and not (len(token) >= _SHORTEST_TOKEN and all("!" <= char <= "~" for char in token)):
            raise HeadraceError(
                "invalid_access_token",
                f"An access token needs at least {_SHORTEST_TOKEN} ASCII characters, and no spaces. "
                "Make one with `openssl rand -hex 16`.",
            )
        self.required = token is not None
        self._session = _session(token or "")

    def accepts(self, token: str) -> bool:
        return hmac.compare_digest(_session(token), self._session)

    def admits(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer":
            return self.accepts(token.strip())
        return hmac.compare_digest(request.cookies.get(_cookie(request), "").encode(), self._session.encode())

    def sign_in(self, request: Request, response: Response) -> None:
        # Lax, so that a link to a run works from chat or a pager. Nothing changes on a GET.
        secure = request.scope["scheme"] == "https"
        response.set_cookie(_cookie(request), self._session, httponly=True, samesite="lax", secure=secure)

    def sign_out(self, request: Request, response: Response) -> None:
        response.delete_cookie(_cookie(request))


def _session(token: str) -> str:
    """What the cookie holds in the token's place. It has one length, so comparing it tells nothing of the token's."""
    return hmac.new(token.encode(), b"headrace dashboard session", "sha256").hexdigest()


def _cookie(request: Request) -> str:
    """Cookies ignore ports, and one machine may serve several dashboards."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"headrace-{port}" if port.isascii() and port.isdigit() else "headrace"


class Guard:
    """Stands before every route, so that one added later is guarded too."""

    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app = app
        self._access = access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        app = self._app
        if scope["type"] == "http" and (objection := self._objection(request := Request(scope))):
            app = refusal(request, objection)
        await app(scope, receive, send)

    def _objection(self, request: Request) -> HeadraceError | None:
        # With a token any name will do: a name that was rebound to this address has no cookie.
        if not self._access.required and not _is_local(request):
            return HeadraceError(
                "foreign_host",
                "Without an access token, the dashboard answers only as localhost, 127.0.0.1 or [::1]. "
                "Use one of those, or start it with a token.",
            )
        if _is_cross_site(request):
            return HeadraceError("foreign_origin", "Another site made this request. Use the dashboard's own pages.")
        if self._access.required and not request.scope["path"].startswith(_OPEN) and not self._access.admits(request):
            return HeadraceError("unauthorized", "Give the access token, as `Authorization: Bearer <token>`.")
        return None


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
