"""Chooses the fields for a JSON Schema. Whatever has no better control is typed as JSON."""

import json
from collections.abc import Mapping
from typing import Any

from headrace.inputs.parsing import rules_of
from headrace.ui.forms.fields import ABSENT, MOST_ROWS, Field, Group, Input, Rows
from headrace_core.values.display.masking import is_secret

Schema = Mapping[str, Any]

_DEEPEST = 12
"""Deeper than this, a value is typed as JSON. A model that requires itself would else have no end."""
_EXAMPLES = {"date-time": "2030-01-31T09:00:00Z", "duration": "PT1H30M", "time": "09:00"}


def field_for(schema: Schema, key: str, label: str = "The answer", name: str = "value", required: bool = True) -> Field:
    """`key` is what the app calls the value. It tells whether that is a secret."""
    return _Fields(schema.get("$defs", {})).make(schema, name, key, label, required)


def title_of(key: str) -> str:
    return key.replace("_", " ").capitalize()


class _Fields:
    def __init__(self, definitions: Schema) -> None:
        self._definitions = definitions

    def make(self, schema: Any, name: str, key: str, label: str, required: bool = True) -> Field:
        schema = self._resolved(schema)
        options = [self._resolved(option) for option in schema.get("anyOf", ())]
        real = [option for option in options if option.get("type") != "null"]
        is_decimal = len(real) == 2 and real[1].get("format") == "decimal"
        if len(real) == 1 or is_decimal:
            schema = {**real[0], **{word: value for word, value in schema.items() if word != "anyOf"}}
        common: dict[str, Any] = {
            "name": name,
            "label": label,
            "required": required,
            "nullable": len(real) < len(options),
            "hint": " ".join(filter(None, [schema.get("description"), rules_of(schema)])),
            "default": schema.get("default", ABSENT),
        }
        nested = self._nested(schema, key, common) if name.count(".") < _DEEPEST else None
        return nested or _input(schema, key, common)

    def _nested(self, schema: Schema, key: str, common: dict[str, Any]) -> Field | None:
        label = common["label"]
        if schema.get("properties") or schema.get("prefixItems"):
            if not common["nullable"] and (common["required"] or common["default"] is not ABSENT):
                return self._group(schema, key, common)
            inner = {**schema, "description": ""}
            return Rows(**common, shape="optional", most=1, row=lambda name: self.make(inner, name, key, label))
        if schema.get("type") == "array" and (item := schema.get("items")):
            least, most = max(schema.get("minItems", 0), 0), min(schema.get("maxItems", MOST_ROWS), MOST_ROWS)
            return Rows(**common, shape="list", least=least, most=most, row=lambda n: self.make(item, n, key, "Item"))
        if isinstance(value := schema.get("additionalProperties"), Mapping) and value:

            def entry(name: str) -> Field:
                members = [
                    Input(name=f"{name}.0", label="Key", control="text"),
                    self.make(value, f"{name}.1", key, "Value"),
                ]
                return Group(name=name, label="Entry", members=dict(enumerate(members)), is_tuple=True)

            return Rows(**common, shape="dict", row=entry)
        return None

    def _group(self, schema: Schema, key: str, common: dict[str, Any]) -> Group:
        members: dict[Any, Field] = {}
        for place, item in enumerate(schema.get("prefixItems", ())):
            members[place] = self.make(item, f"{common['name']}.{place}", key, f"Item {place + 1}")
        for place, (own, member) in enumerate(schema.get("properties", {}).items()):
            title = (isinstance(member, dict) and member.get("title")) or title_of(own)
            members[own] = self.make(member, f"{common['name']}.{place}", own, title, own in schema.get("required", ()))
        return Group(**common, members=members, is_tuple="prefixItems" in schema)

    def _resolved(self, schema: Any) -> Schema:
        if not isinstance(schema, Mapping):  # `true` is a schema too
            return {}
        return {**self._definitions.get(schema.get("$ref", "").removeprefix("#/$defs/"), {}), **schema}


def _input(schema: Schema, key: str, common: dict[str, Any]) -> Input:
    kind = schema.get("type")
    if "enum" in schema or "const" in schema or kind == "boolean":
        values = schema.get("enum") or ([schema["const"]] if "const" in schema else [True, False])
        captions = schema.get("x-enum-varnames") or map(_caption, values)
        spelt = (json.dumps(value, ensure_ascii=False) for value in values)
        return Input(**common, control="choice", choices=dict(zip(spelt, captions, strict=True)))
    if kind in ("integer", "number"):
        return Input(**common, control="number")
    if kind != "string":
        return Input(**common, control="json")
    secret = is_secret(key) or schema.get("writeOnly")
    control = "date" if schema.get("format") == "date" else "password" if secret else "text"
    return Input(**common, control=control, example=_EXAMPLES.get(schema.get("format", ""), ""))


def _caption(value: object) -> str:
    if isinstance(value, bool):
        return "Yes" if value else "No"
    return value if isinstance(value, str) and value else json.dumps(value)
