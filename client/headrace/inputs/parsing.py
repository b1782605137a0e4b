"""Reads the values that a person types on a command line or in a form, and refuses mistakes before they are sent."""

import json
import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping
from datetime import date, datetime, time, timedelta
from decimal import Decimal
from functools import cache
from typing import Any
from uuid import UUID

from headrace.inputs.json_schema import Schema, of_type, validator_class
from headrace.runs.snapshot import Snapshot
from headrace.runs.status import Waiting
from headrace.store.connection import Connection
from headrace_core.errors import HeadraceError
from headrace_core.flow.graph import subject
from headrace_core.plan.text import some
from headrace_core.records import Reason
from headrace_core.values import Checker
from headrace_core.values.checking.schema_keywords import respelled
from headrace_core.values.display.masking import BY_NAME_ONLY
from headrace_core.values.faults import names_secret, placed
from headrace_core.values.numerals import load_json, whole_number

JsonSchema = Mapping[str, Any]

_YES_OR_NO = {"yes": True, "y": True, "true": True, "no": False, "n": False, "false": False}
_FORMATS = {
    "date-time": (datetime, "a date and time, such as 2030-01-31T09:00:00Z"),
    "date": (date, "a date, such as 2030-01-31"),
    "time": (time, "a time, such as 09:00"),
    "duration": (timedelta, "a duration, such as PT1H30M"),
    "uuid": (UUID, "a UUID"),
    "decimal": (Decimal, "a number"),
}
_TYPES = {
    "boolean": "true or false",
    "integer": "a whole number",
    "number": "a number",
    "string": "text",
    "array": "a JSON list",
    "object": "a JSON object",
}
_BOUNDS = {
    "const": "{}",
    "minimum": "at least {}",
    "maximum": "at most {}",
    "exclusiveMinimum": "over {}",
    "exclusiveMaximum": "under {}",
    "minLength": "at least {} characters long",
    "maxLength": "at most {} characters long",
    "minItems": "at least {} items long",
    "maxItems": "at most {} items long",
}
_LEFT_TO_THE_TYPE = {"multipleOf": "a multiple of {}", "pattern": "a match for {}", "uniqueItems": "without repeats"}
"""A schema's validator would refuse some values that the type itself takes."""


def from_text(text: str, schema: JsonSchema | None) -> Any:
    """Where only a JSON Schema is known: the text itself if that fits, and else the JSON that it holds."""
    if schema:
        fits = Schema(schema).fits
        if fits(text):
            return text
        if text.lower() in _YES_OR_NO and fits(_YES_OR_NO[text.lower()]):
            return _YES_OR_NO[text.lower()]
        if text in (members := schema.get("x-enum-varnames", ())):
            return schema["enum"][members.index(text)]
    try:
        return load_json(text, parse_constant=int)  # NaN and Infinity are not JSON, and `int` refuses them.
    except ValueError:
        return text
    except RecursionError:
        return Checker().parse(text)  # which refuses it


def parsed(checker: Checker, text: str, where: str) -> Any:
    if "{" in text:
        schema = checker.schema()
        check_fields(from_text(text, schema), schema, where)
    return checker.parse(text, where)


def result_from(connection: Connection, run: str, node: str, text: str) -> Any:
    """Read the result that a person gives when settling an action whose outcome is unknown."""
    action = connection.app and connection.app.find(subject(Snapshot(connection, run).row(node).node.op))
    if not action:
        return from_text(text, None)
    checker = action.signature.result
    if text == '"null"' and _fits(checker, "null"):
        return "null"
    if text == "null" and _fits(checker, None):
        return None
    if text == "null" and _fits(checker, "null"):
        message = (
            f"`{action.name}` returns text and can't return None, so null would be recorded as the text 'null'. "
            """Give its real result. To record that very text, put it in double quotes: --result '"null"'"""
        )
        raise HeadraceError("invalid_payload", message)
    return parsed(checker, text, "the result")


def _fits(checker: Checker, value: object) -> bool:
    try:
        checker.check(value)
    except HeadraceError:
        return False
    return True


def checked(value: Any, wait: Waiting) -> Any:
    """Refuse what the wait's schema shows to be wrong. A model's own validators are left to the scheduler."""
    if wait.schema and (errors := _errors(value, wait.schema)):
        spared = "Nothing was sent" + (", so no attempt was spent." if wait.reason == Reason.PERSON else ".")
        problem = _problem(errors[0], f"the value for {wait.name!r}")
        raise HeadraceError("invalid_signal", f"{problem} {spared}")
    return value


def problems(value: Any, schema: JsonSchema, where: str) -> list[tuple[tuple[str | int, ...], str]]:
    """All that the schema shows to be wrong, each after the path to its part of the value."""
    return [(tuple(error.absolute_path), _problem(error, where)) for error in _errors(value, schema)]


