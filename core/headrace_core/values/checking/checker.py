"""Checks and reads values for one annotation."""

import copy
import json
from collections.abc import Callable
from functools import cached_property
from typing import Any, get_args

from headrace_core.values.checking.rule import Rule, read_text
from headrace_core.values.checking.rules import Rules
from headrace_core.values.faults import Fault, too_deep
from headrace_core.values.introspection.hints import bare, is_union, unalias
from headrace_core.values.missing import Missing

_SCHEMAS: dict[Any, dict[str, Any]] = {
    Any: {},
    Missing: {},
    type(None): {"type": "null"},
    bool: {"type": "boolean"},
    int: {"type": "integer"},
    float: {"type": "number"},
    str: {"type": "string"},
    bytes: {"format": "binary", "type": "string"},
}


class Checker:
    """An absent annotation is `Any` or `inspect.Parameter.empty`. `where` starts the message of a refusal."""

    def __init__(self, annotation: Any = Any) -> None:
        self.annotation = annotation
        self.rule = Rules().of(annotation)
        self.exact = self.rule.exact
        """The classes whose every instance passes."""
        self._anything = type(self.rule) is Rule

    def check(self, value: Any, where: str = "the value", code: str = "invalid_payload") -> None:
        """Refuse a value that isn't already of the type. The value is neither changed nor consumed."""
        if not self._anything and type(value) not in self.exact:
            _refusing(self.rule.check, value, where, code)

    def coerce(self, value: Any, where: str = "the value", code: str = "invalid_payload") -> Any:
        """Read data from outside as JSON would be read. A value that passes `check` comes back as it is.

        The exceptions are numbers. A `Numeral` becomes a `Decimal` where only that will do, and else a float. An int
        becomes a float where that is what it passes for.
        """
        return _refusing(self.rule.coerce, value, where, code)

    def parse(self, text: str, where: str = "the value") -> Any:
        """Read a command-line argument."""
        return _refusing(self._parse, text, where, "invalid_payload")

    def _parse(self, text: str) -> Any:
        if not self._anything:
            return read_text(self.rule, text)
        try:
            # NaN and Infinity are not JSON, and `int` refuses them.
            return json.loads(text, parse_constant=int)
        except ValueError:
            return text

    def schema(self) -> dict[str, Any]:
        """The JSON Schema, or `{}` for a type that has none."""
        return copy.deepcopy(self._schema)

    @cached_property
    def _schema(self) -> dict[str, Any]:
        annotation = unalias(self.annotation)
        if isinstance(annotation, type) and annotation in _SCHEMAS:
            return _SCHEMAS[annotation]
        from headrace_core.values.checking.json_schema import json_schema

        return json_schema(annotation)

    @cached_property
    def accepts_missing(self) -> bool:
        return _accepts_missing(self.annotation)


def _accepts_missing(annotation: Any) -> bool:
    annotation = bare(annotation)
    if is_union(annotation):
        return any(map(_accepts_missing, get_args(annotation)))
    return annotation is Any or annotation is Missing


def _refusing(operation: Callable[[Any], Any], value: Any, where: str, code: str) -> Any:
    try:
        return operation(value)
    except Fault as fault:
        raise fault.refusal(where, code) from None
    except RecursionError:
        raise too_deep().refusal(where) from None
