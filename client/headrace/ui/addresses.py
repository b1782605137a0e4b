"""The dashboard's own addresses, under whatever path prefix it is served."""

from urllib.parse import quote, urlencode

from starlette.requests import Request


def root_of(request: Request) -> str:
    """The prefix, percent-encoded and with no slash at its end."""
    return quote(request.scope.get("root_path", "").rstrip("/"))


def path_of(request: Request) -> str:
    """The path that was asked for, without the prefix."""
    return str(request.scope["path"].removeprefix(request.scope.get("root_path", "").rstrip("/"))) or "/"


def url(request: Request, path: str, /, **query: object) -> str:
    """Ids go in the query, since a browser would rewrite `a/../b` in a path."""
    given = {name: value for name, value in query.items() if value}
    return root_of(request) + (f"{path}?{urlencode(given, doseq=True, errors='backslashreplace')}" if given else path)
