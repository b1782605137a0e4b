"""The secrets that runs were given. A child may get one under any name, so its ancestors' arguments count too."""

import hashlib
import math
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

from headrace_broker.batch import ORIGIN
from headrace_broker.blobs import Blobs
from headrace_broker.store import RecordReader
from headrace_core import names
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.incidents import DETAILS, Incident, Uses, filled, unpack_incident
from headrace_core.messages import unpack_submission
from headrace_core.packing import Unreadable
from headrace_core.records import HEADER, NODE, ReceiveRecord, unpack_header, unpack_node
from headrace_core.records.journal import Entry, entries_in
from headrace_core.records.mailboxes import MAILBOX
from headrace_core.values import Codec, blobs_in, split_arguments
from headrace_core.values.display.masking import is_secret, may_hold_secrets, secrets_in
from headrace_core.values.wire import map_header

LARGEST_BYTES = 256 * 1024
"""Of the blobs that are loaded to show one value. A search for secrets loads them all."""
_MOST_REMEMBERED = 1024
_LONGEST_REMEMBERED = 16 * 1024

_codec = Codec(lenient=True)
_remembered: dict[tuple[bytes, bool], frozenset[str]] = {}
"""The secrets in values that have blobs, by hash. A blob never changes, so a page needn't load it at each refresh."""


def is_large(data: bytes) -> bool:
    """Whether searching a value for secrets may take long."""
    return sum(size for _, size in blobs_in(data)) > LARGEST_BYTES


class _Run(NamedTuple):
    givers: list[str]
    """The runs that its arguments came from: its parent, or the callers of a batch."""
    arguments: list[bytes]
    """Those of its start, and of its current round."""


