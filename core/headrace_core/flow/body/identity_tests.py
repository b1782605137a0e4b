"""Finds `x is None` and `match x` on planned values by reading a body's source: Python can't trap them."""

import ast
import inspect
import textwrap
from collections import ChainMap
from collections.abc import Callable, Mapping
from typing import Any

from headrace_core.errors import HeadraceError
from headrace_core.flow.body.builder import Builder
from headrace_core.flow.locations import point_at

_PLANNERS = frozenset({"apply", "ask", "branch", "catch", "each", "poll", "sleep", "token", "wait_for"})
_TAKE_FUNCTIONS = frozenset({"apply", "catch", "each", "poll"})

Origins = dict[str, str]
"""For each variable that surely holds a planned value, "". For one that may, its parameter or `flow()`."""


class IdentityTests:
    """Only a variable that is planned on every way to the test counts, so `if previous is None` in a loop is fine."""

    def __init__(self, fn: Callable[..., Any]) -> None:
        self.found: list[tuple[str, int, str]] = []
        """The origin, line and source of each test."""
        fn = inspect.unwrap(fn)
        try:
            lines, self._first_line = inspect.getsourcelines(fn)
            # The guard lets an indented `def` parse, even if a string in it begins at the margin.
            tree = ast.parse("if 1:\n" + textwrap.indent("".join(lines), " "))
            variables = inspect.getclosurevars(fn)
        except (OSError, TypeError, ValueError, SyntaxError):  # no source, as at a prompt
            return
        self._file = fn.__code__.co_filename
        self._names: Mapping[str, object] = ChainMap(dict(variables.nonlocals), fn.__globals__)
        for body in (node for node in ast.walk(tree) if isinstance(node, ast.FunctionDef)):
            self._visit_all(body.body, {name: name for name in inspect.signature(fn).parameters})
            break

    def check(self, builder: Builder, planned_origins: set[str]) -> None:
        for origin, line, source in self.found:
            if origin in planned_origins:
                message = (
                    f"`{source}` tests a planned value, which has no value while the flow is being planned. "
                    "Decide with hr.branch(hr.apply(lambda value: value is None, value), ...)."
                )
                error = HeadraceError("planned_value_computed", message, {"operation": source})
                raise builder.remember(point_at(error, self._file, line))

    def _visit_all(self, nodes: list[Any], origins: Origins) -> Origins:
        for node in nodes:
            self._visit(node, origins)
        return origins

    def _visit(self, node: ast.AST, origins: Origins) -> None:
        match node:
            case ast.Assign(value=value) | ast.AnnAssign(value=ast.expr() as value) | ast.NamedExpr(value=value):
                self._visit(value, origins)
                origin = self._origin(value, origins)
                for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                    self._visit(target, origins)
                    if isinstance(target, ast.Name) and origin is not None:
                        origins[target.id] = origin
            case ast.Name(ctx=ast.Store()):
                origins.pop(node.id, None)
            case ast.If():
                self._visit(node.test, origins)
                _keep_common(origins, [self._visit_all(arm, dict(origins)) for arm in (node.body, node.orelse)])
            case ast.For() | ast.While() | ast.Try() | ast.Match():
                if isinstance(node, ast.Match):
                    self._note(node.subject, f"match {ast.unparse(node.subject)}", origins)
                _keep_common(origins, [dict(origins), self._visit_all(list(ast.iter_child_nodes(node)), dict(origins))])
            case ast.ListComp() | ast.SetComp() | ast.DictComp() | ast.GeneratorExp():
                results = [node.key, node.value] if isinstance(node, ast.DictComp) else [node.elt]
                self._visit_all([*node.generators, *results], dict(origins))
            case ast.Lambda() | ast.FunctionDef():
                self._visit_function(node, origins, planned=False)
            case ast.Call() if (planner := self._planner(node.func)) in _TAKE_FUNCTIONS:
                for name, part in [*((None, part) for part in node.args), *((k.arg, k.value) for k in node.keywords)]:
                    if not isinstance(part, ast.Lambda):
                        self._visit(part, origins)
                    elif planner != "apply" and name != "until":  # those run later, when every value is real
                        self._visit_function(part, origins, planned=True)
            case _:
                self._visit_all(list(ast.iter_child_nodes(node)), origins)
                if isinstance(node, ast.Compare) and isinstance(node.ops[0], ast.Is | ast.IsNot):
                    for side in (node.left, node.comparators[0]):
                        self._note(side, ast.unparse(node), origins)

    def _visit_function(self, node: ast.Lambda | ast.FunctionDef, origins: Origins, *, planned: bool) -> None:
        own = [parameter.arg for parameter in ast.walk(node.args) if isinstance(parameter, ast.arg)]
        inner = {name: origin for name, origin in origins.items() if name not in own}
        if planned and own:
            inner[own[0]] = ""
        self._visit_all(node.body if isinstance(node.body, list) else [node.body], inner)

    def _note(self, value: ast.expr, source: str, origins: Origins) -> None:
        if (origin := self._origin(value, origins)) is not None:
            self.found.append((origin, self._first_line + value.lineno - 2, source))

    def _origin(self, node: ast.expr, origins: Origins) -> str | None:
        while isinstance(node, ast.Attribute | ast.Subscript | ast.NamedExpr):
            node = node.value
        if isinstance(node, ast.Call):
            planner = self._planner(node.func)
            return planner if planner.endswith("()") else "" if planner else None
        return origins.get(node.id) if isinstance(node, ast.Name) else None

    def _planner(self, callee: ast.expr) -> str:
        """What a call of this gives a planned value as, if it does. For a splice, which only may, `flow()`."""
        match callee:
            case ast.Call(func=ast.Attribute(attr="options", value=owner)):
                return self._planner(owner)
            case ast.Attribute(attr="child" | "to", value=owner) if self._planner(owner):
                return callee.attr
            case ast.Attribute(attr="process", value=owner) if _is_ours(self._resolve(owner)):
                return callee.attr
        found = self._resolve(callee)
        if not _is_ours(found):
            return ""
        if inspect.isfunction(found):
            return found.__name__ if found.__name__ in _PLANNERS else ""
        if hasattr(found, "max_rounds"):
            return f"{found.name}()"  # type: ignore[attr-defined]
        return "action" if hasattr(found, "usage") else ""

    def _resolve(self, node: ast.expr) -> object:
        if isinstance(node, ast.Attribute) and inspect.ismodule(owner := self._resolve(node.value)):
            return getattr(owner, node.attr, None)
        return self._names.get(node.id) if isinstance(node, ast.Name) else None


def _is_ours(found: object) -> bool:
    return str((found if inspect.isfunction(found) else type(found)).__module__).startswith("headrace_core.")


def _keep_common(origins: Origins, ways: list[Origins]) -> None:
    common = {name: origin for name, origin in ways[0].items() if all(way.get(name) == origin for way in ways)}
    origins.clear()
    origins.update(common)
