"""Decides whether a body must be watched, by reading all the code that it can reach. In doubt, it must."""

import gc
import sys
from collections.abc import Callable, Iterator
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from types import CodeType, FunctionType, MethodType, ModuleType
from typing import Any

from headrace_core.failures import OWN_PACKAGES
from headrace_core.flow.authors import Author, author_of
from headrace_core.flow.body.planned import Planned
from headrace_core.flow.watching.bytecode import Bytecode, bytecode_of, variables_of
from headrace_core.values.wire import SCALARS

_MOST_OBJECTS = 20_000
_COLLECTIONS = (list, tuple, dict, set, frozenset)
_KNOWN_METHODS = frozenset(
    {"options", "child", "to", "process"}.union(*map(dir, (*SCALARS, *_COLLECTIONS, datetime, Path)))
)
"""Any other method may belong to an object inside an argument, whose code can't be known in advance."""
_GENERATED = frozenset(
    f"__{name}__" for name in ("eq", "repr", "setattr", "delattr", "lt", "le", "gt", "ge", "annotate_func")
)
"""Methods that Python and `dataclasses` write. They use `is` and `type`, but never on a field's value."""
_WRAPPED = ("__wrapped__", "__func__", "func", "fget", "args", "keywords")
"""Where a standard wrapper, such as a `partial` or a `property`, keeps what it wraps."""


class Screening:
    """For one flow. The code is read once, and again only if a helper is replaced."""

    def __init__(self, body: Callable[..., Any]) -> None:
        self.package = str(getattr(body, "__module__", "")).partition(".")[0]
        self._body = body
        self._screen()

    def _screen(self) -> None:
        body = self._body
        self._suspect = True  # for another thread that plans in the meantime
        self._helpers: list[tuple[dict[str, Any], str, object]] = []
        """The functions and classes that were read, by module and name. A notebook may define them again."""
        self._suspect = self._reaches_suspect_code(body)
        self._classes: dict[type, bool] = dict.fromkeys((*SCALARS, *_COLLECTIONS), False)
        self._classes[Planned] = type(body) is FunctionType and bool(_tests_of_parameters(body))

    def must_watch(self, arguments: dict[str, Any]) -> bool:
        for module, name, helper in self._helpers:
            if module.get(name) is not helper:
                self._screen()
                break
        if self._suspect:
            return True
        for value in arguments.values():
            if (suspect := self._classes.get(kind := type(value))) is None:
                suspect = self._classes[kind] = self._reaches_suspect_code(kind)
            if suspect:
                return True
        return False

    def _reaches_suspect_code(self, start: object) -> bool:
        found, seen = [start], {id(start)}
        for each in found:
            if each is suppress or len(found) > _MOST_OBJECTS:
                return True
            if type(each) is FunctionType and _is_suspect(
                each, _tests_of_parameters(each) if each is self._body else set()
            ):
                return True
            for reached in self._reached_from(each):
                if type(reached) not in SCALARS and id(reached) not in seen:
                    seen.add(id(reached))
                    found.append(reached)
        return False

    def _reached_from(self, value: Any) -> Iterator[object]:
        kind = type(value)
        if kind is FunctionType:
            module = value.__globals__
            for name in {name for bytecode in _bytecodes(value) for name in bytecode.global_names}:
                if callable(module.get(name)) or (name not in module and name not in value.__builtins__):
                    self._helpers.append((module, name, module.get(name)))
            yield from _used_by(value)
        elif issubclass(kind, type):
            for cls in filter(self._is_users, value.__mro__):
                yield from (member for name, member in vars(cls).items() if name not in _GENERATED)
        elif kind is MethodType:
            yield from (value.__func__, value.__self__)
        elif issubclass(kind, _COLLECTIONS) or self._is_users(kind):
            yield from gc.get_referents(value)
            yield kind
        elif not issubclass(kind, ModuleType) and str(kind.__module__).partition(".")[0] not in OWN_PACKAGES:
            # Actions are left out because their code doesn't run in a body, and flows because they screen their own.
            for name in _WRAPPED:
                with suppress(Exception):
                    yield object.__getattribute__(value, name)
            with suppress(AttributeError):
                yield from filter(callable, object.__getattribute__(value, "__dict__").values())

    def _is_users(self, cls: type) -> bool:
        module = sys.modules.get(cls.__module__)
        file = getattr(module, "__file__", None) or ""
        if not file and cls.__module__ in sys.stdlib_module_names:
            return False
        return author_of(cls.__module__, file) is Author.USER or cls.__module__.partition(".")[0] == self.package


def _tests_of_parameters(body: FunctionType) -> set[int]:
    """Where a body tests its own arguments, as in `if limit is None`. That is harmless unless one is planned."""
    code, bytecodes = body.__code__, list(_bytecodes(body))
    stores = (each for bytecode in bytecodes for each in bytecode.instructions if each.opname.startswith("STORE_"))
    assigned = {name for each in stores for name in variables_of(each)}
    parameters = set(code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]) - assigned
    return {offset for offset in bytecodes[0].tests if bytecodes[0].variable_tested_at(offset) in parameters}


def _is_suspect(function: FunctionType, harmless: set[int]) -> bool:
    """`harmless` holds the offsets of tests in its own code that don't count."""
    bytecodes = list(_bytecodes(function))
    if function.__name__ == "__exit__" and bytecodes[0].author is not Author.TRUSTED:
        return True
    owners = [each for each in _used_by(function) if issubclass(type(each), ModuleType | type)]
    known = _KNOWN_METHODS.union(*map(dir, owners))
    for bytecode in bytecodes:
        if bytecode.has_try or bytecode.tests - (harmless if bytecode is bytecodes[0] else set()):
            return True
        for instruction in bytecode.instructions:
            name = instruction.opname
            # From Python 3.12, the lowest bit of LOAD_ATTR's argument says that it loads a method.
            calls = name == "LOAD_METHOD" or (
                sys.version_info >= (3, 12) and name == "LOAD_ATTR" and (instruction.arg or 0) & 1
            )
            if name == "IMPORT_NAME" or (calls and instruction.argval not in known):
                return True
    return False


def _bytecodes(function: FunctionType) -> Iterator[Bytecode]:
    """Its own, and that of the lambdas, functions and comprehensions inside it."""
    codes = [function.__code__]
    for code in codes:
        yield bytecode_of(code, function.__globals__.get("__name__"))
        codes += [constant for constant in code.co_consts if isinstance(constant, CodeType)]


def _used_by(function: FunctionType) -> list[object]:
    """Its defaults, the variables that it captures, the globals that it names, and their attributes if modules."""
    used: list[object] = [function.__defaults__, function.__kwdefaults__, vars(function).get("__wrapped__")]
    bytecodes = list(_bytecodes(function))
    for cell in function.__closure__ or ():
        with suppress(ValueError):  # not assigned yet
            used.append(cell.cell_contents)
    used += [function.__globals__.get(name) for bytecode in bytecodes for name in bytecode.global_names]
    names = {name for bytecode in bytecodes for name in bytecode.code.co_names}
    opened = set()
    for value in used:
        if issubclass(type(value), ModuleType) and id(value) not in opened:
            opened.add(id(value))
            used += [vars(value).get(name) for name in names]
    return used
