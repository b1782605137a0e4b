"""What is asked of pydantic: constraints, reading JSON into models and scalars, and schemas.

Importing this module imports pydantic, so it is imported when first needed.
"""

import dataclasses
import json
from collections import deque
from typing import Annotated, Any, Literal, NotRequired, get_args, get_origin

from pydantic import (
    ConfigDict,
    PydanticUndefinedAnnotation,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
    with_config,
)
from pydantic.fields import FieldInfo
from pydantic.json_schema import GenerateJsonSchema
from pydantic.types import Discriminator, Strict
from pydantic_core import SchemaError, to_jsonable_python
from typing_extensions import TypedDict

from headrace_core.values.decimals import Decimals
from headrace_core.values.hints import (
    bare,
    class_of,
    declared_fields,
    is_model,
    is_secret_type,
    is_typed_dict,
    is_union,
    record_kind,
    required_fields,
    unalias,
    union,
)
from headrace_core.values.missing import Missing
from headrace_core.values.places import Fault, Field, brief
from headrace_core.values.printing import to_json
from headrace_core.values.wire import SCALARS

_CONFIG = ConfigDict(arbitrary_types_allowed=True)
_STARS = "*" * 10
# RuntimeError is what pydantic raises for a constraint that it cannot apply.
_UNSUPPORTED = (PydanticUserError, RuntimeError, PydanticUndefinedAnnotation, SchemaError)


def _adapter(annotation: Any) -> TypeAdapter[Any]:
    # pydantic refuses a config for a class that could carry its own.
    inner = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
    return TypeAdapter(annotation, config=None if declared_fields(inner) is not None else _CONFIG)


def _fault(error: ValidationError) -> Fault:
    first = error.errors(include_url=False)[0]
    absent = first["type"] == "missing"
    fault = Fault("is required, but absent." if absent else f"is {brief(first['input'])}: {first['msg']}.")
    fault.steps = [Field(step) if isinstance(step, str) else step for step in reversed(first["loc"])]
    return fault


class Constraints:
    """The metadata of an `Annotated`, applied to a value whose type has already been checked."""

    def __init__(self, annotation: Any) -> None:
        base, *written = get_args(annotation)
        expanded = [item for mark in written for item in (mark.metadata if isinstance(mark, FieldInfo) else [mark])]
        metadata = [item for item in expanded if not _about_types(item)]
        base = unalias(base)
        members = [member for member in get_args(base) if member is not type(None)] if is_union(base) else [base]
        cls = class_of(bare(members[0])) if len(members) == 1 else None
        # Items were checked already, and pydantic would run their validators or consume an iterator.
        outer: Any = cls if cls in SCALARS or cls in (list, dict, set, frozenset, tuple) else Any
        if cls is not None and cls.__module__ in ("decimal", "datetime", "uuid"):
            outer = cls
        self._adapter = _adapter(Annotated[(outer, *metadata)]) if metadata else None

    def check(self, value: Any) -> None:
        if self._adapter is None or value is None:
            return
        try:
            self._adapter.validate_python(value.copy() if type(value) in (list, dict, set) else value)
        except ValidationError as error:
            raise _fault(error) from None
        except TypeError as error:
            raise Fault(f"is {brief(value)}: {error}.") from None


def _about_types(item: Any) -> bool:
    """Whether metadata says how to match a type, which has been done before constraints apply."""
    return isinstance(item, Strict | Discriminator) or hasattr(item, "union_mode")


class JsonReader:
    """Reads data as an instance of one class, as pydantic's strict mode reads JSON."""

    def __init__(self, cls: type) -> None:
        self._cls = cls
        try:
            self._adapter: TypeAdapter[Any] | None = _adapter(cls)
        except _UNSUPPORTED:
            self._adapter = None

    def check(self, value: Any, otherwise: Fault) -> None:
        """Pass only a value that validation would leave as it is."""
        try:
            if self._adapter is None or type(self._adapter.validate_python(value, strict=True)) is not type(value):
                raise otherwise
        except ValidationError as error:
            raise _fault(error) from None

    def read(self, value: Any, otherwise: Fault) -> Any:
        if self._adapter is None:
            raise otherwise
        decimals = Decimals()
        value = decimals.placed([self._cls], value)
        try:
            made = self._adapter.validate_json(json.dumps(value, default=_jsonable), strict=True)
            return self._adapter.validate_python(value, strict=False) if decimals.beside_text else made
        except ValidationError as error:
            raise (otherwise if error.errors()[0]["type"] == "needs_python_object" else _fault(error)) from None
        except (TypeError, ValueError, NotImplementedError, *_UNSUPPORTED):
            raise otherwise from None


def _jsonable(value: Any) -> Any:
    """pydantic writes a secret as stars, which would be read back as its value. So those are opened one by one."""
    if is_secret_type(type(value)):
        return value.get_secret_value()
    if isinstance(value, set | frozenset | deque):
        return list(value)
    data = to_jsonable_python(value, fallback=to_json)
    if record_kind(type(value)) and _STARS in repr(data):
        return _adapter(Any).dump_python(value, by_alias=True)
    return data


class _Tolerant(GenerateJsonSchema):
    def handle_invalid_for_json_schema(self, schema: Any, error_info: str) -> dict[str, Any]:
        return {}

    def decimal_schema(self, schema: Any) -> dict[str, Any]:
        """Otherwise it reads like `float | str`, and a form would take any text for it."""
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

    def emit_warning(self, kind: Any, detail: str) -> None:
        """A default that JSON can't hold is left out of the schema, which is no news to the user."""


def json_schema(annotation: Any) -> dict[str, Any]:
    for mirrored in (False, True):
        try:
            return _adapter(_mirror(annotation, ()) if mirrored else annotation).json_schema(schema_generator=_Tolerant)
        except _UNSUPPORTED:
            continue
    return {}


def _mirror(annotation: Any, around: tuple[Any, ...]) -> Any:
    """An annotation with the same JSON, for those that pydantic refuses.

    Those are `typing.TypedDict` before Python 3.12, and dataclasses with fields of classes that it doesn't know.
    """
    annotation = unalias(annotation)
    cls, arguments = class_of(annotation), get_args(annotation)
    if annotation in around or annotation is Missing:
        return Any
    around = (*around, annotation)
    if get_origin(annotation) is Annotated:
        return Annotated[(_mirror(arguments[0], around), *arguments[1:])]
    if cls is not None and (is_typed_dict(cls) or dataclasses.is_dataclass(cls)):
        required = required_fields(cls)
        fields = {name: _mirror(hint, around) for name, hint in (declared_fields(annotation) or {}).items()}
        marked = {name: hint if name in required else NotRequired[hint] for name, hint in fields.items()}
        return with_config(_CONFIG)(TypedDict(cls.__name__, marked))  # type: ignore[operator]
    if not arguments or get_origin(annotation) is Literal or (cls is not None and is_model(cls)):
        return annotation
    members = [argument if argument is Ellipsis else _mirror(argument, around) for argument in arguments]
    return union(members) if is_union(annotation) else get_origin(annotation)[tuple(members)]
