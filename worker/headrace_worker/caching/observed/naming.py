"""The paths that values name. Native code and other programs open files without telling Python."""

import os
import re
import shlex
from collections.abc import Container, Iterable, Iterator
from contextlib import suppress
from pathlib import PurePath
from types import CodeType, FunctionType, ModuleType
from urllib.parse import unquote, urlsplit

from headrace_core.fingerprint.origin import is_users

_LONGEST = 1024
_NEVER_A_PATH = re.compile(r"[\0\n]|://|^[/.]*$")
_QUOTED_IN_SQL = re.compile(r"(?:\b(?:from|join|attach|database)\s+|[(\[,]\s*)'([^'\n]{1,1000}\.\w+)'", re.IGNORECASE)
_PLACEHOLDER = re.compile(r"\$?\{+[^{}]*\}+|%(?:\(\w+\))?\d*[sd]")
_FILE_SCHEME = re.compile(r"^file:(?://[^/]*)?")
_WILDCARD = re.compile(r"[*?\[]")
_PATTERN = re.compile(r"[^*?\[]+/.*|[^/]*\.\w+|[^*?\[].*\.\w+")
"""It starts in a folder, or ends in an extension. Other text with a star is more likely a regular expression."""


def paths_among(values: Iterable[object]) -> Iterator[str]:
    """Every `Path`, and the text that is likely to be one."""
    texts: dict[str, None] = {}
    for value in values:
        if isinstance(value, str):
            texts[str.__str__(value)] = None
        elif isinstance(value, PurePath):
            yield os.path.expanduser(value)
    for text in texts:
        if len(text) <= _LONGEST and (path := _as_path(text)):
            yield path
        elif "'" in text:
            yield from filter(None, map(_as_path, quoted_in(text)))


def is_pattern(text: str) -> bool:
    return bool(_PATTERN.fullmatch(text)) and has_wildcards(text) and not os.path.lexists(text)


def has_wildcards(path: str) -> bool:
    """polars and DuckDB expand such a path even if a file has that very name."""
    return bool(_WILDCARD.search(path))


def is_within(path: str, folders: set[str]) -> bool:
    while folders and path:
        if path in folders:
            return True
        path = path.rpartition("/")[0]
    return False


def folders_above(paths: Iterable[str]) -> set[str]:
    return {path[:end] for path in paths for end, letter in enumerate(path) if letter == "/"}


def from_url(text: str) -> str:
    """The path in a `file:` URL. Other text stays as it is."""
    return unquote(urlsplit(text).path) if text.startswith("file:") else text


def readings_of(text: str) -> list[str]:
    """The paths that a reader may take it for.

    In a `file:` URL, pyarrow ends the path at `?` or `#`. polars doesn't, and DuckDB doesn't decode `%20` either.
    """
    if not text.startswith("file:"):
        return [text]
    whole = _FILE_SCHEME.sub("", text)
    return list(dict.fromkeys([from_url(text), unquote(whole), whole]))


def words_of(command: Iterable[str | bytes | os.PathLike[str]]) -> Iterator[str]:
    """A command's arguments, with the parts of each that may be paths, as in `--in=a.csv` or `sort <a.csv`."""
    for argument in map(os.fsdecode, command):
        yield argument
        words = shlex.shlex(argument[: 64 * _LONGEST], posix=True, punctuation_chars=True)
        words.whitespace_split = True
        try:
            yield from [word.rpartition("=")[2] for word in words]
        except ValueError:  # It has an unmatched quote, so it isn't meant for a shell.
            continue


def constants_of(functions: Iterable[FunctionType], but: Container[tuple[FunctionType, str]] = ()) -> list[str]:
    """The literals, defaults, globals and closure variables of some functions that could name a file."""
    found: dict[str, None] = {}
    for function in functions:
        values = list(values_used(function, but))
        paths = [os.fspath(value) for value in values if isinstance(value, PurePath)]
        texts = [text for text in values if type(text) is str and len(text) <= _LONGEST]
        texts += [quoted for text in values if type(text) is str for quoted in quoted_in(text)]
        files = [text for text in texts if ("." in text or "/" in text) and not _NEVER_A_PATH.search(text)]
        folders = [path for path in dict.fromkeys([*paths, *files]) if os.path.isdir(path)]
        found |= dict.fromkeys([*paths, *files, *(os.path.join(folder, file) for folder in folders for file in files)])
    return list(found)


def paths_used(functions: Iterable[FunctionType]) -> list[str]:
    """The constants of some functions that are surely paths."""
    values = (value for function in functions for value in values_used(function))
    return list(dict.fromkeys(os.fspath(value) for value in values if isinstance(value, PurePath)))


def names_in(code: CodeType) -> set[str]:
    """The globals and attributes that some code mentions."""
    return {name for each in codes_in(code) for name in each.co_names}


def codes_in(code: CodeType) -> list[CodeType]:
    return [code, *(inner for each in code.co_consts if isinstance(each, CodeType) for inner in codes_in(each))]


def quoted_in(text: str) -> list[str]:
    """The files that a query names, as in DuckDB's `select * from 'sales.parquet'`. A template gives patterns."""
    return [_PLACEHOLDER.sub("*", path) for path in _QUOTED_IN_SQL.findall(text, 0, 64 * _LONGEST)]


def named_by_script(path: str) -> list[str]:
    """The files that the queries in a `.sql` file name."""
    if not (path.lower().endswith(".sql") and os.path.isfile(path)):
        return []
    with suppress(OSError), open(path, encoding="utf-8", errors="replace") as script:
        return list(paths_among(quoted_in(script.read(64 * _LONGEST))))
    return []


def _as_path(text: str) -> str:
    """Any word could name a file that is missing. So that words cost no check, it counts only if its folder exists."""
    try:
        path = os.path.expanduser(from_url(text))
        if _NEVER_A_PATH.search(path):
            return ""
        if os.access(path, os.F_OK):
            return path
        if is_pattern(path):
            folder = os.path.dirname(_WILDCARD.split(path)[0])
            return path if not folder or (folder.strip("/") and os.path.isdir(folder)) else ""
    except ValueError:  # It can't be encoded as a file's name.
        return ""
    folder = os.path.dirname(path)
    return path if folder.strip("/") and os.path.isdir(folder) else ""


def values_used(function: FunctionType, but: Container[tuple[FunctionType, str]] = ()) -> Iterator[object]:
    """Its literals, defaults, globals and closure variables, and the attributes of those that it may read.

    `but` has the literals to leave out.
    """
    names = {name for name in names_in(function.__code__) if not name.startswith("__")}
    literals = (each for code in codes_in(function.__code__) for each in code.co_consts if each is not function.__doc__)
    yield from (each for each in literals if type(each) is not str or (function, each) not in but)
    values = [*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values()]
    values += [function.__globals__.get(name) for name in names]
    for cell in function.__closure__ or ():
        try:
            values.append(cell.cell_contents)
        except ValueError:  # The variable isn't bound yet.
            continue
    for value in values:
        yield value
        if not issubclass(type(value), ModuleType) or is_users(value):  # as in `config.RATES_FILE`
            try:
                attributes = object.__getattribute__(value, "__dict__")
            except AttributeError:
                continue
            yield from (attributes.get(name) for name in names)
