"""The fields of dataclasses and attrs classes, described in one way."""

import dataclasses
from collections.abc import Callable
from typing import Any, NamedTuple


class RecordField(NamedTuple):
    name: str
    parameter: str | None
    """What `__init__` calls it, or None if it doesn't take it."""
    default: Callable[[Any], Any] | None
    """Gives the default for an instance whose earlier fields are set."""
    printed: bool
    """False where `repr` is told to leave it out or to disguise it."""
    converted: bool = False
    """Whether `__init__` passes it through a converter, which may want another type than the field has."""


def is_attrs(cls: type) -> bool:
    return hasattr(cls, "__attrs_attrs__")


def record_fields(cls: Any) -> list[RecordField]:
    """Empty for any other class."""
    if dataclasses.is_dataclass(cls):
        return [RecordField(f.name, f.name if f.init else None, _default(f), f.repr) for f in dataclasses.fields(cls)]
    return [
        RecordField(f.name, f.alias if f.init else None, _attrs_default(f), f.repr is True, f.converter is not None)
        for f in getattr(cls, "__attrs_attrs__", ())
    ]


def _default(field: Any) -> Callable[[Any], Any] | None:
    if field.default is not dataclasses.MISSING:
        return lambda _: field.default
    return None if field.default_factory is dataclasses.MISSING else lambda _: field.default_factory()


def _attrs_default(field: Any) -> Callable[[Any], Any] | None:
    import attr

    def default(instance: Any) -> Any:
        value, convert = field.default, field.converter
        if type(value) is attr.Factory:
            value = value.factory(instance) if value.takes_self else value.factory()
        if hasattr(convert, "takes_field"):  # an `attrs.Converter`
            return convert.converter(value, *[instance] * convert.takes_self, *[field] * convert.takes_field)
        return convert(value) if convert else value

    return None if field.default is attr.NOTHING else default
