"""Turns an annotation into a tree of rules, and has the rules for single values, unions and constraints.

Containers and records are walked by rules too, and pydantic is asked only about leaves. It can't check a dataclass's
fields without making the instance anew, which would run `__post_init__` a second time.
"""

from collections.abc import Collection, Mapping, Set
from datetime import date, datetime, timedelta
from enum import Enum
from functools import cached_property
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

from headrace_core.values.checking.container_rules import LISTS, Entries, Items
from headrace_core.values.checking.record_rules import Fields, Keys
from headrace_core.values.checking.rule import Rule, RuleSource, passes
from headrace_core.values.django_types import is_lazy_text
from headrace_core.values.faults import Fault
from headrace_core.values.introspection import hints
from headrace_core.values.libraries.formats import format_of
from headrace_core.values.missing import MISSING
from headrace_core.values.numerals import as_floats, exact_float, whole_number
from headrace_core.values.wire import SCALARS

if TYPE_CHECKING:
    from headrace_core.values.checking.pydantic_adapters import Constraints, JsonReader

_WIDER: dict[type, tuple[type, ...]] = {float: (float, int), complex: (complex, float, int)}
# Python counts a bool as an int and a datetime as a date, but whoever wrote the annotation didn't mean them.
_IMPOSTORS: dict[type, type] = {int: bool, float: bool, complex: bool, date: datetime}
# The kinds of numpy scalar that pass for each built-in number, since sums and comparisons of arrays give them.
_NUMPY_KINDS: dict[type, str] = {bool: "b", int: "iu", float: "iuf", complex: "iufc"}


class Instance(Rule):
    def __init__(self, annotation: Any, rules: RuleSource) -> None:
        super().__init__(annotation, rules)
        self.accepted = _WIDER.get(self.cls, (self.cls,))
        self.exact = frozenset(self.accepted)

    def check(self, value: Any) -> None:
        if isinstance(value, self.accepted) and type(value) is not _IMPOSTORS.get(self.cls):
            return
        if is_lazy_text(type(value)) and isinstance(str(value), self.accepted):
            return
        dtype: Any = getattr(value, "dtype", None) if type(value).__module__ == "numpy" else None
        if dtype is None or type(value) is not dtype.type or dtype.kind not in _NUMPY_KINDS.get(self.cls, ""):
            raise self.mismatch(value)

    def widened(self, value: Any) -> Any:
        return exact_float(value) if self.cls is float and type(value) is int else value

    @cached_property
    def _reader(self) -> "JsonReader":
        from headrace_core.values.checking.pydantic_adapters import JsonReader

        return JsonReader(self.cls)

    def convert(self, value: Any) -> Any:
        if self.cls is bytes and type(value) is str:
            return value.encode(errors="surrogatepass")
        if self.cls is int and isinstance(value, float) and (whole := whole_number(value)) is not None:
            return whole
        if (known := format_of(self.cls)) and known.read and value is not MISSING:
            return self._made(known.read, as_floats(value))
        if self._base and not known:
            return self._made(self.cls, self._plain(self._base, value))
        if self.cls in SCALARS or value is MISSING or (type(value) is bool and not hints.is_model(self.cls)):
            raise self.mismatch(value)
        if self.cls is timedelta and isinstance(value, int | float) and abs(value) < timedelta.max.total_seconds():
            return timedelta(seconds=value)
        return self._reader.read(value, self.mismatch(value))

    @cached_property
    def _base(self) -> type | None:
        """For a subclass of `str`, `int` and the like, unless pydantic knows how to read it."""
        special = self.cls is bool or issubclass(self.cls, Enum) or hasattr(self.cls, "__get_pydantic_core_schema__")
        return None if special else hints.scalar_base(self.cls)

    def _plain(self, base: type, value: Any) -> Any:
        try:
            return self.rules.of(base).coerce(value)
        except Fault:
            raise self.mismatch(value) from None

    def _made(self, make: Any, value: Any) -> Any:
        try:
            return make(value)
        except Exception:
            raise self.mismatch(value) from None


class Marker(Instance):
    """One of pydantic's classes that stand for a constraint on another, such as `AwareDatetime`."""

    def check(self, value: Any) -> None:
        if not isinstance(value, self.cls):
            self._reader.check(value, self.mismatch(value))


