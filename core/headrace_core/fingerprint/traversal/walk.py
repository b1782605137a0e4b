"""The state of one traversal: what has been met, what is still to be described, and what is being watched."""

import enum
import sys
from collections import deque
from collections.abc import Callable, Collection, Hashable, Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from functools import partial
from itertools import islice
from types import FunctionType, UnionType
from typing import Any, Union, get_origin

from headrace_core.fingerprint.atoms import atom
from headrace_core.fingerprint.code.source import source_digest
from headrace_core.fingerprint.code.summary import format_1_digest, summarise
from headrace_core.fingerprint.origin import Library, library_of, module_name, namespace_of
from headrace_core.fingerprint.text.expressions import NameInText
from headrace_core.fingerprint.text.references import dotted_names
from headrace_core.fingerprint.traversal import refusals
from headrace_core.fingerprint.traversal.graph import Blame, Vertex
from headrace_core.fingerprint.traversal.watch import ABSENT, Watch

IMMUTABLE_TYPE = 1 << 8
Codecs = Mapping[type, tuple[Callable[..., Any], Callable[..., Any]]]


class Purpose(enum.Enum):
    CACHE = enum.auto()
    """Everything counts, down to the bytecode. The digest holds for one version of Python."""
    PLAN = enum.auto()
    """Functions count by their source, and Python's own parts by name, so the digest survives an upgrade of Python."""
    FLOW = enum.auto()
    """As `PLAN`, but for what a scheduler runs: it follows other flows' bodies, and not those of actions."""
    FORMAT_1_PLAN = enum.auto()
    """The digest that a plan stored in format 1 has: by bytecode, and without what only the cache needs."""


