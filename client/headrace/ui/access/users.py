"""Finds out who a visitor is: from the site that mounts the dashboard, a trusted proxy, a token or a sign-in."""

import hmac
from collections.abc import Awaitable, Callable, Collection, Mapping
from dataclasses import dataclass, replace
from hashlib import sha256
from inspect import isawaitable
from ipaddress import ip_address, ip_network
from typing import TypedDict

from starlette.concurrency import run_in_threadpool
from starlette.requests import Request
from starlette.responses import Response

from headrace.client import Client
from headrace.ui.access import sign_ins
from headrace.ui.addresses import root_of
from headrace_core.errors import HeadraceError

_SHORTEST_TOKEN = 12
_LONGEST_NAME = 100
_UNNAMED = "dashboard"
"""Who acts when the token has no name, or none is needed."""


@dataclass(frozen=True)
class User:
    """A visitor of the dashboard, as an `identify` function may return one."""

    name: str
    """The name under which runs record what this visitor does."""
    read_only: bool = False
    """If true, the visitor may look but not act, and gets no wait's token and no unmasked result."""

    @property
    def by(self) -> str | None:
        """The name as runs record it. One from a proxy or another site may have any characters."""
        return "".join(filter(str.isprintable, self.name[:_LONGEST_NAME])) or None

    def forbidden(self) -> HeadraceError:
        return HeadraceError("read_only", f"{self.name} has read-only access. Ask someone with full access to do this.")


Identity = User | str | Response | None


class AccessOptions(TypedDict, total=False):
    """How visitors sign in to the dashboard, besides a shared token."""

    tokens: Mapping[str, str]
    """Access tokens, by the name of the person or program that has each."""
    read_only: Collection[str]
    """The names that may look but not act."""
    user_header: str | None
    """The header in which a proxy names the person that it has signed in."""
    trusted_proxies: Collection[str]
    """The addresses or networks from which `user_header` is believed."""
    identify: Callable[[Request], Identity | Awaitable[Identity]]
    """Gives the visitor's name or `User`. To keep them out it gives `None`, or a response such as a redirect."""


class Access:
    def __init__(self, client: Client, token: str | None, options: AccessOptions) -> None:
        self._client = client
        self.tokens = _checked_tokens(token, options.get("tokens", {}))
        self._read_only = set(options.get("read_only", ()))
        self._header = options.get("user_header")
        self._identify = options.get("identify")
        try:
            self._proxies = [ip_network(each, strict=False) for each in options.get("trusted_proxies", ())]
        except ValueError as error:
            raise _misconfigured(f"A trusted proxy is wrong: {error}. Give one such as 10.0.0.0/24.") from None
        if bool(self._header) != bool(self._proxies):
            raise _misconfigured(
                "Anyone can send a header, so a user header and trusted proxies go together. Give both."
            )
        if not (self._header or self._identify) and (unknown := self._read_only - set(self.tokens)):
            raise _misconfigured(f"{min(unknown)!r:.80} is to be read-only, but no token has that name. Correct it.")
        self.required = bool(self.tokens or self._header or self._identify)

    async def user(self, request: Request) -> User | Response | None:
        if not self.required:
            return User(_UNNAMED)
        found: Identity = await run_in_threadpool(self._named, request)
        if found is None and self._identify:
            answer = await run_in_threadpool(self._identify, request)
            found = await answer if isawaitable(answer) else answer
        if isinstance(found, User) and found.name in self._read_only:
            return replace(found, read_only=True)
        if isinstance(found, User | Response):
            return found
        return User(found[:_LONGEST_NAME], found in self._read_only) if isinstance(found, str) and found else None

    def sign_in(self, request: Request, response: Response, token: str) -> bool:
        if self._holder(token) is None:
            return False
        cookie = sign_ins.begin(self._client.connection.store, token)
        # A proxy may have ended TLS. Lax lets a link to a run work from chat or a pager, and nothing changes on a GET.
        schemes = request.scope["scheme"], request.headers.get("x-forwarded-proto"), request.headers.get("origin")
        response.set_cookie(
            _cookie_name(request),
            cookie,
            sign_ins.LIFETIME_SECONDS,
            path=root_of(request) or "/",
            secure=any(str(each).startswith("https") for each in schemes),
            httponly=True,
            samesite="lax",
        )
        return True

    def sign_out(self, request: Request, response: Response) -> None:
        if cookie := cookie_of(request):
            sign_ins.end(self._client.connection.store, cookie)
        response.delete_cookie(_cookie_name(request), root_of(request) or "/")

    def _named(self, request: Request) -> str | None:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        if scheme.lower() == "bearer" and (name := self._holder(token.strip())):
            return name
        if name := self._vouched_for(request):
            return name
        if not (self.tokens and (cookie := cookie_of(request))):
            return None
        try:
            return sign_ins.holder(self._client.connection.store, cookie, self.tokens)
        except HeadraceError as error:
            raise unreachable(error) from None

    def _holder(self, token: str) -> str | None:
        """The name of a token. Digests are compared, so that the time taken doesn't reveal a token's length."""
        given = sha256(token.encode()).digest()
        matching = (n for n, own in self.tokens.items() if hmac.compare_digest(given, sha256(own.encode()).digest()))
        return next(matching, None)

    def _vouched_for(self, request: Request) -> str | None:
        """A repeated header is not believed: the proxy has added its own to the visitor's."""
        names = request.headers.getlist(self._header) if self._header else []
        try:
            peer = ip_address(request.client.host if request.client else "")
        except ValueError:
            return None
        if len(names) != 1 or not any(peer in network for network in self._proxies):
            return None
        return names[0].encode("latin-1").decode(errors="replace").strip()


def unreachable(error: HeadraceError) -> HeadraceError:
    """A store's error, for a caller who has not been let in and so isn't told where the store is."""
    return HeadraceError(error.code, "The store can't be reached. Try again shortly.")


def cookie_of(request: Request) -> str:
    return request.cookies.get(_cookie_name(request), "")


def _cookie_name(request: Request) -> str:
    """Cookies ignore ports, and one machine may serve several dashboards."""
    port = request.headers.get("host", "").rpartition(":")[2]
    return f"headrace-{port}" if port.isascii() and port.isdigit() else "headrace"


def _checked_tokens(unnamed: str | None, named: Mapping[str, str]) -> dict[str, str]:
    pairs = [*([] if unnamed is None else [(_UNNAMED, unnamed)]), *named.items()]
    for name, token in pairs:
        if not (0 < len(name) <= _LONGEST_NAME and name.isprintable()):
            raise _misconfigured(f"A token's name needs 1 to {_LONGEST_NAME} printable characters. Rename it.")
        if not (len(token) >= _SHORTEST_TOKEN and all("!" <= char <= "~" for char in token)):
            raise HeadraceError(
                "invalid_access_token",
                f"An access token needs at least {_SHORTEST_TOKEN} ASCII characters, and no spaces. "
                "Make one with `openssl rand -hex 16`.",
            )
    if len({token for _, token in pairs}) < len(pairs) or len(dict(pairs)) < len(pairs):
        raise _misconfigured("Two tokens, or their names, are the same. Give each person one of their own.")
    return dict(pairs)


def _misconfigured(message: str) -> HeadraceError:
    return HeadraceError("invalid_access", message)
