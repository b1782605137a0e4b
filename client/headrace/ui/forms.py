"""A form from a JSON Schema, and a value from that form. Whatever has no better control is typed as JSON."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from headrace.ui.visit import invalid, read_json
from headrace_core.values.display.masking import is_secret
from headrace_core.values.numerals import numeral

Schema = Mapping[str, Any]

_DEEPEST = 3
"""Forms nest no deeper than this, since a model may refer to itself."""
_LIMITS = {"minimum": "min", "maximum": "max", "minLength": "minlength", "maxLength": "maxlength"}
_EXAMPLES = {"date-time": "2030-01-31T09:00:00Z", "duration": "PT1H30M", "array": "[…]", "object": "{…}"}
_ABSENT: Any = object()


@dataclass
class Field:
    name: str
    """The input's name. It is made of positions, since a property's name may be any text."""
    label: str
    control: str = "json"
    """`choice`, `group`, `number`, `json`, or the type of a text input."""
    required: bool = True
    nullable: bool = False
    hint: str = ""
    default: str = ""
    attributes: dict[str, Any] = field(default_factory=dict)
    choices: dict[str, str] = field(default_factory=dict)
    """The label of each, by its JSON."""
    members: dict[str, "Field"] = field(default_factory=dict)

    @property
    def needs_input(self) -> bool:
        return self.required and not self.nullable

    def read(self, form: Mapping[str, str]) -> Any:
        """What can't be read at all is refused here, where it costs the question none of its attempts."""
        if self.control == "group":
            values = {key: member.read(form) for key, member in self.members.items()}
            return {key: value for key, value in values.items() if value is not _ABSENT}
        text = form.get(self.name, "")
        if not text and self.nullable and (self.required or self.default):
            return None
        if not text and not self.required:
            return _ABSENT
        if self.control not in ("choice", "number", "json"):
            return text
        if not text.strip():
            raise invalid(f"{self.label} is empty. Give it a value.")
        return self._number(text) if self.control == "number" else read_json(text, self.label)

    def _number(self, text: str) -> float:
        try:
            return int(text) if text.strip().lstrip("+-").isdigit() else numeral(text.strip())
        except ValueError:
            raise invalid(f"{self.label} is {text!r:.40}. Give a number.") from None


def form_for(schema: Schema, name: str) -> Field:
    """`name` is the wait's."""
    return _field(schema, schema.get("$defs", {}), "value", name, "The answer", True)


def _field(schema: Any, definitions: Schema, name: str, key: str, label: str, required: bool) -> Field:
    schema = _resolved(schema, definitions)
    options = [_resolved(option, definitions) for option in schema.get("anyOf", ())]
    real = [option for option in options if option.get("type") != "null"]
    schema = {**real[0], **schema} if len(real) == 1 else schema
    made = Field(name, label, required=required, nullable=len(real) < len(options), hint=schema.get("description", ""))
    kind, default = schema.get("type"), schema.get("default")
    made.default = "" if default is None else json.dumps(default)
    made.attributes = {html: schema[limit] for limit, html in _LIMITS.items() if limit in schema}
    if example := _EXAMPLES.get(str(schema.get("format", kind))):
        made.attributes["placeholder"] = example
    if "enum" in schema or "const" in schema or kind == "boolean":
        values = schema.get("enum") or ([schema["const"]] if "const" in schema else [True, False])
        captions = schema.get("x-enum-varnames") or map(_caption, values)
        made.control, made.choices = "choice", dict(zip(map(json.dumps, values), captions, strict=True))
    elif len(real) == 2 and real[1].get("format") == "decimal":
        made.control, made.attributes["step"] = "number", "any"
        made.default = "" if default is None else str(default)
    elif kind in ("integer", "number"):
        made.control, made.attributes["step"] = "number", 1 if kind == "integer" else "any"
    elif kind == "string":
        made.control = "date" if schema.get("format") == "date" else "password" if is_secret(key) else "text"
        made.default = "" if default is None else str(default)
    elif schema.get("properties") and made.needs_input and name.count(".") < _DEEPEST:
        made.control, needed = "group", schema.get("required", ())
        for position, (own, member) in enumerate(schema["properties"].items()):
            title = (isinstance(member, dict) and member.get("title")) or own.replace("_", " ").capitalize()
            made.members[own] = _field(member, definitions, f"{name}.{position}", own, title, own in needed)
    return made


def _resolved(schema: Any, definitions: Schema) -> Schema:
    if not isinstance(schema, Mapping):  # `true` is a schema too
        return {}
    return {**definitions.get(schema.get("$ref", "").removeprefix("#/$defs/"), {}), **schema}


def _caption(value: object) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return value if isinstance(value, str) and value else json.dumps(value)
