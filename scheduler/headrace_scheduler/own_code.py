"""The fingerprints of a scheduler's flows, which commands compare with their own."""

from msgspec.structs import replace

from headrace_broker.batch import Batch
from headrace_broker.cache import DESCRIBE_SECONDS, describe
from headrace_broker.store import Store
from headrace_core.records import Code


class OwnCode:
    def __init__(self, codes: dict[str, Code]) -> None:
        self._codes = codes
        self.advertised = {name: replace(code, parts={}) for name, code in codes.items()}
        """Without the parts, which would slow down every reader of adverts."""
        self._describe_at = 0.0

    def keep_described(self, store: Store, now: float) -> None:
        if self._codes and now >= self._describe_at:
            describe(batch := Batch(), self._codes.values(), now)
            store.write(batch)
            self._describe_at = now + DESCRIBE_SECONDS
