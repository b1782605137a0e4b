"""Answers the machine's cache look-ups, under the code that the workers agree on, and publishes its results."""

from functools import partial
from hashlib import sha256

from msgspec.structs import replace

from headrace_broker.cache import CacheEntry, ResultCache, describe, plain_key
from headrace_broker.store import Store
from headrace_core.flow.declarations.registry import Registry
from headrace_core.packing import pack
from headrace_core.plan.keys import dispatch_from
from headrace_core.records import Code
from headrace_scheduler.agreement import Agreement, WorkerCode
from headrace_scheduler.machine import events, nodes
from headrace_scheduler.machine.kinds.call.caching import looked_up
from headrace_scheduler.machine.step import Answer, Lookup, Step

_PAGE = 512


class Lookups:
    def __init__(self, app: Registry, store: Store, cache: ResultCache) -> None:
        self._cache = cache
        self.worker_code = WorkerCode(app, store)
        self._refreshed = False
        """Whether this step has read the workers' adverts."""
        self.trusts_files = False
        """For a preview: serve the entries whose files a worker would have to check."""
        self.met_files = False
        """Whether any look-up has found such an entry."""

    def begin_step(self) -> None:
        self._refreshed = False

    def answer(self, step: Step) -> None:
        """Answer a page of the step's look-ups. A hit lets further nodes ask, so the caller goes on until none does."""
        if not self._refreshed:
            self._refreshed = True
            self.worker_code.refresh()
        lookups, step.lookups = step.lookups[:_PAGE], step.lookups[_PAGE:]
        agreements = [self.worker_code.agreement_on(lookup.cell.op) for lookup in lookups]
        keys = [_key(lookup, each.code.fingerprint) for lookup, each in zip(lookups, agreements, strict=True)]
        was_full = step.is_full
        entries, unread = ({}, set(keys)) if was_full else self._cache.read_reachable(filter(None, keys))
        missed: dict[str, Code] = {}
        for lookup, agreement, key in zip(lookups, agreements, keys, strict=True):
            code, entry = agreement.code, None if step.size > step.limit else entries.get(key)
            usable = entry if entry and self._serves(entry, lookup, agreement, step.now) else None
            answer = Answer(lookup, code.fingerprint, key, usable, b"", key in unread and not was_full)
            answer.vacant = key not in entries and key not in unread
            answer.has_format_1_entry = entry is not None and entry.observed is None
            if usable and usable.observed and not self.trusts_files:
                self.met_files = True
                _await_check(answer, usable.observed)
            if answer.hit:
                self._cache.touch(step.batch, key, answer.hit, step.now)
            else:
                missed[code.fingerprint] = code
            nodes.attempt(partial(looked_up, answer), lookup.run, lookup.cell, step)
        describe(step.batch, missed.values(), step.now)
        for run in dict.fromkeys(lookup.run for lookup in lookups):
            events.resume(run, step)

    def publish(self, step: Step) -> None:
        """Store the new results. An earlier one under the same key stays if it could be served instead."""
        earlier, _ = self._cache.read_reachable(step.replacing)
        for key, entry in step.results.items():
            old = earlier.get(key)
            if old and old.classes != entry.classes:
                changed = [label for label, digest in entry.classes.items() if old.classes.get(label) != digest]
                entry = replace(entry, outdated=tuple(changed))
            elif old and old.observed == entry.observed and old.is_fresh(step.now, entry.expires - entry.created):
                if (old.value, old.changes) != (entry.value, entry.changes) and not entry.nondeterministic:
                    details: dict[str, object] = {"action": entry.action, "key": key, "code": "nondeterministic_result"}
                    step.log.append(("a second, different result for one cache key", details))
                if not old.blobs:  # with blobs, it missed because one of them is damaged
                    continue
            self._cache.put(step.batch, key, entry, old)

    def _serves(self, entry: CacheEntry, lookup: Lookup, agreement: Agreement, now: float) -> bool:
        reuse = lookup.cell.op.cache
        return (
            reuse is not None
            and entry.observed is not None
            and entry.is_fresh(now, reuse.ttl)
            and (not entry.classes or agreement.accepts(entry.classes))
        )


def _await_check(answer: Answer, observed: bytes) -> None:
    """An entry that depends on files is a hit only once a worker has found them unchanged for this node."""
    verdict = answer.lookup.cell.record.verdict
    if not (verdict and verdict.digest == sha256(observed).digest()):
        answer.hit, answer.to_check = None, observed
    elif verdict.changes:
        answer.hit = None


def _key(lookup: Lookup, fingerprint: str) -> str:
    if not fingerprint:
        return ""
    run, reuse, files = lookup.run, lookup.cell.op.cache, lookup.cell.node.files
    if not files and reuse and reuse.scope == "app":
        return plain_key(fingerprint, lookup.arguments)
    scope = {"flow": run.origin.flow, "run": run.origin.secret}.get(reuse.scope) if reuse else None
    setting = pack((scope, files and files.effects))
    digests = {path: file.identity for path, file in lookup.reads.items()}
    return dispatch_from(bytes.fromhex(fingerprint), (setting, lookup.arguments), digests)