class OneOf(Rule):
    def check(self, value: Any) -> None:
        if not any(type(value) is type(option) and value == option for option in self.arguments):
            raise self.mismatch(value)

    def convert(self, value: Any) -> Any:
        whole = whole_number(value) if isinstance(value, float) else None
        value = as_floats(value)
        for option in self.arguments:
            if isinstance(option, Enum) and type(value) is type(option.value) and value == option.value:
                return option
        if whole is not None:
            return self.coerce(whole)
        raise self.mismatch(value)


class Either(Rule):
    @cached_property
    def members(self) -> list[Rule]:
        return [self.rules.of(member) for member in self.arguments]

    @cached_property
    def _exact_members(self) -> set[type]:
        return {cls for member in self.members for cls in member.exact}

    def check(self, value: Any) -> None:
        if type(value) in self._exact_members:
            return
        faults = []
        for member in self.members:
            try:
                member.check(value)
            except Fault as fault:
                faults.append(fault)
            else:
                return
        raise self._likeliest(faults, value)

    def all_pass(self, values: Collection[Any], levels: int) -> bool:
        others = [value for value in values if type(value) not in self._exact_members]
        return any(member.all_pass(others, levels) for member in self.members)

    def convert(self, value: Any) -> Any:
        faults = []
        # 2.0 becomes an int only if no other member, such as `Decimal`, takes it as it is written.
        for member in sorted(self.members, key=lambda member: hints.bare(member.annotation) is int):
            try:
                return member.convert(value)
            except Fault as fault:
                faults.append(fault)
        raise self._likeliest(faults, value)

    def widened(self, value: Any) -> Any:
        """It stays as it is if any member takes it so, as `int | float` does an int."""
        if type(value) not in (int, list, dict):
            return value
        # A client without the app's code can't ask the app's own classes, and none of them is an int, list or dict.
        members = (each for each in self.members if not isinstance(each, Instance) or each.cls in (int, float))
        readings = [member.widened(value) for member in members if passes(member, value)]
        return value if any(reading is value for reading in readings) else next(iter(readings), value)

    def _likeliest(self, faults: list[Fault], value: Any) -> Fault:
        """The member that got furthest into the value is the one that was meant."""
        best = max(faults, key=lambda fault: (len(fault.steps), not fault.problem.startswith("must be")))
        return best if best.steps or not best.problem.startswith("must be") else self.mismatch(value)


class Constrained(Rule):
    @cached_property
    def base(self) -> Rule:
        return self.rules.of(self.arguments[0])

    @cached_property
    def _constraints(self) -> "Constraints":
        from headrace_core.values.checking.pydantic_adapters import Constraints

        return Constraints(self.annotation)

    def check(self, value: Any) -> None:
        self.base.check(value)
        self._constraints.check(value)

    def convert(self, value: Any) -> Any:
        value = self.base.coerce(value)
        self._constraints.check(value)
        return value

    def widened(self, value: Any) -> Any:
        return self.base.widened(value)


class Rules:
    """Makes one rule for each annotation. A rule asks for its parts on first use, so a type may contain itself."""

    def __init__(self) -> None:
        self._made: dict[int, tuple[Any, Rule]] = {}

    def of(self, written: Any) -> Rule:
        if id(written) not in self._made:
            annotation = hints.unalias(written)
            while get_origin(annotation) is Annotated and all(type(m) is str for m in get_args(annotation)[1:]):
                annotation = hints.unalias(get_args(annotation)[0])
            self._made[id(written)] = (written, _rule_class(annotation)(annotation, self))
        return self._made[id(written)][1]


def _rule_class(annotation: Any) -> type[Rule]:
    origin, cls = get_origin(annotation), hints.class_of(annotation)
    if origin is Annotated:
        return Constrained
    if origin is Literal:
        return OneOf
    if hints.is_union(annotation):
        return Either
    if cls is None or (getattr(cls, "_is_protocol", False) and not getattr(cls, "_is_runtime_protocol", False)):
        return Rule
    if hints.is_typed_dict(cls):
        return Keys
    if hints.record_kind(cls) and not hints.is_model(cls):
        return Fields
    if cls.__module__ in ("builtins", "collections", "collections.abc"):
        if issubclass(cls, Mapping):
            return Entries
        if cls in LISTS or (cls.__module__ == "collections.abc" and issubclass(list, cls)) or issubclass(cls, Set):
            return Items
    return Marker if cls.__module__ in hints.PYDANTIC_TYPES else Instance
