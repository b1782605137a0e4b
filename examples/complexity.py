"""Rank the most complex functions of the Python standard library, or of any folder of sources.

    headrace run -A examples/complexity.py survey
    headrace run -A examples/complexity.py survey root=src top=5

Run it again, and only the listing is computed: it has to look at the disk to know that nothing changed. Edit one
file, and only that file is parsed again. `headrace why -A examples/complexity.py last` then says so.
"""

import ast
import hashlib
import os
import sysconfig
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

import headrace as hr

app = hr.App("complexity")

SKIPPED = ("__pycache__", "dist-packages", "idle_test", "site-packages", "test", "tests")
DECISIONS = (ast.If, ast.IfExp, ast.For, ast.AsyncFor, ast.While, ast.ExceptHandler, ast.match_case, ast.comprehension)
FUNCTIONS = (ast.FunctionDef, ast.AsyncFunctionDef)


@dataclass(frozen=True)
class Source:
    root: str
    path: str
    digest: str


@dataclass(frozen=True)
class Function:
    complexity: int
    name: str
    path: str
    line: int


@app.action
def list_sources(root: str | None) -> list[Source]:
    """Not cached, since its answer depends on the disk. Its digests are what let the later steps be."""
    top = Path(root or sysconfig.get_path("stdlib")).resolve(strict=True)
    if not top.is_dir():
        raise NotADirectoryError(top)
    files = []
    for folder, folders, names in os.walk(top):
        folders[:] = [name for name in folders if name not in SKIPPED and not name.startswith(".")]
        files += [Path(folder, name) for name in names if name.endswith(".py")]
    return [
        Source(str(top), file.relative_to(top).as_posix(), hashlib.sha256(file.read_bytes()).hexdigest())
        for file in sorted(files)
        if file.is_file()
    ]


# Before Python 3.11.8 and 3.12.2, threads that parse at the same moment can get a spurious SystemError.
@app.action(cache=True, retry=hr.Retry(attempts=3, initial=0.01, on=SystemError))
def measure(root: str, path: str, digest: str) -> list[Function]:
    """A file's functions. The digest puts its content in the cache key, so it must be what is read."""
    content = Path(root, path).read_bytes()
    if hashlib.sha256(content).hexdigest() != digest:
        raise RuntimeError(f"{path} changed during the survey. Start another.")
    try:
        module = ast.parse(content)
    except (SyntaxError, ValueError):  # a template, or another version of Python
        return []
    return [Function(complexity(node), name, path, node.lineno) for name, node in functions(module)]


@app.action(cache=True)
def rank(files: list[list[Function]], top: int) -> list[Function]:
    found = (function for functions in files for function in functions)
    return sorted(found, key=lambda function: (-function.complexity, function.path, function.line))[:top]


@app.flow
def survey(root: str | None = None, top: int = 10) -> list[Function]:
    sources = list_sources(root)
    return rank(hr.each(sources, lambda source: measure(source.root, source.path, source.digest)), top)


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
