"""What is asked of pydantic: constraints, and reading JSON into models and scalars.

Importing this module imports pydantic, so it is imported when first needed.
"""

import json
from collections import deque
from typing import Annotated, Any, get_args, get_origin

from pydantic import (
    ConfigDict,
    PydanticUndefinedAnnotation,
    PydanticUserError,
    TypeAdapter,
    ValidationError,
)
from pydantic.fields import FieldInfo
from pydantic.types import Discriminator, Strict
from pydantic_core import SchemaError, to_jsonable_python

from headrace_core.values.checking.numbers import Numbers
from headrace_core.values.display.printing import to_json
from headrace_core.values.faults import Fault, Field, quoted, scrubbed
from headrace_core.values.introspection.hints import (
    bare,
    class_of,
    declared_fields,
    holds_secret,
    is_secret_type,
    is_union,
    record_kind,
    unalias,
)
from headrace_core.values.wire import SCALARS

CONFIG = ConfigDict(arbitrary_types_allowed=True)
_STARS = "*" * 10
_MOST_TYPES = 1000
"""A generic class can lead to new types without end."""
# RuntimeError is what pydantic raises for a constraint that it cannot apply.
UNSUPPORTED = (PydanticUserError, RuntimeError, PydanticUndefinedAnnotation, SchemaError)


def adapter_for(annotation: Any) -> TypeAdapter[Any]:
    # pydantic refuses a config for a class that could carry its own.
    inner = get_args(annotation)[0] if get_origin(annotation) is Annotated else annotation
    return TypeAdapter(annotation, config=None if declared_fields(inner) is not None else CONFIG)


def _fault(error: ValidationError, value: Any, annotation: Any) -> Fault:
    first = error.errors(include_url=False)[0]
    # A validator's message may quote the input, as may a parser's.
    quotes = first["type"].endswith(("_error", "_parsing", "_invalid"))
    discreet = "is not valid." if quotes else f"is wrong: {first['msg']}."
    if first["type"] == "missing":
        fault = Fault("is required, but absent.")
    elif holds_secret(annotation) or not _secret_fields(annotation).isdisjoint(first["loc"]):
        fault = Fault(discreet)
    else:
        fault = Fault(scrubbed(f"is {quoted(first['input'])}: {first['msg']}.", value), discreet=discreet)
    fault.steps = [Field(step) if isinstance(step, str) else step for step in reversed(first["loc"])]
    return fault


def _secret_fields(annotation: Any) -> set[Any]:
    """The names and aliases of the fields that have a secret type, at any depth."""
    found, pending = set(), [annotation]
    for each in pending:
        fields = declared_fields(bare(each)) or {}
        for name in (name for name, hint in fields.items() if holds_secret(hint)):
            found |= {name, getattr(getattr(bare(each), "__pydantic_fields__", {}).get(name), "alias", name)}
        pending += [inner for inner in (*get_args(bare(each)), *fields.values()) if inner not in pending]
        if len(pending) > _MOST_TYPES:
            break
    return found


class Constraints:
    """The metadata of an `Annotated`, applied to a value whose type has already been checked."""

    def __init__(self, annotation: Any) -> None:
        base, *written = get_args(annotation)
        expanded = [item for mark in written for item in (mark.metadata if isinstance(mark, FieldInfo) else [mark])]
        metadata = [item for item in expanded if not _about_types(item)]
        self._base = base = unalias(base)
        members = [member for member in get_args(base) if member is not type(None)] if is_union(base) else [base]
        cls = class_of(bare(members[0])) if len(members) == 1 else None
        # Items were checked already, and pydantic would run their validators or consume an iterator.
        outer: Any = cls if cls in SCALARS or cls in (list, dict, set, frozenset, tuple) else Any
        if cls is not None and cls.__module__ in ("decimal", "datetime", "uuid"):
            outer = cls
        self._adapter = adapter_for(Annotated[(outer, *metadata)]) if metadata else None

    def check(self, value: Any) -> None:
        if self._adapter is None or value is None:
            return
        try:
            self._adapter.validate_python(value.copy() if type(value) in (list, dict, set) else value)
        except ValidationError as error:
            raise _fault(error, value, self._base) from None
        except TypeError as error:
            raise Fault(scrubbed(f"is {quoted(value)}: {error}.", value), discreet="is not valid.") from None


def _about_types(item: Any) -> bool:
    """Whether metadata says how to match a type, which has been done before constraints apply."""
    return isinstance(item, Strict | Discriminator) or hasattr(item, "union_mode")


class JsonReader:
    """Reads data as an instance of one class, as pydantic's strict mode reads JSON."""

    def __init__(self, cls: type) -> None:
        self._cls = cls
        try:
            self._adapter: TypeAdapter[Any] | None = adapter_for(cls)
        except UNSUPPORTED:
            self._adapter = None

    def check(self, value: Any, otherwise: Fault) -> None:
        """Pass only a value that validation would leave as it is."""
        try:
            if self._adapter is None or type(self._adapter.validate_python(value, strict=True)) is not type(value):
                raise otherwise
        except ValidationError as error:
            raise _fault(error, value, self._cls) from None

    def read(self, value: Any, otherwise: Fault) -> Any:
        if self._adapter is None:
            raise otherwise
        numbers = Numbers()
        value = numbers.placed([self._cls], value)
        try:
            made = self._adapter.validate_json(json.dumps(value, default=_jsonable), strict=True)
            return self._adapter.validate_python(value, strict=False) if numbers.beside_text else made
        except ValidationError as error:
            unreadable = error.errors()[0]["type"] == "needs_python_object"
            raise (otherwise if unreadable else _fault(error, value, self._cls)) from None
        except (TypeError, ValueError, NotImplementedError, *UNSUPPORTED):
            raise otherwise from None


def _jsonable(value: Any) -> Any:
    """pydantic writes a secret as stars, which would be read back as its value. So those are opened one by one."""
    if is_secret_type(type(value)):
        return value.get_secret_value()
    if isinstance(value, set | frozenset | deque):
        return list(value)
    data = to_jsonable_python(value, fallback=to_json)
    if record_kind(type(value)) and _STARS in repr(data):
        return adapter_for(Any).dump_python(value, by_alias=True)
    return data