@dataclass
class Walk:
    describe: Callable[["Walk", Vertex, Any], None]
    action: object = None
    home: str = ""
    """The action's top package, which is the user's own even when installed."""
    ignore: Collection[str] = ()
    codecs: Codecs = field(default_factory=dict)
    purpose: Purpose = Purpose.CACHE
    shallow: bool = False
    """Stop at globals, classes and modules."""
    only_watching: bool = False
    """No digest will be taken, so nothing need be refused."""
    watch: Watch = field(default_factory=Watch)
    mentions: set[str] = field(default_factory=set)
    """The names that the user's code mentions anywhere."""
    dotted: set[str] = field(default_factory=set)
    """The strings in code and data that could name code."""
    texts: list[Iterable[object]] = field(default_factory=list)
    """Groups of values that together hold every string in the data. They may hold other values too."""
    in_text: set[NameInText] = field(default_factory=set)
    """The names inside the strings of the code."""
    frames: dict[Vertex, Mapping[str, Any]] = field(default_factory=dict)
    """The globals of each function that may have a library evaluate text."""
    if_mentioned: list[tuple[str, Callable[[], None]]] = field(default_factory=list)
    """An attribute's name, and a function that links its state. That is called only if the code reads the name."""
    properties: dict[type, dict[str, Any]] = field(default_factory=dict)
    """The cached properties of each class whose instances were met."""
    packages: set[str] = field(default_factory=set)
    """The top packages of the libraries that are used, standard ones included."""
    libraries: set[Library] = field(default_factory=set)
    """The installed libraries that are used."""
    foreign: dict[int, type] = field(default_factory=dict)
    """The libraries' classes that are used, and their bases."""
    waived: bool = False
    """Whether an import was ignored, so that the action may load modules that aren't followed."""
    documented: dict[Vertex, Any] = field(default_factory=dict)
    functions: list[Vertex] = field(default_factory=list)
    """The user's functions that have been met."""
    classes: dict[Vertex, type] = field(default_factory=dict)
    schemas: list[Vertex] = field(default_factory=list)
    imported: bool = False
    """Whether the walk imported a module. That may have changed what it had described, so it must begin again."""
    _vertices: dict[Hashable, Vertex] = field(default_factory=dict)
    _pending: deque[Callable[[], None]] = field(default_factory=deque)
    _atoms: dict[int, tuple[Any, bytes | None]] = field(default_factory=dict)
    _texts_read: int = 0
    _atoms_read: int = 0
    _named: dict[Blame, object] = field(default_factory=dict)
    """The value that each blame names, which is the first one linked under it."""
    _alive: list[object] = field(default_factory=list)

    @property
    def portable(self) -> bool:
        return self.purpose in (Purpose.PLAN, Purpose.FLOW)

    def code_digest(self, fn: FunctionType) -> bytes:
        if self.purpose is Purpose.FORMAT_1_PLAN:
            return format_1_digest(fn.__code__)
        return (self.portable and source_digest(fn.__code__)) or summarise(fn.__code__).digest

    def vertex(
        self, key: Hashable, fill: Callable[[Vertex], None], blame: Blame | None = None, name: str = ""
    ) -> Vertex:
        """The vertex for a key, to be filled in later if it is new."""
        if key not in self._vertices:
            self._vertices[key] = Vertex(blame, name)
            self._pending.append(partial(fill, self._vertices[key]))
        return self._vertices[key]

    def atom(self, value: object) -> bytes | None:
        return b"?" if value is ABSENT else atom(value, self._atoms)

    def link(self, parent: Vertex, *values: object) -> None:
        for value in values:
            self.link_as(parent.blame, parent, value)

    def link_as(self, blame: Blame | None, parent: Vertex, value: object) -> None:
        if (packed := self.atom(value)) is not None:
            parent.content.append(packed)
            if type(value) is str:
                self.dotted.update(dotted_names([value]))
                self.texts.append([value])
            return
        self._alive.append(value)
        if blame:
            self._named.setdefault(blame, value)
        # Whether two equal aliases are one object depends on what else has been through typing's cache.
        from_typing = type(value).__module__ == "typing"
        alias = _is_type_form(value) if self.portable else from_typing and get_origin(value) is not None
        key = object() if alias else (id(value), blame is None)
        parent.add(self.vertex(key, lambda vertex: self.describe(self, vertex, value), blame))

    def met(self, kind: type) -> list[Any]:
        return list({id(value): value for value in self._alive if issubclass(type(value), kind)}.values())

    def all_dotted(self) -> set[str]:
        return self.dotted.union(*(dotted_names(items) for items, _ in self._atoms.values()))

    def new_texts(self) -> set[str]:
        """The strings in the data that has been met since the last call."""
        found = set(self.all_texts(self._texts_read, self._atoms_read))
        self._texts_read, self._atoms_read = len(self.texts), len(self._atoms)
        return found

    def all_texts(self, first_group: int = 0, first_atom: int = 0) -> Iterator[str]:
        groups = (*self.texts[first_group:], *(items for items, _ in islice(self._atoms.values(), first_atom, None)))
        return (each for group in groups for each in group if type(each) is str)

    def uses(self, module: object) -> None:
        self.packages.add(str(module).partition(".")[0])

    def uses_class(self, cls: type) -> None:
        for base in () if self.shallow else cls.__mro__:
            if id(base) not in self.foreign:
                self.foreign[id(base)] = base
                self.uses(base.__module__)
                if not base.__flags__ & IMMUTABLE_TYPE:
                    self.watch.items(vars(base).values())  # for a patch that comes later

    def finish(self) -> None:
        while self._pending:
            self._pending.popleft()()

    def library(self, namespace: Mapping[str, Any]) -> Library | None:
        return None if str(namespace.get("__name__")).partition(".")[0] == self.home else library_of(namespace)

    def library_defining(self, thing: object) -> Library | None:
        return self.library(defining_namespace(thing))

    def is_from_users_file(self, fn: object) -> bool:
        """Whether it is a function that the user wrote. One that a library generated has globals with no file."""
        return type(fn) is FunctionType and "__file__" in fn.__globals__ and not self.library(fn.__globals__)

    def link_library(self, parent: Vertex, library: Library | None) -> None:
        if library and library.name and not self.shallow:
            self.libraries.add(library)
            parent.add(
                self.vertex(library, lambda vertex: vertex.write(*library[:2]), name=f"library `{library.name}`")
            )

    def ignores(self, name: str, namespace: Mapping[str, Any]) -> bool:
        if not self.ignore:
            return False
        module = module_name(namespace)
        prefixes = "", f"{module}.", f"{module.rpartition('.')[2]}.", f"{namespace.get('__name__')}."
        return any(prefix + name in self.ignore for prefix in prefixes)

    def refuse(self, vertex: Vertex, value: object) -> None:
        """Raise, or let the value count by its type where that is allowed."""
        if vertex.blame and not self.only_watching:
            raise refusals.no_identity(vertex.blame, value, directly=self._named.get(vertex.blame) is value)
        vertex.write("no identity")
        self.link(vertex, type(value))


def _is_type_form(value: object) -> bool:
    """Pythons differ in which of these are one object: `Union` and `UnionType` became one in 3.14."""
    is_alias = type(value).__module__ in ("typing", "types") and get_origin(value) is not None
    return is_alias or value is Union or value is UnionType


def defining_namespace(thing: object) -> Mapping[str, Any]:
    name = getattr(thing, "__module__", None)
    return namespace_of(sys.modules.get(name) if isinstance(name, str) else None) or {"__name__": name}
