"""What DuckDB's default connection held before an attempt, and which of that the attempt has surely replaced.

That connection lasts as long as the process, and no fingerprint covers what it holds. So a result that used a table, a
view or a macro that was there before its attempt isn't kept.
"""

import re
from typing import NamedTuple

from headrace_worker.caching.observed.sql import UnknownFiles

TEMPORARY = "temp"

_WORD = re.compile(r"\w+")
_REPLACING = re.compile(
    r"""(?P<verb>create\ or\ replace(?P<temporary>\ temp\w*)?|drop)\ (?P<kind>table|view|macro|function)
    (?:\ if\ exists)?\ (?P<qualifier>(?:\w+\.)*)(?P<name>"[^"]+"|\w+)(?!\w|\ ?\.)""",
    re.VERBOSE,
)
_UNSETTLING = re.compile(r"(?:use|begin|start|rollback|abort)\b|(?:set|reset|pragma)\b.*\b(?:schema|search_path)\b")


class Name(NamedTuple):
    """A name as a statement gives it, in lower case."""

    qualifier: str
    name: str
    kind: str = "table"
    """Or `macro`, or `table_macro`. Each has names of its own, and a view counts as a table."""


class Inherited:
    def __init__(self) -> None:
        self.held: dict[frozenset[str], dict[frozenset[Name], str]] = {}
        """By the words of their names: the ways to name each entry and no other, and how it is shown."""
        self._replaced: set[Name] = set()
        self._temporary: set[Name] = set()
        self._is_unsettled = False

    def add(self, shown: str, kind: str, place: tuple[str, str], current: tuple[str, str]) -> None:
        """`place` is the entry's database and schema, and `current` is where the connection makes new entries."""
        (database, schema), name = place, shown.lower()
        qualifiers = {
            f"{database}.{schema}": True,
            schema: database == current[0],
            database: schema == (current[1] if database == current[0] else "main"),
            "": place == current,
        }
        names = frozenset(Name(qualifier.lower(), name, kind) for qualifier, fits in qualifiers.items() if fits)
        self.held.setdefault(words_of(name), {})[names] = shown
        if database == TEMPORARY:
            self._temporary.add(Name(TEMPORARY, name, kind))

    def follow(self, statement: str) -> None:
        """For a statement in lower case, without its strings, that the default connection is about to run."""
        if _UNSETTLING.match(statement):
            self.unsettle()
        elif found := _REPLACING.match(statement):
            kind = "table" if found["kind"] in ("table", "view") else "macro"
            if kind == "macro" and ") as table " in statement:
                kind = "table_macro"
            name = Name(found["qualifier"].removesuffix("."), found["name"].strip('"'), kind)
            temporary = name._replace(qualifier=TEMPORARY)
            is_shadowed = name.qualifier in ("", "main") and temporary in self._temporary
            self.replace(temporary if found["temporary"] or (found["verb"] == "drop" and is_shadowed) else name)

    def replace(self, name: Name) -> None:
        if name.qualifier.partition(".")[0] == TEMPORARY:
            self._temporary.add(name._replace(qualifier=TEMPORARY))
        if not self._is_unsettled:
            self._replaced.add(name)

    def forget_replacements(self) -> None:
        self._replaced.clear()

    def unsettle(self) -> None:
        """After a change of schema, a name may mean another entry. In a transaction, a replacement may not last."""
        self._is_unsettled = True
        self.forget_replacements()

    def refuse(self, mentioned: set[str]) -> None:
        entries = (entry for words, entries in self.held.items() if words <= mentioned for entry in entries.items())
        for names, shown in entries:
            if names.isdisjoint(self._replaced):
                raise UnknownFiles(
                    f"it used `{shown}`, which DuckDB's default connection held before the attempt, so what that was "
                    "made from can't be known. Make it with `create or replace` in the action, on that connection and "
                    "outside a transaction, or use `duckdb.connect`."
                )


def without_target(statement: str) -> str:
    """What is left of a statement without the name that it replaces or drops."""
    return statement[found.end() :] if (found := _REPLACING.match(statement)) else statement


def words_of(text: str) -> frozenset[str]:
    return frozenset(_WORD.findall(text.lower()))
