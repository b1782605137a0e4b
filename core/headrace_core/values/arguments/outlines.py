"""Describes annotations as data, so that a process without the app's code can read JSON as the app would.

An outline is a list that begins with its kind. A type is `opaque` if reading a value runs the user's code.
"""

import dataclasses
import inspect
from collections import abc, deque
from enum import Enum, Flag
from pathlib import Path, PurePath
from typing import Annotated, Any, Literal, get_args, get_origin

from headrace_core.errors import HeadraceError
from headrace_core.lazy_annotations import signature_of
from headrace_core.values.encoding.codec import Codec
from headrace_core.values.encoding.standard import LOWERINGS
from headrace_core.values.introspection import hints
from headrace_core.values.introspection.class_names import class_name
from headrace_core.values.wire import PLAIN

Outline = list[Any]

_ABSTRACT = [getattr(abc, name) for name in abc.__all__ if name != "ByteString"]
KNOWN: dict[str, Any] = {cls.__name__: cls for cls in (*_ABSTRACT, *PLAIN, *LOWERINGS, Path, PurePath)}
_EMPTY = (list, dict, set, frozenset, tuple, deque, str, bytes, int, float, bool)
_CONSTRAINTS = {"gt", "ge", "lt", "le", "multiple_of", "min_length", "max_length", "pattern", "max_digits"}
_CONSTRAINTS |= {"decimal_places", "allow_inf_nan", "strict", "union_mode", "discriminator"}


class _Opaque(Exception):
    pass


