"""Makes an exception from a stored failure, for log handlers that want one.

The original stayed in another process, if there ever was one. Its message and its frames' variables may hold secrets.
The copy has its class, its causes and its frames, with a masked message and no variables.
"""

import builtins
import inspect
import re
from contextlib import suppress
from functools import lru_cache
from types import CodeType, TracebackType

from headrace_core.errors import Failure, HeadraceError
from headrace_core.values.display.masking import STARS
from headrace_core.values.introspection.class_names import class_name, imported_class

_LINK = re.compile(r"\n\n(?:The above exception was the direct cause|During handling of the above).*:\n\n")
_FRAME = re.compile(r'^(?:  \| )?  File "([^\0\n]*)", line (\d{1,8}), in (.*)$(?:\n(?:  \| )?    (.*))?', re.MULTILINE)
_RAISED = re.compile(r"^([^\W\d][\w.<>]*)(?:: (.*)|\Z)", re.MULTILINE | re.DOTALL)
_MOST_CAUSES = 10


def exception_of(why: Failure) -> BaseException:
    *earlier, last = _LINK.split(why.traceback)
    if why.bases[:1] == (class_name(HeadraceError),):
        error: BaseException = HeadraceError(why.code, why.message)
    else:
        error = _instance(why.bases or (f"builtins:{why.type or 'Exception'}",), why.message)
    effect = error.with_traceback(_traceback(last))
    for text in reversed(earlier[-_MOST_CAUSES:]):
        if raised := _RAISED.search(text):
            module, _, name = raised[1].rpartition(".")
            cause = _instance((f"{module or 'builtins'}:{name}",), raised[2] or "").with_traceback(_traceback(text))
            effect.__cause__, effect = cause, cause
    return error


def _instance(bases: tuple[str, ...], message: str) -> BaseException:
    """An exception of the original class, if that prints the message without its `__init__` having been called.

    Otherwise it is of a new class with the same name.
    """
    with suppress(Exception):
        if (cls := imported_class(bases[0])) and issubclass(cls, BaseException):
            error = cls.__new__(cls)
            error.args = (message,)
            if str(error) == message:
                return error
    return _namesake(bases)(message)


@lru_cache(1024)
def _namesake(bases: tuple[str, ...]) -> type[BaseException]:
    module, _, qualname = bases[0].partition(":")
    built_in = (getattr(builtins, name.removeprefix("builtins:"), None) for name in bases)
    base = next((cls for cls in built_in if isinstance(cls, type) and _takes_message(cls)), Exception)
    members = {"__module__": module, "__qualname__": qualname, "__str__": BaseException.__str__}
    return type(qualname.rpartition(".")[2], (base,), members)


def _takes_message(cls: type) -> bool:
    return issubclass(cls, BaseException) and not issubclass(cls, BaseExceptionGroup | UnicodeError | SyntaxError)


def _traceback(text: str) -> TracebackType | None:
    """Python makes a frame only by running code, so each is one call that claims to be in that file and function."""
    entry = None
    for file, line, function, source in reversed(_FRAME.findall(text)):
        if STARS in source:  # A handler would read the line again from the file, with its secret.
            file = f"<{file}>"
        variables = {"frame": inspect.currentframe}
        frame = eval(_code(file, function, int(line)), variables)
        variables.clear()
        entry = TracebackType(entry, frame, -1, int(line))
    return entry


@lru_cache(1024)
def _code(file: str, function: str, line: int) -> CodeType:
    return compile("frame()", file, "eval").replace(co_name=function, co_firstlineno=line)
