"""Checks a value against a JSON Schema, where the class behind that is out of reach."""

from collections.abc import Callable, Iterator, Mapping
from functools import cache, partial
from typing import Any

from headrace_core.errors import HeadraceError
from headrace_core.values import to_json
from headrace_core.values.checking.schema_keywords import FREE_FORM, respelled
from headrace_core.values.faults import placed
from headrace_core.values.numerals import as_floats

Keyword = Callable[[Any, Any, Any, Any], Any]


class Schema:
    def __init__(self, schema: Mapping[str, Any]) -> None:
        from jsonschema import Draft202012Validator
        from referencing import Registry

        # With a registry of its own, a validator never fetches a `$ref` over the network.
        self._literal = Draft202012Validator(schema, registry=Registry())
        self._validator = _usual()(schema, registry=Registry())

    def fits(self, json_value: object) -> bool:
        """As the schema spells it, whatever else a model might make sense of."""
        return self._literal.is_valid(json_value)

    def check(self, value: object, where: str, code: str) -> None:
        from jsonschema.exceptions import best_match

        if error := best_match(self._validator.iter_errors(to_json(as_floats(value), summaries=True))):
            rule = error.message if error.validator == "required" else f"it must fit {error.schema!r:.200}"
            raise HeadraceError(code, f"{placed(where, error.json_path.removeprefix('$'))} is wrong: {rule}.")


def validator_class(keywords: Mapping[str, Keyword]) -> Any:
    """With these keywords in place of the usual ones. It takes each spelling that the model behind a schema does."""
    from jsonschema import Draft202012Validator, validators

    extend: Any = validators.extend
    rules = {**Draft202012Validator.VALIDATORS, **keywords}
    return extend(Draft202012Validator, {name: partial(_in_any_spelling, rule) for name, rule in rules.items()})


def of_type(validator: Any, kind: Any, instance: Any, schema: Any) -> Iterator[Any]:
    """A duration may be given in seconds too."""
    from jsonschema import Draft202012Validator

    if not (schema.get("format") == "duration" and validator.is_type(instance, "number")):
        yield from Draft202012Validator.VALIDATORS["type"](validator, kind, instance, schema)


@cache
def _usual() -> Any:
    return validator_class({"type": of_type})


def _in_any_spelling(rule: Keyword, validator: Any, wanted: Any, instance: Any, schema: Any) -> Iterator[Any]:
    if FREE_FORM not in schema:
        yield from rule(validator, wanted, respelled(instance, schema), schema) or ()
