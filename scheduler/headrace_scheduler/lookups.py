"""Answers the machine's cache look-ups, under the code that the workers agree on."""

from collections import defaultdict
from contextlib import suppress
from functools import partial

from headrace_broker.cache import ResultCache
from headrace_broker.fleet import live_members
from headrace_broker.store import Store
from headrace_core import names
from headrace_core.action_code import ActionCode
from headrace_core.errors import HeadraceError
from headrace_core.flow.registry import Registry
from headrace_core.packing import pack
from headrace_core.plan import dispatch_from
from headrace_core.records import CODE, Code
from headrace_scheduler.machine import calls, nodes, rounds
from headrace_scheduler.machine.calls import call_of
from headrace_scheduler.machine.step import Answer, Lookup, Step


class Lookups:
    def __init__(self, app: Registry, store: Store, cache: ResultCache) -> None:
        self._store = store
        self._cache = cache
        self._own: dict[str, ActionCode] = {}
        for name, action in app.actions.items():
            if action.cache and action.implementation:
                with suppress(HeadraceError):  # a worker refuses to start on this, and says why
                    self._own[name] = ActionCode(action)

    def answer(self, step: Step) -> None:
        """A hit lets further nodes ask, so this goes on until none does."""
        if not step.lookups:
            return
        # Read for each commit: a worker with new code may have joined a moment ago.
        codes = self._agreed()
        while lookups := step.lookups:
            step.lookups = []
            found = [codes.get(call_of(lookup.cell).action) for lookup in lookups]
            keys = [_key(lookup, code) if code else "" for lookup, code in zip(lookups, found, strict=True)]
            wanted = list(dict.fromkeys(filter(None, keys)))
            hits = dict(zip(wanted, self._cache.fetch(wanted, step.now), strict=True))
            for lookup, code, key in zip(lookups, found, keys, strict=True):
                if hit := hits.get(key):
                    self._cache.touch(step.batch, key, hit, step.now)
                elif code:
                    self._describe(code, step)
                answer = Answer(lookup, code.fingerprint if code else "", key, hit)
                nodes.guarded(partial(calls.looked_up, answer), lookup.run, lookup.cell, step)
            for run in dict.fromkeys(lookup.run for lookup in lookups):
                rounds.advance(run, step)

    def publish(self, step: Step) -> None:
        """The first result under a key stays."""
        if not step.results:
            return
        keys = list(step.results)
        for key, old in zip(keys, self._cache.fetch(keys, step.now), strict=True):
            entry = step.results[key]
            if old is None:
                self._cache.put(step.batch, key, entry, step.now)
            elif (old.value, old.changes) != (entry.value, entry.changes) and not entry.nondeterministic:
                details: dict[str, object] = {"action": entry.action, "key": key, "code": "nondeterministic_result"}
                step.log.append(("a second, different result for one cache key", details))

    def _agreed(self) -> dict[str, Code]:
        """An action is left out, and so bypasses the cache, while its workers disagree."""
        advertised: defaultdict[str, dict[str, Code]] = defaultdict(dict)
        for advert in live_members(self._store).values():
            for action, code in advert.code.items():
                advertised[action][code.fingerprint] = code
        agreed = {action: next(iter(codes.values())) for action, codes in advertised.items() if len(codes) == 1}
        for action, own in self._own.items():
            if action not in advertised:
                agreed[action] = own.code
            if agreed.get(action) == own.code and not own.current():
                del agreed[action]
        return {action: code for action, code in agreed.items() if code.fingerprint}

    @staticmethod
    def _describe(code: Code, step: Step) -> None:
        """Keep what a fingerprint was made of, for `why`."""
        record = names.code_record(code.fingerprint)
        if record not in step.batch.puts:
            step.batch.puts[record][CODE] = pack(code)


def _key(lookup: Lookup, code: Code) -> str:
    run, cell, arguments, reads = lookup
    reuse, files = call_of(cell).cache, cell.node.files
    scope = {"flow": run.origin.flow, "run": run.origin.secret}.get(reuse.scope) if reuse else None
    setting = pack((scope, files and files.effects))
    digests = {path: f"{file.digest}{'x' * file.executable}" for path, file in reads.items()}
    return dispatch_from(bytes.fromhex(code.fingerprint), (setting, arguments), digests)
