"""Gives one form to values that mean the same to an annotation, such as 2 and 2.0 for a float. For hashing only."""

from collections.abc import Mapping, Set
from datetime import UTC, datetime, time
from enum import Enum
from typing import Any
from zoneinfo import ZoneInfo

from headrace_core.values.checking.container_rules import Entries, Items
from headrace_core.values.checking.record_rules import Keys
from headrace_core.values.checking.rule import Rule, passes
from headrace_core.values.checking.rules import Constrained, Either, Instance, OneOf
from headrace_core.values.encoding.registry import TypeRegistry
from headrace_core.values.encoding.shapes import Record
from headrace_core.values.introspection.hints import declared_fields
from headrace_core.values.wire import RECORDS, SCALARS, Kind, tag


class Normalizer:
    """Puts values in their normal form. It may be shared between threads."""

    def __init__(self, registry: TypeRegistry) -> None:
        self._registry = registry
        self._fields: dict[Rule, dict[str, Rule]] = {}

    def of(self, rule: Rule, value: Any) -> Any:
        cls = type(value)
        if type(rule) is Rule or (cls in SCALARS and cls is not int) or cls in self._registry.registered:
            return value
        if isinstance(rule, Constrained):
            return self.of(rule.base, value)
        if isinstance(rule, Either):
            members = sorted(rule.members, key=lambda member: member.cls is not cls)
            return next((self.of(member, value) for member in members if passes(member, value)), value)
        if isinstance(rule, Instance) and not passes(rule, value):  # a default, which nothing has validated
            return value
        if cls is int:
            return rule.widened(value)
        if isinstance(rule, Items) and cls in (list, tuple, set, frozenset):
            return self._items(rule, value)
        if isinstance(rule, Entries) and cls is dict:
            keys, items = rule.parts
            entries = {self.of(keys, key): self.of(items, item) for key, item in value.items()}
            return entries if len(entries) == len(value) else value
        if isinstance(rule, Keys) and cls is dict:
            return self._each(rule.fields, value)
        if cls in (datetime, time) and isinstance(value.tzinfo, ZoneInfo) and value.tzinfo.key == "UTC":
            return value.replace(tzinfo=UTC)
        return self._instance(rule, value) if cls is rule.cls or isinstance(rule, OneOf) else value

    def _items(self, rule: Items, value: Any) -> Any:
        rules = rule.places if rule.places is not None else [rule.item] * len(value)
        if len(rules) != len(value):
            return value
        make: Any = type(value)
        if rule.cls.__module__ == "collections.abc":  # JSON is read into these two
            make = set if isinstance(value, Set) else list
        items = make(map(self.of, rules, value))
        return items if len(items) == len(value) else value

    def _instance(self, rule: Rule, value: Any) -> Any:
        """Leaves out the class's module, which depends on how it was imported. The annotation identifies the class."""
        shape = self._registry.shape(type(value))
        if isinstance(value, Enum):
            payload = {"name": value.name} if value.name in type(value).__members__ else {"value": value.value}
        elif shape and shape.kind in RECORDS:
            if rule not in self._fields:
                declared = declared_fields(rule.annotation) or {}
                self._fields[rule] = {name: rule.rules.of(hint) for name, hint in declared.items()}
            payload = self._each(self._fields[rule], shape.lower(value))
        else:
            return value
        return Record.of(tag(Kind.DATACLASS, type(value).__qualname__.encode()), payload)

    def _each(self, rules: Mapping[str, Rule], fields: dict[Any, Any]) -> dict[Any, Any]:
        return {name: self.of(rules[name], item) if name in rules else item for name, item in fields.items()}
