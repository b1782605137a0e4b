"""Text such as `"rates:tax"` or `"pkg.rates.tax"`, by which any library may reach the user's code.

A string never causes an import, since it may name a script or match by chance. When a library does load the module,
the fingerprint changes to cover it, and the result of the attempt that loaded it isn't kept.
"""

import re
import sys
from collections.abc import Iterable
from types import ModuleType
from typing import Any, NamedTuple

from headrace_core.fingerprint.origin import library_of, namespace_of

_DOTTED = re.compile(r"[^\W\d]\w*+(?:[.:][^\W\d]\w*+)++")
_LONGEST = 300


class Reference(NamedTuple):
    text: str
    module: ModuleType
    path: tuple[str, ...]

    @property
    def value(self) -> Any:
        return namespace_of(self.module).get(self.path[0])

    @property
    def names_a_member(self) -> bool:
        """Text that names only a module is usually the name of a logger or a metric, so it doesn't count."""
        return self.path[0] in namespace_of(self.module) and not issubclass(type(self.value), ModuleType)


def dotted_names(values: Iterable[object]) -> list[str]:
    return [each for each in values if type(each) is str and len(each) <= _LONGEST and _DOTTED.fullmatch(each)]


def pieces(text: str) -> list[str]:
    return text.replace(":", ".").split(".")


def references(texts: Iterable[str], home: str = "") -> list[Reference]:
    """Those that lead into a loaded module of the user's, in sorted order."""
    return sorted(filter(None, (_resolve(text, home) for text in texts)), key=lambda found: found.text)


def _resolve(text: str, home: str) -> Reference | None:
    parts = pieces(text)
    for cut in range(len(parts) - 1, 0, -1) if parts[0] in sys.modules else ():
        module = sys.modules.get(".".join(parts[:cut]))
        if module is not None and (namespace := namespace_of(module)):
            own = parts[0] == home or library_of(namespace) is None
            return Reference(text, module, tuple(parts[cut:])) if own else None
    return None
