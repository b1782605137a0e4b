"""What actions and flows share in standing in for the function that they decorate."""

import inspect
import sys
import traceback
from collections.abc import Callable
from functools import cached_property, reduce, update_wrapper
from typing import Any, Self, cast

from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.declarations.decorated import declared_signature
from headrace_core.flow.declarations.settings import AppSettings
from headrace_core.flow.declarations.task_queue_hints import started_by_a_client
from headrace_core.values.introspection.class_names import module_name


@started_by_a_client
class Declared:
    __qualname__: str

    def _declare(self, app: AppSettings, fn: Callable[..., Any], name: str | None) -> None:
        _refuse_method(fn)
        update_wrapper(cast(Any, self), checks.function("fn", fn), updated=())
        self.app = app
        self.name = checks.label("name", _default_name(fn, app) if name is None else name)
        self.signature = declared_signature(self.name, fn, app.values)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By reference, as a function is pickled.

        joblib's workers can't import a script or a local function, so cloudpickle sends such functions by value.
        For those, the pickle holds a plain function, and each pickler treats it in its own way.
        """
        module = sys.modules.get(self.__module__)
        if self.__module__ != "__main__" and (name := self._global_name(module)):
            return name
        return _restore, (self._plain_function,)

    def __copy__(self) -> Self:
        return self

    def __deepcopy__(self, memo: object) -> Self:
        return self

    @cached_property
    def _plain_function(self) -> Callable[..., Any]:
        fn = getattr(self, "implementation", None) or self.signature.fn

        def call(*args: Any, **kwargs: Any) -> Any:
            return fn(*args, **kwargs)

        name = self._global_name(sys.modules.get(self.__module__)) or self.name
        call.__module__, call.__qualname__ = self.__module__, f"{name}._plain_function"
        return call

    def _global_name(self, module: object) -> str | None:
        """Usually its function's name, but `send = app.action(deliver)` gives it another."""
        own = getattr(self, "__qualname__", "")
        if _look_up(module, own) is self:
            return own
        return next((name for name, value in getattr(module, "__dict__", {}).items() if value is self), None)


def _default_name(fn: Callable[..., Any], app: AppSettings) -> str | None:
    name: str | None = getattr(fn, "__name__", None)
    return f"{module_name(fn.__module__)}.{name}" if name and app.qualified_names else name


def _restore(function: Callable[..., Any]) -> object:
    """The action or flow that a plain function belongs to, if this process has it."""
    owner = _look_up(sys.modules.get(function.__module__), function.__qualname__.rpartition(".")[0])
    return owner if getattr(owner, "_plain_function", None) is function else function


def _look_up(module: object, dotted_name: str) -> object:
    return reduce(lambda owner, name: getattr(owner, name, None), dotted_name.split("."), module)


def _refuse_method(fn: Any) -> None:
    """No instance exists yet in a class's body, and a worker would have none to call the method on."""
    if not isinstance(fn, classmethod):
        code = getattr(inspect.unwrap(fn), "__code__", None)
        if code is None or not code.co_argcount or code.co_varnames[0] not in ("self", "cls"):
            return
        owner = code.co_qualname.rpartition(".")[0]
        if all(frame.f_code.co_qualname != owner for frame, _ in traceback.walk_stack(inspect.currentframe())):
            return
    raise HeadraceError(
        "invalid_declaration",
        f"`{fn.__name__}` is a method, and a worker would have no `self` or `cls` to call it with. Make it a function "
        f"or a @staticmethod, or declare it on one instance, as in app.action(service.{fn.__name__}).",
    )
