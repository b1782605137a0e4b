"""Checks a value against a JSON Schema, where the class behind that is out of reach."""

from collections.abc import Mapping
from typing import Any

from headrace_core.errors import HeadraceError
from headrace_core.values import to_json


class Schema:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        from jsonschema import Draft202012Validator
        from referencing import Registry

        # With a registry of its own, a validator never fetches a `$ref` over the network.
        self._validator = Draft202012Validator(schema, registry=Registry())

    def fits(self, json_value: object) -> bool:
        return self._validator.is_valid(json_value)

    def check(self, value: object, where: str, code: str) -> None:
        from jsonschema.exceptions import best_match

        if error := best_match(self._validator.iter_errors(to_json(value))):
            rule = error.message if error.validator == "required" else f"it must fit {error.schema!r:.200}"
            raise HeadraceError(code, f"{where}{error.json_path.removeprefix('$')} is wrong: {rule}.")
