"""The files behind memoised loaders, which later attempts use without reading them again.

Each read is noted under the functions on its stack that can hold on to it, whether it is made by an attempt or a start
hook. An attempt then depends on the files of the loaders that its action uses. If one of those has changed since it
was read, the loader may still hold the old contents, so the result is not kept.
"""

import inspect
import os
import re
import sys
import threading
from collections.abc import Callable, Collection, Iterator
from functools import lru_cache
from types import CodeType, FrameType, FunctionType
from typing import Any
from weakref import WeakKeyDictionary, WeakSet

from headrace_core.fingerprint import Fingerprint
from headrace_core.fingerprint.origin import namespace_of
from headrace_worker.caching.observed.exclusions import Author, author, is_excluded, is_installed
from headrace_worker.caching.observed.memos import Counts, LruCache, Read, Reads, held_by
from headrace_worker.caching.observed.naming import constants_of, names_in
from headrace_worker.caching.observed.recording import Recording
from headrace_worker.caching.observed.states import Input, Kind, file_state, stamp_of

_WRAPPER: type = type(lru_cache(print))
_LOCKS = (type(threading.Lock()), type(threading.RLock()), threading.Semaphore)
_CACHING = re.compile(r"cached|cachetools|_cache\b|lru|memoi[sz]", re.IGNORECASE)
"""In the name of a library's decorator, such as `cached_property`, `cachetools.cached` or `alru_cache`."""
_READING = re.compile(
    r"open|read|load|pars|glob|list|walk|scan|connect|file|path|conf|setting|from_|output", re.IGNORECASE
)
"""In the names that a function uses, if it may read a file. It is asked only about calls made before the hooks."""
_MAX_FUNCTIONS = 20_000


class _Function:
    """A function that has been on the stack during a read."""

    def __init__(self, code: CodeType, namespace: dict[str, Any]) -> None:
        self.code = code
        self.namespace = namespace
        self.names = frozenset({*code.co_names, *code.co_freevars})
        self.of_library = author(code.co_filename, str(namespace.get("__name__"))) is not Author.USER
        self.runs_attempts = str(namespace.get("__name__")).startswith("headrace_worker.attempts")
        """No loader is further out on a stack than this."""
        self.nested = "<locals>" in code.co_qualname
        self.reads = Reads()
        self.wrappers: WeakSet[Any] = WeakSet()
        """The `lru_cache` wrappers around it. A nested function can have several."""
        self.has_wrappers = False
        self.decorated = False
        """A caching decorator of another kind wraps it."""

    @property
    def is_loaded(self) -> bool:
        """False once its module has been unloaded or replaced."""
        return namespace_of(sys.modules.get(str(self.namespace.get("__name__")))) is self.namespace

    def add_wrapper(self, wrapper: Any) -> None:
        self.wrappers.add(wrapper)
        self.has_wrappers = True

    def may_hold(self) -> bool:
        """Whether what it reads may be kept other than by an `lru_cache`."""
        return self.decorated or self.nested or bool(_ignored and self.uses(_ignored))

    def uses(self, names: Collection[str]) -> bool:
        """A lock can't hold data, so it doesn't count."""
        return any(not issubclass(type(self.namespace.get(name)), _LOCKS) for name in self.names.intersection(names))


_functions: dict[int, _Function] = {}
"""By the address of the code."""
_caches: WeakKeyDictionary[Any, LruCache] = WeakKeyDictionary()
_library_wrappers: WeakSet[Any] = WeakSet()
"""The `lru_cache` wrappers in libraries that have read a file of the user's."""
_ignored: set[str] = set()
"""The names that any action leaves out of its fingerprint. Data may be kept under those."""
_lock = threading.RLock()


def _new_lock() -> None:
    global _lock
    _lock = threading.RLock()


os.register_at_fork(after_in_child=_new_lock)


def expect_ignored(ignore: Collection[str]) -> frozenset[str]:
    """Look out for functions that use what an action ignores. Gives the bare names."""
    names = frozenset(name.rpartition(".")[2] for name in ignore)
    _ignored.update(names)
    return names


def may_be_loading(frame: FrameType | None) -> bool:
    """False only if `note` would find nowhere to note a read by `frame`. It is much quicker, and changes nothing."""
    while frame:
        function, frame = _functions.get(id(frame.f_code)), frame.f_back
        if function is None:
            return True
        if function.runs_attempts:
            return False
        if function.has_wrappers or (not function.of_library and (function.may_hold() or _decorates(frame))):
            return True
    return False


