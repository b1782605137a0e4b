"""Taking instances of the user's classes apart and putting them together, without running the user's code.

The payload of a record is a dict of its fields by name. What else the instance holds goes under the int keys below.
"""

import dataclasses
from collections import deque
from enum import Enum, Flag
from functools import cached_property
from itertools import chain, repeat
from operator import attrgetter
from types import MemberDescriptorType
from typing import Any, ClassVar

from headrace_core.errors import HeadraceError
from headrace_core.values.introspection.class_names import class_name
from headrace_core.values.introspection.hints import (
    field_names,
    is_secret_type,
    is_url,
    record_kind,
    required_fields,
    scalar_base,
)
from headrace_core.values.introspection.record_fields import is_attrs, record_fields
from headrace_core.values.libraries.formats import Format, format_of
from headrace_core.values.numerals import Numeral
from headrace_core.values.wire import SCALARS, Kind, tag

EXTRA, UNSET, PRIVATE = 0, 1, 2
_HEAP_TYPE = 1 << 9
_ATTRS_HASH = "_attrs_cached_hash"
_new, _set_attribute = object.__new__, object.__setattr__


class Record(dict[str, Any]):
    """An instance of a class that this process lacks. It encodes as that class again.

    Fields are also attributes, except those named like a method of `dict`.
    """

    __slots__ = ("__rest__", "__tag__")
    __rest__: dict[int, Any]
    __tag__: bytes

    def __getattr__(self, name: str) -> Any:
        try:
            return self[name]
        except KeyError:
            raise AttributeError(f"no field {name!r}; the fields are {', '.join(self)}") from None

    def __hash__(self) -> int:  # type: ignore[override]
        """It must be hashable, since the instance that it stands for may have been a key or a member of a set."""
        return hash(frozenset(item for item in self.items() if type(item[1]) in SCALARS))

    @classmethod
    def of(cls, start: bytes, payload: dict[Any, Any]) -> "Record":
        record = cls({name: value for name, value in payload.items() if type(name) is str})
        record.update(payload.get(EXTRA, ()))
        record.__tag__ = start
        record.__rest__ = {key: value for key, value in payload.items() if type(key) is int}
        return record


def lower_record(record: Record) -> dict[Any, Any]:
    extra = record.__rest__.get(EXTRA, ())
    payload: dict[Any, Any] = {name: value for name, value in record.items() if name not in extra} | record.__rest__
    if extra:
        payload[EXTRA] = {name: record[name] for name in extra if name in record}
    return payload


class Shape:
    """How the instances of one class are stored."""

    kind: ClassVar[Kind]

    def __init__(self, cls: Any) -> None:
        self.cls = cls
        self.name = class_name(cls)
        self.tag = tag(self.kind, self.name.encode())

    def lower(self, value: Any) -> Any:
        raise NotImplementedError

    def build(self, payload: Any) -> Any:
        raise NotImplementedError

    def lower_all(self, values: list[Any]) -> list[Any]:
        return list(map(self.lower, values))

    def build_all(self, payloads: list[Any]) -> list[Any]:
        return list(map(self.build, payloads))

    def changed(self, what: str, fix: str) -> HeadraceError:
        message = f"A stored {self.name} {what}: the class has changed since it was stored. {fix}."
        return HeadraceError("changed_type", message, {"type": self.name})

    def lacks(self, field: str) -> HeadraceError:
        return self.changed(f"has no field {field!r}", "Give the field a default")


class EnumShape(Shape):
    kind = Kind.ENUM

    def lower(self, value: Enum) -> list[Any]:
        return [None if isinstance(value, Flag) else value._name_, value._value_]

    def build(self, payload: list[Any]) -> Any:
        name, value = payload
        if name in self.cls.__members__:
            return self.cls.__members__[name]
        try:
            return self.cls(value)
        except ValueError:
            raise self.changed(f"is {name or value!r}, which is no member", "Put the member back") from None