class Outliner:
    def __init__(self, codec: Codec) -> None:
        self._codec = codec
        self._seen: list[Any] = []
        self.classes: list[dict[str, Any]] = []
        """Outlines refer to these by position, so that a class may contain itself."""

    def of(self, annotation: Any) -> Outline:
        try:
            return self._outline(hints.unalias(annotation))
        except (_Opaque, HeadraceError, RecursionError):
            return ["opaque", hints.describe(annotation)]

    def _outline(self, annotation: Any) -> Outline:
        cls, arguments = hints.class_of(annotation), get_args(annotation)
        if annotation is Any or annotation is Ellipsis:
            return ["any" if annotation is Any else "more"]
        if get_origin(annotation) is Annotated:
            return self._constrained(arguments[0], arguments[1:])
        if get_origin(annotation) is Literal:
            return ["literal", [[self.of(type(option)), self._codec.encode(option)] for option in arguments]]
        if hints.is_union(annotation):
            return ["union", list(map(self.of, arguments))]
        if cls is None or cls in self._codec.registered:
            raise _Opaque
        if KNOWN.get(cls.__name__) is cls or cls.__module__ in hints.PYDANTIC_TYPES:
            return ["known", cls.__module__, cls.__name__, list(map(self.of, arguments))]
        if annotation not in self._seen:
            self._seen.append(annotation)
            self.classes.append(entry := {"kind": "opaque", "name": class_name(cls), "qualname": cls.__qualname__})
            entry |= self._class(cls, hints.declared_fields(annotation) or {})
        return ["class", self._seen.index(annotation)]

    def _constrained(self, base: Any, marks: abc.Iterable[Any]) -> Outline:
        options = {name: value for mark in marks for name, value in _options(mark) if value is not None}
        if options.keys() - _CONSTRAINTS:
            raise _Opaque
        return ["constrained", self.of(base), Codec().encode(options)] if options else self.of(base)

    def _class(self, cls: Any, declared: dict[str, Any]) -> dict[str, Any]:
        if issubclass(cls, Enum):
            if cls._missing_.__module__ != "enum":
                raise _Opaque
            members = {name: member.value for name, member in cls.__members__.items()}
            mixin = next((base.__name__ for base in (int, str, float) if issubclass(cls, base)), "")
            return {"kind": "enum", "members": Codec().encode(members), "mixin": mixin, "flag": issubclass(cls, Flag)}
        if hints.is_model(cls):
            return self._model(cls)
        if any(hasattr(cls, name) for name in ("__get_pydantic_core_schema__", "__pydantic_config__")):
            raise _Opaque
        if hints.is_typed_dict(cls):
            kind, defaults = "keys", dict.fromkeys(declared.keys() - hints.required_fields(cls), b"")
        elif dataclasses.is_dataclass(cls) and _is_made_plainly(cls):
            optional = [field for field in dataclasses.fields(cls) if field.name not in hints.required_fields(cls)]
            kind, defaults = "dataclass", {field.name: self._default(field) for field in optional}
        elif "_field_defaults" in vars(cls):
            kind, defaults = "tuple", {name: self._codec.encode(value) for name, value in cls._field_defaults.items()}
        else:
            raise _Opaque
        return {"kind": kind, "fields": {name: self.of(hint) for name, hint in declared.items()}, "defaults": defaults}

    def _model(self, cls: Any) -> dict[str, Any]:
        hooks, fields = cls.__pydantic_decorators__, cls.model_fields
        validators = hooks.validators or hooks.field_validators or hooks.root_validators or hooks.model_validators
        own_schema = cls.__get_pydantic_core_schema__.__module__ != "pydantic.main"
        revalidates = cls.model_config.get("validate_default") or any(f.validate_default for f in fields.values())
        if validators or own_schema or revalidates or cls.__pydantic_custom_init__ or cls.__pydantic_post_init__:
            raise _Opaque
        return {
            "kind": "root" if cls.__pydantic_root_model__ else "model",
            "fields": {name: self.of(Annotated[field.annotation, field]) for name, field in fields.items()},
            "defaults": {name: self._default(field) for name, field in fields.items() if not field.is_required()},
            "aliases": {
                name: hints.alias_paths(f.validation_alias) for name, f in fields.items() if f.validation_alias
            },
            "config": {name: value for name, value in cls.model_config.items() if type(value) in (bool, int, str)},
        }

    def _default(self, field: Any) -> bytes:
        """The encoded default. It is empty for a factory that may give another value each time, as `uuid4` does."""
        factory = field.default_factory
        try:
            if factory is None or factory is dataclasses.MISSING:
                return self._codec.encode(field.default)
            return self._codec.encode(factory()) if factory in _EMPTY or self._is_constant(factory) else b""
        except HeadraceError:
            return b""

    def _is_constant(self, factory: Any) -> bool:
        """A function that refers to nothing, such as `lambda: ["a"]`, or a record whose own defaults are known."""
        if inspect.isfunction(factory):
            return not (factory.__code__.co_names or factory.__closure__ or factory.__code__.co_argcount)
        if not isinstance(factory, type) or (outline := self.of(factory))[0] != "class":
            return False
        entry = self.classes[outline[1]]
        return "fields" in entry and all(entry["defaults"].get(name) for name in entry["fields"])


def _options(mark: Any) -> abc.Iterator[tuple[str, Any]]:
    """One piece of an `Annotated`, as keywords of pydantic's `Field`."""
    if type(mark).__module__ == "pydantic.fields":
        yield "discriminator", mark.discriminator
        for inner in mark.metadata:
            yield from _options(inner)
    elif mark is not None and type(mark) is not str:
        if not type(mark).__module__.startswith(("annotated_types", "pydantic.")):
            raise _Opaque
        names = hints.field_names(type(mark)) if dataclasses.is_dataclass(mark) else getattr(mark, "__dict__", ())
        if not names:  # such as `Json` or `SkipValidation`
            raise _Opaque
        yield from ((name, getattr(mark, name)) for name in names)


def _is_made_plainly(cls: Any) -> bool:
    """Whether making an instance does nothing but keep its fields."""
    generated = getattr(getattr(cls.__init__, "__code__", None), "co_filename", "") == "<string>"
    keeps = cls.__dataclass_params__.frozen or cls.__setattr__ is object.__setattr__
    described = any(hasattr(type(field.default), "__set__") for field in dataclasses.fields(cls))
    hooked = hasattr(cls, "__post_init__") or cls.__new__ is not object.__new__ or described
    return generated and keeps and not hooked and set(signature_of(cls).parameters) == set(hints.field_names(cls))
