"""What one attempt has read, each file as it was when first touched, and its outputs."""

import os
import stat
import tempfile
import threading
from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import islice
from typing import IO, NamedTuple

import msgspec

from headrace_core.context import current_context
from headrace_core.packing import pack
from headrace_worker.caching.observed.digests import Stamp
from headrace_worker.caching.observed.exclusions import is_excluded
from headrace_worker.caching.observed.indirect import IndirectInputs
from headrace_worker.caching.observed.naming import folders_above, is_pattern, is_within
from headrace_worker.caching.observed.outputs import Outputs
from headrace_worker.caching.observed.pieces import Destination, Use
from headrace_worker.caching.observed.states import (
    ABSENT,
    MAX_FILES,
    MAX_HASHED_BYTES,
    Input,
    Kind,
    Location,
    differences,
    stamp_of,
    working_folder,
)

_WHOLE_FILE = (Kind.CONTENTS, Kind.STAMP)


class Seen(NamedTuple):
    state: bytes
    stamp: Stamp | None = None
    """It shows a change that was undone before the attempt ended."""


_unpack_from_child = msgspec.msgpack.Decoder(tuple[bytes, tuple[Kind, Seen] | bool]).decode
"""A path, and what a child saw there. If it wrote there instead, whether that is a product."""


class Recording:
    """The threads of an attempt share it."""

    def __init__(self, location: Location, app: int) -> None:
        self.location = location
        self.app = app
        """The address of the attempt's app."""
        self.seen: dict[Input, Seen] = {}
        self.given: set[str] = set()
        """The absolute paths that its arguments name."""
        self.problem = ""
        """Why the record is incomplete, if it is."""
        self.indirect = IndirectInputs(location)
        self._read: set[Input] = set()
        """What Python itself read for it, by absolute path."""
        self._read_natively: set[str] = set()
        self._written: set[str] = set()
        self._temporary: set[str] = set()
        self._made: set[str] = set()
        self._to_be_made: set[str] = set()
        """What was missing when the attempt told a writer to write there."""
        self._missing: list[str] = []
        """The paths among its constants that named nothing when it began."""
        self._outputs = Outputs(location)
        self._hashed = 0
        self._lock = threading.RLock()
        self._from_children: IO[bytes] | None = None
        """A file to which forked children append what they see."""
        self._in_child = False

    def read(self, kind: Kind, path: str) -> None:
        """Call just before the attempt reads."""
        with self._lock:
            path = self._name(path)
            absolute = self.location.absolute(path)
            if absolute in self._written and not self._has_contents(path):
                return  # The attempt wrote what it now reads.
            place = os.path.dirname(absolute) if kind is Kind.SOME_NAMES else absolute
            if place in self._to_be_made and os.path.lexists(place):
                self._made.add(place)
            self._read.add(Input(kind, absolute))
            if kind is Kind.CONTENTS:
                if os.path.isdir(absolute):  # Names inside it can now be opened relative to the descriptor.
                    self._add_tree(path)
                elif _is_pipe(absolute) and not is_excluded(os.path.realpath(os.path.dirname(absolute))):
                    self.problem = f"it read the pipe `{path}`, whose contents can't be checked."
            self._add(kind, path)

    def may_read(self, path: str, *, given: bool = False, pattern: bool = False, surely: bool = False) -> None:
        """Note a file, folder or pattern that native code or another program could read unnoticed.

        `pattern` says that it is one, however it looks. `surely` says that a reader was given it, so that it still
        counts if the attempt goes on to overwrite it.
        """
        with self._lock:
            path = self._name(path)
            paths = [path]
            if pattern or is_pattern(path):
                paths = self.location.matches(path)
                if pattern or paths or os.path.dirname(path):
                    self.indirect.discard(path)
                    self.add_state(Input(Kind.MATCHES, path))
                    paths += [path] if "[" in path else []  # It may also be the name of a missing file.
            for each in paths:
                absolute = self.location.absolute(each)
                if given:
                    self.given.add(absolute)
                if surely:
                    self._read_natively.add(absolute.rstrip("/"))
                if os.path.isdir(absolute):
                    self._add_tree(each)
                elif absolute not in self._written:
                    self._add(Kind.CONTENTS, each)

    def may_read_within(self, path: str, named_by: str, *, given: bool = False) -> None:
        """As `may_read`, for a folder or a pattern of which the attempt may need only a part."""
        with self._lock:
            before = len(self.seen)
            self.may_read(path, given=given)
            self.indirect.add_within_folder(islice(self.seen, before, None), named_by)

    @contextmanager
    def standing_in(self, calls: list[Destination]) -> Iterator[None]:
        """What is first noted within this stops counting if all of `calls` are seen, and nothing else needs it."""
        before = len(self.seen)
        yield
        self.indirect.add_stand_ins(islice(self.seen, before, None), calls)

    def used_pattern(self, use: Use) -> None:
        with self._lock:
            self.indirect.used_pattern(use)

    def may_miss(self, path: str) -> None:
        """Note a `Path` that the code holds. If it is missing, that counts, unless the attempt goes on to make it."""
        if "\0" not in path and not os.path.lexists(self.location.absolute(path)):
            self._missing.append(path)

    def wrote(self, path: str, *, replacing: bool) -> None:
        """Call just before the attempt opens a file only to write it."""
        with self._lock:
            path = self._name(path)
            absolute = self.location.absolute(path)
            if not os.path.lexists(absolute):
                self._made.add(absolute)
            if replacing:
                self._written.add(absolute)
            if self._was_surely_read(path):
                return
            # A writer may make the path absolute, while a constant has it relative.
            for input in [Input(kind, name) for kind in _WHOLE_FILE for name in {path, self._relative(absolute)}]:
                if input in self.seen and replacing and self.is_given(absolute):
                    # Native code may have read it first, so it counts. Writing the same contents again is no change.
                    self.seen[input] = Seen(self.seen[input].state)
                else:  # It is a log or an output, and was only noted in case it was read.
                    self.seen.pop(input, None)

    def may_write(self, path: str, *, is_product: bool, parts: Sequence[str] = ()) -> None:
        """Note a file or a folder that the attempt writes. Unless it is a product, it counts only if it is returned.

        `parts` are the only subfolders that this write touches, if they are known.
        """
        with self._lock:
            path = self._name(path)
            folder, name = os.path.split(self.location.absolute(path))
            counts = is_product and not self._is_left_out(os.path.join(os.path.realpath(folder), name))
            self._outputs.add(path, is_product=counts, parts=parts)
            self._tell_parent(path, counts)
            if not (is_product and self.owns_this_thread()):
                return
            if not os.path.lexists(absolute := self.location.absolute(path)):
                self._to_be_made.add(absolute)
            elif (input := Input(Kind.CONTENTS, path)) in self.seen and not self._was_surely_read(path):
                # It still counts, since a query may read it unseen, through a view. The same contents are no change.
                self.seen[input] = Seen(self.seen[input].state)

    def made(self, path: str, *, temporary: bool) -> None:
        """Call just before the attempt creates a folder, or a temporary file."""
        with self._lock:
            if temporary:
                self._temporary.add(os.path.realpath(path))
            elif not os.path.lexists(path):
                self._made.add(self.location.absolute(self._name(path)))

    def depend_on(self, kind: Kind, absolute: str) -> None:
        """Note what a loader read before this attempt."""
        with self._lock:
            if not self.counts(kind, absolute):
                self._add(kind, absolute)

    def add_state(self, input: Input) -> None:
        with self._lock:
            if input not in self.seen:
                self._see(input)

    def expect_child(self) -> None:
        """Call before a fork."""
        with self._lock:
            self._from_children = self._from_children or tempfile.TemporaryFile("a+b", buffering=0)  # noqa: SIM115

    def enter_child(self) -> None:
        self._lock, self._in_child = threading.RLock(), True

    def close(self) -> None:
        if self._from_children:
            self._from_children.close()

    def owns_this_thread(self) -> bool:
        return running.get(current_context.get(None)) is self

    def has_read(self, input: Input) -> bool:
        return input in self._read

    def counts(self, kind: Kind, absolute: str) -> bool:
        kinds = _WHOLE_FILE if kind is Kind.CONTENTS else (kind,)
        return any(self.state_of(each, absolute) is not None for each in kinds)

    def is_given(self, absolute: str) -> bool:
        return is_within(absolute, self.given)

    def state_of(self, kind: Kind, absolute: str) -> bytes | None:
        """As first seen, if it has been."""
        self.indirect.discard(absolute)  # The caller relies on it.
        seen = self.seen.get(Input(kind, absolute)) or self.seen.get(Input(kind, self._relative(absolute)))
        return seen.state if seen else None

    def finish(self, returned: Iterable[object]) -> str:
        """Call with all that the action's result holds. Gives the reason why it must not be kept, or nothing."""
        with self._lock:
            self._drop_stand_ins()
            self._merge_children()
            self._add_missing()
            self._drop_scratch_files()
            if self.problem:
                return self.problem
            for input, seen in self.seen.items():
                state = self.location.state(input)
                if state != seen.state or (seen.stamp and seen.stamp != stamp_of(self.location.absolute(input.name))):
                    return f"while it ran, {differences(input, seen.state, state)[0]}.{self._advice(input)}"
            self._written.clear()  # From here on, a file counts as the attempt left it, even if it is its own.
            self._add_products()
            self._add_named_outputs(returned)
            if self.seen:
                self._drop_implied()
                self._add_location()
            return self.problem

    def _drop_stand_ins(self) -> None:
        if not self._from_children:  # A child doesn't report what is already noted.
            for input in [*self.indirect.needless(self.seen)]:
                self.seen.pop(input, None)

    def _add_missing(self) -> None:
        for path in self._missing:
            absolute = self.location.absolute(path)
            if not os.path.lexists(absolute):
                self._add(Kind.CONTENTS, path)
            elif stamp_of(absolute) and not (self._outputs.has(absolute) or is_excluded(os.path.realpath(absolute))):
                self.seen.setdefault(Input(Kind.CONTENTS, path), Seen(ABSENT))

    def _add_products(self) -> None:
        if self._outputs.has_too_many_products():
            self.problem = (
                f"it wrote more than {MAX_FILES:,} files, which is too many to check before each hit. "
                "Write them in its workspace, or in a temporary folder if they don't matter."
            )
            return
        for path in self._outputs.products():
            self.may_read(path)

    def _add_named_outputs(self, returned: Iterable[object]) -> None:
        self._temporary.clear()  # A temporary file counts once it is returned.
        try:
            for path in self._outputs.named_among(returned):
                self.may_read(path)
                if self.problem:
                    return
        except Exception as error:  # A table may have a cell that Python can't hold, and the attempt must not fail.
            self.problem = f"its result couldn't be searched for the files that it wrote: {error!r}."

    def _advice(self, changed: Input) -> str:
        if self._is_given_output(changed):
            return (
                " An argument names this output or its folder, so it also counts as read. To cache the first attempt, "
                "build the path inside the action."
            )
        if changed.kind not in _WHOLE_FILE:
            return ""
        if not self._outputs.covers(self.location.absolute(changed.name).rstrip("/")):
            return (
                " The action wasn't seen to write it, so something else may have changed it. If the action does, "
                "through native code or another program, build it under another name and `os.replace` it, or write it "
                "in the action's workspace. An action that updates it can't be cached."
            )
        if self._was_surely_read(changed.name):
            return (
                " It was opened in a way that can read it. If the action rebuilds it, build it under another name and "
                "`os.replace` it, or write it in the action's workspace. An action that updates it can't be cached."
            )
        return " Native code may have read it. If it is an output, write it in the action's workspace."

    def _is_given_output(self, changed: Input) -> bool:
        """Whether it counts as read only because of an argument, and the attempt was seen to write there."""
        absolute = self.location.absolute(changed.name).rstrip("/")
        if (
            not self.is_given(absolute)
            or Input(changed.kind, absolute) in self._read
            or self._was_surely_read(absolute)
        ):
            return False
        return any(is_within(self.location.absolute(path), {absolute}) for path in self._outputs.products())

    def _see(self, input: Input, stamp: Stamp | None = None) -> None:
        self.seen[input] = seen = Seen(self.location.state(input), stamp)
        self._tell_parent(input.name, (input.kind, seen))

    def _tell_parent(self, name: str, saw: tuple[Kind, Seen] | bool) -> None:
        if self._in_child and self._from_children:
            self._from_children.write(pack((os.fsencode(name), saw)).hex().encode() + b"\n")

    def _merge_children(self) -> None:
        if self._from_children:
            self._from_children.seek(0)
            for line in self._from_children.read().split(b"\n")[:-1]:
                name, saw = _unpack_from_child(bytes.fromhex(line.decode()))
                if isinstance(saw, bool):
                    self._outputs.add(os.fsdecode(name), is_product=saw)
                else:
                    self.seen.setdefault(Input(saw[0], os.fsdecode(name)), saw[1])
            if len(self.seen) >= MAX_FILES:
                self.problem = f"its child processes read more than {MAX_FILES:,} files, which is too many to check."

    def _name(self, path: str) -> str:
        """A relative path stays so, unless the action has changed the working folder."""
        if os.path.isabs(path) or (folder := working_folder()) == self.location.working_folder:
            return path
        return os.path.join(folder, path)

    def _relative(self, absolute: str) -> str:
        return absolute.removeprefix(os.path.join(self.location.working_folder, ""))

    def _was_surely_read(self, path: str) -> bool:
        absolute = self.location.absolute(path)
        return Input(Kind.CONTENTS, absolute) in self._read or is_within(absolute, self._read_natively)

    def _has_contents(self, path: str) -> bool:
        return any(Input(kind, path) in self.seen for kind in _WHOLE_FILE)

    def _add(self, kind: Kind, path: str) -> bool:
        """Tells whether the path counts."""
        if kind is not Kind.PRESENCE:
            self.indirect.discard(path)
        if Input(kind, path) in self.seen or (kind is Kind.CONTENTS and self._has_contents(path)):
            return True
        absolute = self.location.absolute(path)
        real = os.path.realpath(absolute)
        if self.problem or self._is_left_out(real):
            return False
        if real != absolute and self._is_left_out(os.path.realpath(os.path.dirname(absolute))):
            path = real  # The link will be gone with the attempt, but the file that it leads to won't.
        if len(self.seen) >= MAX_FILES:
            self.problem = (
                f"it read, wrote or was given more than {MAX_FILES:,} files, such as `{path}`, which is too many "
                "to check before each hit. Name only the files or the folder that it needs."
            )
            return False
        stamp = stamp_of(absolute) if kind is Kind.CONTENTS else None
        if stamp and self._hashed + stamp.size > MAX_HASHED_BYTES:
            kind = Kind.STAMP
        elif stamp:
            self._hashed += stamp.size
        self._see(Input(kind, path), stamp)
        return True

    def _is_left_out(self, real: str) -> bool:
        return is_excluded(real) or is_within(real, self._temporary)

    def _add_tree(self, root: str) -> None:
        folders, visited = [root], set[str]()
        for folder in folders:
            real = os.path.realpath(self.location.absolute(folder))
            if real in visited or not self._add(Kind.LISTING, folder):
                continue
            visited.add(real)
            for _, subfolders, files in os.walk(real):
                folders += [os.path.join(folder, name) for name in subfolders]
                for path in (os.path.join(folder, name) for name in files):
                    if self.location.absolute(path) not in self._written:
                        self._add(Kind.CONTENTS, path)
                    if self.problem:
                        return
                break

    def _drop_scratch_files(self) -> None:
        """What the attempt created and then removed was temporary, wherever it was."""
        if gone := {path for path in self._made if not os.path.lexists(path) and not self.is_given(path)}:
            absolute = self.location.absolute
            self.seen = {input: seen for input, seen in self.seen.items() if not is_within(absolute(input.name), gone)}

    def _drop_implied(self) -> None:
        for input in [each for each in self.seen if each.kind is Kind.PRESENCE and self._has_contents(each.name)]:
            if not os.path.islink(self.location.absolute(input.name)):
                del self.seen[input]

    def _add_location(self) -> None:
        """A path made from `__file__` or `Path.cwd()` would be another path on a worker that runs elsewhere."""
        computed = [name for _, name in self.seen if os.path.isabs(name) and not self.is_given(name)]
        above_given = folders_above(self.given)
        computed = [name for name in computed if name not in above_given]
        if computed:
            self.add_state(Input(Kind.SOURCE_FOLDER, ""))
        if any(is_within(name, {self.location.working_folder}) for name in computed):
            self.add_state(Input(Kind.WORKING_FOLDER, ""))


