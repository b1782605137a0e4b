"""Noticing what Python code reads: through audit events, and through wrappers for the functions that raise none."""

import glob
import linecache
import mimetypes
import os
import shutil
import sys
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import wraps
from itertools import islice, takewhile
from types import FrameType
from typing import Any

from headrace_core.context import current_context
from headrace_worker.caching.observed import engines, loaders, patterns, variables
from headrace_worker.caching.observed.exclusions import Author, author, call_for_user, is_in_cache_folder
from headrace_worker.caching.observed.globbing import name_filter
from headrace_worker.caching.observed.intent import Intent, intent_of, was_given
from headrace_worker.caching.observed.naming import (
    from_url,
    has_wildcards,
    named_by_script,
    names_in,
    paths_among,
    readings_of,
    words_of,
)
from headrace_worker.caching.observed.partitions import partitions_written
from headrace_worker.caching.observed.pieces import use_at
from headrace_worker.caching.observed.recording import Recording, current, running, this_thread, unobserved
from headrace_worker.caching.observed.sql import Target, UnknownFiles
from headrace_worker.caching.observed.states import MAX_FILES, Input, Kind, some_names, stamp_of, working_folder

_HOUSEKEEPING = ("importlib._bootstrap", "_frozen_importlib", "linecache", "logging", "logging.handlers", "tempfile")
"""The modules that read files for Python's own purposes, such as an import or a traceback."""
_SEARCHING = ("importlib.metadata", "zipimport", "platform", "zoneinfo._tzpath")
"""These look in many places for what their caller wants. Only the files that they open count."""
_USING_LIBRARIES = ("headrace_broker", "headrace_scheduler", "headrace_core.values")
"""Where Headrace calls libraries for itself, and never the action."""
_SHELLS = {"sh", "bash"}
_RETURNING_METADATA = {"stat", "lstat", "getsize", "getmtime", "getctime", "getatime", "run"}
"""The standard library's functions that pass a `stat` result on. Its others only ask what kind of file is there."""
_SEEKING_PARENT = [getattr(function, "__code__", None) for function in (os.path.exists, os.makedirs)]
"""`makedirs` asks whether each parent exists, but ends the same either way."""

_installing = threading.Lock()
_installed = False


def install() -> None:
    """An audit hook can't be removed, so only a process that runs cached actions gets one."""
    global _installed
    with _installing:
        if _installed:
            return
        _installed = True
        sys.addaudithook(_audit)
        for name in ("stat", "lstat", "access", "readlink"):
            _wrap(name)
        _wrap_expanduser()
        _wrap_linecache()
        variables.install(_is_library_at_work)
        engines.install(_notice_query)


def _notice_query(paths: Iterable[str | Target]) -> bool:
    """Finding a query's files is slow, so in an uncached attempt that is done only for a loader."""
    if this_thread.unobserved:
        return True
    if current_context.get(None) and not current():
        with unobserved():
            if not loaders.is_loading(sys._getframe(1)):
                return False
    _handle("query", (paths,))
    return True


def _audit(event: str, arguments: tuple[Any, ...]) -> None:
    if event in _HANDLERS and not this_thread.unobserved:
        _handle(event, arguments)


def _wrap(name: str) -> None:
    original = getattr(os, name)

    @wraps(original)
    def observed(*args: Any, **kwargs: Any) -> Any:
        if not this_thread.unobserved and kwargs.get("dir_fd") is None:
            _handle("os.stat", args[:1] or (kwargs.get("path"),))
        return original(*args, **kwargs)

    observed.__module__ = "os"  # so that it still pickles by reference
    for supported in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks, os.supports_effective_ids):
        if original in supported:
            supported.add(observed)
    setattr(os, name, observed)
    if getattr(globber := getattr(glob, "_StringGlobber", None), name, None) is original:
        setattr(globber, name, staticmethod(observed))  # Python 3.13's `Path.glob` keeps its own reference.


def _wrap_expanduser() -> None:
    """Libraries with native readers, such as Arrow and Polars, pass each path through it first."""
    original = os.path.expanduser

    @wraps(original)
    def observed(path: Any) -> Any:
        expanded = original(path)
        if not this_thread.unobserved:
            _handle("os.path.expanduser", (path, expanded))
        return expanded

    os.path.expanduser = observed


def _wrap_linecache() -> None:
    """Tracebacks use it for Python's own purposes, but the user's code may read data with it."""
    original = linecache.getlines

    @wraps(original)
    def observed(filename: str, module_globals: Any = None) -> list[str]:
        lines = original(filename, module_globals)
        caller = next((frame for frame in _stack(sys._getframe()) if _module(frame) != "linecache"), None)
        if caller and _author(caller) is Author.USER and not this_thread.unobserved:
            with unobserved():
                _Event(caller, current()).took_lines(os.fspath(filename))
        return lines

    linecache.getlines = observed


