"""The rules for classes with named fields. pydantic checks its own models, so they are not among them."""

import inspect
from collections.abc import Collection, Mapping
from functools import cached_property
from operator import attrgetter
from types import MemberDescriptorType
from typing import Any

from headrace_core.lazy_annotations import signature_of
from headrace_core.values.checking.rule import Rule, check_at, coerce_at, unless_same
from headrace_core.values.display.printing import brief
from headrace_core.values.faults import Fault, Field, scrubbed
from headrace_core.values.introspection import hints
from headrace_core.values.introspection.projection import project
from headrace_core.values.introspection.record_fields import record_fields
from headrace_core.values.missing import MISSING


class Fields(Rule):
    """A dataclass, an attrs class or a named tuple."""

    @cached_property
    def fields(self) -> dict[str, Rule]:
        declared = hints.declared_fields(self.annotation) or {}
        return {Field(name): self.rules.of(hint) for name, hint in declared.items()}

    @cached_property
    def required(self) -> set[str]:
        return hints.required_fields(self.cls)

    def check(self, value: Any) -> None:
        if not isinstance(value, self.cls):
            raise self.mismatch(value)
        state = getattr(value, "__dict__", ())
        for name, rule in self.fields.items():
            item = state[name] if name in state else project(value, (name,))  # type: ignore[call-overload]
            if type(item) not in rule.exact and (item is not MISSING or name in state):
                check_at(name, rule, item)

    @cached_property
    def _is_read_plainly(self) -> bool:
        """Whether reading its fields as attributes runs none of the user's code."""
        members = [type(inspect.getattr_static(self.cls, name, None)) for name in self.fields]
        computed = any(hasattr(member, "__get__") and member is not MemberDescriptorType for member in members)
        hooked = hasattr(self.cls, "__getattr__") or inspect.isfunction(self.cls.__getattribute__)
        return not hooked and (issubclass(self.cls, tuple) or not computed)

    def all_pass(self, values: Collection[Any], levels: int) -> bool:
        if not levels or set(map(type, values)) != {self.cls} or not self._is_read_plainly:
            return False
        try:
            columns = ((rule, list(map(attrgetter(str(name)), values))) for name, rule in self.fields.items())
            return all(rule.all_pass(column, levels - 1) for rule, column in columns)
        except AttributeError:
            return False

    def convert(self, value: Any) -> Any:
        if issubclass(self.cls, tuple) and isinstance(value, list | tuple) and len(value) <= len(self.fields):
            value = dict(zip(self.fields, value, strict=False))
        if isinstance(value, self.cls):
            self.check(value)
        if not isinstance(value, Mapping):
            raise self.mismatch(value)
        parameters, spelled, converted = self._initializer
        names = {parameter: name for name, parameter in spelled.items()}
        value = {names.get(name, name): item for name, item in value.items()}
        self.check_names(value, parameters)
        anything = self.rules.of(Any)
        given = {
            spelled.get(name, str(name)): coerce_at(
                Field(name), anything if name in converted else self.fields.get(name, anything), item
            )
            for name, item in value.items()
        }
        try:
            made = self.cls(**{name: item for name, item in given.items() if name in parameters})
        except Exception as error:
            refused = f"was refused by {self.cls.__name__}: {type(error).__name__}"
            raise Fault(f"{refused}: {scrubbed(str(error), given)}", discreet=f"{refused}.") from error
        if converted:
            self.check(made)
        return made

    @cached_property
    def _initializer(self) -> tuple[Collection[str], dict[str, str], set[str]]:
        """The parameters of `__init__`, the one that takes each field, and the fields that it converts itself."""
        fields = record_fields(self.cls)
        spelled = {field.name: field.parameter for field in fields if field.parameter}
        return signature_of(self.cls).parameters, spelled, {field.name for field in fields if field.converted}

    def check_names(self, value: Mapping[Any, Any], others: Collection[str] = ()) -> None:
        for name in value:
            if name not in self.fields and name not in others:
                raise Fault(f"has {brief(name)}, but the fields of {self.cls.__name__} are: {', '.join(self.fields)}.")
        for name in self.fields:
            if name in self.required and name not in value:
                raise Fault("is required, but absent.").at(name)


class Keys(Fields):
    """A typed dict. As for a type checker, a value may have more keys than it declares."""

    def check(self, value: Any) -> None:
        if not isinstance(value, dict):
            raise self.mismatch(value)
        self.check_names(value, value)
        for name, rule in self.fields.items():
            if name in value:
                check_at(str(name), rule, value[name])

    def convert(self, value: Any) -> Any:
        if not isinstance(value, dict):
            raise self.mismatch(value)
        self.check_names(value, value)
        anything = self.rules.of(Any)
        return {key: coerce_at(key, self.fields.get(key, anything), item) for key, item in value.items()}

    def widened(self, value: Any) -> Any:
        if type(value) is not dict:
            return value
        fields = {name: rule.widened(value[name]) for name, rule in self.fields.items() if name in value}
        return unless_same(value, value | fields)
