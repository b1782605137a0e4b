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
    located, codes = _located_constants(part for pin in pins.values() for part in pin.parts), {}
    for name, pin in pins.items():
        if parts := {part: digest for part, digest in pin.parts.items() if not part.startswith(located)}:
            codes[name] = Code(tagged_hash("flow", canonical(parts)), parts)
    return codes


def _located_constants(parts: Iterable[str]) -> tuple[str, ...]:
    """How those parts begin that hold a path such as `Path(__file__).parent / "data"`, which moves with the code."""
    names = {part.split("`")[1] for part in parts if part.startswith("constant `")}
    return tuple(
        f"constant `{name}`"
        for module in (list(sys.modules.values()) if names else ())
        for name in namespace_of(module).keys() & names
        if is_users(module) and _is_path_near(namespace_of(module), name)
    )


def _is_path_near(namespace: Mapping[str, Any], name: str) -> bool:
    """Whether a global is a path under the same top folder as its module's file."""
    top = Path(namespace["__file__"]).absolute().parents[-2:][0].as_posix() + "/"
    value = namespace.get(name)
    return issubclass(type(value), str | PurePath) and f"{value!s:.{len(top)}}/".startswith(top)