def is_loading(frame: FrameType) -> bool:
    """Whether `note` would find somewhere to note a read by `frame`."""
    if not may_be_loading(frame):
        return False
    with _lock:
        return next(_tables_on_stack(frame), None) is not None


def note(kind: Kind, path: str, frame: FrameType, recording: Recording | None) -> None:
    """Call just before `frame` reads an absolute path."""
    input = Input(kind, path)
    with _lock:
        tables = [table for table in _tables_on_stack(frame) if input not in table]
    if tables and (read := _read_now(kind, path, recording)):
        with _lock:
            for table in tables:
                table.note(input, read)


def note_unknown(frame: FrameType) -> None:
    """Call when `frame` reads files that can't be listed."""
    with _lock:
        for table in _tables_on_stack(frame):
            table.overflowed = True


def preloaded(prints: Collection[Fingerprint], name: str) -> bytes:
    """The state of a `Kind.PRELOADED` input."""
    digests = []
    for wrapper in (wrapper for each in prints for wrapper in each.memos if _name_of(wrapper) == name):
        with _lock:
            (cache := _cache_of(wrapper)).update(wrapper)
        digests.append(cache.preloaded_digest())
    return b"".join(sorted(set(digests)))


class LoadersInUse:
    """The loaders that one attempt may use. Make it before the action is called."""

    def __init__(
        self,
        recording: Recording,
        prints: Collection[Fingerprint],
        ignore: Collection[str],
        fingerprint: Callable[[Any], Fingerprint],
    ) -> None:
        self._recording = recording
        self._prints = prints
        self._ignored = expect_ignored(ignore) if ignore else frozenset()
        self._wrappers = [wrapper for each in prints for wrapper in each.memos]
        for wrapper in self._wrappers:
            if (cache := _cache_of(wrapper)).constants is None:
                own = fingerprint(wrapper)
                cache.inner = tuple(inner for inner in own.memos if inner is not wrapper)
                cache.may_read_files = any(
                    _READING.search(name) for each in own.functions for name in names_in(each.__code__)
                )
                cache.constants = constants_of(own.functions)
            if cache.may_read_files and cache.update(wrapper).size and cache.preloaded:
                recording.add_state(Input(Kind.PRELOADED, _name_of(wrapper)))
        self._before: dict[Any, Counts] = {}
        if self._wrappers or _library_wrappers:
            with _lock:
                self._search(after_call=False)
                self._before = {each: _cache_of(each).update(each) for each in [*self._wrappers, *_library_wrappers]}

    def finish(self) -> str:
        """Add their files to the recording. Gives the reason why the result must not be kept, or nothing."""
        if not (self._wrappers or _library_wrappers or _functions):
            return ""
        with _lock:
            self._search(after_call=True)
            held = [*self._held_by_lru_caches(), *self._held_elsewhere()]
        for name, fix, reads in held:
            if reads.overflowed:
                return f"`{name}` may hold data from files that are unknown, or too many to check. {fix}"
            for (kind, path), read in reads.items():
                # Noted before it is compared, so that a change between the two is seen when the recording ends.
                self._recording.depend_on(kind, path)
                if not read.is_current(kind, path):
                    return f"`{name}` may hold data from before `{path}` changed. {fix}"
        return ""

    def _search(self, *, after_call: bool) -> None:
        caches = [(wrapper, _cache_of(wrapper)) for wrapper in self._wrappers]
        for cache in [each for wrapper, each in caches if each.search(wrapper, self._recording, after_call=after_call)]:
            for inner in cache.inner:  # What it got from another cache, it didn't read itself.
                for input, read in _cache_of(inner).reads.items():
                    cache.reads.note(input, read)

    def _held_by_lru_caches(self) -> Iterator[tuple[str, str, Reads]]:
        for wrapper in {*self._wrappers, *_library_wrappers}:
            cache = _cache_of(wrapper)
            before, now = self._before.get(wrapper, Counts(0, 0, 0)), cache.update(wrapper)
            # With no hit, it gave nothing that it held. One that wasn't called at all may be behind another loader.
            if now.hits != before.hits or (now == before and wrapper in self._wrappers):
                yield _name_of(wrapper), "Call its `cache_clear()`.", cache.reads.copy()

    def _held_elsewhere(self) -> Iterator[tuple[str, str, Reads]]:
        """Behind other caching decorators, and under ignored names. There is no telling when those let go."""
        covered = {id(function.__code__) for each in self._prints for function in each.functions}
        for address, function in _functions.items() if self._ignored else _known(covered):
            if not (function.reads or function.reads.overflowed) or not (address in covered or function.is_loaded):
                continue
            if (function.decorated and address in covered) or function.uses(self._ignored):
                reads = Reads(each for each in function.reads.items() if self._may_use(function, *each))
                reads.overflowed = function.reads.overflowed
                yield function.code.co_name, "Restart the worker.", reads

    def _may_use(self, function: _Function, input: Input, read: Read) -> bool:
        recording = self._recording
        if function.nested and read.app not in (0, recording.app):  # another closure with the same code
            return False
        return not recording.has_read(input) and (not read.given or recording.is_given(input.name))


