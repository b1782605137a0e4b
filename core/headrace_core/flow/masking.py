"""Showing arguments in plans and listings, which end up in logs, without their secrets."""

import dataclasses
import re
import reprlib
from collections.abc import Iterable
from itertools import islice
from typing import Any

from headrace_core.values import project
from headrace_core.values.hints import field_names, is_model, record_kind

_SECRET = re.compile(r"passw|passphrase|secret|token$|credential|authorization|(api|private|access)[_-]?key|dsn", re.I)
URL_USER = re.compile(r"://[^/\s]*@")
_LONGEST = 60


def is_secret(name: object) -> bool:
    """Whether the name of an argument, a field or a key says that its value must not be shown."""
    return isinstance(name, str) and bool(_SECRET.search(name))


class _Masking(reprlib.Repr):
    def repr1(self, x: object, level: int) -> str:
        if isinstance(x, dict):  # instances of unknown classes too
            entries = ((f"{self.repr1(key, level - 1)}: ", is_secret(key), value) for key, value in x.items())
            return "{" + self._listed(entries, len(x), level) + "}"
        if record_kind(cls := type(x)):
            names, hidden = field_names(cls), _unprinted(cls)
            fields = ((f"{name}=", is_secret(name) or name in hidden, project(x, [name])) for name in names)
            return f"{cls.__name__}({self._listed(fields, len(names), level)})"
        return super().repr1(URL_USER.sub("://…@", x) if isinstance(x, str) else x, level)

    def repr_instance(self, x: object, level: int) -> str:
        """The base class cuts out the middle, which leaves brackets and quotes that don't match."""
        try:
            text = URL_USER.sub("://…@", repr(x))
        except Exception:
            text = ""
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
    return (
        {field.name for field in dataclasses.fields(cls) if not field.repr} if dataclasses.is_dataclass(cls) else set()
    )


masked = _Masking().repr
"""A short `repr`, less what is under a secret's name and the credentials in URLs."""
