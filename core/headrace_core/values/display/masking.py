"""Keeping secrets out of what is shown: plans, logs, the terminal and pages."""

import dataclasses
import json
import re
import reprlib
from base64 import b64encode
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import cached_property
from itertools import islice
from typing import Any
from urllib.parse import quote, quote_plus, unquote

from headrace_core.errors import Failure
from headrace_core.values.display.printing import to_json
from headrace_core.values.introspection.hints import field_names, is_model, is_secret_type, is_url, record_kind
from headrace_core.values.introspection.projection import project
from headrace_core.values.introspection.record_fields import record_fields
from headrace_core.values.libraries.formats import format_of
from headrace_core.values.wire import Kind, blobs_in

_WORDS = (
    r"passw|passphrase|secret(?!(?-i:ar[iy]|AR[IY]|aire|ion|ive))|credential|authorization"
    r"|(?:api|private|access)[_-]?key|dsn(?!(?-i:[a-rt-z]))"
)
"""These count anywhere in a name, as in `dbpassword`, but not as part of an ordinary word such as `secretary`."""
_SECRET = re.compile(rf"{_WORDS}|token$", re.I)
_CREDENTIALS = re.compile(r"(?<=://)(?:[^/\s:]*:(?:(?!://)\S)*|[^/\s]*)(?=@)|(?<=password=)[^\s&'\"]+", re.I)
"""Matches the credentials in a URL, even with an unescaped slash or @, and the password in a connection string."""
_ASSIGNED = re.compile(
    rf"""(?P<name>(?:(?:{_WORDS})[\w-]{{0,40}}|token)(?:\\{{0,3}}['"])?[ ]?[=:][ ]?b?(?P<quote>\\{{0,3}}['"]))"""
    r"(?P<value>(?:(?!(?P=quote))(?:\\.|.))+)",
    re.I,
)
"""Matches quoted text after a secret's name, as in a repr or JSON, even if it is escaped or lacks its last quote."""
_SIGNS = (b"passw", b"passphrase", b"secret", b"credential", b"authorization", b"dsn", b"token")
_KEYS = tuple(kind + link + b"key" for kind in (b"api", b"private", b"access") for link in (b"", b"_", b"-"))
"""Every name that `is_secret` accepts contains one of these or of `_SIGNS`. A pattern would be much slower."""
_SECRET_TYPE = re.compile(rb"\xc7.%c|[\xd4-\xd8]%c" % (Kind.SECRET, Kind.SECRET), re.S)
_SHORT = 6
"""A secret under this length may be part of an innocent word or number, so it is masked only where it is not."""
_LETTER = r"[^\W\d_]"
_LEAST_SECRET_NUMBER = 100
"""A smaller number under a secret's name is a setting, as in `password_length`."""
_TOO_LARGE = 10**100
_NO_TEXT = frozenset({type(None), bool, float})
STARS = "***"
_LONGEST = 60


def is_secret(name: object) -> bool:
    """Whether the name of an argument, a field or a key says that its value must not be shown."""
    return isinstance(name, str) and bool(_SECRET.search(name))


def without_credentials(text: str, mark: str = STARS) -> str:
    if not _may_assign(text) or not _may_have_credentials(text):
        return text
    return _CREDENTIALS.sub(mark, _ASSIGNED.sub(lambda found: found["name"] + mark, text))


def _may_assign(text: str) -> bool:
    """Both patterns need one of these characters, and looking for them is much faster."""
    return ":" in text or "=" in text


def _may_have_credentials(text: str) -> bool:
    """The patterns take far longer than this. Beyond ASCII they match letters that `lower` would miss."""
    return not text.isascii() or _has_signs(text.encode())


def _has_signs(data: bytes) -> bool:
    """Whether it may have a secret's name, or a URL with credentials."""
    find = data.lower().find
    for sign in _SIGNS if find(b"key") < 0 else _SIGNS + _KEYS:
        if find(sign) >= 0:
            return True
    return find(b"://") >= 0 and find(b"@") >= 0


