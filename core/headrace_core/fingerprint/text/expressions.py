"""Names inside text that a library looks up in its caller's frame: `df.query("a < @LIMIT")`, a formula, SQL.

Only text with the shape of one of these counts, so that a message or a key which happens to spell a global doesn't.
"""

import re
from collections.abc import Collection, Iterable, Iterator
from types import ModuleType
from typing import Literal, NamedTuple

from headrace_core import syntax

EVALUATORS = frozenset({"eval", "evaluate"})
"""A function that calls one of these may hand it a bare name, or build an expression from pieces."""
READERS = EVALUATORS | {"query", "sql", "execute", "from_formula", "dmatrix", "dmatrices", "model_matrix", "ols", "glm"}
"""A function that calls one of these may hand it text that was written anywhere."""

_NAME = r"[^\W\d]\w*+"
_PATH = re.compile(rf"(?<![\w.]){_NAME}(?:\.{_NAME})*+")
_MARKED = re.compile(rf"(?<!\w)@({_NAME}(?:\.{_NAME})*+)")
_SELECT = re.compile(r"(?i)\A[\s(]*+select\s|\A\s*+(?:with|insert|create)\s.*\bselect\s", re.DOTALL)
_CLAUSE = re.compile(r"\b(?:FROM|JOIN)\s")
_TABLES = re.compile(r"(?i)\b(?:from|join|using|copy|describe|summarize|pivot|unpivot)\s++(\w++|\"\w++\")")
_FROM_LIST = re.compile(r"(?is)\bfrom\s(.*?)(?=\b(?:select|from|where|group|order|having|limit)\b|\Z)")
_LISTED = re.compile(r",\s*+(\w++|\"\w++\")")
_QUOTED = re.compile(r"'[^']*+'|\"[^\"]*+\"")
_KEYWORD = re.compile(r"\b(?:and|or|not|in|if|else)\b")
_PROSE = re.compile(r"\w[ \t]++\w|%[sdrf]\b|\w: |\w[:=]\Z")
_OPERATOR = re.compile(r"[*+<>&|]|[=!]=|\s[-/%]\s|\w\([^)]")
_PIECE = re.compile(r"[-*+/%<>&|(\[]|[=!]=|\A[\w.]++\Z")
_FORMULA = re.compile(r"~\s*+[\w(]")


class NameInText(NamedTuple):
    path: tuple[str, ...]
    kind: Literal["marked", "table", "bare"]
    """`@name`, a table in SQL, or any name in an expression."""

    def can_name(self, value: object) -> bool:
        """SQL takes only data from its caller's globals, and a table often shares its name with a function."""
        return self.kind != "table" or not (callable(value) or issubclass(type(value), ModuleType))


def names_in_text(values: Iterable[object], mentions: Collection[str] = ()) -> set[NameInText]:
    """Give `mentions` for the texts of one function, which may be the pieces of an f-string."""
    texts = [text for text in values if type(text) is str]
    loose = not EVALUATORS.isdisjoint(mentions)
    has_sql = "sql" in mentions or (bool(mentions) and any(map(_SELECT.match, texts)))
    return {found for text in texts for found in _names(text, loose, has_sql)}


def _names(text: str, loose: bool, has_sql: bool) -> Iterator[NameInText]:
    if has_sql or _SELECT.match(text) or _CLAUSE.search(text):
        listed = (name for clause in _FROM_LIST.findall(text) for name in _LISTED.findall(clause))
        yield from (NameInText((name.strip('"'),), "table") for name in (*_TABLES.findall(text), *listed))
    if marked := _MARKED.findall(text):
        yield from (NameInText(tuple(name.split(".")), "marked") for name in marked)
    elif "~" in text or (_PIECE if loose else _OPERATOR).search(text):
        bare = _QUOTED.sub("''", text)
        if not _PROSE.search(_KEYWORD.sub("&", bare)) and (loose or _FORMULA.search(bare) or _parses(bare)):
            yield from (NameInText(tuple(name.split(".")), "bare") for name in _PATH.findall(bare))


def _parses(text: str) -> bool:
    if re.search(r"\d[^\W\d_eE]|\\", text):  # The parser would print a warning.
        return False
    try:
        syntax.parse(text.strip(), mode="eval")
    except (SyntaxError, ValueError, RecursionError, MemoryError):
        return False
    return True