class UrlShape(Shape):
    kind = Kind.URL

    def lower(self, value: Any) -> str:
        return str(value)

    def build(self, payload: str) -> Any:
        return self.cls(payload)


class SecretShape(Shape):
    kind = Kind.SECRET

    def lower(self, value: Any) -> Any:
        return value.get_secret_value()

    def build(self, payload: Any) -> Any:
        return self.cls(payload)


class LibraryShape(Shape):
    kind = Kind.LIBRARY

    def __init__(self, format: Format) -> None:
        self.cls, self.name, self._format = format.cls, format.name, format
        self.tag = tag(self.kind, self.name.encode())

    def lower(self, value: Any) -> Any:
        return self._format.lower(value)

    def build(self, payload: Any) -> Any:
        try:
            return self._format.build(payload)
        except ImportError as error:
            message = f"A stored {self.name} needs a library that this process lacks ({error}). Install it."
            raise HeadraceError("unknown_type", message, {"type": self.name}) from error


class _Fields(Shape):
    """A class whose instances hold attributes, in a `__dict__` or in slots."""

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.names = field_names(cls) if record_kind(cls) else ()
        self.has_dict = bool(cls.__dictoffset__)
        members = {name: member for base in reversed(cls.__mro__) for name, member in vars(base).items()}
        self.slots = {name: member for name, member in members.items() if type(member) is MemberDescriptorType}
        # A cached property is left out, or reading it would change the value's bytes.
        derived = [name for name, member in members.items() if isinstance(member, cached_property)]
        self.not_extra = {*self.names, *derived, "__orig_class__", _ATTRS_HASH}
        # attrs keeps cached properties in slots of their own.
        self.not_extra |= {name for name, slot in self.slots.items() if "__attrs_attrs__" in vars(slot.__objclass__)}

    def state(self, value: Any) -> dict[str, Any]:
        state = dict(value.__dict__) if self.has_dict else {}
        for name, slot in self.slots.items():
            try:
                state[name] = slot.__get__(value)
            except AttributeError:
                continue
        return state

    def restore(self, value: Any, state: dict[str, Any]) -> Any:
        for name, item in state.items():
            if name in self.slots:
                self.slots[name].__set__(value, item)
            elif self.has_dict:
                value.__dict__[name] = item
        return value

    def with_extra(self, payload: dict[Any, Any], state: dict[str, Any]) -> dict[Any, Any]:
        """Add the attributes that are no fields, such as those that `__post_init__` sets."""
        if extra := state.keys() - self.not_extra:
            payload[EXTRA] = {name: state[name] for name in sorted(extra)}
        return payload


class NamedTupleShape(_Fields):
    kind = Kind.NAMED_TUPLE

    def lower(self, value: Any) -> dict[Any, Any]:
        payload = dict(zip(self.names, tuple.__iter__(value), strict=True))
        return self.with_extra(payload, vars(value)) if self.cls.__dictoffset__ else payload

    def build(self, payload: dict[Any, Any]) -> Any:
        known = self.cls._field_defaults | payload
        try:
            value = tuple.__new__(self.cls, [known[name] for name in self.names])
        except KeyError as error:
            raise self.lacks(error.args[0]) from None
        if EXTRA in payload and self.cls.__dictoffset__:
            vars(value).update(payload[EXTRA])
        return value


class SubclassShape(_Fields):
    """A subclass of `str`, `bytes`, `int` or `float`: the plain value, and any attributes."""

    kind = Kind.SUBCLASS

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.base: Any = scalar_base(cls)
        self.not_extra -= set(self.names)

    def lower(self, value: Any) -> dict[Any, Any]:
        # The base's own method gives the plain value, whatever the subclass makes of `str(value)`.
        return self.with_extra({"value": self.base.__getnewargs__(value)[0]}, self.state(value))

    def build(self, payload: dict[Any, Any]) -> Any:
        if type(payload["value"]) is not self.base:
            raise self.changed(f"is a {type(payload['value']).__name__}", "Give the class its old base")
        return self.restore(self.base.__new__(self.cls, payload["value"]), payload.get(EXTRA, {}))


