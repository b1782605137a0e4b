"""A short outline of the values that a JSON Schema takes, for a person to fill in."""

import json
import re
from collections.abc import Mapping
from typing import Any

_MOST_PARTS = 12
_DEEPEST = 3
_LONGEST = 400


def outline(schema: Mapping[str, Any]) -> str:
    """Its choices, as `red|green`, or its required fields, as `{"n": <integer>}`. Empty if it has neither."""
    text = _part(schema, schema.get("$defs", {}), 0)
    is_plain = re.fullmatch(r"<[\w-]+>(\|(<[\w-]+>|null))*", text)
    return "" if is_plain or len(text) > _LONGEST else text


def _part(schema: Any, known: Mapping[str, Any], depth: int) -> str:
    if not isinstance(schema, Mapping) or depth > 2 * _DEEPEST:
        return "<value>"
    schema = {**known.get(schema.get("$ref", "").rpartition("/")[2], {}), **schema}
    if choices := [schema["const"]] if "const" in schema else schema.get("enum"):
        return _joined("|", [_choice(each, is_bare=not depth) for each in choices])
    if options := schema.get("anyOf") or schema.get("oneOf"):
        return _joined("|", [_part(each, known, depth + 1) for each in options[: _MOST_PARTS + 1]])
    if schema.get("required") and depth < _DEEPEST:
        fields, names = schema.get("properties", {}), schema["required"][: _MOST_PARTS + 1]
        parts = [f"{_choice(name)}: {_part(fields.get(name), known, depth + 1)}" for name in names]
        return "{" + _joined(", ", parts) + "}"
    kind = schema.get("format") or schema.get("type")
    return "null" if kind == "null" else f"<{kind if isinstance(kind, str) else 'value'}>"


def _choice(value: object, is_bare: bool = False) -> str:
    if is_bare and isinstance(value, str) and re.fullmatch(r"\w[\w .-]*", value):
        return value
    text = json.dumps(value, ensure_ascii=False)
    return text if text.isprintable() else json.dumps(value)


def _joined(separator: str, parts: list[str]) -> str:
    return separator.join(parts[:_MOST_PARTS] + ["..."] * (len(parts) > _MOST_PARTS))
