"""The JSON Schema of an annotation. It imports pydantic, so it is imported when first needed."""

from typing import Annotated, Any, Literal, NotRequired, get_args, get_origin

from pydantic import with_config
from pydantic.json_schema import GenerateJsonSchema
from typing_extensions import TypedDict

from headrace_core.values.checking.pydantic_adapters import CONFIG, UNSUPPORTED, adapter_for
from headrace_core.values.checking.schema_keywords import ALIASES, FREE_FORM, aliases
from headrace_core.values.introspection.hints import (
    class_of,
    declared_fields,
    is_model,
    is_typed_dict,
    is_union,
    record_kind,
    required_fields,
    unalias,
    union,
)
from headrace_core.values.missing import Missing
from headrace_core.values.wire import Kind


class _Tolerant(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """Marks a decimal as one. Otherwise it looks like `float | str`, and a form would take any text."""
        made = super().decimal_schema(schema)
        for option in made.get("anyOf", ()):
            if option.get("type") == "string":
                option["format"] = "decimal"
        return made

    def enum_schema(self, schema: Any) -> dict[str, Any]:
        """Values that aren't text mean nothing to a person, so their names go with them."""
        made = super().enum_schema(schema)
        if made.get("type") != "string":
            made["x-enum-varnames"] = [member.name for member in schema["members"]]
        return made

    def model_schema(self, schema: Any) -> dict[str, Any]:
        return _with_aliases(super().model_schema(schema), schema) | (
            {FREE_FORM: True} if schema.get("custom_init") else {}
        )

    def dataclass_schema(self, schema: Any) -> dict[str, Any]:
        return _with_aliases(super().dataclass_schema(schema), schema)

    def typed_dict_schema(self, schema: Any) -> dict[str, Any]:
        return _with_aliases(super().typed_dict_schema(schema), schema)

    def function_before_schema(self, schema: Any) -> dict[str, Any]:
        return _behind_validator(super().function_before_schema(schema), schema)

    def function_wrap_schema(self, schema: Any) -> dict[str, Any]:
        return _behind_validator(super().function_wrap_schema(schema), schema)

    def emit_warning(self, kind: Any, detail: str) -> None:
        """A default that JSON can't hold is left out of the schema, and that needs no warning."""


def _with_aliases(made: dict[str, Any], record: Any) -> dict[str, Any]:
    found = aliases(record, made.get("properties", {}))
    return made | {ALIASES: found} if found else made


def _behind_validator(made: dict[str, Any], validator: Any) -> dict[str, Any]:
    """pydantic's own validators keep to their schemas, as do those that declare their input."""
    function = validator["function"]["function"]
    module = getattr(getattr(function, "func", function), "__module__", None) or ""
    described = module.startswith("pydantic.") or "json_schema_input_schema" in validator
    return made if described else made | {FREE_FORM: True}


def json_schema(annotation: Any) -> dict[str, Any]:
    for mirrored in (False, True):
        try:
            return adapter_for(_mirror(annotation, ()) if mirrored else annotation).json_schema(
                schema_generator=_Tolerant
            )
        except UNSUPPORTED:
            continue
    return {}


def _mirror(annotation: Any, around: tuple[Any, ...]) -> Any:
    """An annotation with the same JSON, for those that pydantic refuses.

    Those are `typing.TypedDict` before Python 3.12, attrs classes, and dataclasses whose fields it doesn't know.
    """
    annotation = unalias(annotation)
    cls, arguments = class_of(annotation), get_args(annotation)
    if annotation in around or annotation is Missing:
        return Any
    around = (*around, annotation)
    if get_origin(annotation) is Annotated:
        return Annotated[(_mirror(arguments[0], around), *arguments[1:])]
    if cls is not None and (is_typed_dict(cls) or record_kind(cls) is Kind.DATACLASS):
        required = required_fields(cls)
        fields = {name: _mirror(hint, around) for name, hint in (declared_fields(annotation) or {}).items()}
        marked = {name: hint if name in required else NotRequired[hint] for name, hint in fields.items()}
        return with_config(CONFIG)(TypedDict(cls.__name__, marked))  # type: ignore[operator]
    if not arguments or get_origin(annotation) is Literal or (cls is not None and is_model(cls)):
        return annotation
    members = [argument if argument is Ellipsis else _mirror(argument, around) for argument in arguments]
    return union(members) if is_union(annotation) else get_origin(annotation)[tuple(members)]
