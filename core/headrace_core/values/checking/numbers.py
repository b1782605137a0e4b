"""Gives each JSON number in a model's input the type that its field wants.

pydantic's strict mode reads a `Decimal` through a float, which loses digits, and refuses 2.0 for an `int`.
"""

from collections.abc import Iterable, Iterator, Mapping
from decimal import Decimal
from enum import Enum
from functools import cache
from typing import Any, Literal, get_args, get_origin

from headrace_core.values.introspection.hints import (
    alias_paths,
    bare,
    class_of,
    declared_fields,
    is_model,
    is_secret_type,
    is_union,
)
from headrace_core.values.numerals import digits, whole_number

Path = tuple[Any, ...]


class _At:
    """Stands for a container that has `annotation` at the end of `path`, as an `AliasPath` says."""

    def __init__(self, path: Path, annotation: Any) -> None:
        self.path = path
        self.annotation = annotation


class Numbers:
    """Prepares one input."""

    def __init__(self) -> None:
        self.beside_text = False
        """Whether a `Decimal` went to a field that takes text too. Passed as a JSON string, it would stay text."""
        self._fields = cache(_fields)

    def placed(self, annotations: Iterable[Any], value: Any) -> Any:
        """The value, with a `Decimal` or an `int` in place of each float for which the annotations want one."""
        if not isinstance(value, float | list | dict):
            return value
        choices = [list(self._members(annotation)) for annotation in annotations]
        if isinstance(value, float):
            return self._number(value, choices)
        members = [member for choice in choices for member in choice]
        if not members:
            return value
        if isinstance(value, list):
            return [self.placed(self._inside(members, index), item) for index, item in enumerate(value)]
        members = [member for member in members if self._has_tags_of(member, value)] or members
        return {key: self.placed(self._inside(members, key), item) for key, item in value.items()}

    def _number(self, number: float, choices: list[list[Any]]) -> Any:
        for choice in choices:
            if Decimal in choice and float not in choice:
                self.beside_text |= str in choice or len(choices) > 1
                try:
                    return Decimal(digits(number))
                except ArithmeticError:
                    return digits(number)  # for pydantic to refuse
        members = [member for choice in choices for member in choice]
        if any(map(_wants_int, members)) and float not in members and Any not in members:
            return number if (whole := whole_number(number)) is None else whole
        return number

    def _members(self, annotation: Any) -> Iterator[Any]:
        annotation = bare(annotation)
        cls: Any = class_of(annotation)
        if is_union(annotation) or (cls and is_secret_type(cls)):
            for member in get_args(annotation):
                yield from self._members(member)
        elif cls and is_model(cls) and cls.__pydantic_root_model__:
            yield from self._members(cls.model_fields["root"].annotation)
        else:
            yield annotation

    def _declared(self, annotation: Any) -> list[_At]:
        if isinstance(annotation, _At):
            return [annotation]
        try:
            return self._fields(annotation)
        except TypeError:  # it can't be hashed
            return _fields(annotation)

    def _inside(self, members: list[Any], step: Any) -> Iterator[Any]:
        for member in members:
            cls, arguments = class_of(member), get_args(member)
            if fields := self._declared(member):
                for field in fields:
                    if field.path[0] == step:
                        yield _At(field.path[1:], field.annotation) if field.path[1:] else field.annotation
            elif cls is tuple and Ellipsis not in arguments:
                yield from arguments[step : step + 1] if type(step) is int else ()
            elif cls:
                yield from arguments[1:2] if issubclass(cls, Mapping) else arguments[:1]

    def _has_tags_of(self, member: Any, value: dict[Any, Any]) -> bool:
        """Tells apart the members of a tagged union."""
        return all(
            value[field.path[0]] in [getattr(option, "value", option) for option in get_args(tag)]
            for field in self._declared(member)
            if get_origin(tag := bare(field.annotation)) is Literal and field.path[0] in value and not field.path[1:]
        )


def _wants_int(annotation: Any) -> bool:
    if get_origin(annotation) is Literal:
        return any(_wants_int(type(option)) for option in get_args(annotation))
    cls = class_of(annotation)
    if cls and issubclass(cls, Enum):
        return all(type(member.value) is int for member in cls)
    return cls is not None and cls is not bool and issubclass(cls, int)


def _fields(annotation: Any) -> list[_At]:
    """Each field of a record, at each place that it may be read from."""
    cls: Any = class_of(annotation)
    places = []
    for position, (name, hint) in enumerate((declared_fields(annotation) or {}).items()):
        alias = getattr(getattr(cls, "__pydantic_fields__", {}).get(name), "validation_alias", None)
        paths = set(map(tuple, alias_paths(alias)))
        paths |= {(name,), (position,)} if issubclass(cls, tuple) else {(name,)}
        places += [_At(path, hint) for path in paths]
    return places
