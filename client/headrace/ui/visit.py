"""One request, with its body read and its input checked."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any
from urllib.parse import parse_qsl

from starlette.requests import Request

from headrace.client import Client
from headrace.run import Run
from headrace.runs.cursors import Readings
from headrace.runs.masked import MaskedRun
from headrace.runs.previews import MASK, Previews
from headrace.runs.snapshot import Snapshot
from headrace.store.connection import Connection
from headrace.ui import addresses
from headrace.ui.access.users import Access, User
from headrace_broker.shards.store import LeftOut
from headrace_core.errors import HeadraceError
from headrace_core.values.numerals import load_json

MAX_BODY_BYTES = 1 << 20


@dataclass
class Visit:
    client: Client
    access: Access
    readings: Readings
    request: Request
    body: bytes

    @cached_property
    def left_out(self) -> LeftOut:
        """The shards that have been gone without since this visit first used `connection`."""
        return LeftOut(self.client.connection.store)

    @cached_property
    def now(self) -> float:
        return self.client.connection.store.now()

    @property
    def connection(self) -> Connection:
        """Raises at once in an outage. The connection's own calls would keep the page waiting for seconds."""
        _ = self.now, self.left_out
        return self.client.connection

    @property
    def user(self) -> User:
        user: User = self.request.scope["headrace.user"]
        return user

    def url(self, path: str, /, **query: object) -> str:
        return addresses.url(self.request, path, **query)

    def query(self, name: str) -> str:
        return self.request.query_params.get(name, "")

    def needed(self, name: str) -> str:
        if not (value := self.query(name)):
            raise invalid(f"The address lacks `{name}`. Add it as ?{name}=…, percent-encoded.")
        return value

    def number(self, name: str, default: int, least: int = 0, most: int = 10**9) -> int:
        text = self.query(name) or str(default)
        if not (text.isdecimal() and len(text) < 12 and least <= int(text) <= most):
            raise invalid(f"`{name}` is {text!r:.40}. Give a whole number from {least:,} to {most:,}.")
        return int(text)

    @cached_property
    def snapshot(self) -> Snapshot:
        return Snapshot(self.connection, self.needed("id"))

    @cached_property
    def shown(self) -> MaskedRun:
        """The run that the address names, as this visitor may see it."""
        return self.masked(self.snapshot)

    def masked(self, snapshot: Snapshot) -> MaskedRun:
        return MaskedRun(self.connection, snapshot, MASK, hides_tokens=self.user.read_only)

    @property
    def previews(self) -> Previews:
        return Previews(self.connection, self.shown.masker)

    def afresh(self) -> "Visit":
        """The same request, with nothing read from the store yet."""
        return replace(self)

    def run(self) -> Run[Any]:
        _ = self.connection
        return self.client.get(self.needed("id"))

    @cached_property
    def form(self) -> dict[str, str]:
        try:
            fields = parse_qsl(self.body.decode(), keep_blank_values=True, max_num_fields=5000)
        except ValueError:
            raise invalid("The body is not a form. Send it from the dashboard's page, or use the API.") from None
        return {name: value.replace("\r\n", "\n") for name, value in fields}

    def json(self) -> Any:
        return read_json(self.body, "The body") if self.body.strip() else None

    def options(self, **kinds: type) -> dict[str, Any]:
        """The body, as an object of these fields and no others: a misspelt one must not be taken for an absent one."""
        given = {} if (body := self.json()) is None else body
        if not isinstance(given, dict):
            raise invalid(f"The body is a JSON {type(given).__name__}. Send an object.")
        for name, value in given.items():
            if name not in kinds:
                raise invalid(f"The body has a field {name!r:.80}. This call takes: {', '.join(kinds) or 'none'}.")
            if not isinstance(value, kinds[name]):
                raise invalid(f"`{name}` is {value!r:.80}. Give a {kinds[name].__name__}.")
        return given


def invalid(message: str) -> HeadraceError:
    return HeadraceError("invalid_request", message)


def read_json(text: str | bytes, what: str) -> Any:
    try:
        return load_json(text)
    except (ValueError, RecursionError) as error:
        raise invalid(f"{what} is not JSON ({error}). Text needs double quotes around it.") from None


async def read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > MAX_BODY_BYTES:
            message = f"The body is over {MAX_BODY_BYTES:,} bytes. Send a larger value with the Python client."
            raise HeadraceError("body_too_large", message)
    return bytes(body)
