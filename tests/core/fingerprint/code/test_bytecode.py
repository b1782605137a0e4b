import ast
import importlib
import inspect
import io
import tokenize
from types import CodeType

import pytest

from headrace_core.fingerprint.code.summary import summarise


def functions(source):
    pending = [compile(source, "sample.py", "exec")]
    for code in pending:
        pending += [constant for constant in code.co_consts if isinstance(constant, CodeType)]
    return sorted((code.co_qualname, summarise(code).digest) for code in pending[1:])


def without_docstrings(source):
    tree = ast.parse(source)
    for node in ast.walk(tree):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef) and ast.get_docstring(node):
            node.body = node.body[1:] or [ast.Pass()]
    return ast.unparse(tree)


def a_token_a_line(source):
    words, quoted = [], 0
    for token in tokenize.generate_tokens(io.StringIO(source).readline):
        kind = tokenize.tok_name[token.type]
        quoted += (kind == "FSTRING_START") - (kind == "FSTRING_END")
        if kind == "OP" and not quoted:
            words.append(token.end)
    lines = source.split("\n")
    for row, column in reversed(words):
        line = lines[row - 1]
        if line[column:].strip():
            lines[row - 1] = f"{line[:column]} \\\n{line[column:]}"
    return "\n".join(lines)


@pytest.mark.parametrize("name", ["argparse", "asyncio.base_events", "dataclasses", "difflib", "shutil"])
def test_reformatting_real_modules_changes_no_function(name):
    source = inspect.getsource(importlib.import_module(name))
    compact = without_docstrings(source)
    assert functions(source) == functions(compact) == functions(a_token_a_line(compact))
