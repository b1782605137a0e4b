"""Showing arguments in plans and listings, which end up in logs, without their secrets."""

import re
import reprlib
from itertools import islice

_SECRET = re.compile(r"passw|passphrase|secret|token$|credential|authorization|(api|private|access)[_-]?key|dsn", re.I)
URL_USER = re.compile(r"://[^/\s]*@")


def is_secret(name: object) -> bool:
    """Whether the name of an argument, a field or a key says that its value must not be shown."""
    return isinstance(name, str) and bool(_SECRET.search(name))


class _Masking(reprlib.Repr):
    def repr1(self, x: object, level: int) -> str:
        if isinstance(x, dict):  # records too
            if level <= 0:
                return "{…}"
            shown = [
                f"{self.repr1(key, level - 1)}: {'…' if is_secret(key) else self.repr1(value, level - 1)}"
                for key, value in islice(x.items(), self.maxdict)
            ]
            return "{" + ", ".join([*shown, "…"] if len(x) > self.maxdict else shown) + "}"
        return super().repr1(URL_USER.sub("://…@", x) if isinstance(x, str) else x, level)


masked = _Masking().repr
"""A short `repr`, less what is under a secret's name and the credentials in URLs."""
