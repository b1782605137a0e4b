"""Making sure that a result belongs to the code and the files that it will be cached under."""

import gc
import sys
from collections import deque
from collections.abc import Iterator
from typing import Any

from headrace_core.action_code import ActionCode
from headrace_core.context import current_context
from headrace_core.fingerprint.tracking import Tracked
from headrace_core.flow.declarations.action import Action
from headrace_core.messages import TaskFiles
from headrace_core.records import Code
from headrace_core.values.encoding.shapes import Shape
from headrace_core.values.libraries.formats import format_of
from headrace_worker.caching.observed.inputs import AttemptInputs
from headrace_worker.caching.observed.recording import running

_CONTAINERS = (dict, list, tuple, set, frozenset, deque)


class Verifier:
    """Follows one attempt whose result is to be cached."""

    def __init__(self, action: Action[..., Any], identity: ActionCode, code: Code) -> None:
        self._identity = identity
        self._code = code
        self._classes: dict[str, tuple[Tracked, Code]] = {}
        self._texts: list[str] = []
        self._results: list[tuple[object, set[Shape]]] = []
        self._noting = False
        self.inputs = AttemptInputs(action, identity)

    def note_arguments(self, arguments: dict[str, Any], met: set[Shape], files: TaskFiles | None) -> None:
        values = list(_values_in(list(arguments.values()), met))
        self._texts = list(self._identity.texts_among(values))
        self._note_classes(met)
        prints = [each for tracked in self._tracked() for each in tracked.taken.prints]
        self.inputs.before_call(arguments, values, prints, files.effects if files else None)

    def note_result(self, value: object, met: set[Shape]) -> None:
        self._results.append((value, met))
        self._note_classes(met)

    def _note_classes(self, met: set[Shape]) -> None:
        if not met:
            return
        self._noting = True  # Taking a fingerprint may import modules, and it covers those.
        for label, tracked in self._identity.beyond(met).items():
            self._classes.setdefault(label, (tracked, tracked.now()))
        self._noting = False

    def note_import(self, name: str) -> None:
        if not self._noting:
            self._identity.imported[self._code.fingerprint].add(name)

    def objection(self) -> str:
        """Why the result must not be kept, or nothing."""
        for tracked, code in [(self._identity, self._code), *self._classes.values()]:
            if not code.fingerprint or tracked.now() is not code:
                return tracked.report_change(code)
        returned = (each for value, met in self._results for each in _values_in_result(value, met))
        outside = self._identity.outside(self._code, self._texts, self._tracked()[1:])
        return outside or self.inputs.objection(returned)

    def classes(self) -> dict[str, str]:
        """The fingerprints of the classes noted."""
        return {label: code.fingerprint for label, (_, code) in self._classes.items()}

    def _tracked(self) -> list[Tracked]:
        return [self._identity, *(tracked for tracked, _ in self._classes.values())]


verifiers: dict[object, Verifier] = {}
"""By attempt, for as long as it runs."""


def start_verifying(attempt: object, verifier: Verifier) -> None:
    if _ImportWatcher not in sys.meta_path:
        sys.meta_path.insert(0, _ImportWatcher)
    verifiers[attempt] = verifier
    running[attempt] = verifier.inputs.recording


def stop_verifying(attempt: object) -> None:
    verifiers.pop(attempt, None)
    if recording := running.pop(attempt, None):
        recording.close()


class _ImportWatcher:
    """A finder that finds nothing. Python asks it only about modules that aren't loaded, so it costs little."""

    @staticmethod
    def find_spec(name: str, path: object = None, target: object = None) -> None:
        if verifier := verifiers.get(current_context.get(None)):
            verifier.note_import(name)


def _values_in_result(result: object, met: set[Shape]) -> Iterator[object]:
    """It also looks inside tables and arrays, such as a manifest of the files that were written."""
    has_tables = any((known := format_of(shape.cls)) and known.texts for shape in met)
    for value in _values_in([result], met):
        yield value
        if has_tables and (known := format_of(type(value))) and known.texts:
            yield from _values_in(known.texts(value), met)


def _values_in(level: list[Any], met: set[Shape]) -> Iterator[object]:
    """Some values and all that they hold, at any depth of containers and records."""
    records = {shape.cls for shape in met}
    seen: set[int] = set()
    while level:
        yield from level
        openable = {kind for kind in set(map(type, level)) if kind in records or issubclass(kind, _CONTAINERS)}
        if not openable:
            return
        opened = {id(value): value for value in level if type(value) in openable and id(value) not in seen}
        seen.update(opened)
        level = gc.get_referents(*(value for value in opened.values() if not isinstance(value, dict | set)))
        for keyed in (value for value in opened.values() if isinstance(value, dict | set)):
            # A key that is a plain word is a field's name, which says nothing of a folder that happens to share it.
            level += [key for key in keyed if not (type(key) is str and key.isidentifier())]
            level += keyed.values() if isinstance(keyed, dict) else ()
