"""Functions, and the wrappers that the standard library puts around them."""

import enum
import functools
from collections.abc import Iterator
from contextlib import suppress
from types import CellType, DynamicClassAttribute, FunctionType, MethodType, MethodWrapperType
from typing import Any

from headrace_core.fingerprint.code.summary import Read, summarise
from headrace_core.fingerprint.describe.annotations import link_annotations
from headrace_core.fingerprint.describe.names import LRU_WRAPPER, Resolver
from headrace_core.fingerprint.libraries.generated_classes import is_attrs_hash
from headrace_core.fingerprint.origin import Library, find, place
from headrace_core.fingerprint.text.expressions import READERS
from headrace_core.fingerprint.traversal.graph import Blame, Vertex
from headrace_core.fingerprint.traversal.walk import Walk
from headrace_core.fingerprint.traversal.watch import ABSENT
from headrace_core.lazy_annotations import annotations_of

_ACCESSORS = "fget", "fset", "fdel"
WRAPPERS: dict[type, tuple[str, ...]] = {
    MethodType: ("__func__", "__self__"),
    MethodWrapperType: ("__name__", "__self__"),
    staticmethod: ("__func__",),
    classmethod: ("__func__",),
    property: _ACCESSORS,
    DynamicClassAttribute: _ACCESSORS,
    enum.property: _ACCESSORS,
    LRU_WRAPPER: ("__wrapped__",),
    functools.cached_property: ("func",),
    functools.partial: ("func", "args", "keywords"),
    functools.partialmethod: ("func", "args", "keywords"),
    functools.singledispatchmethod: ("dispatcher",),
}
"""For each kind of wrapper, the attributes that count. The rest are locks, caches and copies of the docstring."""


def captures(fn: object) -> Iterator[tuple[str, object]]:
    """The name and value of all that a callable carries: cells, defaults, a partial's arguments, a method's self."""
    if type(fn) is FunctionType:
        for name, cell in _cells(fn):
            with suppress(ValueError):
                yield name, cell.cell_contents
        yield from _defaults(fn)
    elif isinstance(fn, functools.partial):
        yield from ((f"args[{index}]", value) for index, value in enumerate(fn.args))
        yield from fn.keywords.items()
        yield from captures(fn.func)
    elif isinstance(fn, MethodType):
        yield "self", fn.__self__
        yield from captures(fn.__func__)


def _cells(fn: FunctionType) -> Iterator[tuple[str, CellType]]:
    return zip(fn.__code__.co_freevars, fn.__closure__ or (), strict=True)


def _defaults(fn: FunctionType) -> list[tuple[str, object]]:
    code = fn.__code__
    positional = zip(reversed(code.co_varnames[: code.co_argcount]), reversed(fn.__defaults__ or ()), strict=False)
    return [*positional, *(fn.__kwdefaults__ or {}).items()]


def needed_place(fn: FunctionType) -> str:
    """Where a function lives, if that decides what its names mean."""
    summary = summarise(fn.__code__)
    local = any(read.name in fn.__globals__ for read in summary.globals) or any(at.level for at in summary.imports)
    return place(fn.__globals__) if local else ""


def describe_function(walk: Walk, vertex: Vertex, fn: FunctionType) -> None:
    if is_attrs_hash(fn):
        vertex.write("hash of the fields")
    elif walk.portable and _is_generated(fn):
        vertex.write("generated", fn.__name__)  # Each Python writes these differently, from the same fields.
    elif (library := walk.library(fn.__globals__)) is not None:
        _describe_foreign(walk, vertex, fn, library)
    elif walk.shallow:
        vertex.write("function", walk.code_digest(fn), needed_place(fn))
        for name, value in captures(fn):
            walk.link(vertex, name, value)
    else:
        _describe_own(walk, vertex, fn)