class DataclassShape(_Fields):
    """A dataclass or an attrs class. They are stored alike, so a class may change from one to the other."""

    kind = Kind.DATACLASS

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.fields = record_fields(cls)
        self.required = required_fields(cls)
        # A cached hash differs between processes. attrs computes it again where it finds None.
        hashing = getattr(getattr(cls.__hash__, "__code__", None), "co_names", ()) if is_attrs(cls) else ()
        self.blank = {_ATTRS_HASH: None} if _ATTRS_HASH in hashing else {}
        self.only_dict = self.has_dict and not self.slots and not self.blank
        only_slots = not self.has_dict and len(self.names) > 1 and self.slots.keys() == set(self.names)
        self.read_slots = attrgetter(*self.names) if only_slots else None
        self.put_slots = [self.slots[name].__set__ for name in self.names] if only_slots else []
        # `__init__` leaves the default of an `init=False` field on the class.
        declared = dataclasses.fields(cls) if dataclasses.is_dataclass(cls) else ()
        self.shared = {f.name: f.default for f in declared if not f.init and f.default is not dataclasses.MISSING}

    def lower(self, value: Any) -> dict[Any, Any]:
        if self.only_dict:
            state: dict[str, Any] = value.__dict__
            if tuple(state) == self.names:
                return state
        elif self.read_slots:
            try:
                return dict(zip(self.names, self.read_slots(value)))  # noqa: B905  (`strict` doubles the cost)
            except AttributeError:
                pass
        state = self.shared | self.state(value)
        return self.with_extra({name: state[name] for name in self.names if name in state}, state)

    def build(self, payload: dict[Any, Any]) -> Any:
        value = _new(self.cls)
        if tuple(payload) != self.names:
            self._adapt(value, payload)
        elif self.only_dict:
            _set_attribute(value, "__dict__", payload)
            return value
        elif self.read_slots:
            for put, item in zip(self.put_slots, payload.values()):  # noqa: B905  (`strict` doubles the cost)
                put(value, item)
        else:
            self.restore(value, payload)
        return self.restore(value, self.blank) if self.blank else value

    def lower_all(self, values: list[Any]) -> list[Any]:
        """This and `build_all` keep their loops in C, if every instance has just the fields in its `__dict__`."""
        if self.only_dict and self._all_usual(states := list(map(vars, values))):
            return states
        return super().lower_all(values)

    def build_all(self, payloads: list[Any]) -> list[Any]:
        if not (self.only_dict and self._all_usual(payloads)):
            return super().build_all(payloads)
        values: list[Any] = list(map(_new, repeat(self.cls, len(payloads))))
        deque(map(_set_attribute, values, repeat("__dict__"), payloads), maxlen=0)
        return values

    def _all_usual(self, states: list[Any]) -> bool:
        # One comparison checks every dict: none has a key twice, so none can make up for another's missing key.
        return list(chain.from_iterable(states)) == list(self.names) * len(states)

    def _adapt(self, value: Any, payload: dict[Any, Any]) -> None:
        """Set the fields from a payload that has other ones, or has them in another order."""
        for field in self.fields:
            if field.name in payload:
                self.restore(value, {field.name: payload[field.name]})
            elif hasattr(type(vars(self.cls).get(field.name)), "__set__") and field.name not in self.slots:
                continue  # A descriptor keeps the field under another name, among the extras.
            elif field.name in self.required:
                raise self.lacks(field.name)
            elif field.default:
                self.restore(value, {field.name: field.default(value)})
        self.restore(value, dict(payload.get(EXTRA, ())))