def _handle(event: str, arguments: tuple[Any, ...]) -> None:
    """It never raises, since the action's own call would fail in its place.

    While no attempt is observed, a read matters only if it fills a memoised loader, as a start hook's may.
    """
    frame = sys._getframe(1).f_back
    if not running and not loaders.may_be_loading(frame):
        return
    with unobserved():
        if frame is None or (not event.startswith("tempfile.") and _is_housekeeping(frame, opens=event == "open")):
            return
        recordings = current()
        try:
            _HANDLERS[event](_Event(frame, recordings), *arguments)
        except (TypeError, ValueError):
            return  # It is no path, so the call itself is about to fail.
        except Exception as error:
            for recording in recordings:
                recording.problem = f"what it read couldn't be followed: {error!r}."


class _Event:
    def __init__(self, frame: FrameType, recordings: list[Recording]) -> None:
        self.frame = frame
        self.recordings = recordings

    def read(self, kind: Kind, path: Any) -> None:
        if isinstance(path, int):  # a descriptor, which was noted when it was opened
            return
        path = os.fsdecode(path)
        if "\0" in path or not path:
            return
        for recording in self.recordings:
            recording.read(kind, path)
        self._note_for_loaders(kind, path)

    def _may_read(self, path: str, *, surely: bool = False) -> None:
        for recording in self.recordings:
            recording.may_read(path, surely=surely)
        if stamp_of(path):
            self._note_for_loaders(Kind.CONTENTS, path)
        elif surely and os.path.isdir(path):
            self._note_matches_for_loaders(os.path.join(glob.escape(path), "**"))

    def _may_read_matches(self, pattern: str, *, surely: bool) -> None:
        for recording in self.recordings:
            recording.may_read(pattern, pattern=True, surely=surely)
        self._note_matches_for_loaders(pattern)
        self._used_pattern(pattern)

    def _used_pattern(self, pattern: str = "") -> None:
        for recording in self._surely_its():
            callers = (frame for frame in _stack(self.frame) if _author(frame) is Author.USER)
            if recording.indirect.stand_ins and (caller := next(callers, None)):
                recording.used_pattern(use_at(caller, pattern))

    def _note_matches_for_loaders(self, pattern: str) -> None:
        if loaders.may_be_loading(self.frame):
            absolute = os.path.join(glob.escape(working_folder()), pattern)
            self._note_for_loaders(Kind.MATCHES, absolute)
            for match in filter(stamp_of, patterns.matches(absolute, "/", MAX_FILES + 1)):
                self._note_for_loaders(Kind.CONTENTS, match)

    def _may_write(self, path: Any, *, is_product: bool = True, parts: Sequence[str] = ()) -> None:
        path = os.fsdecode(path)
        is_product = is_product and bool(self.recordings) and not self._is_librarys_cache(os.path.abspath(path))
        for recording in self.recordings:
            recording.may_write(path, is_product=is_product, parts=parts)

    def _given_to_writer(self, path: Any) -> None:
        self._may_write(path, parts=partitions_written(self._library_call()) if self.recordings else ())

    def _is_librarys_cache(self, absolute: str) -> bool:
        call = self._library_call() if is_in_cache_folder(absolute) else []
        return bool(call) and not was_given(call[-1], absolute)

    def _intent(self) -> Intent:
        return intent_of(self._library_call())

    def _library_call(self) -> list[FrameType]:
        """Innermost first."""
        call = takewhile(lambda frame: _author(frame) is not Author.USER, _stack(self.frame))
        return [frame for frame in call if _author(frame) is Author.LIBRARY]

    def _note_for_loaders(self, kind: Kind, path: str) -> None:
        only = self.recordings[0] if len(self.recordings) == 1 else None
        loaders.note(kind, os.path.join(working_folder(), path), self.frame, only)

    def opened(self, path: Any, mode: object, flags: int) -> None:
        if isinstance(path, int):
            return
        if flags & os.O_EXCL:
            self.read(Kind.PRESENCE, path)
        replacing = bool(flags & (os.O_TRUNC | os.O_EXCL))
        if not replacing and flags & os.O_ACCMODE != os.O_WRONLY:
            self.read(Kind.CONTENTS, path)
            for named in named_by_script(os.fsdecode(path)):
                self._may_read(named)
        if flags & (os.O_WRONLY | os.O_RDWR | os.O_CREAT):
            self._may_write(path, is_product=not flags & os.O_APPEND)
        if replacing or flags & os.O_CREAT:
            for recording in self._surely_its():
                recording.wrote(os.fsdecode(path), replacing=replacing)

    def listed(self, path: Any) -> None:
        self.read(Kind.LISTING, "." if path is None else path)

    def scanned(self, path: Any) -> None:
        """The entries' own `stat` can't be wrapped, so code that mentions one is taken to call it on each."""
        if isinstance(path, str | os.PathLike) and (expression := name_filter(self.frame)):
            self.read(Kind.SOME_NAMES, some_names(os.fsdecode(path), expression))
            self._used_pattern()
            return
        self.listed(path)
        may_stat = _author(self.frame) is not Author.PYTHON and "stat" in names_in(self.frame.f_code)
        if may_stat and not isinstance(path, int) and os.path.isdir(path := path or "."):
            for name in os.listdir(path):
                self.read(Kind.METADATA, os.path.join(path, name))

    def probed(self, path: Any) -> None:
        if [frame.f_code for frame in islice(_stack(self.frame), 2)] == _SEEKING_PARENT:
            return
        caller, passed_on = None, True
        for frame in _stack(self.frame):
            if _author(frame) is not Author.PYTHON:
                caller = frame
                break
            passed_on &= frame.f_code.co_name in _RETURNING_METADATA or _module(frame).startswith(("thread", "concur"))
        if caller and _author(caller) is Author.LIBRARY:
            if (intent := self._intent()) in (Intent.REPLACE, Intent.WRITE):
                return
            if isinstance(path, int) or not stamp_of(path):
                passed_on = False  # A folder's times change with all that is in it, and libraries look at many.
            else:  # A library that looks at a file often reads it next, in native code.
                self._may_read(os.fsdecode(path), surely=intent is Intent.READ)
        self.read(Kind.METADATA if passed_on else Kind.PRESENCE, path)

    def took_lines(self, path: str) -> None:
        self.read(Kind.CONTENTS, path)
        held: tuple[Any, ...] = linecache.cache.get(path, ())
        if len(held) > 1 and held[1] is not None:
            now = os.stat(path) if os.path.exists(path) else None
            if not now or held[:2] != (now.st_size, now.st_mtime):
                for recording in self.recordings:
                    recording.problem = (
                        f"`linecache` holds lines from before `{path}` changed. Call its `checkcache()`."
                    )

    def connected(self, database: Any) -> None:
        name = os.fsdecode(database)
        if ":memory:" not in name and "mode=memory" not in name:
            self.read(Kind.CONTENTS, from_url(name))

    def spawned(self, program: Any, command: Any, folder: Any = None, *_: object) -> None:
        words = [*words_of([command] if isinstance(command, str | bytes | os.PathLike) else command)]
        program = os.fsdecode(program)
        # The words of a shell command may be further programs.
        commands = [word for word in words if shutil.which(word)] if os.path.basename(program) in _SHELLS else []
        for name in [program, *commands]:
            if "/" in name and name != shutil.which(os.path.basename(name)):
                continue  # It is among the words, as a path.
            for recording in self.recordings:
                recording.add_state(Input(Kind.PROGRAM, os.path.basename(name)))
            words = [word for word in words if word != name]
        if isinstance(folder, str | bytes | os.PathLike):
            folder = os.fsdecode(folder)
            words = [folder, *(os.path.join(folder, word) for word in words if word.strip("/"))]
        for path in paths_among(words):
            self._may_read(path)

    def expanded(self, given: Any, path: Any) -> None:
        """Libraries also look for their own settings under `~`, so there only a file that exists counts."""
        caller = _author(self.frame)
        # A compiled library has no frame, so it looks like a caller that never mentions the function.
        from_compiled = caller is Author.USER and "expanduser" not in self.frame.f_code.co_names
        if not (caller is Author.LIBRARY or from_compiled):
            return
        intent = Intent.READ if from_compiled else self._intent()
        if intent in (Intent.REPLACE, Intent.WRITE):
            self._given_to_writer(path)
        if intent is Intent.REPLACE:
            for recording in self._surely_its():
                recording.wrote(os.fsdecode(path), replacing=True)
        elif intent is not Intent.WRITE:
            to_polars = _module(self.frame).startswith("polars.")
            if to_polars or os.fspath(given) == path or stamp_of(path):
                for reading in readings_of(os.fsdecode(path)):
                    self._given_to_library(given, reading, intent is Intent.READ, to_polars)

    def _given_to_library(self, given: Any, path: str, to_reader: bool, to_polars: bool) -> None:
        if "://" in path or not path.strip("/"):
            return
        if has_wildcards(path):
            self._may_read_matches(path, surely=to_reader)
        # Other text may be no path at all, so it is judged by its looks.
        is_path = to_reader and to_polars
        is_path |= (to_reader or isinstance(given, os.PathLike)) and not os.path.lexists(path)
        for each in [path] if is_path else paths_among([path]):
            self._may_read(each, surely=to_reader)

    def queried(self, paths: Iterable[str | Target]) -> None:
        try:
            for path in dict.fromkeys(paths):
                if isinstance(path, Target):
                    self._given_to_writer(path.path)
                elif has_wildcards(path):
                    self._may_read_matches(path, surely=True)
                    if os.path.lexists(path):
                        self._may_read(path, surely=True)
                else:
                    self._may_read(path, surely=True)
        except UnknownFiles as unknown:
            loaders.note_unknown(self.frame)
            for recording in self.recordings:
                recording.problem = str(unknown)

    def forked(self) -> None:
        for recording in self.recordings:
            recording.expect_child()

    def ran_shell(self, command: Any) -> None:
        self.spawned("sh", command)

    def made_link(self, source: Any, path: Any, *_: object) -> None:
        self._may_write(path)

    def made_folder(self, path: Any, *_: object) -> None:
        self._may_write(path, is_product=False)
        for recording in self._surely_its():
            recording.made(os.fsdecode(path), temporary=False)

    def made_temporary(self, path: Any) -> None:
        self._may_write(path, is_product=False)
        for recording in self.recordings:
            recording.made(os.fsdecode(path), temporary=True)

    def moved(self, source: Any, target: Any, *_: object) -> None:
        """For a hard link too. Either way, the target now has what the source had."""
        if self.recordings:
            self.read(Kind.CONTENTS, source)
        self._may_write(target)
        for recording in self._surely_its():
            recording.wrote(os.fsdecode(target), replacing=True)

    def _surely_its(self) -> list[Recording]:
        """A write makes a file stop counting, so it must not be credited to an attempt that didn't make it."""
        return [recording for recording in self.recordings if recording.owns_this_thread()]


