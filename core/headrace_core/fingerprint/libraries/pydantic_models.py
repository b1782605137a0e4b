"""What a pydantic model was declared with, as opposed to what pydantic builds from that as it runs."""

from typing import Any

from headrace_core.fingerprint.traversal.walk import Walk

_DECLARATIONS = {f"__pydantic_{name}__" for name in ("fields", "decorators", "generic_metadata", "config")}


def is_model(cls: type) -> bool:
    return "__pydantic_fields__" in vars(cls)


def complete(model: Any) -> None:
    """Resolve a model's forward references now, as its first use would."""
    if not getattr(model, "__pydantic_complete__", True) and hasattr(model, "model_rebuild"):
        model.model_rebuild(raise_errors=False, _parent_namespace_depth=0)


def is_built(attribute: str) -> bool:
    """Whether pydantic derives this attribute of a class from the others."""
    return attribute.startswith("__pydantic_") and attribute not in _DECLARATIONS


def declared(attribute: str, value: Any) -> object:
    """The part of a class attribute that counts. A decorator's entry also holds the address of its class."""
    if attribute != "__pydantic_decorators__":
        return value
    kinds = [getattr(value, kind) for kind in value.__dataclass_fields__]
    return [(key, entry.info, entry.func) for entries in kinds for key, entry in entries.items()]


def field_types(cls: type) -> dict[str, Any]:
    return {f"={name}": field.annotation for name, field in vars(cls).get("__pydantic_fields__", {}).items()}


def is_type_adapter(kind: type) -> bool:
    return (kind.__module__, kind.__name__) == ("pydantic.type_adapter", "TypeAdapter")


def adapter_parts(adapter: Any) -> tuple[object, object, str]:
    """A `TypeAdapter`'s configuration, its type, and the module in which the names in that type are looked up."""
    return adapter._config, adapter._type, adapter._module_name


def parts_of(walk: Walk, value: Any) -> list[object] | None:
    """What one of pydantic's other objects was made from. None if it needs no rule."""
    kind = type(value)
    if (kind.__module__, kind.__name__) == ("pydantic.fields", "ModelPrivateAttr"):
        return [walk.watch.attribute(value, name) for name in ("default", "default_factory")]
    if kind.__name__ == "ValidateCallWrapper" and kind.__module__.startswith("pydantic."):
        return [value.function, value.validate_return, value.config_wrapper.config_dict]
    return None
