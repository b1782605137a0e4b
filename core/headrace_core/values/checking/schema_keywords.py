"""Two JSON Schema keywords of Headrace's own, for input that a model accepts and its schema would refuse.

They go with the schema, so that a process without the app's code refuses nothing that the model would take.
"""

from collections.abc import Mapping
from typing import Any

from headrace_core.values.introspection.projection import project
from headrace_core.values.missing import MISSING

ALIASES = "x-aliases"
"""By property, the other paths at which it may be given."""
FREE_FORM = "x-free-form"
"""The user's code sees the input first, so the schema is only a guide to it."""


def aliases(record: Mapping[str, Any], properties: Mapping[str, Any]) -> dict[str, list[list[Any]]]:
    """`record` is pydantic's core schema of a model, a dataclass or a typed dict."""
    config = record.get("config", {})
    # Outside a model, other records are read by their fields' names, whatever pydantic would do.
    by_name = record["type"] != "model" or config.get("validate_by_name") or config.get("populate_by_name")
    while "fields" not in record or record["type"] == "dataclass":
        if "schema" not in record:
            return {}
        record = record["schema"]
    fields, found = record["fields"], {}
    for name, field in fields.items() if isinstance(fields, dict) else ((each["name"], each) for each in fields):
        alias = field.get("validation_alias", name) if config.get("validate_by_alias", True) else name
        paths = [[alias]] if isinstance(alias, str) else list(alias) if isinstance(alias[0], list) else [alias]
        if by_name and [name] not in paths:
            paths.append([name])
        known = next((path[0] for path in paths if len(path) == 1 and path[0] in properties), name)
        if known in properties and (others := [path for path in paths if path != [known]]):
            found[known] = others
    return found


def respelled(value: Any, schema: Mapping[str, Any]) -> Any:
    """The value with its own fields under the names that the schema has for them."""
    if ALIASES not in schema or not isinstance(value, dict):
        return value
    others = {path[0] for paths in schema[ALIASES].values() for path in paths}.difference(schema["properties"])
    fields = {name: item for name, item in value.items() if name not in others}
    for name, paths in schema[ALIASES].items():
        for item in (project(value, path) for path in paths):
            if item is not MISSING:
                fields.setdefault(name, item)
    return fields
