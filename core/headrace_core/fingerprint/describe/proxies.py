"""Objects that stand in for another, as wrapt's wrappers do.

A proxy forwards `__dict__`, `__reduce__` and even `__class__` to its target, so its own state can't be read in the
usual ways. The garbage collector still knows what it refers to: the target, the wrapper function and any attributes.
"""

import gc
from types import FunctionType
from typing import Any
from weakref import ProxyTypes

from headrace_core.fingerprint.traversal.graph import Vertex
from headrace_core.fingerprint.traversal.walk import Walk

_COPIED_FROM_TARGET = {"__module__", "__doc__", "__annotations__", "__annotate__", "__signature__"}


def is_wrapper(kind: type) -> bool:
    """Whether the class names a target as `__wrapped__`, by convention, or forwards `__dict__`."""
    return kind in ProxyTypes or any(
        "__wrapped__" in vars(base) or type(vars(base).get("__dict__")) is property for base in kind.__mro__
    )


def is_disguised(kind: type) -> bool:
    """Whether its instances claim to be of another class."""
    return any("__class__" in vars(base) for base in kind.__mro__[:-1])


def held_by(proxy: Any) -> list[object]:
    if type(proxy) in ProxyTypes:  # The collector doesn't follow a weak reference, but a bound method leads there.
        return [proxy.__getattribute__.__self__]
    return [each for each in gc.get_referents(proxy) if each is not type(proxy)]


def functions_in(wrapper: object, depth: int = 3) -> list[FunctionType]:
    """The functions that a callable holds, itself or through other callables such as partials."""
    referents = gc.get_referents(wrapper)
    held = [item for each in referents for item in (list(each.values()) if type(each) is dict else [each])]
    inner = [each for each in held if callable(each) and not issubclass(type(each), type | FunctionType)]
    deeper = [fn for each in inner for fn in functions_in(each, depth - 1)] if depth > 1 else []
    return [each for each in held if type(each) is FunctionType] + deeper


def describe_proxy(walk: Walk, vertex: Vertex, proxy: object) -> None:
    walk.link(vertex, "proxy", type(proxy))
    for held in walk.watch.same(lambda: held_by(proxy)):
        if type(held) is dict and held.keys() & _COPIED_FROM_TARGET:
            for name, value in walk.watch.namespace(held, lambda name: name not in _COPIED_FROM_TARGET).items():
                walk.link(vertex, name, value)
        else:
            walk.link(vertex, held)