class RunSecrets:
    """Finds them by reading runs from the store. It never forgets a run, so make one for each page or batch."""

    def __init__(self, store: RecordReader, blobs: Blobs) -> None:
        self._store = store
        self._blobs = blobs
        self._runs: dict[str, _Run] = {}
        self._own_secrets: dict[str, set[str]] = {}

    def fetch(self, runs: Iterable[str]) -> None:
        """Read many runs and their ancestors, a generation at a time. It loads no blobs."""
        while new := [run for run in set(runs) if run and run not in self._runs]:
            records = [names.run_record(run) for run in new]
            origins, headers = (self._store.read(records, field) for field in (ORIGIN, HEADER))
            self._runs.update(zip(new, map(_read, origins, headers), strict=True))
            runs = [giver for run in new for giver in self._runs[run].givers]

    def secrets(self, run: str) -> set[str]:
        lineage = self._lineage(run)
        for each in lineage - self._own_secrets.keys():
            self._own_secrets[each] = set().union(*map(self.in_arguments, self._runs[each].arguments))
        return set().union(*(self._own_secrets[each] for each in lineage))

    def in_lineages(self, runs: Iterable[str]) -> set[str]:
        """As `secrets` for many runs together, with those in what they and their ancestors have been sent."""
        self.fetch(runs := set(runs))
        family = list(set().union(*map(self._lineage, runs)))
        journals = self._store.load([names.journal_record(each) for each in family])
        found = self.in_journal(entry for each in journals for entry in entries_in(each))
        return found.union(self._in_received(family), *map(self.secrets, runs))

    def _in_received(self, runs: list[str]) -> Iterator[str]:
        """A message that was taken is only in its node's record. Runs without a mailbox aren't loaded."""
        records = [names.run_record(run) for run in runs]
        for fields in self._store.load(list(compress(records, self._store.read(records, MAILBOX)))):
            for node in (unpack_node(data) for field, data in fields.items() if field.startswith(NODE)):
                if isinstance(node, ReceiveRecord) and node.message:
                    yield from self.in_value(node.value, is_secret(node.message.name))

    def knows_all(self, run: str) -> bool:
        """False if the arguments of the run, or of an ancestor, have left the store."""
        return all(any(self._runs[each].arguments) for each in self._lineage(run))

    def may_be_slow(self, run: str) -> bool:
        """Whether `secrets` has large arguments to search."""
        return any(is_large(data) for each in self._lineage(run) for data in self._runs[each].arguments)

    def _lineage(self, run: str) -> set[str]:
        """The run, and every run that its arguments may have come from."""
        found, generation = set[str](), {run}
        while generation := generation - found - {""}:
            self.fetch(generation)
            found |= generation
            generation = {giver for each in generation for giver in self._runs[each].givers}
        return found

    def in_arguments(self, data: bytes) -> set[str]:
        """Each is searched alone, since many runs may share a large one."""
        if not may_hold_secrets(data):
            return set()
        try:
            arguments = [map_header(1) + _codec.encode(name) + part for name, part in split_arguments(data).items()]
        except HeadraceError:  # Together they are one blob.
            arguments = [data]
        return set().union(*map(self.in_value, arguments))

    def in_value(self, data: bytes, named: bool = False) -> set[str]:
        def search() -> set[str] | None:
            value = self.peek(data, math.inf)
            return None if value is None else self.in_decoded(value, named)

        return _remembering(data, named, search) if data else set()

    def in_decoded(self, value: object, named: bool = False) -> set[str]:
        if isinstance(value, dict) and isinstance(details := value.get(DETAILS), bytes):
            with suppress(Unreadable):  # A failure hook is given the arguments of what failed.
                return self.in_incident(unpack_incident(details))
        return set(secrets_in(value, named))

    def in_call(self, parts: tuple[bytes, ...], uses: Uses) -> set[str]:
        """Those in the arguments of a call that uses other nodes' results."""

        def search() -> set[str]:
            return self.in_arguments(filled(parts, uses, partial(self.peek, allowance=math.inf), _codec.encode))

        if not any(path for _, path in uses):
            return search()
        return _remembering(b"".join([*parts, *(value + path for value, path in uses)]), False, search)

    def arguments(self, data: bytes) -> dict[str, Any]:
        """As `peek`, for each argument by itself."""
        try:
            return {name: self.peek(part) for name, part in split_arguments(data).items()}
        except HeadraceError as error:
            if is_outage(error):
                raise
        together = self.peek(data)  # They are one blob.
        return together if isinstance(together, dict) else {}

    def in_journal(self, entries: Iterable[Entry]) -> set[str]:
        """What people sent, and what each failed call was given, here and in the children whose failures came here."""
        found, pending, children = set[str](), list(entries), set[str]()
        for entry in pending:
            found |= self.in_value(entry.value, is_secret(entry.name))
            if entry.incident:
                found |= self.in_incident(unpack_incident(entry.incident))
            child = entry.failure.data.get("child") if entry.failure else None
            if isinstance(child, str) and child not in children:
                children.add(child)
                found |= self.secrets(child)
                pending += entries_in(self._store.load([names.journal_record(child)])[0])
        return found

    def in_incident(self, incident: Incident) -> set[str]:
        return self.in_call(incident.parts, incident.uses)

    def peek(self, data: bytes, allowance: float = LARGEST_BYTES) -> Any:
        """Decoded without the app's code, with `None` for what is large or unreadable."""
        sizes = dict(blobs_in(data))

        def load(digest: str) -> bytes:
            nonlocal allowance
            if sizes[digest] > allowance:
                return _codec.encode(None)
            allowance -= sizes[digest]
            sizes.update(blobs_in(blob := self._blobs.load(digest)))
            return blob

        try:
            return _codec.decode(data, load)
        except HeadraceError as error:
            if is_outage(error):
                raise
            return None


def _read(origin: bytes | None, header: bytes | None) -> _Run:
    run = _Run([], [])
    with suppress(ValueError, Unreadable):  # The record is damaged.
        if origin:
            submission = unpack_submission(origin)
            run.arguments.append(submission.arguments)
            run.givers.append(submission.parent)
            if submission.batch:
                run.givers.extend(names.task_run(item.ticket) for item in submission.batch.items)
        if header:
            run.arguments.append(unpack_header(header).arguments)
    return run


def _remembering(data: bytes, named: bool, search: Callable[[], set[str] | None]) -> set[str]:
    """`search` gives `None` if the value can't be read now, which isn't remembered."""
    if not blobs_in(data):
        return search() or set()
    key = hashlib.sha256(data).digest(), named
    if (known := _remembered.get(key)) is not None:
        return set(known)
    found = search()
    if found is not None and sum(map(len, found)) <= _LONGEST_REMEMBERED:
        if len(_remembered) >= _MOST_REMEMBERED:
            _remembered.clear()
        _remembered[key] = frozenset(found)
    return found or set()
