"""An annotation as a tree of rules, each of which can check a value or read one from outside.

Containers and records are walked here, and pydantic is asked only about leaves. It can't check a dataclass's
fields without making the instance anew, which would run `__post_init__` a second time.
"""

import inspect
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Mapping, Set
from contextlib import suppress
from datetime import date, datetime, timedelta
from enum import Enum
from functools import cached_property
from itertools import chain
from operator import attrgetter
from types import MemberDescriptorType
from typing import TYPE_CHECKING, Annotated, Any, Literal, get_args, get_origin

from headrace_core.lazy_annotations import signature_of
from headrace_core.values.display.printing import brief
from headrace_core.values.django_types import is_lazy_text
from headrace_core.values.faults import Fault, Field, quoted, scrubbed
from headrace_core.values.introspection import hints
from headrace_core.values.introspection.projection import project
from headrace_core.values.introspection.record_fields import record_fields
from headrace_core.values.libraries.formats import format_of
from headrace_core.values.missing import MISSING
from headrace_core.values.numerals import as_floats, load_json, whole_number
from headrace_core.values.wire import SCALARS

if TYPE_CHECKING:
    from headrace_core.values.checking.pydantic_adapters import Constraints, JsonReader

JSON_WORDS = {"True": "true", "False": "false", "None": "null"}
_LISTS = (list, tuple, set, frozenset, deque)
_WIDER: dict[type, tuple[type, ...]] = {float: (float, int), complex: (complex, float, int)}
# Python counts a bool as an int and a datetime as a date, but whoever wrote the annotation didn't mean them.
_IMPOSTORS: dict[type, type] = {int: bool, float: bool, complex: bool, date: datetime}
# The kinds of numpy scalar that pass for each built-in number, since sums and comparisons of arrays give them.
_NUMPY_KINDS: dict[type, str] = {bool: "b", int: "iu", float: "iuf", complex: "iufc"}
# Bounds on `all_pass`, which keep shared or circular values from multiplying.
_LEVELS = 5
_MOST_ITEMS = 1_000_000
_FEW = 8


class Rule:
    """The base accepts anything. Both methods raise `Fault`."""

    exact: frozenset[type] = frozenset()
    """Types whose every instance passes."""

    def __init__(self, annotation: Any, rules: "Rules") -> None:
        self.annotation = annotation
        self.rules = rules
        self.cls: Any = hints.class_of(annotation)
        self.arguments = get_args(annotation)

    def check(self, value: Any) -> None:
        pass

    def all_pass(self, values: Collection[Any], levels: int) -> bool:
        """A quick check of many values, a field at a time. False means only that each must be checked alone."""
        return type(self) is Rule or self.exact.issuperset(map(type, values))

    def convert(self, value: Any) -> Any:
        """Read a value that has failed `check`."""
        raise self.mismatch(value)

    def coerce(self, value: Any) -> Any:
        try:
            self.check(value)
        except Fault:
            return self.convert(value)
        return as_floats(value)

    def mismatch(self, value: Any) -> Fault:
        value = as_floats(value) if isinstance(value, float) else value
        start = f"must be {hints.describe(self.annotation)}, but is"
        if value is None or value is MISSING:
            return Fault(f"{start} {value!r}.")
        discreet = f"{start} another value ({type(value).__name__})."
        if hints.holds_secret(self.annotation):
            return Fault(discreet)
        return Fault(f"{start} {quoted(value)} ({type(value).__name__}).", discreet=discreet)


def _check_at(step: Any, rule: Rule, value: Any) -> None:
    try:
        rule.check(value)
    except Fault as fault:
        raise fault.at(step) from None


def _coerce_at(step: Any, rule: Rule, value: Any) -> Any:
    try:
        return rule.coerce(value)
    except Fault as fault:
        raise fault.at(step) from None


class Instance(Rule):
    def __init__(self, annotation: Any, rules: "Rules") -> None:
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
            _check_at(index, rule, item)

    def all_pass(self, values: Collection[Any], levels: int) -> bool:
        if not levels or self.places is not None or self.cls not in _LISTS or set(map(type, values)) != {self.cls}:
            return False
        return sum(map(len, values)) <= _MOST_ITEMS and self.item.all_pass([*chain.from_iterable(values)], levels - 1)

    def convert(self, value: Any) -> Any:
        if not isinstance(value, _LISTS):
            raise self.mismatch(value)
        items = [_coerce_at(index, rule, item) for index, (item, rule) in enumerate(self._with_rules(value))]
        make = self.cls if self.cls in _LISTS else set if issubclass(self.cls, Set) else list
        try:
            return make(items)
        except TypeError:
            raise self.mismatch(value) from None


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
                _check_at(key, items, item)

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
        entries = {self._key(key): _coerce_at(key, self.parts[1], item) for key, item in value.items()}
        if len(entries) != len(value):
            raise Fault("has two keys that stand for the same one.")
        if self.cls is defaultdict:
            return defaultdict(None, entries)
        return entries if isinstance(entries, self.cls) else self.cls(entries)

    def _key(self, key: Any) -> Any:
        try:
            # JSON has only text for keys, so here "5" does stand for 5.
            return read_text(self.parts[0], key) if type(key) is str else self.parts[0].coerce(key)
        except Fault as fault:
            raise fault.of_key() from None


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
                _check_at(name, rule, item)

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
            spelled.get(name, str(name)): _coerce_at(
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
                _check_at(str(name), rule, value[name])

    def convert(self, value: Any) -> Any:
        if not isinstance(value, dict):
            raise self.mismatch(value)
        self.check_names(value, value)
        anything = self.rules.of(Any)
        return {key: _coerce_at(key, self.fields.get(key, anything), item) for key, item in value.items()}


def read_text(rule: Rule, text: str) -> Any:
    """Reads typed text: as itself if the rule allows text, else as JSON, else as what it spells, such as a date."""
    if passes(rule, text):
        return text
    try:
        data = _json_or_number(text)
    except ValueError:
        return rule.convert(text)
    if not isinstance(data, list | dict) and not passes(rule, data):
        with suppress(Fault):
            return rule.convert(text)  # A Decimal keeps its digits, and a path may be all digits.
    return rule.coerce(data)


def passes(rule: Rule, value: Any) -> bool:
    try:
        rule.check(value)
    except Fault:
        return False
    return True


def _json_or_number(text: str) -> Any:
    for read in (load_json, int):
        with suppress(ValueError):
            return read(JSON_WORDS.get(text, text))
    return float(text)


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
        if cls in _LISTS or (cls.__module__ == "collections.abc" and issubclass(list, cls)) or issubclass(cls, Set):
            return Items
    return Marker if cls.__module__ in ("pydantic.types", "pydantic.networks") else Instance
