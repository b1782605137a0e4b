"""A file of payloads: a JSON object, an array of them, or one after another, as in JSON Lines."""

import json
import re
from collections import Counter
from collections.abc import Callable, Iterator
from typing import Any

from headrace_core.errors import HeadraceError
from headrace_core.values import to_json
from headrace_core.values.display.masking import BY_NAME_ONLY
from headrace_core.values.numerals import numeral

Payload = dict[str, Any]

_BLANK = re.compile(r"[\s\ufeff]*")
"""Files that were joined with `cat` have byte order marks in the middle."""
_BETWEEN_ITEMS = re.compile(r"[\s,]*")


def read_payloads(data: bytes, source: str, convert: Callable[[Payload], Payload]) -> list[Payload]:
    """Every refusal, those of `convert` too, names the line at fault."""
    text = _decode(data, source)
    if _BLANK.fullmatch(text):
        raise _refusal(source, 1, "it is empty. To start nothing on purpose, write [].")
    payloads = []
    for start, value in _values(text, source):
        try:
            if not isinstance(value, dict):
                shown = json.dumps(BY_NAME_ONLY.data(to_json(value)))
                message = f'{shown:.40} is not an object of arguments, such as {{"name": 1}}.'
                raise HeadraceError("invalid_payload", message)
            _refuse_repeats(value)
            payloads.append(convert(value))
        except HeadraceError as error:
            raise _refusal(source, _line(text, start), error.message, error.code) from None
    return payloads


def _decode(data: bytes, source: str) -> str:
    try:
        text = data.decode(json.detect_encoding(data))
    except UnicodeDecodeError as error:
        raise _refusal(source, data.count(b"\n", 0, error.start) + 1, "it is not UTF-8. Save it as UTF-8.") from None
    return re.sub(r"\r\n?", "\n", text)


def _values(text: str, source: str) -> Iterator[tuple[int, Any]]:
    """Each JSON value in the text, with its offset. An array counts as its items."""
    position = _skip(_BLANK, text, 0)
    while position < len(text):
        value, end = _value_at(text, position, source)
        if isinstance(value, list):
            position += 1
            for _ in value:
                start = _skip(_BETWEEN_ITEMS, text, position)
                item, position = _value_at(text, start, source)
                yield start, item
        else:
            yield position, value
        position = _skip(_BLANK, text, end)


def _value_at(text: str, start: int, source: str) -> tuple[Any, int]:
    try:
        return _decoder.raw_decode(text, start)
    except json.JSONDecodeError as error:
        first, problem = _line(text, start), f"it is not JSON: {error.msg.removesuffix(' at')}"
        if error.lineno == first or text[start] == "[":
            raise _refusal(source, error.lineno, f"{problem} at column {error.colno}.") from None
        raise _refusal(source, first, f"{problem} at line {error.lineno}, column {error.colno}.") from None
    except (RecursionError, ValueError):
        raise _refusal(source, _line(text, start), "it nests too deeply, or has a number too long to read.") from None


class _Repeating(dict[str, Any]):
    """An object that gives a key twice. It is refused later, once its line is known."""

    key: str


def _object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(found := dict(pairs)) == len(pairs):
        return found
    repeating = _Repeating(found)
    repeating.key = Counter(key for key, _ in pairs).most_common(1)[0][0]
    return repeating


_decoder = json.JSONDecoder(object_pairs_hook=_object, parse_float=numeral)


def _refuse_repeats(payload: Payload) -> None:
    values: list[Any] = [payload]
    for value in values:
        if isinstance(value, _Repeating):
            raise HeadraceError("invalid_payload", f"the key {value.key!r} is given twice. Keep one.")
        values += value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()


def _skip(pattern: re.Pattern[str], text: str, position: int) -> int:
    return found.end() if (found := pattern.match(text, position)) else position


def _line(text: str, position: int) -> int:
    return text.count("\n", 0, position) + 1


def _refusal(source: str, line: int, problem: str, code: str = "invalid_payload") -> HeadraceError:
    return HeadraceError(code, f"{source}, line {line}: {problem} No run was started.", {"line": line})
