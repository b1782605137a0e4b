"""The identity of flows' bodies in this process, by which a command notices a scheduler that has other code."""

import sys
from collections.abc import Iterable, Mapping
from pathlib import Path, PurePath
from typing import Any

from headrace_core.fingerprint import Purpose
from headrace_core.fingerprint.origin import is_users, namespace_of
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.planning.pinning import Pinner
from headrace_core.plan.hashing import tagged_hash
from headrace_core.records import Code
from headrace_core.values import canonical


def flow_codes(app: Registry, names: Iterable[str]) -> dict[str, Code]:
    """Names that aren't flows are left out, and so are flows that can't be fingerprinted."""
    pinner = Pinner(app.values)
    pins = {name: pinner.take(app.flows[name].fn, Purpose.FLOW)[1] for name in names if name in app.flows}
    located, codes = _located_constants() if pins else (), {}
    for name, pin in pins.items():
        if parts := {part: digest for part, digest in pin.parts.items() if not part.startswith(located)}:
            codes[name] = Code(tagged_hash("flow", canonical(parts)), parts)
    return codes


def _located_constants() -> tuple[str, ...]:
    """How the parts begin that hold a path such as `Path(__file__).parent / "data"`, which moves with the code."""
    namespaces = [namespace_of(module) for module in list(sys.modules.values()) if is_users(module)]
    return tuple({f"constant `{name}`" for namespace in namespaces for name in _paths_near(namespace)})


def _paths_near(namespace: Mapping[str, Any]) -> list[str]:
    """The globals that are paths under the same top folder as their module's file."""
    top = Path(namespace["__file__"]).absolute().parents[-2:][0].as_posix() + "/"
    paths = ((name, value) for name, value in list(namespace.items()) if issubclass(type(value), str | PurePath))
    return [name for name, value in paths if f"{value!s:.{len(top)}}/".startswith(top)]
