"""Reading annotations: aliases, generics, and the declared fields of classes."""

import dataclasses
import functools
import inspect
import operator
import sys
import typing
from collections.abc import Mapping
from types import UnionType
from typing import Annotated, Any, ForwardRef, NewType, TypeVar, Union, get_args, get_origin

from headrace_core.lazy_annotations import annotations_of
from headrace_core.values.introspection.record_fields import is_attrs, record_fields
from headrace_core.values.wire import Kind

PYDANTIC_TYPES = ("pydantic.types", "pydantic.networks")
"""The modules of pydantic's own field types, such as `AwareDatetime` and `HttpUrl`."""

_QUALIFIERS = (typing.Required, typing.NotRequired, typing.Final)


def is_model(cls: type) -> bool:
    """No class can be a model before pydantic has been imported, so this needn't import it."""
    base = getattr(sys.modules.get("pydantic.main"), "BaseModel", None)
    return base is not None and base in cls.__mro__


def is_url(cls: type) -> bool:
    """Whether this is one of pydantic's URL classes, which are common in models."""
    return any(base.__module__ == "pydantic.networks" and hasattr(base, "unicode_string") for base in cls.__mro__)


def is_secret_type(cls: type) -> bool:
    """Whether this is `SecretStr`, `SecretBytes` or another of pydantic's wrappers that print as stars."""
    return any(base.__module__ == "pydantic.types" and hasattr(base, "get_secret_value") for base in cls.__mro__)


def holds_secret(annotation: Any) -> bool:
    """Whether it is a secret type, or a union or a container of one."""
    cls = class_of(annotation)
    return bool(cls and is_secret_type(cls)) or any(map(holds_secret, get_args(annotation)))


def alias_paths(alias: Any) -> list[list[Any]]:
    """The places that a pydantic field's `validation_alias` names: a string, an `AliasPath` or a choice of them."""
    return [list(getattr(each, "path", [each])) for each in getattr(alias, "choices", [alias]) if each]


def is_typed_dict(cls: type) -> bool:
    """Unlike `typing.is_typeddict`, this knows those of typing_extensions too."""
    return issubclass(cls, dict) and hasattr(cls, "__required_keys__")


def record_kind(cls: type) -> Kind | None:
    """Which kind of class with named fields this is, if any. An attrs class counts as a dataclass."""
    if issubclass(cls, tuple) and hasattr(cls, "_fields") and hasattr(cls, "_field_defaults"):
        return Kind.NAMED_TUPLE
    if dataclasses.is_dataclass(cls) or is_attrs(cls):
        return Kind.DATACLASS
    return Kind.MODEL if is_model(cls) else None


def field_names(cls: Any) -> tuple[str, ...]:
    match record_kind(cls):
        case Kind.NAMED_TUPLE:
            return tuple(cls._fields)
        case Kind.DATACLASS:
            return tuple(
                f.name for f in (dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else cls.__attrs_attrs__)
            )
        case Kind.MODEL:
            return tuple(cls.model_fields)
    return tuple(annotations_of(cls))


def required_fields(cls: Any) -> set[str]:
    """The fields without which a dataclass, a named tuple or a typed dict can't be made."""
    if is_typed_dict(cls):
        # Under postponed annotations, `__required_keys__` overlooks these two qualifiers.
        marks = {name: get_origin(_declared(cls, name)) for name in field_names(cls)}
        required = {name for name, mark in marks.items() if mark is typing.Required} | cls.__required_keys__
        return {name for name in required if marks[name] is not typing.NotRequired}
    if issubclass(cls, tuple):
        return set(field_names(cls)) - set(getattr(cls, "_field_defaults", ()))
    return {field.name for field in record_fields(cls) if field.parameter and not field.default}


def scalar_base(cls: type) -> type | None:
    """`str`, `bytes`, `int` or `float`, for a subclass of one of them."""
    return next((base for base in cls.__mro__[1:] if base in (str, bytes, int, float)), None)


def is_union(annotation: Any) -> bool:
    return get_origin(annotation) in (Union, UnionType)


def union(members: list[Any]) -> Any:
    return Any if Any in members else functools.reduce(operator.or_, members)


