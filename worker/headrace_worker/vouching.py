"""A worker's word that the code which made a result is the code that it will be cached under."""

from headrace_core.action_code import ActionCode
from headrace_core.fingerprint.tracking import Tracked
from headrace_core.records import Code
from headrace_core.values.records import Shape


class Voucher:
    """Follows one attempt whose result is to be cached."""

    def __init__(self, identity: ActionCode, code: Code) -> None:
        self._identity = identity
        self._code = code
        self._classes: dict[str, tuple[Tracked, Code]] = {}

    def note(self, met: set[Shape]) -> None:
        for label, tracked in self._identity.beyond(met).items() if met else ():
            self._classes.setdefault(label, (tracked, tracked.now()))

    def classes(self) -> dict[str, str] | None:
        """The fingerprints of the classes noted, or `None` if any of the code that ran is in doubt."""
        watched = [(self._identity, self._code), *self._classes.values()]
        if all(code.fingerprint and tracked.now() is code for tracked, code in watched):
            return {label: code.fingerprint for label, (_, code) in self._classes.items()}
        for tracked, code in watched:
            tracked.warn_if_changed_under_attempt(code)
        return None
