"""Keeps the fingerprints in a worker's advert up to date, since schedulers make cache keys from them."""

import threading
from collections.abc import Callable
from time import monotonic

from msgspec.structs import replace

from headrace_broker.batch import Batch
from headrace_broker.cache import DESCRIBE_SECONDS, class_labels, describe
from headrace_broker.shards.store import ask_those_up
from headrace_broker.store import Store
from headrace_core.action_code import AppCode
from headrace_core.records import Code

_LEARN_SECONDS = 2.0


class CodeAdvertiser:
    """It may be shared between threads."""

    def __init__(self, store: Store, identities: AppCode, labels: set[str], advertise: Callable[[], None]) -> None:
        """`labels` are those of the classes to advertise, and others may add to them."""
        self._store = store
        self._identities = identities
        self._actions = identities.take_all()
        self._labels = labels
        self._advertise = advertise
        self._lock = threading.Lock()
        self._codes: list[Code] = []
        self._described = self._codes
        self._learn_at = self._describe_at = 0.0
        self._advertised = True
        self.code: dict[str, Code] = {}
        """Without the parts, since schedulers read every advert at each commit that asks the cache."""
        self.classes: dict[str, str] = {}

    def learn(self) -> None:
        """Find out which classes other workers' results depend on, `review`, and store the parts for `why`."""
        if self._actions and monotonic() >= self._learn_at:
            self._labels.update(class_labels(self._store))
            self._learn_at = monotonic() + _LEARN_SECONDS
        self.review()
        if (codes := self._codes) and (codes is not self._described or monotonic() >= self._describe_at):
            describe(batch := Batch(), codes, self._store.now())
            next(ask_those_up(self._store, lambda shard: shard.write(batch)))  # Readers look in every shard.
            self._described, self._describe_at = codes, monotonic() + DESCRIBE_SECONDS

    def review(self) -> None:
        """Advertise again if any fingerprint has changed."""
        if not self._actions:
            return
        with self._lock:
            codes = [identity.now() for identity in self._actions.values()]
            digests = ((label, self._identities.class_digest(label)) for label in self._labels.copy())
            classes = {label: digest for label, digest in digests if digest is not None}
            if codes != self._codes or classes != self.classes:
                self._codes, self.classes, self._advertised = codes, classes, False
                self.code = {name: replace(code, parts={}) for name, code in zip(self._actions, codes, strict=True)}
            if not self._advertised:
                self._advertise()
                self._advertised = True
