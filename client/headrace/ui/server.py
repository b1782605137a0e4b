"""The ASGI app, and a server for it."""

import logging
import socket
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, Unpack

import uvicorn
from starlette.applications import Starlette
from starlette.concurrency import run_in_threadpool
from starlette.exceptions import HTTPException
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles
from starlette.types import ASGIApp

from headrace.client import Client
from headrace.runs.cursors import Readings
from headrace.ui import api, pages, streams
from headrace.ui.access.guard import Guard, is_loopback
from headrace.ui.access.users import Access, AccessOptions
from headrace.ui.responses import refusal
from headrace.ui.visit import Visit, read_body
from headrace_core.errors import HeadraceError


class _Files(StaticFiles):
    def file_response(self, *args: Any, **kwargs: Any) -> Response:
        """Browsers check each file before they reuse it, or an upgrade would leave old scripts on new pages."""
        response = super().file_response(*args, **kwargs)
        response.headers["Cache-Control"] = "no-cache"
        return response


def create_app(
    client: Client, token: str | None = None, *, prefix: str = "", **options: Unpack[AccessOptions]
) -> Starlette:
    """Make the dashboard as an ASGI app, to serve or to mount in a site of your own.

    With no way to sign in, it answers only requests that were made to a loopback address by a loopback name.

    Args:
        client: A client of the app to show.
        token: An access token that everyone shares, of at least 12 characters.
        prefix: The path under which a proxy serves it. An app that mounts it needs none.
        **options: The other ways to sign in, as listed in `AccessOptions`.
    """
    access, readings = Access(client, token, options), Readings()
    logging.getLogger("uvicorn.access").addFilter(_is_loggable)

    def endpoint(handler: Callable[[Visit], Response]) -> Callable[[Request], Awaitable[Response]]:
        async def respond(request: Request) -> Response:
            acting = client.with_options(by=request.scope["headrace.user"].by)
            return await run_in_threadpool(handler, Visit(acting, access, readings, request, await read_body(request)))

        return respond

    table = [*pages.ROUTES, *api.ROUTES, *streams.ROUTES]
    routes = [Route(path, endpoint(handler), methods=[method]) for method, path, handler in table]
    return Starlette(
        routes=[*routes, Mount("/static", _Files(directory=Path(__file__).with_name("static")))],
        middleware=[Middleware(Guard, access, f"/{prefix.strip('/')}".rstrip("/"))],
        exception_handlers=dict.fromkeys((HeadraceError, HTTPException, ClientDisconnect, Exception), _refuse),
    )


def serve(
    client: Client,
    host: str = "127.0.0.1",
    port: int = 8642,
    token: str | None = None,
    *,
    prefix: str = "",
    **options: Unpack[AccessOptions],
) -> None:
    """Serve the dashboard on `host` and `port` until SIGINT or SIGTERM. The rest is as in `create_app`."""
    server = http_server(create_app(client, token, prefix=prefix, **options))
    with listen(host, port, Access(client, token, options).required) as listener:
        server.run([listener])


def http_server(app: ASGIApp) -> uvicorn.Server:
    config = uvicorn.Config(
        app,
        proxy_headers=False,  # or a trusted proxy's address would be replaced by its visitor's
        log_config=None,
        access_log=False,
        server_header=False,
        lifespan="off",
        ws="none",
        timeout_graceful_shutdown=2,
    )
    return uvicorn.Server(config)


def listen(host: str, port: int, guarded: bool) -> socket.socket:
    if not guarded and not is_loopback(host):
        raise HeadraceError(
            "access_token_required",
            f"On {host!r}, other machines could read and steer every run. Give an access token, or bind 127.0.0.1.",
        )
    try:
        listener = socket.create_server((host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET)
    except (OSError, OverflowError) as error:
        message = f"The dashboard can't listen on {host}:{port}: {error}. Choose another port or address."
        raise HeadraceError("address_unavailable", message) from None
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)  # or a small reply waits 40 ms behind its headers
    return listener


def _is_loggable(record: logging.LogRecord) -> bool:
    """A webhook's address is its token, so it stays out of the access log of any uvicorn that serves this app."""
    return "/hooks/" not in record.getMessage()


def _refuse(request: Request, error: Exception) -> Response:
    match error:
        case HeadraceError():
            return refusal(request, error)
        case HTTPException(status_code=405):
            cause = HeadraceError("method_not_allowed", f"This address does not take {request.method}.")
        case HTTPException():
            cause = HeadraceError("page_not_found", "There is nothing at this address.")
        case ClientDisconnect():
            cause = HeadraceError("invalid_request", "The request ended before its body did. Send it again.")
        case _:
            cause = HeadraceError("internal_error", "The dashboard hit a bug. Its log has the traceback.")
    return refusal(request, cause)
