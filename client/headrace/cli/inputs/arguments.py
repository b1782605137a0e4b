"""A flow's arguments, from the NAME=VALUE words of a command line."""

from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from headrace.inputs.parsing import from_text, parsed
from headrace.starts.json_arguments import checker_of, from_json
from headrace.starts.remote_flow import RemoteFlow
from headrace_core.errors import HeadraceError
from headrace_core.flow.declarations.flow import Runnable
from headrace_core.values.checking.rule import JSON_WORDS
from headrace_core.values.display.masking import is_secret, without_credentials


def from_pairs(flow: Runnable | RemoteFlow, pairs: Sequence[str] | None) -> dict[str, Any]:
    arguments: dict[str, Any] = {}
    for name, text in split_pairs(pairs):
        if isinstance(flow, RemoteFlow):
            value = from_text(text, flow.advert.parameters.get(name) if flow.advert else None)
            readings = [value, text, from_text(JSON_WORDS.get(text, text), None)]
            arguments |= from_json(flow, {name: flow.meant(name, text, readings)})
        else:
            checker, where = checker_of(flow, name)
            arguments[name] = parsed(checker, text, where)
    return arguments


def split_pairs(pairs: Sequence[str] | None) -> Iterator[tuple[str, str]]:
    seen: list[str] = []
    for pair in pairs or ():
        name, equals, text = _as_typed(pair).partition("=")
        if not equals or not name:
            after_secret = is_secret(pair.partition(":")[0]) or any(map(is_secret, seen[-1:]))
            shown = "A word at a secret's name" if after_secret else repr(without_credentials(pair))
            raise HeadraceError("invalid_payload", f"{shown} is not an argument. Write each one as name=value.")
        if name in seen:
            raise HeadraceError("invalid_payload", f"The argument {name!r} is given twice. A list is JSON: '[1, 2]'.")
        seen.append(name)
        yield name, text


def check(flow: Runnable | RemoteFlow, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments by parameter, unless one is missing, unknown or of the wrong type."""
    signature = flow if isinstance(flow, RemoteFlow) else flow.signature
    bound = signature.bind((), arguments)
    signature.check(bound)
    return bound


def _as_typed(word: str) -> str:
    """Under an ASCII locale, Python leaves the other bytes of a word undecoded. They are nearly always UTF-8."""
    return word.encode(errors="surrogateescape").decode(errors="surrogateescape")
