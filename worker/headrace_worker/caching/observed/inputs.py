"""One attempt's undeclared inputs, from before its call until its result is kept or not."""

import inspect
import os
from collections.abc import Callable, Collection, Iterable
from functools import cache, partial
from typing import Any, NamedTuple
from weakref import WeakKeyDictionary, WeakSet, finalize

from headrace_core.fingerprint import Fingerprint, fingerprint
from headrace_core.fingerprint.tracking import Tracked, not_cached
from headrace_core.flow.declarations.action import Action
from headrace_core.plan.files.filesets import Effects, coverage
from headrace_worker.caching.observed import checking, engines, hooks, loaders
from headrace_worker.caching.observed.naming import constants_of, is_pattern, paths_among, paths_used, quoted_in
from headrace_worker.caching.observed.pieces import Destination, destinations_of
from headrace_worker.caching.observed.queries import Query, queries_of
from headrace_worker.caching.observed.recording import Recording, unobserved
from headrace_worker.caching.observed.states import Input, Kind, Location, stamp_of, working_folder


class _Named(NamedTuple):
    """What the code of one fingerprint says about the files that native code reads for it."""

    constants: list[str]
    pieces: list[str]
    """The further constants that come only from pieces of f-strings."""
    destinations: list[Destination]
    paths: list[str]
    """The constants that count even while they name nothing."""
    queries: list[Query]
    bypassed: str
    """An engine's function that it calls without being seen."""


_named: dict[int, _Named] = {}
"""By the address of a live fingerprint. Equal ones may belong to code in different folders."""
_variables: WeakKeyDictionary[Action[..., Any], set[Input]] = WeakKeyDictionary()
"""The environment variables that libraries have read for each action. A library often reads one only the first time."""
_watched: WeakSet[Action[..., Any]] = WeakSet()
_warned: WeakSet[Action[..., Any]] = WeakSet()


def watch(actions: Iterable[Action[..., Any]]) -> None:
    """Start noticing reads, if any action is cached. Call it before the start hooks, which may fill a loader."""
    for action in actions:
        if action.cache and action.implementation:
            loaders.expect_ignored(action.cache.ignore)
            hooks.install()
            _watched.add(action)


def location_of(action: Action[..., Any], identity: Tracked | None) -> Location:
    preloaded = partial(loaders.preloaded, identity.taken.prints if identity else ())
    return Location(working_folder(), _source_folder(action), preloaded)


def _source_folder(action: Action[..., Any]) -> str:
    source = getattr(inspect.unwrap(action.fn), "__globals__", {}).get("__file__")
    return _folder_of(source) if source else ""


@cache
def _folder_of(file: str) -> str:
    return os.path.dirname(os.path.abspath(file))


class AttemptInputs:
    def __init__(self, action: Action[..., Any], identity: Tracked) -> None:
        if action not in _watched:  # The test engine also runs actions that were declared after it was made.
            watch([action])
        self._action = action
        self._loaders: loaders.LoadersInUse | None = None
        self.recording = Recording(location_of(action, identity), id(action.app))

    def before_call(
        self, arguments: dict[str, Any], values: list[object], prints: Collection[Fingerprint], declared: Effects | None
    ) -> None:
        """`values` are all that its `arguments` hold."""
        action, recording = self._action, self.recording
        ignore = action.cache.ignore if action.cache else ()
        with unobserved():
            paths = list(paths_among(values))
            if declared and paths:  # Those name files in the workspace, whatever the working folder has.
                in_workspace = coverage((*declared.reads, *declared.writes, *declared.removes))
                paths = [path for path in paths if os.path.isabs(path) or not in_workspace(path)]
            for path in paths:
                if os.path.isdir(path):
                    recording.may_read_within(path, "an argument", given=True)
                else:
                    recording.may_read(path, given=True)
            for each in prints:
                if id(each) not in _named:
                    quoted = dict.fromkeys(path for query in each.queries for path in quoted_in(query))
                    given = [(function, call) for function in each.functions for call in destinations_of(function)]
                    but = {(function, call.piece) for function, call in given}
                    constants = [*constants_of(each.functions, but), *quoted]
                    _named[id(each)] = _Named(
                        constants,
                        sorted({*constants_of(each.functions)} - {*constants}) if given else [],
                        [call for _, call in given],
                        paths_used(each.functions),
                        queries_of(each.functions),
                        engines.bypassed_by(each.functions),
                    )
                    finalize(each, _named.pop, id(each), None)
                constants, _, _, sure_paths, queries, bypassed = _named[id(each)]
                for path in sure_paths:
                    recording.may_miss(path)
                if bypassed:
                    recording.problem = (
                        f"it calls `{bypassed}` by a name of its own, so the files that it opens can't be seen. "
                        f"Import the module, and write `{bypassed}(...)`."
                    )
                for query in queries:
                    source = query.hidden_source(action.implementation, arguments)
                    if source and not engines.may_run(source, each):
                        recording.problem = (
                            f"it builds a query whose path after `{source}` is computed, so that file can't be known. "
                            "Put an argument or a global straight into the query, or into its parameters."
                        )
                    for path in paths_among(query.paths(action.implementation, arguments)):
                        recording.may_read(path)
                self._note_constants(constants)
            if calls := [call for each in prints for call in _named[id(each)].destinations]:
                with recording.standing_in(calls):
                    self._note_constants(piece for each in prints for piece in _named[id(each)].pieces)
                    self._note_constants(call.template.known_text(action.implementation, arguments) for call in calls)
            take = partial(fingerprint, ignore=ignore, codecs=action.app.values.registered)
            self._loaders = loaders.LoadersInUse(recording, prints, ignore, take)

    def _note_constants(self, constants: Iterable[str]) -> None:
        for path in constants:
            if stamp_of(path):
                self.recording.may_read(path)
            elif is_pattern(path):
                for pattern in paths_among([path]):
                    self.recording.may_read_within(pattern, "a constant")

    def objection(self, returned: Iterable[object]) -> str:
        """Call with all that the action's result holds. Gives the reason why it must not be kept, or nothing."""
        with unobserved():
            if self.recording.seen or _variables:
                self._settle_variables()
            why = self._loaders.finish() if self._loaders else ""
            why = why or self.recording.finish(returned)
        if why and self._action not in _warned:
            _warned.add(self._action)
            not_cached(self._action.name, why)
        return why

    def _settle_variables(self) -> None:
        ignore = self._action.cache.ignore if self._action.cache else ()
        if read := [input for input in list(self.recording.seen) if input.kind is Kind.VARIABLE]:
            _variables.setdefault(self._action, set()).update(read)
        for input in list(_variables.get(self._action, ())):
            if input.name in ignore or "os.environ" in ignore:
                self.recording.seen.pop(input, None)
            else:
                self.recording.add_state(input)

    def packed(self, keep: Callable[[bytes], bytes]) -> bytes:
        return checking.packed(self.recording, keep)