def _known(addresses: set[int]) -> list[tuple[int, _Function]]:
    return [(address, _functions[address]) for address in addresses if address in _functions]


def _cache_of(wrapper: Any) -> LruCache:
    with _lock:
        if (cache := _caches.get(wrapper)) is None:
            cache = _caches[wrapper] = LruCache()
            if type(plain := inspect.unwrap(wrapper)) is FunctionType:
                function = _function(plain.__code__, plain.__globals__)
                function.add_wrapper(wrapper)
                if cache.update(wrapper).size:
                    cache.reads = function.reads.copy()
            if cache.update(wrapper).size and not cache.reads:
                cache.preloaded = held_by(wrapper)
        return cache


def _name_of(wrapper: Any) -> str:
    return str(getattr(wrapper, "__qualname__", "a helper"))


def _function(code: CodeType, namespace: dict[str, Any]) -> _Function:
    if (function := _functions.get(id(code))) is None:
        if len(_functions) >= _MAX_FUNCTIONS:
            for address in [address for address, each in _functions.items() if not (each.reads or each.wrappers)]:
                del _functions[address]
        function = _functions[id(code)] = _Function(code, namespace)
        _find_wrappers(function)
    return function


def _find_wrappers(function: _Function) -> None:
    """Among its module's globals and its class's attributes. Fingerprints find those of nested functions."""
    first, _, rest = function.code.co_qualname.partition(".")
    declared: Any = function.namespace.get(first)
    if rest and issubclass(type(declared), type):
        declared = vars(declared).get(rest)
    candidates: list[Any] = [declared, *function.namespace.values()]
    for wrapper in candidates:
        plain = inspect.unwrap(wrapper) if issubclass(type(wrapper), _WRAPPER) else None
        if getattr(plain, "__code__", None) is function.code:
            function.add_wrapper(wrapper)
    function.decorated = not rest and type(declared) is not _WRAPPER and bool(_CACHING.search(type(declared).__name__))


def _tables_on_stack(innermost: FrameType) -> Iterator[Reads]:
    frame: FrameType | None = innermost
    while frame:
        function, frame = _function(frame.f_code, frame.f_globals), frame.f_back
        if function.runs_attempts:
            return
        if function.of_library and not function.has_wrappers:  # Most frames are, and this runs for every read.
            continue
        for wrapper in function.wrappers if function.has_wrappers else ():
            (cache := _cache_of(wrapper)).update(wrapper)
            yield cache.reads
            if function.of_library:
                _library_wrappers.add(wrapper)
        if not function.has_wrappers:
            if _decorates(frame):
                function.decorated = True
            if function.may_hold():
                yield function.reads


def _decorates(caller: FrameType | None) -> bool:
    if caller is None:
        return False
    code = caller.f_code
    return _is_caching_decorator(code.co_filename, str(caller.f_globals.get("__name__")), code.co_qualname)


@lru_cache(maxsize=_MAX_FUNCTIONS)
def _is_caching_decorator(file: str, module: str, name: str) -> bool:
    """The user's own keep their data where the fingerprint sees it."""
    if module.startswith("headrace_core.fingerprint"):  # It wraps the getter of a `cached_property`.
        return True
    return is_installed(file) and bool(_CACHING.search(f"{module}.{name}"))


def _read_now(kind: Kind, path: str, recording: Recording | None) -> Read | None:
    """`None` for a file that doesn't count."""
    stamp = stamp_of(path) if kind is Kind.CONTENTS else None
    settled = stamp if stamp and stamp.is_settled else None
    if recording is None:  # A settled stamp is enough, so what uncached code reads needn't be hashed.
        return (
            None if is_excluded(os.path.realpath(path)) else Read(None if settled else file_state(kind, path), settled)
        )
    if kind is Kind.MATCHES:  # The recording may hold the matches by their relative names.
        if is_excluded(os.path.realpath(path)):
            return None
        return Read(file_state(kind, path), None, recording.is_given(path), recording.app)
    if not recording.counts(kind, path):
        return None
    state = recording.state_of(kind, path) or (None if settled else file_state(kind, path))
    return Read(state, settled, recording.is_given(path), recording.app)