def rules_of(schema: JsonSchema) -> str:
    """What a value must be beyond its type, as a sentence. It is empty if there is no such rule."""
    rules = [_TYPES["integer"]] if schema.get("type") == "integer" and "enum" not in schema else []
    rules += [_wanted(schema, rule) for rule in _BOUNDS if rule in schema and rule != "const"]
    rules += [text.format(schema[rule]) for rule, text in _LEFT_TO_THE_TYPE.items() if schema.get(rule)]
    return f"Must be {', '.join(rules)}." if rules else ""


def check_fields(value: Any, schema: JsonSchema, where: str) -> None:
    """Refuse an unknown field, which a model would silently drop."""
    if (errors := _errors(value, schema)) and errors[0].validator == "properties":
        raise HeadraceError("invalid_payload", _problem(errors[0], where))


def has_objects(value: Any) -> bool:
    values = [value]
    for each in values:
        values += each if isinstance(each, list) else ()
    return any(isinstance(each, dict) for each in values)


def _errors(value: Any, schema: JsonSchema) -> list[Any]:
    """Errors about unknown fields come first, since a misspelt field also makes the intended one missing."""
    from referencing import Registry

    try:
        found = list(_meant(_validator()(schema, registry=Registry()).iter_errors(value)))
    except RecursionError:
        return []
    return sorted(found, key=lambda error: error.validator != "properties")


def _meant(errors: Iterable[Any]) -> Iterator[Any]:
    """Of a union's errors, those of the member that the value comes nearest to."""
    for error in errors:
        members = defaultdict(list)
        for inner in error.context:
            members[inner.relative_schema_path[0]].append(inner)
        near = [each for each in members.values() if not any(e.validator == "type" and not e.path for e in each)]
        near.sort(key=len)
        yield from _meant(near[0]) if near else [error]


def _problem(error: Any, where: str) -> str:
    place = placed(where, error.json_path.removeprefix("$"))
    if error.validator == "properties":
        return f"{place} {error.message}"
    if error.validator == "required":
        given = respelled(error.instance, error.schema)
        absent = next(name for name in error.validator_value if name not in given)
        return f"{placed(where, f'{error.json_path[1:]}.{absent}')} is required."
    secret = names_secret(where, error.absolute_path) or '"writeOnly": true' in json.dumps(error.schema)
    shown = "wrong" if secret else BY_NAME_ONLY.brief(error.instance)
    return f"{place} is {shown}, but must be {_wanted(error.schema, error.validator)}."


def _wanted(schema: JsonSchema, rule: str = "type") -> str:
    if "enum" in schema:
        members = schema.get("x-enum-varnames") or [""] * len(schema["enum"])
        pairs = zip(schema["enum"], members, strict=True)
        return "one of " + some([json.dumps(value) + (name and f" ({name})") for value, name in pairs], 20)
    if rule in _BOUNDS:
        return re.sub(r"\b1 (item|character)s", r"1 \1", _BOUNDS[rule].format(json.dumps(schema[rule])))
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return " or ".join(dict.fromkeys(map(_wanted, options)))
    if rule not in ("type", "format"):
        return f"such that {rule} is {json.dumps(schema[rule])}"
    if schema.get("format") in _FORMATS:
        return _FORMATS[schema["format"]][1]
    kind = str(schema.get("type") or schema.get("$ref", "").rpartition("/")[2])
    return _TYPES.get(kind, kind)


@cache
def _validator() -> Any:
    from jsonschema import Draft202012Validator, ValidationError

    usual = Draft202012Validator.VALIDATORS
    checkers = {name: Checker(cls) for name, (cls, _) in _FORMATS.items()}

    def properties(validator: Any, known: Any, instance: Any, schema: Any) -> Iterator[Any]:
        if isinstance(instance, dict) and schema.get("additionalProperties", False) is False:
            for name in (name for name in instance if name not in known):
                yield ValidationError(f"has no field {name!r:.80}. Its fields are: {some(list(known), 30) or 'none'}.")
        yield from usual["properties"](validator, known, instance, schema)

    def formatted(validator: Any, name: str, instance: Any, schema: Any) -> Iterator[Any]:
        try:
            if name in checkers and isinstance(instance, str):
                checkers[name].coerce(instance)
        except HeadraceError as error:
            yield ValidationError(error.message)

    def typed(validator: Any, kind: Any, instance: Any, schema: Any) -> Iterator[Any]:
        if kind == "integer" and isinstance(instance, float) and whole_number(instance) is None:
            yield ValidationError("it has a fraction, though perhaps too small a one for a float to show")
        else:
            yield from of_type(validator, kind, instance, schema)

    rules = {"properties": properties, "format": formatted, "type": typed, "oneOf": usual["anyOf"]}
    return validator_class(rules | dict.fromkeys(_LEFT_TO_THE_TYPE, lambda *_: ()))
