"""The rules for lists, tuples, sets and mappings."""

from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Set
from functools import cached_property
from itertools import chain
from typing import Any

from headrace_core.values.checking.rule import Rule, check_at, coerce_at, read_text, unless_same
from headrace_core.values.faults import Fault
from headrace_core.values.introspection import hints

LISTS = (list, tuple, set, frozenset, deque)
# Bounds on `all_pass`, which keep shared or circular values from multiplying.
_LEVELS = 5
_MOST_ITEMS = 1_000_000
_FEW = 8


class Items(Rule):
    """A collection of one type of item, or a tuple with a type for each place."""

    @cached_property
    def places(self) -> list[Rule] | None:
        fixed = self.cls is tuple and hasattr(self.annotation, "__args__") and Ellipsis not in self.arguments
        return [self.rules.of(argument) for argument in self.arguments] if fixed else None

    @cached_property
    def item(self) -> Rule:
        return self.rules.of(self.arguments[0] if self.arguments else Any)

    def _with_rules(self, value: Collection[Any]) -> Iterable[tuple[Any, Rule]]:
        if self.places is None:
            return ((item, self.item) for item in value)
        if len(value) != len(self.places):
            raise Fault(f"has {len(value)} items, but {hints.describe(self.annotation)} has {len(self.places)}.")
        return zip(value, self.places, strict=True)

    def check(self, value: Any) -> None:
        if not isinstance(value, self.cls):
            raise self.mismatch(value)
        if not isinstance(value, Collection):
            return  # Looking into an iterator would use it up.
        if self.places is None and self.item.all_pass(value, _LEVELS if len(value) > _FEW else 0):
            return
        for index, (item, rule) in enumerate(self._with_rules(value)):
            check_at(index, rule, item)

    def all_pass(self, values: Collection[Any], levels: int) -> bool:
        if not levels or self.places is not None or self.cls not in LISTS or set(map(type, values)) != {self.cls}:
            return False
        return sum(map(len, values)) <= _MOST_ITEMS and self.item.all_pass([*chain.from_iterable(values)], levels - 1)

    def convert(self, value: Any) -> Any:
        if not isinstance(value, LISTS):
            raise self.mismatch(value)
        items = [coerce_at(index, rule, item) for index, (item, rule) in enumerate(self._with_rules(value))]
        make = self.cls if self.cls in LISTS else set if issubclass(self.cls, Set) else list
        try:
            return make(items)
        except TypeError:
            raise self.mismatch(value) from None

    def widened(self, value: Any) -> Any:
        if type(value) is not list or type(self.item) is Rule:
            return value
        return unless_same(value, list(map(self.item.widened, value)))


class Entries(Rule):
    @cached_property
    def parts(self) -> tuple[Rule, Rule]:
        key, item = (*self.arguments, Any, Any)[:2]
        return self.rules.of(key), self.rules.of(int if self.cls is Counter else item)

    def check(self, value: Any) -> None:
        if not isinstance(value, self.cls):
            raise self.mismatch(value)
        keys, items = self.parts
        if type(keys) is not Rule and not keys.exact.issuperset(map(type, value)):
            for key in value:
                try:
                    keys.check(key)
                except Fault as fault:
                    raise fault.of_key() from None
        if not items.all_pass(value.values(), _LEVELS if len(value) > _FEW else 0):
            for key, item in value.items():
                check_at(key, items, item)

    def all_pass(self, values: Collection[Any], levels: int) -> bool:
        if (
            not levels
            or self.cls is not dict
            or set(map(type, values)) != {dict}
            or sum(map(len, values)) > _MOST_ITEMS
        ):
            return False
        keys, items = [*chain.from_iterable(values)], [*chain.from_iterable(map(dict.values, values))]
        return self.parts[0].all_pass(keys, levels - 1) and self.parts[1].all_pass(items, levels - 1)

    def convert(self, value: Any) -> Any:
        if not isinstance(value, Mapping):
            raise self.mismatch(value)
        entries = {self._key(key): coerce_at(key, self.parts[1], item) for key, item in value.items()}
        if len(entries) != len(value):
            raise Fault("has two keys that stand for the same one.")
        if self.cls is defaultdict:
            return defaultdict(None, entries)
        return entries if isinstance(entries, self.cls) else self.cls(entries)

    def widened(self, value: Any) -> Any:
        if type(value) is not dict or type(items := self.parts[1]) is Rule:
            return value
        return unless_same(value, {key: items.widened(item) for key, item in value.items()})

    def _key(self, key: Any) -> Any:
        try:
            # JSON has only text for keys, so here "5" does stand for 5.
            return read_text(self.parts[0], key) if type(key) is str else self.parts[0].coerce(key)
        except Fault as fault:
            raise fault.of_key() from None
