"""The files that a finished query reads and writes, in the SQL of polars and DuckDB."""

import os
import re
from collections.abc import Iterator, Mapping
from typing import NamedTuple

from headrace_worker.caching.observed.naming import is_pattern, readings_of

_TOKEN = re.compile(
    r"""--[^\n]*|/\*.*?\*/|('[^']*(?:''[^']*)*'|"[^"]*(?:""[^"]*)*"|\$\$.*?\$\$|[$:?]?[\w.]+|\S)""", re.DOTALL
)
_READER = re.compile(r"read_\w+|\w+_scan|parquet_\w+|sniff_csv|st_read|glob|query|query_table")
_BEFORE_A_READER = {"from", "join", "using", "call", ",", "("}
_BEFORE_A_FILE = {"from", "join", "exists", "describe", "summarize", "pivot", "unpivot"}
_CLAUSES = {"from", "copy", "select", "where", "values", "group", "order", "having", "set", ";"}
_PARAMETER = re.compile(r"\?\d*|[$:]\w+")
_FORMAT = re.compile(r"^(?:sqlite|duckdb|ducklake):")
"""It may come before the path of a database."""
_LONGEST_PATH = 1024
_EXTENSION = re.compile(r"\.[A-Za-z]\w*\Z")


class UnknownFiles(Exception):
    """Only the engine knows which files a query reads. The message says why, and what to do."""


class Target(NamedTuple):
    """A file or a folder that an engine is told to write."""

    path: str


def tokens_of(query: str) -> list[str]:
    """Without its comments, and with a `;` at the end."""
    return [*filter(None, _TOKEN.findall(query)), ";"]


def files_of(query: str, parameters: object = ()) -> Iterator[str | Target]:
    """The paths and patterns that it reads, which need not exist, and its targets."""
    tokens = tokens_of(query)
    clause = earlier_clause = ""
    for index, token in enumerate(tokens):
        word, before = token.lower(), tokens[index - 1].lower()
        if word in _CLAUSES:
            earlier_clause, clause = clause, word
        if word == "file_search_path":
            raise UnknownFiles("a query used `file_search_path`, so its files can't be known. Give their full paths.")
        if before in _BEFORE_A_READER and _READER.fullmatch(word) and tokens[index + 1] == "(":
            for source in _sources(word, tokens, index + 2, parameters):
                yield from files_of(source) if word == "query" else files_among(source)
        elif before == "to" or (before == "database" and tokens[index - 2].lower() == "export"):
            yield from map(Target, files_among(parameters if _PARAMETER.fullmatch(token) else _unquoted(token)))
        elif before in ("attach", "database") and token.startswith("'"):
            yield from files_among(_unquoted(token))
        elif before == "from" and earlier_clause == "copy" and tokens[index - 2] != "(":
            yield from files_among(parameters if _PARAMETER.fullmatch(token) else _unquoted(token))
        elif _EXTENSION.search(text := _unquoted(token)):
            is_source = (before in _BEFORE_A_FILE or (before, clause) == (",", "from")) and text != token
            yield from (path for path in files_among(text) if is_source or _may_be_files(path))
        elif before == "from" and (token.startswith("'") or _PARAMETER.fullmatch(token)):
            yield from filter(_may_be_files, files_among([_unquoted(token), parameters]))


def files_among(value: object) -> Iterator[str]:
    """What an engine is given as a path, or as several. It leaves out URLs, and databases in memory."""
    for text in texts_among(value):
        for path in map(os.path.expanduser, readings_of(_FORMAT.sub("", text))):
            if path.strip("/") and "://" not in path and "\0" not in path and not path.startswith(":"):
                yield path


def _sources(reader: str, tokens: list[str], start: int, parameters: object) -> Iterator[str]:
    """The first argument of a table function: a string, a parameter, or a list of those."""
    depth = 0
    for index in range(start, len(tokens)):
        token = tokens[index]
        if token in (",", ")") and not depth:
            return
        if token == "[" or token.removeprefix("main.") == "list_value":  # A view's definition has a list as that call.
            depth += 1
        elif token in ("]", ")"):
            depth -= 1
        elif _PARAMETER.fullmatch(token):
            yield from texts_among(_bound_to(token, tokens[:index].count("?"), parameters))
        elif (text := _unquoted(token)) != token:
            yield text
        elif token != "," and not (token == "(" and tokens[index - 1].endswith("list_value")):
            raise UnknownFiles(
                f"a query computed the argument of `{reader}` in SQL, so its files can't be known. "
                "Compute the path in Python."
            )


def _bound_to(marker: str, position: int, parameters: object) -> object:
    """Where it isn't clear which value a marker stands for, all of them."""
    name = marker[1:]
    position = int(name) - 1 if name.isdecimal() else position
    if isinstance(parameters, Mapping):
        return parameters.get(name, parameters)
    if isinstance(parameters, list | tuple):
        return parameters[position] if 0 <= position < len(parameters) else parameters
    if parameters is None:  # It is a prepared statement or a macro, which gets its values later.
        return ()
    raise UnknownFiles("a query took a path from parameters that can't be read twice. Pass them as a list or a dict.")


def texts_among(value: object) -> Iterator[str]:
    if isinstance(value, str | os.PathLike):
        yield os.fsdecode(value)
    elif isinstance(value, list | tuple | Mapping):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from texts_among(item)


def _unquoted(token: str) -> str:
    if len(token) > 1 and (quote := token[0]) in "'\"":
        return token[1:-1].replace(quote * 2, quote)
    return token[2:-2] if token.startswith("$$") else token


def _may_be_files(path: str) -> bool:
    """For text that is most likely data, or the name of a column."""
    return len(path) <= _LONGEST_PATH and (os.path.isfile(path) or (is_pattern(path) and not path.startswith(".*")))
