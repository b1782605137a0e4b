"""Annotations, written as objects or as text. A value of the annotated type may be of any subclass."""

from collections.abc import Iterator, Mapping
from types import ModuleType
from typing import Annotated, Any, ForwardRef, Literal, get_args, get_origin

from headrace_core.fingerprint.code.summary import summarise
from headrace_core.fingerprint.describe.names import Resolver
from headrace_core.fingerprint.describe.subclasses import link_subclasses
from headrace_core.fingerprint.origin import namespace_of
from headrace_core.fingerprint.traversal.graph import Vertex
from headrace_core.fingerprint.traversal.walk import Walk

_HOLDERS = {
    "NewType": ("__supertype__",),
    "TypeVar": ("__bound__", "__constraints__"),
    "TypeAliasType": ("__value__",),
    "ParamSpec": (),
    "TypeVarTuple": (),
}


def typing_parts(value: Any) -> list[Any] | None:
    """What a typing construct is made of, leaving out its caches and the module that made it."""
    kind = type(value)
    if kind.__module__ not in ("typing", "types", "typing_extensions", "collections.abc", "annotationlib"):
        return None
    if kind is ForwardRef:
        return [value.__forward_arg__]
    if kind.__name__ in _HOLDERS:
        try:
            return [value.__name__.encode(), *(getattr(value, name) for name in _HOLDERS[kind.__name__])]
        except NameError:  # A lazy alias of a type that only the type checker imports.
            return [value.__name__.encode()]
    return None if (origin := get_origin(value)) is None else [origin, *get_args(value)]


def link_annotations(walk: Walk, vertex: Vertex, annotations: Mapping[str, Any], namespace: Mapping[str, Any]) -> None:
    resolver = Resolver(walk, vertex, namespace, "")
    pending = []
    for name, annotation in annotations.items():
        vertex.write(name)
        walk.link_as(None, vertex, annotation)
        pending.append((annotation, resolver))
    seen: dict[object, object] = {}
    while pending:
        value, resolver = pending.pop()
        key = (value, id(resolver.namespace)) if type(value) is str else id(value)
        if key in seen:
            continue
        seen[key] = value
        if type(value) is str:
            pending += _read_text(resolver, value)
        elif type(value) in (list, tuple):
            pending += [(item, resolver) for item in value]
        elif (parts := typing_parts(value)) is not None and parts[0] is not Literal:
            pending += [(part, resolver) for part in (parts[1:2] if parts[0] is Annotated else parts)]
        elif isinstance(value, type) and walk.library_defining(value) is None:
            link_subclasses(walk, vertex, value)


def _read_text(resolver: Resolver, text: str) -> Iterator[tuple[Any, Resolver]]:
    """Link the names in an annotation without evaluating it, and give the types and texts that it mentions."""
    try:
        code = compile(text.strip().removeprefix("*"), "<annotation>", "eval")
    except (SyntaxError, ValueError):
        return
    for read in summarise(code).globals:
        resolver.read_global(read)
        namespace = resolver.namespace
        value = namespace.get(read.name)
        for name in read.path:
            if isinstance(value, ModuleType):
                namespace = namespace_of(value)
            value = vars(value).get(name) if isinstance(value, ModuleType | type) else None
        yield value, resolver._replace(namespace=namespace)
    if "Literal" not in code.co_names:
        yield [constant for constant in code.co_consts if type(constant) in (str, tuple)], resolver