def _describe_own(walk: Walk, vertex: Vertex, fn: FunctionType) -> None:
    watch, namespace = walk.watch, fn.__globals__
    summary = summarise(watch.attribute(fn, "__code__"))
    title = _title(walk, fn)
    generated = _is_generated(fn)
    vertex.name = "" if generated else title
    vertex.write("function", fn.__name__, walk.code_digest(fn))
    vertex.blame = Blame("function", fn.__name__, title)
    if not generated:
        walk.functions.append(vertex)
    walk.mentions |= summary.names
    walk.dotted |= summary.dotted
    walk.documented[vertex] = fn.__doc__, summary.docs
    resolver = Resolver(walk, vertex, namespace, title)
    for read in summary.globals:
        resolver.read_global(read)
    walk.in_text |= summary.in_text
    if summary.names & READERS:
        walk.frames[vertex] = namespace
    else:  # The text may never be evaluated, so a global that it names is never refused.
        resolver._replace(user="").read_from_text(summary.in_text)
    in_text = [Read(path[0], path[1:]) for path, _ in sorted(summary.in_text)]
    for statement in summary.imports:
        resolver.read_import(statement, (*summary.locals, *summary.globals, *in_text))
    for name, cell in _cells(fn):
        if not walk.ignores(name, namespace):
            _link_cell(resolver, name, cell, [read for read in summary.locals if read.name == name])
    watch.attribute(fn, "__defaults__")
    if keywords := watch.attribute(fn, "__kwdefaults__"):
        watch.items(keywords.values())
    for name, value in _defaults(fn):
        vertex.write(name)
        if not walk.ignores(name, namespace):
            walk.link_as(None if generated else Blame("default", name, title), vertex, value)
    for name, value in watch.namespace(vars(fn), lambda key: f"{fn.__name__}.{key}" not in walk.ignore).items():
        vertex.write(name)
        walk.link_as(Blame("attribute", f"{fn.__name__}.{name}", title), vertex, value)
    if "__wrapped__" not in vars(fn):
        watch.attribute(fn, "__annotate__" if hasattr(fn, "__annotate__") else "__annotations__")
        link_annotations(walk, vertex, annotations_of(fn), namespace)


def _is_generated(fn: FunctionType) -> bool:
    """Whether a dataclass or a named tuple wrote this method. If so, it counts as part of the class."""
    return fn.__code__.co_filename.startswith("<") and fn.__name__.startswith("__") and fn.__name__ != "__call__"


def _title(walk: Walk, fn: FunctionType) -> str:
    # The code's name, because a wrapper takes over the name of what it wraps.
    *outer, _ = path = fn.__code__.co_qualname.split(".")
    kind = "action" if fn is walk.action else "method" if outer and outer[-1] != "<locals>" else "helper"
    return f"{kind} `{'.'.join(part for part in path if part != '<locals>')}` in {place(fn.__globals__)}"


def _link_cell(resolver: Resolver, name: str, cell: CellType, reads: list[Read]) -> None:
    walk = resolver.walk
    value = _contents(walk, cell)
    followed = [resolver.follow(value, read) for read in reads]
    if any(followed):
        return
    blame = Blame("closure variable", name, resolver.user)
    if callable(value) or not resolver.vertex.name:
        walk.link_as(blame, resolver.vertex, value)
    else:
        title = f"closure variable `{name}` in {place(resolver.namespace)}"
        resolver.vertex.add(walk.vertex((id(cell), "cell"), lambda vertex: walk.link(vertex, value), blame, title))


def _contents(walk: Walk, cell: CellType) -> Any:
    try:
        return walk.watch.attribute(cell, "cell_contents")
    except ValueError:
        walk.watch.probe(lambda: cell == CellType())
        return ABSENT


def _describe_foreign(walk: Walk, vertex: Vertex, fn: FunctionType, library: Library) -> None:
    """A library's function counts by name. One that it made for the user also counts by what it was made from."""
    vertex.write("function", fn.__globals__["__name__"], fn.__code__.co_qualname)
    walk.link_library(vertex, library)
    walk.uses(fn.__globals__["__name__"])
    if (owner := walk.library_defining(fn)) and find(fn.__module__, fn.__qualname__) is fn:
        vertex.write(fn.__module__, fn.__qualname__)
        walk.link_library(vertex, owner)
    elif fn.__code__.co_qualname == "singledispatch.<locals>.wrapper":
        walk.link(vertex, vars(fn)["registry"])
    else:
        # Its code may have been generated. Its mutable attributes are left out, as they are usually statistics.
        vertex.write(walk.code_digest(fn))
        for name, value in list(vars(fn).items()):
            if name == "__wrapped__" or walk.atom(value) is not None:
                walk.link(vertex, name, walk.watch.key(vars(fn), name))
        # A lock or a connection in the closure is the library's, so it isn't refused. `repr_running` holds live calls.
        cells = [_contents(walk, cell) for name, cell in _cells(fn) if name != "repr_running"]
        for value in (*cells, *_defaults(fn)):
            walk.link_as(None, vertex, value)
