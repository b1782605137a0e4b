"""Rank the most complex functions in a folder of Python sources. `make demo` does so for the standard library.

    headrace run -A examples/complexity.py survey --workspace src top=5

Run it again, and nothing is computed. Edit one file, and only that file is parsed again.
`headrace why -A examples/complexity.py last` then says so.
"""

import ast
import threading
from collections.abc import Iterator
from dataclasses import dataclass

import headrace as hr

app = hr.App("complexity")

SKIPPED = [f"**/{folder}/**" for folder in (".*", "dist-packages", "idle_test", "site-packages", "test", "tests")]
SKIPPED += ["sitecustomize.py"]  # in Debian's standard library, a link that leads out of the folder
DECISIONS = (ast.If, ast.IfExp, ast.For, ast.AsyncFor, ast.While, ast.ExceptHandler, ast.match_case, ast.comprehension)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Function:
    complexity: int
    name: str
    path: str
    line: int


# Before Python 3.11.8 and 3.12.2, threads that parse at the same moment can get a spurious SystemError.
# The lock keeps these calls apart, and the retry covers a parse elsewhere in the process.
parsing = threading.Lock()


@app.action(cache=hr.Cache(ignore=["parsing"]), retry=hr.Retry(attempts=3, initial=0.01, on=SystemError))
def measure(path: str) -> list[Function]:
    source = (hr.context().workspace / path).read_bytes()
    try:
        with parsing:
            module = ast.parse(source)
    except (SyntaxError, ValueError):  # a template, or another version of Python
        return []
    return [Function(complexity(node), name, path, node.lineno) for name, node in functions(module)]


@app.action(cache=True)
def rank(files: list[list[Function]], top: int) -> list[Function]:
    found = (function for functions in files for function in functions)
    return sorted(found, key=lambda function: (-function.complexity, function.path, function.line))[:top]


@app.flow
def survey(top: int = 10) -> list[Function]:
    """Each call declares the file that it reads, which puts that file's contents in its cache key."""
    paths = hr.glob("**/*.py", exclude=SKIPPED)
    return rank([measure.options(id=path, reads=path)(path) for path in paths], top)


def functions(node: ast.AST, prefix: str = "") -> Iterator[tuple[str, ast.FunctionDef | ast.AsyncFunctionDef]]:
    """Functions and methods, by qualified name. A nested function counts as part of the one around it."""
    for child in ast.iter_child_nodes(node):
        if isinstance(child, FUNCTIONS):
            yield prefix + child.name, child
        elif isinstance(child, ast.ClassDef):
            yield from functions(child, f"{prefix}{child.name}.")
        elif not isinstance(child, ast.expr):
            yield from functions(child, prefix)


def complexity(function: ast.AST) -> int:
    """McCabe's measure: one path, and one more for each decision."""
    paths = 1
    for node in ast.walk(function):
        if isinstance(node, DECISIONS):
            paths += 1 + len(getattr(node, "ifs", ()))
        elif isinstance(node, ast.BoolOp):
            paths += len(node.values) - 1
    return paths
