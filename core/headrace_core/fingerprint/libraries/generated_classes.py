"""What msgspec and attrs do to a class that would hide a change, or look like one."""

from types import FunctionType
from typing import Any


def struct_declarations(cls: Any) -> list[object]:
    """msgspec keeps a struct's defaults and options outside its namespace. Other classes have none."""
    if not hasattr(type(cls), "__struct_defaults__"):
        return []
    config = cls.__struct_config__
    defaults = [getattr(default, "factory", default) for default in cls.__struct_defaults__]
    options = [(name, getattr(config, name)) for name in dir(config) if not name.startswith("_")]
    return [(cls.__struct_fields__, cls.__struct_encode_fields__, defaults, options)]


def is_attrs_hash(fn: FunctionType) -> bool:
    """The `__hash__` that attrs generates holds a number that differs between processes."""
    return fn.__code__.co_filename.startswith("<attrs generated") and fn.__name__ == "__hash__"
