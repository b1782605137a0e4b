"""Keeping a fingerprint up to date as the process changes its globals, and knowing when it can't be trusted."""

import re
import threading
from collections import deque
from collections.abc import Callable, Collection, Sequence
from time import monotonic
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary

from headrace_core.errors import HeadraceError
from headrace_core.fingerprint.api import Fingerprint, fingerprint
from headrace_core.fingerprint.record import Code, changed_parts
from headrace_core.fingerprint.traversal.walk import Codecs
from headrace_core.logs import logger

UNKNOWN = Code("", {})
"""Stands for code that has no fingerprint, whose results are neither served nor kept."""

# An action whose fingerprint changes this often in this time is no longer cached. Taking a fingerprint costs far more
# than checking one, and results under so short-lived a key would never be hit.
_UNSTABLE_CHANGES = 16
_UNSTABLE_SECONDS = 60.0

_SHOWN_CHANGES = 5
_CHANGED_DATA = re.compile(r"(?:constant|closure variable) `([^`]+)`.* changed")

_filled_under: WeakKeyDictionary[Any, dict[frozenset[str], str]] = WeakKeyDictionary()
"""For each `lru_cache`, the fingerprint that its contents were computed under: empty if there were several."""

listeners: list[Callable[[str, str], None]] = []
"""Each is called with the action and the reason whenever `not_cached` warns. They serve commands that hide the log."""


class Taken(NamedTuple):
    code: Code
    prints: Sequence[Fingerprint]
    holds: Callable[[], bool]
    """Whether taking the fingerprint again is sure to give the same one."""


class Tracked:
    """A fingerprint that is taken again whenever what it covers has changed. It may be shared between threads."""

    def __init__(
        self, action: str, take: Callable[[], Taken], ignore: Collection[str], codecs: Codecs, quiet: bool = False
    ) -> None:
        """`quiet` keeps it out of the log, for a process that only looks at the code and doesn't run it."""
        self._action = action
        self._quiet = quiet
        self._take = take
        self._ignore = frozenset(ignore)
        self._codecs = codecs
        self._lock = threading.RLock()
        self._changes: deque[float] = deque(maxlen=_UNSTABLE_CHANGES)
        self._reason = ""
        self._reported: set[str] = set()
        """The changes that have been said to happen during attempts."""
        self.history: deque[str] = deque(maxlen=4 * _UNSTABLE_CHANGES)
        """The latest fingerprints that it has had."""
        try:
            self.taken = self._checked(take())
        except Exception as error:
            self.taken = self._suspended(_message(error), lambda: True)

    def now(self) -> Code:
        """The same object for as long as the fingerprint is the same."""
        taken = self.taken
        if taken.holds():
            return taken.code
        with self._lock:
            if self.taken is taken or not self.taken.holds():
                self.taken = self._again(self.taken)
            return self.taken.code

    @property
    def doubt(self) -> str:
        """Why it has no fingerprint at present. Empty if it has one."""
        return self._reason

    def report_change(self, before: Code) -> str:
        """Why an attempt's result isn't kept. It is logged once: an action that changes what it uses always will."""
        with self._lock:
            after = self.now()
            if not before.fingerprint or not after.fingerprint:  # the reason for that has been logged
                return self.doubt or "its code changed while it ran."
            changes = changed_parts(before.parts, after.parts)[:_SHOWN_CHANGES]
            what = "; ".join(changes) or "its code changed and was put back"
            why = f"while it ran, {what}. {_advice(changes, self.taken)}"
            if not self._reported.issuperset(changes):
                self._reported.update(changes)
                not_cached(self._action, why)
            return why

    def _again(self, old: Taken) -> Taken:
        try:
            new = self._take()
            if new.code.fingerprint == old.code.fingerprint:
                return self._checked(new._replace(code=old.code))
            parts = changed_parts(old.code.parts, new.code.parts)[:_SHOWN_CHANGES] if old.code.parts else ["it changed"]
            changes = "; ".join(parts)
            self._changes.append(now := monotonic())
            if self._ignore and old.code.fingerprint:
                why = f"{changes}, and what it ignores may hold results from before. Restart the process."
                return self._lost(old, f"{why} {_advice(parts, new)}")
            if len(self._changes) == _UNSTABLE_CHANGES and now - self._changes[0] < _UNSTABLE_SECONDS:
                why = f"it keeps changing ({changes}). {_advice(parts, new)}"
                if self._reported.issuperset(parts):
                    self._reason = why  # It has been logged already.
                return self._lost(old, why)
            return self._checked(new)
        except Exception as error:  # Besides a refusal: another thread may be changing what is being read.
            lost = self._lost(old, _message(error))
            # Try again if the old values come back, as they do when a test undoes a patch.
            return lost._replace(holds=lambda: not old.holds()) if old.code.fingerprint and not self._ignore else lost

    def _lost(self, old: Taken, why: str) -> Taken:
        """Stop caching. From now on, the action's `lru_cache` helpers may be filled by code that nothing has seen."""
        for each in old.prints:
            for memo in each.memos:
                _filled_under.setdefault(memo, {})[self._ignore] = ""
        return self._suspended(why, lambda: True)

    def _checked(self, taken: Taken) -> Taken:
        """Refuse a fingerprint while an `lru_cache` holds results of older code, which no other process would get."""
        if stale := [memo for each in taken.prints for memo in each.memos if self._is_stale(memo)]:
            name = getattr(stale[0], "__name__", "a helper")
            why = f"`{name}` remembers results from before something that it uses changed. Call its `cache_clear()`."
            return self._suspended(why, lambda: taken.holds() and all(memo.cache_info().currsize for memo in stale))
        if taken.code.fingerprint not in self.history:
            self.history.append(taken.code.fingerprint)
        self._reason = ""
        return taken

    def _is_stale(self, memo: Any) -> bool:
        digest = fingerprint(memo, ignore=self._ignore, codecs=self._codecs).digest
        known = _filled_under.setdefault(memo, {})
        stale = known.get(self._ignore, digest) != digest and memo.cache_info().currsize > 0
        known[self._ignore] = "" if stale else digest
        return stale

    def _suspended(self, why: str, lasts: Callable[[], bool]) -> Taken:
        if why != self._reason:
            self._reason = why
            if not self._quiet:
                not_cached(self._action, why)
        return Taken(Code("", {}, why), (), lasts)


def _message(error: Exception) -> str:
    return str(error) if isinstance(error, HeadraceError) else f"its code couldn't be read: {error!r}"


def _advice(changes: Sequence[str], taken: Taken) -> str:
    """Ignoring a name hides edits to the functions that it leads to, so only plain data is offered."""
    plain = (change for change in changes if _is_plain(change.removesuffix(" changed"), taken.prints))
    if names := [found[1] for change in plain if (found := _CHANGED_DATA.fullmatch(change))]:
        return f"If the result never depends on it, as with a count of calls, use `Cache(ignore={names})`."
    return "Import and patch when the module loads, and keep what changes in a global of its own."


def _is_plain(part: str, prints: Sequence[Fingerprint]) -> bool:
    return all(part in each.plain_data for each in prints if part in each.parts)


def not_cached(action: str, why: str) -> None:
    logger().warning("action is not being cached", action=action, reason=why)
    for listener in listeners:
        listener(action, why)