def may_hold_secrets(data: bytes) -> bool:
    """A quick test of an encoded value. If it is false, `secrets_in` would find nothing there."""
    if _has_signs(data) or blobs_in(data):
        return True
    return Kind.SECRET in data and bool(_SECRET_TYPE.search(data))


def secrets_in(value: object, named: bool = False) -> Iterator[str]:
    """Yields the text that is under a secret's name or in a secret type, and the passwords in URLs."""
    if type(value) in _NO_TEXT:
        return
    if type(value) is int:
        yield from [str(value)] if named and _LEAST_SECRET_NUMBER <= value < _TOO_LARGE else ()
    elif type(value) is dict:  # the commonest container, before the slower tests
        for name, item in value.items():
            yield from secrets_in(item, named or is_secret(name))
    elif isinstance(value, str):
        yield from [value] if named else ()
        if not _may_assign(value):
            return
        for found in _CREDENTIALS.finditer(value):
            password = found[0].partition(":")[2] if value.startswith("@", found.end()) else found[0]
            yield from (password, unquote(password))
        yield from (found["value"] for found in _ASSIGNED.finditer(value))
    elif isinstance(value, bytes) and named:
        yield value.decode(errors="replace")
    elif is_url(cls := type(value)):
        yield from secrets_in(str(value), named)
    elif record_kind(cls):
        fields = {name: project(value, [name]) for name in field_names(cls)}
        others = getattr(value, "__dict__", {}) | (getattr(value, "__pydantic_extra__", None) or {})
        yield from secrets_in(others | (getattr(value, "__pydantic_private__", None) or {}) | fields, named)
    elif isinstance(value, dict):
        yield from secrets_in(dict(value.items()), named)
    elif isinstance(value, list | tuple | set | frozenset | deque):
        for item in value:
            yield from secrets_in(item, named)
    elif is_secret_type(cls):
        yield from secrets_in(value.get_secret_value(), True)  # type: ignore[attr-defined]
    elif (known := format_of(cls)) and known.summary:
        # Only what is named as a secret is searched, since the rest may be millions of numbers.
        if named:
            yield from secrets_in(to_json(value), True)
        elif known.columns:
            for name in filter(is_secret, known.columns(value)):
                yield from secrets_in(project(value, [name]), True)


class Masker:
    """Masks by name at any depth, in URLs, and wherever the text of a known secret turns up."""

    def __init__(self, secrets: Callable[[], Iterable[str]] = tuple, mark: str = STARS) -> None:
        """`secrets` may read the store, so it is called only once there is text to mask."""
        self._secrets = secrets
        self._mark = mark

    @property
    def mark(self) -> str:
        return self._mark

    @property
    def has_secrets(self) -> bool:
        return bool(self._spellings)

    def text(self, text: str, mark: str = "") -> str:
        mark = mark or self._mark
        for spelling in self._spellings if text else ():
            if spelling in text:
                text = mark.join(text.split(spelling) if len(spelling) >= _SHORT else _by_itself(spelling).split(text))
        return without_credentials(text, mark)

    def brief(self, value: object) -> str:
        """A short `repr`. It masks before it cuts, since a piece of a secret could no longer be recognised."""
        return _Masking(self).repr(value)

    def data(self, value: Any) -> Any:
        """Masks JSON data, keys too. Any other object whose `repr` shows a secret gives way to that `repr`, masked."""
        if isinstance(value, dict):
            return {self._key(name): item for name, item in self.fields(value).items()}
        if type(value) is tuple or isinstance(value, list):
            return (tuple if type(value) is tuple else list)(map(self.data, value))
        if type(value) is int:
            return self._mark if _LEAST_SECRET_NUMBER <= value < _TOO_LARGE and str(value) in self._spellings else value
        if type(value) in _NO_TEXT:
            return value
        return self.text(value) if isinstance(value, str) else self._object(value)

    def fields(self, fields: Mapping[Any, Any]) -> dict[Any, Any]:
        """As `data`, for a dict whose own keys are names that its reader goes by."""
        return {name: self._mark if is_secret(name) else self.data(item) for name, item in fields.items()}

    def failure(self, failure: Failure) -> Failure:
        message, traceback = self.text(failure.message), self.text(failure.traceback)
        data = self.fields(to_json(failure.data))
        return dataclasses.replace(failure, message=message, traceback=traceback, data=data)

    def _key(self, name: object) -> object:
        """The name `password` stays, even if that word is also someone's password."""
        return name if isinstance(name, str) and _SECRET.fullmatch(name) else self.data(name)

    def _object(self, value: object) -> object:
        try:
            shown = repr(value)
            masked = self.text(Masker(lambda: secrets_in(value), self._mark).text(shown))
        except Exception:
            return f"<{type(value).__name__}>"
        return value if masked == shown else masked

    @cached_property
    def _spellings(self) -> list[str]:
        """Each secret: plain, escaped and encoded. The longest go first, since one may contain another."""
        secrets = {secret for secret in self._secrets() if secret.strip()}
        quoted = {escape(secret)[1:-1] for secret in secrets for escape in (repr, ascii, json.dumps, reprlib.repr)}
        raw = [secret.encode(errors="replace") for secret in secrets]
        encoded = {each for data in raw for each in (quote(data), quote(data, safe=""), quote_plus(data))}
        encoded |= {b64encode(data).decode() for data in raw if len(data) >= _SHORT}
        return sorted(secrets | quoted | encoded, key=lambda spelling: (-len(spelling), spelling))