def _is_pipe(path: str) -> bool:
    return os.path.exists(path) and stat.S_ISFIFO(os.stat(path).st_mode)


running: dict[object, Recording] = {}
"""By attempt."""


def _after_fork() -> None:
    for recording in running.values():
        recording.enter_child()


os.register_at_fork(after_in_child=_after_fork)


def current() -> list[Recording]:
    """The recordings that a read in this thread belongs to.

    A thread that an action starts has no context, and a pool's thread may work for any attempt. So what such a thread
    reads counts for all that are running, which may cost a hit but never gives a wrong result.
    """
    attempt = current_context.get(None)
    if recording := running.get(attempt):
        return [recording]
    in_other_attempt = attempt is not None and not getattr(attempt, "ended", False)
    return [] if in_other_attempt or threading.current_thread() is threading.main_thread() else [*running.values()]


def observe_variable(name: str) -> None:
    """Make the results of the attempts that read an environment variable depend on it."""
    if running and not this_thread.unobserved:
        with unobserved():
            for recording in current():
                recording.add_state(Input(Kind.VARIABLE, name))


class _ThisThread(threading.local):
    unobserved = False


this_thread = _ThisThread()


@contextmanager
def unobserved() -> Iterator[None]:
    """For Headrace's own look at files, which must not be taken for the action's."""
    before = this_thread.unobserved
    try:
        this_thread.unobserved = True
        yield
    finally:
        this_thread.unobserved = before
