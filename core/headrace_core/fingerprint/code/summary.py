"""What a code object says, and which outside names it reaches for, nested functions and classes included."""

import inspect
from collections.abc import Iterator
from dataclasses import dataclass
from hashlib import sha256
from itertools import pairwise
from types import CodeType
from typing import NamedTuple, TypeVar

from headrace_core.fingerprint.atoms import atom, pack
from headrace_core.fingerprint.code.bytecode import Op, canonical, decode, drop
from headrace_core.fingerprint.code.remembering import once_per_code
from headrace_core.fingerprint.text.expressions import NameInText, names_in_text
from headrace_core.fingerprint.text.references import dotted_names

_GLOBAL_LOADS = {"LOAD_GLOBAL", "LOAD_NAME", "LOAD_FROM_DICT_OR_GLOBALS"}
_LOCAL_LOADS = {"LOAD_FAST", "LOAD_DEREF", "LOAD_CLASSDEREF", "LOAD_FROM_DICT_OR_DEREF"}
_CALLING_FLAGS = (
    inspect.CO_VARARGS
    | inspect.CO_VARKEYWORDS
    | inspect.CO_GENERATOR
    | inspect.CO_COROUTINE
    | inspect.CO_ITERABLE_COROUTINE
    | inspect.CO_ASYNC_GENERATOR
)
_OPERANDS = {"LOAD_CONST", "LOAD_GLOBAL", "LOAD_FAST", "LOAD_DEREF"}
_OPERATIONS = {"LOAD_ATTR", "LOAD_METHOD", "CALL", "BINARY_SUBSCR", "BINARY_OP", "BUILD_TUPLE"}
_Found = TypeVar("_Found")


class Read(NamedTuple):
    """One use of a variable: `os.environ.get("HOME")` has name `os`, path `environ`, `get` and key `HOME`."""

    name: str
    path: tuple[str, ...] = ()
    key: str | None = None
    """The whole of its subscript or first argument, if that is a literal."""
    key_global: str | None = None
    """The same, if it is a global."""
    indexed: bool = False
    """Whether all that is done with it is to read `value[key]`."""


class Import(NamedTuple):
    module: str
    level: int
    member: str | None
    """What `from` takes."""
    variable: str
    binds_top: bool
    """`import a.b` binds `a`, where `import a.b as c` binds `a.b`."""
    escapes: bool
    """The variable is `global` or `nonlocal`, so other code may use it."""


@dataclass(frozen=True, slots=True)
class Summary:
    digest: bytes
    globals: tuple[Read, ...]
    locals: tuple[Read, ...]
    imports: tuple[Import, ...]
    names: frozenset[str]
    """Every global, attribute and string that it mentions."""
    dotted: frozenset[str]
    """The strings in it that could name code."""
    in_text: frozenset[NameInText]
    """The names inside its strings that a library could evaluate."""
    docs: tuple[str, ...]
    """The docstrings of what it defines, which `digest` leaves out."""


@once_per_code
def summarise(code: CodeType) -> Summary:
    return _summarise(code)


@once_per_code
def format_1_digest(code: CodeType) -> bytes:
    """The digest by which a run that was stored in format 1 knows this code."""
    return _summarise(code, format_1=True).digest


def _summarise(code: CodeType, *, format_1: bool = False) -> Summary:
    ops = decode(code, format_1=format_1)
    outer = [_read(ops, at) for at, op in enumerate(ops) if op.name in _GLOBAL_LOADS]
    inner = [_read(ops, at) for at, op in enumerate(ops) if _reads_local(op, code)]
    imports = [found for at, op in enumerate(ops) if op.name == "IMPORT_NAME" for found in _imports(ops, at, code)]
    docs = _drop_class_notes(ops)
    names = {op.arg for op in ops if type(op.arg) is str and op.name.startswith("LOAD_")}
    constants = [op.arg for op in ops if op.name == "LOAD_CONST"]
    for constant in constants:
        constants += constant if type(constant) in (tuple, frozenset) else ()
    dotted = set(dotted_names(constants))
    in_text = names_in_text(constants, names)
    for op in ops:
        if isinstance(nested := op.arg, CodeType):
            summary = _summarise(nested, format_1=True) if format_1 else summarise(nested)
            outer += summary.globals
            inner += summary.locals
            imports += summary.imports
            names |= summary.names
            dotted |= summary.dotted
            in_text |= summary.in_text
            docs += [*(text for text in nested.co_consts[:1] if type(text) is str), *summary.docs]
            op.arg = nested.co_name, summary.digest
        elif op.name in ("LOAD_CONST", "KW_NAMES"):
            op.arg = atom(op.arg, {}) or repr(op.arg)
    starred = bool(code.co_flags & inspect.CO_VARARGS) + bool(code.co_flags & inspect.CO_VARKEYWORDS)
    parameters = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount + starred]
    header = parameters, code.co_argcount, code.co_posonlyargcount, code.co_flags & _CALLING_FLAGS, code.co_freevars
    digest = sha256(pack((header, canonical(ops)))).digest()
    reads = _in_order(outer), _in_order(inner), _in_order(imports)
    return Summary(digest, *reads, frozenset(names), frozenset(dotted), frozenset(in_text), tuple(docs))


