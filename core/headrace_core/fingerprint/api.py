"""Taking a fingerprint, and comparing two."""

import inspect
import sys
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import FunctionType, MappingProxyType, MethodType
from typing import Any

from headrace_core.fingerprint.code.summary import Read
from headrace_core.fingerprint.describe.names import LRU_WRAPPER, Resolver
from headrace_core.fingerprint.describe.objects import describe
from headrace_core.fingerprint.describe.subclasses import link_subclasses
from headrace_core.fingerprint.indirect.patches import link_patches, link_registered
from headrace_core.fingerprint.libraries.loaders import LOADER_NAMES
from headrace_core.fingerprint.origin import STDLIB, library_of, namespace_of
from headrace_core.fingerprint.text.expressions import NameInText, names_in_text
from headrace_core.fingerprint.text.references import Reference, references
from headrace_core.fingerprint.traversal.graph import Blame, Vertex, digests
from headrace_core.fingerprint.traversal.process import link_arguments
from headrace_core.fingerprint.traversal.walk import Codecs, Walk
from headrace_core.fingerprint.traversal.watch import Watch

_DOC_READERS = {"__doc__", "getdoc"}
_ARGV_READERS = {"parse_args", "parse_known_args", "parse_intermixed_args"}


@dataclass(frozen=True)
class Fingerprint:
    digest: str
    parts: dict[str, str]
    """For each helper, class, constant and library, a short digest of its own content."""
    classes: frozenset[type] = field(repr=False, compare=False)
    """Those that the digest covers."""
    memos: tuple[Any, ...] = field(repr=False, compare=False)
    """The `lru_cache` wrappers that it covers, whose contents it doesn't."""
    _watch: Watch = field(repr=False, compare=False)
    _code: frozenset[int] = field(repr=False, compare=False)
    """The addresses of the functions and classes that it covers."""
    loads_freely: bool = field(repr=False, compare=False)
    """Whether `ignore` lets it load modules that it doesn't cover."""
    reads_docs: bool = field(repr=False, compare=False)

    def covers(self, reference: Reference) -> bool:
        return id(reference.value) in self._code or self._watch.has(namespace_of(reference.module), reference.path[0])

    def current(self) -> bool:
        """False if anything that went into the digest has been rebound or mutated since."""
        return self._watch.current()


def fingerprint(
    fn: Callable[..., Any], *, ignore: Collection[str] = (), codecs: Codecs = MappingProxyType({}), docs: bool = False
) -> Fingerprint:
    """Identify a callable by all of the user's loaded code and data that it can reach.

    The user's own modules that it imports in its body are imported now. `ignore` takes globals, closure variables
    and defaults (`name` or `module.name`), attributes (`Class.name`), environment variables and `os.environ`.
    `docs` makes docstrings count, for a class that is handed to code which reads them.
    Raises `unfingerprintable` for anything else that has no identity.
    """
    action = _innermost(fn)
    name = getattr(action, "__name__", type(action).__name__)
    ignored = frozenset([ignore] if isinstance(ignore, str) else ignore)
    while True:
        walk = Walk(describe, action, _home(action), ignored, codecs)
        root = Vertex(Blame("object", name, f"action `{name}`"))
        walk.link(root, fn)
        walk.finish()
        _add_indirect(walk, root)
        if not walk.imported:
            reads_docs = _add_docstrings(walk, docs)
            classes = frozenset(walk.met(type))
            memos = tuple(walk.met(LRU_WRAPPER))
            code = frozenset(map(id, [*classes, *memos, *walk.met(FunctionType)]))
            free = walk.waived or any(name.rpartition(".")[2] in LOADER_NAMES for name in ignored)
            return Fingerprint(*digests(root), classes, memos, walk.watch, code, free, reads_docs)


def changed_parts(old: Mapping[str, str], new: Mapping[str, str]) -> list[str]:
    """One sentence for each difference between the `parts` of two fingerprints."""
    return [
        *(f"{name} changed" for name in new if name in old and old[name] != new[name]),
        *(f"{name} is new" for name in new if name not in old),
        *(f"{name} is no longer used" for name in old if name not in new),
    ]


