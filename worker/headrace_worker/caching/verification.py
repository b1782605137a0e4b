"""A worker's word that the code which made a result is the code that it will be cached under."""

import gc
import sys
from typing import Any

from headrace_core.action_code import ActionCode
from headrace_core.context import current_context
from headrace_core.fingerprint.tracking import Tracked
from headrace_core.records import Code
from headrace_core.values.encoding.shapes import Shape

_CONTAINERS = {dict, list, tuple, set, frozenset}


class Voucher:
    """Follows one attempt whose result is to be cached."""

    def __init__(self, identity: ActionCode, code: Code, arguments: dict[str, Any], met: set[Shape]) -> None:
        self._identity = identity
        self._code = code
        self._classes: dict[str, tuple[Tracked, Code]] = {}
        self._texts = _texts_in(identity, arguments, _CONTAINERS.union(shape.cls for shape in met))
        self._noting = False
        self.note(met)

    def note(self, met: set[Shape]) -> None:
        self._noting = True  # a fingerprint covers what taking it imports
        for label, tracked in self._identity.beyond(met).items() if met else ():
            self._classes.setdefault(label, (tracked, tracked.now()))
        self._noting = False

    def note_import(self, name: str) -> None:
        if not self._noting:
            self._identity.imported[self._code.fingerprint].add(name)

    def doubt(self) -> str:
        """Why the result must not be kept, or nothing."""
        for tracked, code in [(self._identity, self._code), *self._classes.values()]:
            if not code.fingerprint or tracked.now() is not code:
                return tracked.report_change(code)
        return self._identity.outside(self._code, self._texts, (tracked for tracked, _ in self._classes.values()))

    def classes(self) -> dict[str, str]:
        """The fingerprints of the classes noted."""
        return {label: code.fingerprint for label, (_, code) in self._classes.items()}


vouchers: dict[object, Voucher] = {}
"""By attempt, for as long as it runs."""


class _ImportWitness:
    """A finder that finds nothing. Python asks it only about modules that aren't loaded, so it costs little."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if voucher := vouchers.get(current_context.get(None)):
            voucher.note_import(name)


def follow(attempt: object, voucher: Voucher) -> None:
    if _ImportWitness not in sys.meta_path:
        sys.meta_path.insert(0, _ImportWitness)
    vouchers[attempt] = voucher


def _texts_in(identity: ActionCode, arguments: dict[str, Any], holders: set[type]) -> list[str]:
    found: list[str] = []
    level, seen = list(arguments.values()), set[int]()
    while level:
        found += identity.texts_among(level)
        opened = {id(value): value for value in level if type(value) in holders and id(value) not in seen}
        seen.update(opened)
        level = gc.get_referents(*opened.values())
    return found
