"""Seeing the queries and paths that polars' SQL and DuckDB are given. They open those files in native code."""

import copy
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial, wraps
from importlib.machinery import ModuleSpec
from types import FunctionType, ModuleType
from typing import Any

from headrace_core.fingerprint import Fingerprint
from headrace_core.fingerprint.traversal.polars_plans import scans_files
from headrace_worker.caching.observed import duckdb_views
from headrace_worker.caching.observed.duckdb_inherited import TEMPORARY, Name
from headrace_worker.caching.observed.naming import values_used
from headrace_worker.caching.observed.sql import Target, UnknownFiles, files_among, files_of

Notice = Callable[[Iterable[str | Target]], bool]
"""It is given the files of a call before the call is made. Going through them may raise `UnknownFiles`.

It returns false if it left them alone because the attempt is uncached.
"""
_Finder = Callable[[Sequence[Any], dict[str, Any]], Iterator[str | Target]]
_Connection = Callable[[Sequence[Any], dict[str, Any]], Any]

LIBRARIES = ("polars", "duckdb")

_CALL = compile("__engine_call__()", "<query>", "eval")
_originals: dict[int, tuple[object, str]] = {}
"""The module-level functions that were replaced, and their names, by address."""


def _in_query(args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[str | Target]:
    query = args[0] if args else kwargs.get("query")
    positional = args[1] if len(args) > 1 and not isinstance(args[1], str) else None  # Text there is an alias.
    parameters = kwargs.get("parameters", kwargs.get("params", positional))
    if isinstance(text := getattr(query, "query", query), str):  # It may be a parsed `Statement`.
        yield from files_of(text, parameters)


def _in_each_query(args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[str | Target]:
    """For `executemany`. Rows that come from an iterator must not be used up."""
    rows = args[1] if len(args) > 1 else kwargs.get("parameters")
    if isinstance(rows, list | tuple):
        rows = dict(enumerate(rows))  # No marker has such a name, so each stands for all the values.
    yield from _in_query([args[0] if args else kwargs.get("query"), rows], {})


def _in_any_text(args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[str | Target]:
    for text in (*args, *kwargs.values()):
        if isinstance(text, str):
            yield from files_of(text)


def _in_first(args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[str]:
    names = ("database", "path_or_buffer", "file_glob", "file_globs")
    yield from files_among(args[0] if args else [kwargs.get(name) for name in names])


def _in_table_function(args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[str]:
    yield from files_among(args[1] if len(args) > 1 else kwargs.get("parameters"))


def _in_target(args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[Target]:
    yield from map(Target, files_among(args[0] if args else [kwargs.get("file_name"), kwargs.get("base_path")]))


def _in_database(args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[str | Target]:
    duckdb_views.connected()
    yield from _in_first(args, kwargs)


def _in_nothing(args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[str]:
    yield from ()


def _in_transaction(args: Sequence[Any], kwargs: dict[str, Any]) -> Iterator[str]:
    duckdb_views.in_transaction()
    yield from ()


def _in_plan(frame: object) -> Iterator[str]:
    if scans_files(frame):
        raise UnknownFiles(
            "it deserialized a polars `LazyFrame` that scans files, and those can't be known. "
            "Build the query inside the action."
        )
    yield from ()


_DUCKDB: dict[str, _Finder] = {
    **dict.fromkeys(("sql", "query", "from_query", "execute"), _in_query),
    "connect": _in_database,
    **dict.fromkeys(("read_csv", "from_csv_auto", "read_json", "read_parquet", "from_parquet"), _in_first),
    **dict.fromkeys(("table", "view", "query_df"), _in_any_text),
    **dict.fromkeys(("begin", "rollback"), _in_transaction),
    "register": _in_nothing,
    "executemany": _in_each_query,
    "table_function": _in_table_function,
}
_DUCKDB_RELATION: dict[str, _Finder] = {
    **dict.fromkeys(("project", "select", "filter", "aggregate", "join", "order", "query"), _in_any_text),
    **dict.fromkeys(("create_view", "to_view"), _in_nothing),
}
_VIEW_MAKERS = {"register": TEMPORARY}
_RELATION_VIEW_MAKERS = {"create_view": "", "to_view": "", "query": TEMPORARY}
"""The calls whose first argument names a view that they make, each with the qualifier that says where."""


def install(notice: Notice) -> None:
    """Wrap each library now if it is loaded, and otherwise as soon as it is."""
    sys.meta_path.insert(0, _AfterImport(notice))
    for name in LIBRARIES:
        if sys.modules.get(name):
            _wrap_library(__import__(name), notice)  # This waits, if another thread is still importing it.


def bypassed_by(functions: Iterable[FunctionType]) -> str:
    """The name of an engine's function that one of these took before it was wrapped, or nothing."""
    used = (value for function in functions for value in values_used(function)) if _originals else ()
    return next((_originals[id(value)][1] for value in used if id(value) in _originals), "")


def may_run(source: str, fingerprint: Fingerprint) -> bool:
    """Whether some code uses one of these engines, and it takes a file after the word `source`."""
    return any(f"library `{name}`" in fingerprint.parts for name in (["duckdb"] if source == "attach" else LIBRARIES))


def _wrap_library(module: Any, notice: Notice) -> None:
    if module.__name__ == "polars":  # `pl.sql` and the frames' `sql` all end here.
        _wrap(module.SQLContext, "execute", _in_query, notice)
        _wrap_deserialize(module.LazyFrame, notice)
        if hasattr(module, "PartitionBy"):
            _wrap(module.PartitionBy, "__init__", _in_target, notice)
    elif hasattr(module, "DuckDBPyConnection"):
        for name, find in _DUCKDB_RELATION.items():
            _wrap(module.DuckDBPyRelation, name, find, notice, lambda args, kwargs: None)
        for name in ("to_csv", "to_parquet", "write_csv", "write_parquet"):
            _wrap(module.DuckDBPyRelation, name, _in_target, notice)
        for name, find in _DUCKDB.items():
            if hasattr(module, name):
                _wrap(module, name, find, notice, None if name == "connect" else _given_or_default)
            if hasattr(module.DuckDBPyConnection, name):
                _wrap(module.DuckDBPyConnection, name, find, notice, lambda args, kwargs: args[0])
        _wrap_cursor(module, _given_or_default)
        _wrap_cursor(module.DuckDBPyConnection, lambda args, kwargs: args[0])


def _view_name(args: Sequence[Any], kwargs: dict[str, Any]) -> str:
    return str(args[0] if args else kwargs.get("view_name", kwargs.get("virtual_table_name"))).lower()


def _given_or_default(args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return kwargs.get("connection") or duckdb_views.default_connection()


def _wrap(owner: Any, name: str, find: _Finder, notice: Notice, connection_of: _Connection | None = None) -> None:
    """With `connection_of`, the call may also name that connection's views."""
    original, is_method = getattr(owner, name), isinstance(owner, type)
    qualifier = (_RELATION_VIEW_MAKERS if owner.__name__ == "DuckDBPyRelation" else _VIEW_MAKERS).get(name)

    @wraps(original)
    def observed(*args: Any, **kwargs: Any) -> Any:
        given = () if find is _in_first else (*args[is_method:], *kwargs.values())  # A path names no view.
        connection = connection_of(args, kwargs) if connection_of else None
        notice(find(args[is_method:], kwargs))
        view = None if qualifier is None else Name(qualifier, _view_name(args[is_method:], kwargs))
        if connection_of and not notice(duckdb_views.files_behind(connection, given, view)) and connection is not None:
            duckdb_views.used_unwatched(connection)
        # DuckDB finds tables among its caller's variables, so the call comes from a frame that has the same ones.
        caller = sys._getframe()
        while caller.f_back and str(caller.f_globals.get("__name__")).startswith((__name__, "duckdb.")):
            caller = caller.f_back
        call = partial(original, *args, **kwargs)
        try:
            result = eval(_CALL, caller.f_globals, {**caller.f_locals, "__engine_call__": call})
        except BaseException:
            if connection_of:
                duckdb_views.failed()
            raise
        if connection is not None and duckdb_views.attaches(given):
            notice(duckdb_views.files_attached(connection, given))
        return result

    if not is_method:
        _originals[id(original)] = original, f"{owner.__name__}.{name}"
        observed.__module__, observed.__qualname__ = owner.__name__, name  # so that it pickles by reference
    setattr(owner, name, observed)


def _wrap_cursor(owner: Any, connection_of: _Connection) -> None:
    original = owner.cursor

    @wraps(original)
    def observed(*args: Any, **kwargs: Any) -> Any:
        duckdb_views.opened(connection_of(args, kwargs), cursor := original(*args, **kwargs))
        return cursor

    owner.cursor = observed


def _wrap_deserialize(lazy_frame: Any, notice: Notice) -> None:
    """Unpickling a `LazyFrame` ends here too."""
    original = lazy_frame.deserialize.__func__

    @wraps(original)
    def observed(*args: Any, **kwargs: Any) -> Any:
        frame = original(*args, **kwargs)
        notice(_in_plan(frame))
        return frame

    lazy_frame.deserialize = classmethod(observed)


class _AfterImport:
    """A finder that leaves the finding to the others, and wraps a library once its module has run."""

    def __init__(self, notice: Notice) -> None:
        self._notice = notice

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        others = sys.meta_path[sys.meta_path.index(self) + 1 :] if name in LIBRARIES else []
        spec = next(filter(None, (finder.find_spec(name, path, target) for finder in others)), None)
        if spec and spec.loader:
            loader: Any = copy.copy(spec.loader)  # One loader may serve many modules.
            loader.exec_module = partial(self._execute, spec.loader.exec_module)
            spec.loader = loader
        return spec

    def _execute(self, execute: Callable[[ModuleType], None], module: ModuleType) -> None:
        execute(module)
        _wrap_library(module, self._notice)
