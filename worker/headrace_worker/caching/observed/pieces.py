"""The pieces of f-strings that look like patterns, as `*.csv` in `f"sales_{day}*.csv"` does.

A piece stands in for a finished pattern that native code may be given unseen. It isn't needed once each call that the
f-string goes to was seen to use its pattern.
"""

import ast
from collections.abc import Iterator
from itertools import islice
from types import FrameType, FunctionType
from typing import NamedTuple

from headrace_core.fingerprint.code.source import definition_of
from headrace_worker.caching.observed.naming import codes_in, is_pattern
from headrace_worker.caching.observed.queries import Query, template_of

_BUILDERS = {"str", "Path", "join", "joinpath", "fspath"}
_GLOBBERS = {"glob", "iglob", "rglob"}


class Use(NamedTuple):
    """The place in the user's code from which a pattern was seen to be used."""

    file: str
    start: tuple[int, int]
    end: tuple[int, int]
    pattern: str
    """Empty for Python's globbing."""


class Destination(NamedTuple):
    """A call that is given a piece."""

    piece: str
    file: str
    end: tuple[int, int]
    globs: bool
    template: Query

    def is_seen_in(self, use: Use) -> bool:
        """Python's globbing is lazy, so it is seen from the expression or the loop around the call."""
        if use.pattern:
            return (use.file, use.end) == (self.file, self.end) and self.piece in use.pattern
        return self.globs and use.file == self.file and use.start < self.end <= use.end


def use_at(frame: FrameType, pattern: str) -> Use:
    line, last, column, end = next(islice(frame.f_code.co_positions(), frame.f_lasti // 2, None))
    return Use(frame.f_code.co_filename, (line or 0, column or 0), (last or 0, end or 0), pattern)


def destinations_of(function: FunctionType) -> list[Destination]:
    """For each literal that looks like a pattern, is only ever a piece, and goes nowhere but to calls."""
    code = function.__code__
    texts = {text for each in codes_in(code) for text in each.co_consts if type(text) is str and is_pattern(text)}
    if not texts or not (definition := definition_of(code)):
        return []
    parents = {child: node for node in ast.walk(definition) for child in ast.iter_child_nodes(node)}

    def calls_given(node: ast.AST, may_assign: bool = True) -> Iterator[ast.Call | None]:
        """`None` is for a place to which it can't be followed."""
        match parent := parents[node]:
            case ast.JoinedStr() | ast.BinOp(op=ast.Div()) | ast.keyword():
                yield from calls_given(parent, may_assign)
            case ast.Call() if _name(parent) in _BUILDERS:
                yield from calls_given(parent, may_assign)
            case ast.Call(callee) if isinstance(callee, ast.Attribute) or _name(parent) in function.__globals__:
                yield parent
            case ast.Assign([ast.Name(name)]) if may_assign and name in code.co_varnames:
                for each in parents:
                    if isinstance(each, ast.Name) and each.id == name and isinstance(each.ctx, ast.Load):
                        yield from calls_given(each, may_assign=False)
            case _:
                yield None

    found = []
    for text in texts:
        literals = [node for node in parents if isinstance(node, ast.Constant) and node.value == text]
        calls = [(call, parents[node]) for node in literals for call in calls_given(node)]
        if all(call for call, _ in calls) and all(isinstance(parents[node], ast.JoinedStr) for node in literals):
            for call, whole in calls:
                assert call
                end, template = (call.end_lineno or 0, call.end_col_offset or 0), template_of(function, whole)
                found.append(Destination(text, code.co_filename, end, _name(call) in _GLOBBERS, template))
    return found


def _name(call: ast.Call) -> str:
    return str(getattr(call.func, "attr", None) or getattr(call.func, "id", ""))