def _reads_local(op: Op, code: CodeType) -> bool:
    """From 3.13, `LOAD_FAST` also hands a cell to a nested function, which isn't a use of its value."""
    return op.name in _LOCAL_LOADS and not (op.name == "LOAD_FAST" and op.arg in code.co_cellvars + code.co_freevars)


def _in_order(found: list[_Found]) -> tuple[_Found, ...]:
    return tuple(sorted(set(found), key=repr))


def _drop_class_notes(ops: list[Op]) -> list[str]:
    """Drop a class body's line number and docstring. One with fields may be a schema, and keeps its docstring."""
    has_fields = any(op.name == "SETUP_ANNOTATIONS" or op.arg == "__annotate_func__" for op in ops)
    notes = ("__firstlineno__",) if has_fields else ("__firstlineno__", "__doc__")
    docs = []
    for load, store in pairwise(ops):
        if store.name == "STORE_NAME" and store.arg in notes and load.name == "LOAD_CONST":
            if store.arg == "__doc__":
                docs.append(str(load.arg))
            drop(load)
            drop(store)
    return docs


def _read(ops: list[Op], start: int) -> Read:
    at = start + 1
    while ops[at].name in ("LOAD_ATTR", "LOAD_METHOD"):
        at += 1
    name, path = ops[start].arg, tuple(op.arg for op in ops[start + 1 : at])
    indexed = _is_indexed(ops[at - 1])
    at += ops[at].name == "PUSH_NULL"
    # After a jump, the instruction before is only one of the ways to get here.
    if ops[at].name == "CONTAINS_OP" and not any(op.jump is ops[start] for op in ops):
        key = ops[start - 1]
    elif ops[at].name in ("LOAD_CONST", "LOAD_GLOBAL") and _is_whole_argument(ops[at]):
        key = ops[at]
    else:
        return Read(name, path, indexed=indexed)
    literal = key.arg if key.name == "LOAD_CONST" and type(key.arg) is str else None
    return Read(name, path, literal, key.arg if key.name == "LOAD_GLOBAL" else None, indexed)


def _is_indexed(load: Op) -> bool:
    above, op = 0, load.next
    while op is not None and (op.name in _OPERANDS or (above > 0 and op.name in _OPERATIONS)):
        if op.name == "BINARY_SUBSCR" and above == 1:
            return True
        above += op.effect
        if above <= 0:
            break
        op = op.next
    return False


def _is_whole_argument(load: Op) -> bool:
    """Whether a value reaches a subscript or a call untouched, rather than being the start of an expression."""
    depth, op = load.effect, load.next
    if op is not None and op.name in ("BINARY_SUBSCR", "STORE_SUBSCR"):
        return True
    for _ in range(50):
        if op is None or op.jump is not None:
            break
        if op.name in ("CALL", "CALL_KW") and depth == op.arg + (op.name == "CALL_KW"):
            return True
        depth, op = depth + op.effect, op.next
        if depth <= 1:
            break
    return False


def _imports(ops: list[Op], start: int, code: CodeType) -> Iterator[Import]:
    module, level, members = ops[start].arg, ops[start - 2].arg, ops[start - 1].arg
    stores = (ops[at] for at in range(start, len(ops)) if ops[at].name.startswith("STORE_"))
    for member, store in zip(members or [None], stores, strict=False):
        escapes = store.name in ("STORE_GLOBAL", "STORE_NAME") or store.arg in code.co_freevars
        yield Import(module, level, member, store.arg, ops[start + 1].name != "IMPORT_FROM", escapes)