def unalias(annotation: Any) -> Any:
    """The annotation behind any aliases and qualifiers, or `Any` where it says nothing. `Annotated` stays."""
    origin = get_origin(annotation)
    if annotation is None:
        return type(None)
    if annotation is object or isinstance(annotation, str | ForwardRef) or annotation is inspect.Parameter.empty:
        return Any
    if annotation is typing.LiteralString:
        return str
    if any(annotation is form for form in (typing.NoReturn, typing.Never, typing.Self)):
        return Any
    if isinstance(annotation, NewType):
        return unalias(annotation.__supertype__)
    if isinstance(annotation, TypeVar):
        return unalias(annotation.__bound__ or union(list(annotation.__constraints__) or [Any]))
    if isinstance(annotation, dataclasses.InitVar):
        return unalias(annotation.type)
    if origin in _QUALIFIERS or getattr(origin, "_name", None) == "ReadOnly":
        return unalias(get_args(annotation)[0])
    if type(alias := origin or annotation).__name__ == "TypeAliasType":
        try:
            value = alias.__value__
        except NameError:  # it names something that only type checkers import
            return Any
        return unalias(_substitute(value, dict(zip(alias.__type_params__, get_args(annotation), strict=False))))
    return annotation


def bare(annotation: Any) -> Any:
    """`unalias`, less `Annotated` too."""
    annotation = unalias(annotation)
    return bare(get_args(annotation)[0]) if get_origin(annotation) is Annotated else annotation


def class_of(annotation: Any) -> type | None:
    cls = get_origin(annotation) or annotation
    return cls if isinstance(cls, type) and cls is not Any and not is_union(annotation) else None


def declared_fields(annotation: Any) -> dict[str, Any] | None:
    """Each field's annotation, with a generic's arguments put in; None unless it is a record or a typed dict."""
    cls: Any = class_of(annotation)
    if cls is None or not (record_kind(cls) or is_typed_dict(cls)):
        return None
    if is_model(cls):
        return {name: field.annotation for name, field in cls.model_fields.items()}
    bindings = _bindings(annotation)
    return {name: _substitute(_declared(cls, name), bindings.get(_owner(cls, name), {})) for name in field_names(cls)}


def _owner(cls: type, name: str) -> type:
    return next((base for base in cls.__mro__ if name in annotations_of(base)), cls)


def _declared(cls: type, name: str) -> Any:
    """Fields are resolved one by one, so that a name imported only for type checkers costs one field its type."""
    owner = _owner(cls, name)
    by_attrs = next((field.type for field in getattr(cls, "__attrs_attrs__", ()) if field.name == name), None)
    written = annotations_of(owner).get(name, by_attrs or Any)
    holder = type("Holder", (), {"__annotations__": {name: written}})
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    nearby = {key: value for key, value in vars(owner).items() if isinstance(value, type)}
    nearby |= {parameter.__name__: parameter for parameter in getattr(owner, "__type_params__", ())}
    try:
        return typing.get_type_hints(holder, module, {owner.__name__: owner, **nearby}, include_extras=True)[name]
    except (NameError, AttributeError, TypeError, SyntaxError):
        return Any


def _bindings(annotation: Any) -> dict[type, dict[Any, Any]]:
    """What each type variable stands for, in the class and in each of its generic bases."""
    cls = get_origin(annotation) or annotation
    own = dict(zip(getattr(cls, "__parameters__", ()), get_args(annotation), strict=False))
    found = {cls: own}
    for base in getattr(cls, "__dict__", {}).get("__orig_bases__", getattr(cls, "__bases__", ())):
        if get_origin(base) not in (typing.Generic, typing.Protocol):
            found = _bindings(_substitute(base, own)) | found
    return found


def _substitute(annotation: Any, bindings: Mapping[Any, Any]) -> Any:
    if isinstance(annotation, TypeVar):
        return bindings.get(annotation, annotation)
    parameters = getattr(annotation, "__parameters__", ()) if get_origin(annotation) else ()
    return annotation[tuple(bindings.get(p, p) for p in parameters)] if parameters and bindings else annotation


def describe(annotation: Any) -> str:
    """An annotation as its author would write it."""
    if annotation is None or annotation is type(None):
        return "None"
    if is_union(annotation):
        return " | ".join(map(describe, get_args(annotation)))
    if get_origin(annotation) is Annotated:
        return describe(get_args(annotation)[0])
    if (cls := class_of(annotation)) is not None:
        arguments = ", ".join(map(describe, get_args(annotation)))
        return f"{cls.__name__}[{arguments}]" if arguments else cls.__name__
    return "..." if annotation is Ellipsis else repr(annotation).replace("typing.", "")
