"""Taking a fingerprint, and comparing two."""

import inspect
from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from functools import partial
from types import MappingProxyType, MethodType
from typing import Any

from headrace_core.fingerprint.graph import Blame, Node, digests
from headrace_core.fingerprint.names import LRU_WRAPPER
from headrace_core.fingerprint.objects import describe
from headrace_core.fingerprint.origin import STDLIB, library_of
from headrace_core.fingerprint.subclasses import link_subclasses
from headrace_core.fingerprint.walk import Codecs, Walk
from headrace_core.fingerprint.watch import Watch

_DOC_READERS = {"__doc__", "getdoc"}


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

    def current(self) -> bool:
        """False if anything that went into the digest has been rebound or mutated since."""
        return self._watch.current()


def fingerprint(
    fn: Callable[..., Any], *, ignore: Collection[str] = (), codecs: Codecs = MappingProxyType({})
) -> Fingerprint:
    """Identify a callable by all of the user's loaded code and data that it can reach.

    The user's own modules that it imports in its body are imported now. `ignore` takes globals, closure variables
    and defaults (`name` or `module.name`), attributes (`Class.name`), environment variables and `os.environ`.
    Raises `unfingerprintable` for anything else that has no identity.
    """
    action = _innermost(fn)
    name = getattr(action, "__name__", type(action).__name__)
    ignored = frozenset([ignore] if isinstance(ignore, str) else ignore)
    while True:
        walk = Walk(describe, action, _home(action), ignored, codecs)
        root = Node(Blame("object", name, f"action `{name}`"))
        walk.link(root, fn)
        walk.finish()
        _add_subclasses(walk)
        if not walk.imported:
            _add_docstrings(walk)
            classes = frozenset(walk.met(type))
            return Fingerprint(*digests(root), classes, tuple(walk.met(LRU_WRAPPER)), walk.watch)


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


def _add_subclasses(walk: Walk) -> None:
    done = 0
    while "__subclasses__" in walk.mentions and done < len(walk.classes):
        fresh, done = list(walk.classes.items())[done:], len(walk.classes)
        for node, cls in fresh:
            link_subclasses(walk, node, cls)
        walk.finish()


def _add_docstrings(walk: Walk) -> None:
    """All of them if any is read. Otherwise those of models and of their fields' types, which schemas quote."""
    quoted = dict.fromkeys(walk.documented if walk.mentions & _DOC_READERS else walk.schemas)
    pending = list(walk.schemas)
    seen = set(pending)
    for node in pending:
        for child in node.children:
            if child not in seen and (child in walk.classes or child not in walk.documented):
                seen.add(child)
                pending.append(child)
                if child in walk.classes:
                    quoted[child] = None
    for node in quoted:
        node.content.append(walk.atom(walk.documented[node]) or b"")