def _innermost(fn: Any) -> Any:
    while isinstance(fn := inspect.unwrap(fn), partial | MethodType):
        fn = fn.func if isinstance(fn, partial) else fn.__func__
    return fn


def _home(action: object) -> str:
    namespace = getattr(action, "__globals__", {})
    library = library_of(namespace)
    installed = library is not None and library is not STDLIB and library.name != "headrace"
    return str(namespace["__name__"]).partition(".")[0] if installed else ""


def _add_indirect(walk: Walk, root: Vertex) -> None:
    """What is reached through a library, and not by any name in the code. Each find can lead to more."""
    texts: set[str] = set()
    packages: set[str] = set()
    in_text: dict[Vertex, set[NameInText]] = {}
    while True:
        _add_subclasses(walk)
        if _add_evaluated(walk, in_text):
            continue
        new_texts, new_packages = walk.all_dotted() - texts - set(walk.ignore), walk.packages - packages
        if not (new_texts or new_packages):
            break
        texts |= new_texts
        packages |= new_packages
        _add_references(walk, root, new_texts)
        link_patches(walk, root, new_packages)
        walk.finish()
    link_registered(walk, root)
    for name, link in walk.if_mentioned:
        if name in walk.mentions:
            link()
    walk.finish()
    if walk.mentions & _ARGV_READERS:
        link_arguments(walk, root)
        walk.finish()


def _add_evaluated(walk: Walk, done: dict[Vertex, set[NameInText]]) -> bool:
    """Wherever text was written, its names are looked up where it is evaluated. Tells whether any were new."""
    if not walk.frames:
        return False
    walk.in_text |= names_in_text(walk.new_texts())
    names = set(walk.in_text)
    fresh = {vertex: new for vertex in walk.frames if (new := names - done.get(vertex, set()))}
    for vertex, new in fresh.items():
        done[vertex] = names
        Resolver(walk, vertex, walk.frames[vertex], vertex.name).read_from_text(new)
    walk.finish()
    return bool(fresh)


def _add_references(walk: Walk, root: Vertex, texts: set[str]) -> None:
    find = partial(references, texts, walk.home)
    for found in walk.watch.gated(sys.modules.__len__, find) if texts else ():
        walk.watch.key(namespace_of(found.module), found.path[0])  # another thread may still be loading it
        if found.names_a_member:
            root.add(vertex := Vertex(None, f"what the text `{found.text}` names"))
            Resolver(walk, vertex, {}, "").follow(found.module, Read(found.text, found.path))


def _add_subclasses(walk: Walk) -> None:
    done = 0
    while "__subclasses__" in walk.mentions and done < len(walk.classes):
        fresh, done = list(walk.classes.items())[done:], len(walk.classes)
        for vertex, cls in fresh:
            link_subclasses(walk, vertex, cls)
        walk.finish()


def _add_docstrings(walk: Walk, wanted: bool) -> bool:
    """All of them if any is read. Otherwise those that schemas quote. Tells whether the code may read any class's."""
    wanted = wanted or bool(walk.mentions & _DOC_READERS)
    quoted = dict.fromkeys(walk.documented if wanted else walk.schemas)
    # Any class can be made into a schema, by a function that nearly always says so in its name.
    called = {*walk.mentions, *(fn.__name__ for fn in walk.met(FunctionType) if walk.library(fn.__globals__))}
    if any("schema" in name.lower() and name.isidentifier() and not name.startswith("_") for name in called):
        quoted |= dict.fromkeys(walk.classes)
        wanted = True
    pending = list(walk.schemas)
    seen = set(pending)
    for vertex in pending:
        for child in vertex.children:
            if child not in seen and (child in walk.classes or child not in walk.documented):
                seen.add(child)
                pending.append(child)
                if child in walk.classes:
                    quoted[child] = None
    for vertex in quoted:
        vertex.content.append(walk.atom(walk.documented[vertex]) or b"")
    return wanted
