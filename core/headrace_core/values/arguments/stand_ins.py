"""Annotations made from outlines. They have the fields and defaults of the app's classes, and none of their code."""

import dataclasses
import importlib
from collections import namedtuple
from contextlib import suppress
from enum import Enum, Flag, IntFlag
from functools import partial
from typing import Annotated, Any, Literal, NoReturn, NotRequired, Union

from headrace_core.errors import HeadraceError
from headrace_core.values.arguments.outlines import KNOWN, Outline
from headrace_core.values.encoding.codec import Codec
from headrace_core.values.encoding.shapes import Shape
from headrace_core.values.introspection.hints import PYDANTIC_TYPES
from headrace_core.values.wire import Kind


class NeedsCode(BaseException):
    """Only the app's code can read this value. It is no `Exception`, or a union would just try its next member."""


def _needs_code(what: str, *_: object) -> NoReturn:
    raise NeedsCode(what)


class _Opaque(type):
    def __instancecheck__(cls, instance: object) -> bool:
        _needs_code(cls.__name__)

    def __get_pydantic_core_schema__(cls, *_: object) -> Any:
        from pydantic_core import core_schema

        return core_schema.no_info_plain_validator_function(partial(_needs_code, cls.__name__))


class StandIns:
    def __init__(self, classes: list[dict[str, Any]]) -> None:
        self.codec = Codec(lenient=True)
        self._strict = Codec()
        self._strict.registry = self.codec.registry
        self._classes = classes
        self._made: dict[int, Any] = {}
        self._opaque = {entry["qualname"] for entry in classes if entry["kind"] == "opaque"}
        for index in range(len(classes)):
            self._class(index)
        for index, entry in enumerate(classes):
            if entry["kind"] == "tuple":
                self._give_defaults(self._made[index], entry["defaults"])

    def decode(self, data: bytes) -> Any:
        met: set[Shape] = set()
        value = self.codec.decode(data, met=met)
        for shape in met:
            if shape.kind not in (Kind.URL, Kind.SECRET) and shape.cls.__qualname__ in self._opaque:
                _needs_code(shape.cls.__qualname__)
        return value

    def of(self, outline: Outline) -> Any:
        match outline:
            case ["any"]:
                return Any
            case ["more"]:
                return ...
            case ["union", members]:
                return Union[tuple(map(self.of, members))]  # noqa: UP007  (the members are data)
            case ["literal", options]:
                return Literal[tuple(self._option(*option) for option in options)]
            case ["constrained", base, options]:
                from pydantic import Field

                return Annotated[self.of(base), Field(**self.codec.decode(options))]
            case ["known", module, name, arguments]:
                of_pydantic = module in PYDANTIC_TYPES
                cls: Any = getattr(importlib.import_module(module), name, None) if of_pydantic else KNOWN.get(name)
                if isinstance(cls, type):
                    return cls[tuple(map(self.of, arguments))] if arguments else cls  # type: ignore[index]
            case ["class", index]:
                return self._class(index)
        return _Opaque(str(outline[-1]), (), {})

    def _option(self, outline: Outline, data: bytes) -> Any:
        self.of(outline)  # so that an enum is known by now
        return self.codec.decode(data)

    def _class(self, index: int) -> Any:
        """A class is made before its fields are, since they may lead back to it."""
        if index not in self._made:
            entry = self._classes[index]
            cls = self._made[index] = self._bare(entry["qualname"].rpartition(".")[2], entry)
            cls.__qualname__ = entry["qualname"]
            self.codec.registry.stand_in(cls, entry["name"])
            for name, outline in entry.get("fields", {}).items():
                _annotate(cls, entry, name, self.of(outline))
        return self._made[index]

    def _bare(self, name: str, entry: dict[str, Any]) -> Any:
        fields, defaults = entry.get("fields", ()), entry.get("defaults", {})
        made = {
            field: {"default_factory": self._factory(f"the default of {name}.{field}", data)}
            for field, data in defaults.items()
        }
        make: Any
        match entry["kind"]:
            case "enum":
                make = (IntFlag if entry["mixin"] else Flag) if entry["flag"] else Enum
                mixin = None if entry["flag"] else KNOWN.get(entry["mixin"])
                return make(name, self.codec.decode(entry["members"]), type=mixin)
            case "dataclass":
                specs = [(field, Any, dataclasses.field(**made.get(field, {}))) for field in fields]
                return dataclasses.make_dataclass(name, specs, kw_only=True, frozen=True)
            case "tuple":
                make = namedtuple
                return type(name, (make("Fields", fields),), {"__slots__": (), "__annotations__": {}})
            case "keys":
                from typing_extensions import TypedDict

                make = TypedDict
                return make(name, {field: NotRequired[Any] if field in defaults else Any for field in fields})
            case "model" | "root":
                return _model(name, entry, made)
        return _Opaque(name, (), {})

    def _factory(self, what: str, data: bytes) -> Any:
        return lambda: self._default(what, data)

    def _default(self, what: str, data: bytes) -> Any:
        """Raises `NeedsCode` if the default holds a class with no stand-in, which would be hashed differently here."""
        try:
            return self._strict.decode(data) if data else _needs_code(what)
        except HeadraceError:
            _needs_code(what)

    def _give_defaults(self, cls: Any, defaults: dict[str, bytes]) -> None:
        with suppress(NeedsCode):  # then every field must be given
            cls._field_defaults = {name: self._default(name, data) for name, data in defaults.items()}
            cls.__new__.__defaults__ = tuple(cls._field_defaults.values())


def _annotate(cls: Any, entry: dict[str, Any], name: str, hint: Any) -> None:
    if entry["kind"] in ("model", "root"):
        cls.model_fields[name].annotation = hint
    elif entry["kind"] == "keys":
        cls.__annotations__[name] = NotRequired[hint] if name in entry["defaults"] else hint
    else:
        cls.__annotations__[name] = hint
        if entry["kind"] == "dataclass":
            cls.__dataclass_fields__[name].type = hint


def _model(name: str, entry: dict[str, Any], made: dict[str, dict[str, Any]]) -> Any:
    from pydantic import AliasChoices, AliasPath, BaseModel, Field, RootModel

    body: dict[str, Any] = {"__annotations__": dict.fromkeys(entry["fields"], Any), "__module__": __name__}
    body["model_config"] = entry["config"] | {"defer_build": True, "protected_namespaces": ()}
    for field in entry["fields"]:
        paths = [AliasPath(*path) for path in entry["aliases"].get(field, ())]
        body[field] = Field(validation_alias=AliasChoices(*paths) if paths else None, **made.get(field, {}))
    return type(name, (RootModel if entry["kind"] == "root" else BaseModel,), body)