class ModelShape(_Fields):
    kind = Kind.MODEL

    def __init__(self, cls: Any) -> None:
        super().__init__(cls)
        self.only_fields = not (
            cls.__pydantic_root_model__ or cls.__private_attributes__ or cls.model_config.get("extra") == "allow"
        )

    def lower(self, value: Any) -> dict[Any, Any]:
        state, given = value.__dict__, value.__pydantic_fields_set__
        usual = len(given) == len(state) and tuple(state) == self.names
        if usual and not value.__pydantic_extra__ and not value.__pydantic_private__ and given.issuperset(state):
            return state  # type: ignore[no-any-return]
        payload: dict[Any, Any] = {name: state[name] for name in self.names if name in state}
        if value.__pydantic_extra__:
            payload[EXTRA] = value.__pydantic_extra__
        if unset := [name for name in self.names if name not in given]:
            payload[UNSET] = unset
        if value.__pydantic_private__:
            payload[PRIVATE] = dict(sorted(value.__pydantic_private__.items()))
        return payload

    def build(self, payload: dict[Any, Any]) -> Any:
        if self.only_fields and tuple(payload) == self.names:
            value = _new(self.cls)
            _set_attribute(value, "__dict__", payload)
            _set_attribute(value, "__pydantic_fields_set__", set(payload))
            _set_attribute(value, "__pydantic_extra__", None)
            _set_attribute(value, "__pydantic_private__", None)
            return value
        cls, unset = self.cls, payload.get(UNSET, ())
        state: dict[str, Any] = {}
        for name in self.names:
            if name in payload:
                state[name] = payload[name]
            elif not (field := cls.model_fields[name]).is_required():
                state[name] = field.get_default(call_default_factory=True, validated_data=state)
            elif name not in unset:
                raise self.lacks(name)
        extra = dict(payload.get(EXTRA, ())) if cls.model_config.get("extra") == "allow" else None
        given = {name for name in self.names if name in payload}.difference(unset).union(extra or ())
        value = _new(cls)
        _set_attribute(value, "__dict__", state)
        _set_attribute(value, "__pydantic_fields_set__", given)
        # A root model has these two as class attributes, and setting them would add to its fields.
        if not cls.__pydantic_root_model__:
            _set_attribute(value, "__pydantic_extra__", extra)
        if cls.__private_attributes__ or not cls.__pydantic_root_model__:
            _set_attribute(value, "__pydantic_private__", self._private(payload.get(PRIVATE, {}), state))
        return value

    def _private(self, stored: dict[str, Any], state: dict[str, Any]) -> dict[str, Any] | None:
        if not self.cls.__private_attributes__:
            return None
        from pydantic_core import PydanticUndefined

        private = dict(stored)
        for name, attribute in self.cls.__private_attributes__.items():
            if name in private:
                continue
            if factory := attribute.default_factory:
                takes_data = getattr(attribute, "default_factory_takes_validated_data", False)
                private[name] = factory(state | private) if takes_data else factory()
            elif attribute.default is not PydanticUndefined:
                private[name] = attribute.get_default()
        return private


def shape_of(cls: type) -> Shape | None:
    """None for a class that is a standard type, or that can't be stored."""
    if issubclass(cls, Enum):
        return EnumShape(cls)
    if known := format_of(cls):
        return LibraryShape(known)
    if is_url(cls):
        return UrlShape(cls)
    if is_secret_type(cls):
        return SecretShape(cls)
    match record_kind(cls):
        case Kind.NAMED_TUPLE:
            return NamedTupleShape(cls)
        case Kind.MODEL:
            return ModelShape(cls)
    # A base written in C, such as list or Exception, holds state that no attribute shows.
    compiled = [base for base in cls.__mro__[:-1] if not base.__flags__ & _HEAP_TYPE]
    if compiled == [scalar_base(cls)] and cls is not Numeral:
        return SubclassShape(cls)
    return DataclassShape(cls) if record_kind(cls) and not compiled else None