def _by_itself(secret: str) -> re.Pattern[str]:
    """Matches unless a letter joins its letters, or a digit its digits. An escape such as `\\n` is neither."""
    first, last = (_LETTER if edge.isalpha() else r"\d" if edge.isdigit() else "" for edge in (secret[0], secret[-1]))
    before = rf"(?:(?<!{first})|(?<=\\[nrt])|(?<=%[0-9A-F]{{2}}))" if first else ""
    return re.compile(before + re.escape(secret) + (f"(?!{last})" if last else ""))


class _Masking(reprlib.Repr):
    def __init__(self, masker: Masker) -> None:
        super().__init__()
        self._masker = masker

    def repr1(self, x: object, level: int) -> str:
        if isinstance(x, dict):  # instances of unknown classes too
            entries = ((f"{self.repr1(key, level - 1)}: ", is_secret(key), value) for key, value in x.items())
            return "{" + self._listed(entries, len(x), level) + "}"
        if (known := format_of(cls := type(x))) and known.summary:
            return known.summary(x)
        if record_kind(cls):
            names, hidden = field_names(cls), _unprinted(cls)
            fields = ((f"{name}=", is_secret(name) or name in hidden, project(x, [name])) for name in names)
            return f"{cls.__name__}({self._listed(fields, len(names), level)})"
        return super().repr1(self._masker.text(x, "…") if isinstance(x, str) else x, level)

    def repr_instance(self, x: object, level: int) -> str:
        """The base class cuts out the middle, which leaves brackets and quotes that don't match."""
        try:
            text = repr(x)
        except Exception:
            text = ""
        text = self._masker.text(text, "…")
        return text if 0 < len(text) <= _LONGEST else f"{type(x).__name__}(…)"

    def _listed(self, entries: Iterable[tuple[str, bool, object]], count: int, level: int) -> str:
        if level <= 0:
            return "…"
        first = islice(entries, self.maxdict)
        shown = [label + ("…" if secret else self.repr1(value, level - 1)) for label, secret, value in first]
        return ", ".join([*shown, "…"] if count > self.maxdict else shown)


def _unprinted(cls: Any) -> set[str]:
    """The fields declared with `repr=False`."""
    if is_model(cls):
        return {name for name, field in cls.model_fields.items() if not field.repr}
    return {field.name for field in record_fields(cls) if not field.printed}


BY_NAME_ONLY = Masker()
"""Masks by name and in URLs, for callers that have no list of secrets."""
