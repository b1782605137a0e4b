"""What a declared type says about its fields and items, for checks at plan time."""

import inspect
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import cached_property, lru_cache
from typing import Any, Literal, get_args, get_origin

from headrace_core.errors import HeadraceError
from headrace_core.values.display.printing import brief
from headrace_core.values.introspection.hints import (
    bare,
    class_of,
    declared_fields,
    describe,
    is_model,
    is_typed_dict,
    is_union,
    union,
)
from headrace_core.values.libraries.formats import format_of


def field_type(annotation: Any, segment: Any, item: bool = False) -> Any:
    """The declared type of one field or item, or `Any` where it can't be known.

    Raises `unknown_field` if no value of the type has it, and `planned_value_computed` if it is a method.
    `item` says that the read was `x[segment]`, so that a dict's key may be named like one of its methods.
    """
    try:
        hash((annotation, segment))
    except TypeError:
        return _field_type(annotation, segment, item)
    return _cached(annotation, segment, item)


def _field_type(annotation: Any, segment: Any, item: bool) -> Any:
    annotation = bare(annotation)
    if is_union(annotation):
        return _of_any(get_args(annotation), segment, item)
    if get_origin(annotation) is Literal:
        return _of_any([type(member) for member in get_args(annotation)], segment, item)
    cls = class_of(annotation)
    if cls is None:
        return Any
    if (fields := declared_fields(annotation)) is not None:
        return _of_record(annotation, cls, fields, segment)
    if (known := format_of(cls)) and known.indexed:
        if not item:
            _refuse_code(annotation, cls, segment)
        return Any
    arguments = get_args(annotation)
    if issubclass(cls, Mapping):
        if not item:
            _refuse_code(annotation, cls, segment)
        return int if cls is Counter else arguments[1] if len(arguments) == 2 else Any
    if type(segment) is int and issubclass(cls, Sequence) and not issubclass(cls, str | bytes | bytearray | range):
        if cls is tuple and arguments and arguments[-1] is not Ellipsis:
            return _position(annotation, arguments, segment)
        return arguments[0] if arguments else Any
    _refuse_code(annotation, cls, segment)
    # A value of a protocol or an abstract class may well be a dataclass that has the field.
    if inspect.isabstract(cls) or getattr(cls, "_is_protocol", False) or _has_records(cls):
        return Any
    raise _unknown(
        annotation, segment, "Only dataclasses, models, tuples, lists and dicts can be read in a plan. Use `hr.apply`."
    )


_cached = lru_cache(maxsize=4096, typed=True)(_field_type)


def _has_records(cls: type) -> bool:
    subclasses: list[type] = [] if cls.__module__ == "builtins" else type.__subclasses__(cls)
    return any(declared_fields(subclass) is not None for subclass in subclasses)


def _of_any(members: Sequence[Any], segment: Any, item: bool) -> Any:
    found, refusals = [], []
    for member in sorted(members, key=lambda member: member is type(None)):
        try:
            found.append(field_type(member, segment, item))
        except HeadraceError as refusal:
            refusals.append(refusal)
    if not found:
        raise next((refusal for refusal in refusals if refusal.code != "unknown_field"), refusals[0])
    return union([Any if isinstance(member, str) else type(None) if member is None else member for member in found])


def _of_record(annotation: Any, cls: Any, fields: dict[str, Any], segment: Any) -> Any:
    if isinstance(segment, str) and segment in fields:
        return fields[segment]
    if type(segment) is int and issubclass(cls, tuple):
        return _position(annotation, list(fields.values()), segment)
    _refuse_code(annotation, dict if is_typed_dict(cls) else cls, segment)
    if isinstance(segment, str) and is_model(cls) and cls.model_config.get("extra") == "allow":
        return Any
    import difflib

    near = difflib.get_close_matches(segment, fields, 1) if isinstance(segment, str) else []
    advice = f"Did you mean {near[0]!r}? " if near else ""
    raise _unknown(annotation, segment, f"{advice}Its fields are: {', '.join(fields) or 'none'}.", list(fields))


def _position(annotation: Any, items: Sequence[Any], index: int) -> Any:
    if -len(items) <= index < len(items):
        return items[index]
    raise _unknown(annotation, index, f"It has {len(items)} items.")


def _refuse_code(annotation: Any, cls: type, name: Any) -> None:
    """Refuse a name that only running the class's code could answer."""
    if not isinstance(name, str):
        return
    member = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    shown = f"{describe(annotation)}.{name}"
    if isinstance(member, property | cached_property) or inspect.isdatadescriptor(member):
        message = f"{shown} is a property, and a plan reads only stored fields. Use `hr.apply(lambda x: x.{name}, x)`."
        raise HeadraceError("unknown_field", message, {"field": name})
    if inspect.isroutine(member):
        message = (
            f"{shown} is a method, and a planned value has no value yet. Use `hr.apply(lambda x: x.{name}(...), x)`."
        )
        raise HeadraceError("planned_value_computed", message, {"field": name})


def _unknown(annotation: Any, segment: Any, advice: str, fields: Sequence[str] = ()) -> HeadraceError:
    what = f"field {segment!r}" if isinstance(segment, str) else f"item {brief(segment)}"
    data = {"field": segment if type(segment) in (str, int) else brief(segment), "fields": list(fields)}
    return HeadraceError("unknown_field", f"{describe(annotation)} has no {what}. {advice}", data)