_HANDLERS: dict[str, Callable[..., None]] = {
    "open": _Event.opened,
    "os.listdir": _Event.listed,
    "os.scandir": _Event.scanned,
    "os.stat": _Event.probed,
    "sqlite3.connect": _Event.connected,
    "subprocess.Popen": _Event.spawned,
    "os.posix_spawn": _Event.spawned,
    "os.fork": _Event.forked,
    "os.path.expanduser": _Event.expanded,
    "query": _Event.queried,
    "os.system": _Event.ran_shell,
    "os.mkdir": _Event.made_folder,
    "os.rename": _Event.moved,
    "os.link": _Event.moved,
    "os.symlink": _Event.made_link,
    "tempfile.mkstemp": _Event.made_temporary,
    "tempfile.mkdtemp": _Event.made_temporary,
}


def _stack(frame: FrameType | None) -> Iterator[FrameType]:
    while frame:
        if frame.f_globals is not globals() and frame.f_globals is not vars(engines):  # Wrappers only pass a call on.
            yield frame
        frame = frame.f_back


def _module(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__"))


def _author(frame: FrameType) -> Author:
    if frame.f_code is call_for_user.__code__:
        return Author.USER
    return author(frame.f_code.co_filename, _module(frame))


def _is_library_at_work(frame: FrameType) -> bool:
    """The fingerprint has the variables that the user's own code reads, and a program counts however it was found."""
    in_library = _author(frame) in (Author.PYTHON, Author.LIBRARY)
    return in_library and _module(frame) != "subprocess" and not _is_housekeeping(frame)


def _is_housekeeping(innermost: FrameType, *, opens: bool = False) -> bool:
    """Whether Python or Headrace is reading for itself, rather than for the user's code."""
    through_library = False
    for frame in _stack(innermost):
        match _author(frame):
            case Author.USER:
                return False
            case Author.LIBRARY:  # It may be the action itself, if the app is installed.
                through_library = True
            case Author.HEADRACE:
                return not through_library or _module(frame).startswith(_USING_LIBRARIES)
            case Author.PYTHON if _module(frame) in _HOUSEKEEPING or frame.f_code.co_name == "rmtree":
                return True
            case Author.PYTHON if _loads_system_tables(frame):
                return True
            case Author.PYTHON if _module(frame) in _SEARCHING and not opens:
                return True
    return False


def _loads_system_tables(frame: FrameType) -> bool:
    """`mimetypes` reads the system's tables once, for whichever attempt comes first. Other files are the caller's."""
    is_init = _module(frame) == "mimetypes" and frame.f_code.co_name == "init"
    return is_init and frame.f_locals.get("file") in mimetypes.knownfiles
