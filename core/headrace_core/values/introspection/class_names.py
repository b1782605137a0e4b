"""Stable names for the user's classes, and the way back from a name without importing anything."""

import re
import sys
from pathlib import PurePath
from typing import Any

_MAINS = ("__main__", "__mp_main__")


def module_name(name: str) -> str:
    """The name under which another process would import a module, even if this one runs it as a script."""
    if name not in _MAINS:
        return name
    module = sys.modules.get(name)
    if spec := getattr(module, "__spec__", None):
        return str(spec.name)
    file = getattr(module, "__file__", None)
    return PurePath(file).stem if file else "__main__"


def generic_origin(cls: type) -> type | None:
    """`Box`, for the pydantic model `Box[int]`."""
    origin: type | None = vars(cls).get("__pydantic_generic_metadata__", {}).get("origin")
    return origin


def class_name(cls: type) -> str:
    """`module:qualname`, followed by the arguments of a generic model."""
    if origin := generic_origin(cls):
        arguments = vars(cls)["__pydantic_generic_metadata__"]["args"]
        return f"{class_name(origin)}[{','.join(map(_argument_name, arguments))}]"
    return f"{module_name(cls.__module__)}:{cls.__qualname__}"


def _argument_name(argument: Any) -> str:
    if isinstance(argument, type):
        return class_name(argument).removeprefix("builtins:")
    text = re.sub(r" at 0x[0-9a-f]+", "", repr(argument))
    return re.sub(r"\b__(?:mp_)?main__\b", lambda main: module_name(main[0]), text)


def same_file(first: str, second: str) -> bool:
    """Whether two module names can be one file: `python pkg/app.py` knows `pkg.app` only as `app`."""
    return first == second or first.endswith(f".{second}") or second.endswith(f".{first}")


def lookup(module: str, qualname: str) -> type | None:
    """A class of an imported module. Only namespaces are read, so a lazy module's `__getattr__` never runs."""
    found: Any = sys.modules.get(module)
    for part in qualname.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if issubclass(type(found), type) else None


def imported_class(name: str) -> type | None:
    module, _, qualname = name.partition(":")
    scripts = [main for main in _MAINS if same_file(module_name(main), module)]
    if "." not in module and module not in sys.modules:
        scripts += [other for other in list(sys.modules) if other.endswith(f".{module}")]
    exact = lookup(module, qualname)
    found = {exact} if exact else {lookup(script, qualname) for script in scripts} - {None}
    return found.pop() if len(found) == 1 else None
