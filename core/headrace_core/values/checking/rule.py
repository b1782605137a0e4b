"""What all rules have in common. A rule checks a value against one annotation, or reads one from outside."""

from collections.abc import Collection
from contextlib import suppress
from operator import is_
from typing import Any, Protocol, get_args

from headrace_core.values.faults import Fault, quoted
from headrace_core.values.introspection import hints
from headrace_core.values.missing import MISSING
from headrace_core.values.numerals import as_floats, load_json

JSON_WORDS = {"True": "true", "False": "false", "None": "null"}


class RuleSource(Protocol):
    def of(self, written: Any) -> "Rule":
        """The rule for an annotation."""


class Rule:
    """The base accepts anything. Both methods raise `Fault`."""

    exact: frozenset[type] = frozenset()
    """Types whose every instance passes."""

    def __init__(self, annotation: Any, rules: RuleSource) -> None:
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
        return self.widened(as_floats(value))

    def widened(self, value: Any) -> Any:
        """A value that has passed `check`, with a float in place of each int that passed as one. JSON has one kind of
        number, so 2 from outside means 2.0 there. What needs no change is given back as it is."""
        return value

    def mismatch(self, value: Any) -> Fault:
        value = as_floats(value) if isinstance(value, float) else value
        start = f"must be {hints.describe(self.annotation)}, but is"
        if value is None or value is MISSING:
            return Fault(f"{start} {value!r}.")
        discreet = f"{start} another value ({type(value).__name__})."
        if hints.holds_secret(self.annotation):
            return Fault(discreet)
        return Fault(f"{start} {quoted(value)} ({type(value).__name__}).", discreet=discreet)


def unless_same(old: Any, new: Any) -> Any:
    """`new` is a copy of the list or dict `old` in which some items may have been replaced."""
    items = (old.values(), new.values()) if isinstance(old, dict) else (old, new)
    return old if all(map(is_, *items)) else new


def check_at(step: Any, rule: Rule, value: Any) -> None:
    try:
        rule.check(value)
    except Fault as fault:
        raise fault.at(step) from None


def coerce_at(step: Any, rule: Rule, value: Any) -> Any:
    try:
        return rule.coerce(value)
    except Fault as fault:
        raise fault.at(step) from None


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
