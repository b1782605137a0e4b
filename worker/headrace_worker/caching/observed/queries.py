"""The files in queries that code puts together, as in `f"select * from 'sales/{day}.csv'"`.

A query engine opens them in native code. Unless it is one of the `engines`, the finished text is never seen, so each
file is worked out from the source.
"""

import ast
import re
from collections.abc import Iterable, Iterator, Mapping
from datetime import date
from pathlib import PurePath
from types import FunctionType
from typing import NamedTuple

from headrace_core.fingerprint.code.source import definition_of
from headrace_worker.caching.observed.naming import codes_in, quoted_in, values_used

_OPENS_A_PATH = re.compile(r"(?:\b(?:from|join|attach|database)\s+|[(\[,]\s*)'[^'\n]*$", re.IGNORECASE)
_SOURCE = re.compile(
    r"(?:^\s*(?P<attach>attach)(?:\s+database)?|\bselect\b[^']*\b(?:from|join)(?:\s+(?P<reader>\w+)\(\s*\[?)?)"
    r"\s*'(?P<path>[^'\n]+)'",
    re.IGNORECASE,
)
_ATTACHES_A_PARAMETER = re.compile(r"\s*attach(?:\s+database)?\s+[?:@$]", re.IGNORECASE)
_UNKNOWN = "\0"


class _Name(NamedTuple):
    name: str
    spec: str = ""
    is_parameter: bool = False


class Query(NamedTuple):
    function: object
    globals: Mapping[str, object]
    pieces: list[str | _Name]

    def paths(self, action: object, arguments: Mapping[str, object]) -> list[str]:
        """A part that is neither a global nor an argument of the action could be anything, so it gives a pattern."""
        return quoted_in(re.sub(f"{_UNKNOWN}+", "*", self._text(action, arguments)))

    def hidden_source(self, action: object, arguments: Mapping[str, object]) -> str:
        """The word, such as `attach`, before a path that is too unknown to give a pattern. Or nothing."""
        for found in _SOURCE.finditer(self._text(action, arguments)):
            path = found["path"]
            if _UNKNOWN in path and "://" not in path and (path[0] == _UNKNOWN or not quoted_in(found[0])):
                return (found["attach"] or found["reader"] or "from").lower()
        return ""

    def known_text(self, action: object, arguments: Mapping[str, object]) -> str:
        """Nothing, unless each part is a global or an argument of the action."""
        return "" if _UNKNOWN in (text := self._text(action, arguments)) else text

    def _text(self, action: object, arguments: Mapping[str, object]) -> str:
        known = {False: self.globals, True: arguments if self.function is action else {}}
        return "".join(
            piece if isinstance(piece, str) else _spelled(known[piece.is_parameter].get(piece.name), piece.spec)
            for piece in self.pieces
        )


def queries_of(functions: Iterable[FunctionType]) -> list[Query]:
    found = []
    for function in functions:
        constants = (each for code in codes_in(function.__code__) for each in code.co_consts if type(each) is str)
        if any(map(_OPENS_A_PATH.search, constants)) and (definition := definition_of(function.__code__)):
            reader = _Reader(function, definition)
            found += [Query(function, function.__globals__, pieces) for pieces in reader.texts_in(definition)]
        for text in values_used(function):
            if type(text) is str and _ATTACHES_A_PARAMETER.match(text):
                paths = _attached_by(text, function)
                found += [Query(function, function.__globals__, ["attach '", *path, "'"]) for path in paths]
    return found


def template_of(function: FunctionType, text: ast.AST) -> Query:
    """For an f-string in a function's definition."""
    definition = definition_of(function.__code__)
    return Query(
        function, function.__globals__, next(_Reader(function, definition).texts_in(text)) if definition else []
    )


def _attached_by(query: str, function: FunctionType) -> list[list[str | _Name]]:
    """The pieces of the path in each call such as `execute("attach ? as other", [path])`."""
    definition, paths = definition_of(function.__code__), []
    for node in ast.walk(definition) if definition else ():
        match node:
            case ast.Call(args=[ast.Constant(text), parameters]) if definition and text == query:
                paths.append(_Reader(function, definition).first_of(parameters))
    return paths or [[_UNKNOWN]]


def _spelled(value: object, spec: str) -> str:
    if not issubclass(type(value), str | int | date | PurePath):
        return _UNKNOWN
    try:
        return format(value, spec)
    except (TypeError, ValueError):
        return _UNKNOWN


class _Reader:
    def __init__(self, function: FunctionType, definition: ast.FunctionDef | ast.AsyncFunctionDef | ast.Lambda) -> None:
        own = [node for node in ast.iter_child_nodes(definition.args) if isinstance(node, ast.arg)]
        self._parameters = {node.arg for node in own}
        self._variables = set(function.__code__.co_freevars)
        """The names whose values only running the function would show."""
        for node in ast.walk(definition):
            if isinstance(node, ast.Name) and not isinstance(node.ctx, ast.Load):
                self._variables.add(node.id)
            elif isinstance(node, ast.arg) and node not in own:
                self._variables.add(node.arg)

    def texts_in(self, node: ast.AST) -> Iterator[list[str | _Name]]:
        """The pieces of each f-string, sum of strings and use of `%`."""
        if isinstance(node, ast.JoinedStr) or (isinstance(node, ast.BinOp) and isinstance(node.op, ast.Add | ast.Mod)):
            yield self._pieces(node)
        for child in ast.iter_child_nodes(node):
            yield from self.texts_in(child)

    def first_of(self, parameters: ast.expr) -> list[str | _Name]:
        match parameters:
            case ast.Tuple([first, *_]) | ast.List([first, *_]) | ast.Dict(values=[first]):
                return self._pieces(first)
        return [_UNKNOWN]

    def _pieces(self, node: ast.expr, spec: str = "") -> list[str | _Name]:
        match node:
            case ast.Constant(str(text)):
                return [text]
            case ast.JoinedStr(values):
                return [piece for value in values for piece in self._pieces(value)]
            case ast.BinOp(left, ast.Add(), right):
                pieces = self._pieces(left) + self._pieces(right)
                return pieces if any(isinstance(piece, str) and piece != _UNKNOWN for piece in pieces) else [_UNKNOWN]
            case ast.BinOp(ast.Constant(str(text)), ast.Mod()):  # Python may compile it as an f-string.
                return [text]
            case ast.FormattedValue(value, -1, None) | ast.Call(ast.Name("str"), [value], []):
                return self._pieces(value)
            case ast.FormattedValue(ast.Name() as value, -1, ast.JoinedStr([ast.Constant(str(given))])):
                return self._pieces(value, given)
            case ast.Name(name) if name not in self._variables:
                return [_Name(name, spec, name in self._parameters)]
        return [_UNKNOWN]
