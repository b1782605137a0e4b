"""Copying, encoding and decoding a Dramatiq message.

Its own methods spend most of their time in `dataclasses`, and in the Python around the C code of `json`.
"""

import json
from dataclasses import fields, replace
from typing import Any

import msgspec
from dramatiq import JSONEncoder, Message, MessageProxy, get_encoder

_FIELDS = {field.name for field in fields(Message)}
_from_json = msgspec.json.Decoder().decode
_PLAIN = frozenset({str, int, bool, type(None)})
_to_strict_json = msgspec.json.Encoder().encode
_to_json = json.JSONEncoder(separators=(",", ":")).encode


def with_options(message: Message[Any] | MessageProxy, options: dict[str, Any]) -> Message[Any]:
    """As `message.copy(options=options)`."""
    if type(message) is not Message:
        return message.copy(options=options)
    copy = object.__new__(Message)
    vars(copy).update(vars(message), options=message.options | options)
    return copy


def encoded(message: Message[Any]) -> bytes:
    """As `message.encode()`. The encoder's error keeps its class, which apps catch, and is told whose it is."""
    try:
        if type(message) is not Message or type(get_encoder()) is not JSONEncoder or len(vars(message)) != len(_FIELDS):
            return message.encode()
        return _plainly_encoded(message) or _to_json(vars(message)).encode()
    except (TypeError, ValueError) as error:
        if type(error) in (TypeError, ValueError):
            error.args = (
                f"{error}, in {_refused_part(message)} of a message for the actor {message.actor_name}. Pass what "
                f"Dramatiq's {type(get_encoder()).__name__} takes, or choose another with `dramatiq.set_encoder`.",
            )
        raise


def _plainly_encoded(message: Message[Any]) -> bytes | None:
    """msgspec is several times faster than `json`, but for other types than these it gives or refuses other things."""
    kwargs, options = message.kwargs, message.options
    parts = message.message_id, *message.args, *kwargs, *kwargs.values(), *options, *options.values()
    if _PLAIN.issuperset(map(type, parts)):
        try:
            data = _to_strict_json(vars(message))
        except (TypeError, ValueError):
            return None
        return data if data.isascii() else None
    return None


def _refused_part(message: Message[Any]) -> str:
    parts = {f"argument {place}": value for place, value in enumerate(message.args, 1)}
    parts |= {f"argument {name!r}": value for name, value in message.kwargs.items()}
    parts |= {f"option {name!r}": value for name, value in message.options.items()}
    empty = replace(message, args=(), kwargs={}, options={})
    for part, value in parts.items():
        try:
            replace(empty, args=(value,)).encode()
        except Exception:
            return part
    return "the arguments"


def decoded(data: bytes) -> Message[Any]:
    """As `Message.decode(data)`, which still gets what strict JSON lacks, such as NaN, and explains a bad message."""
    if type(get_encoder()) is JSONEncoder:
        try:
            found = _from_json(data)
        except (msgspec.DecodeError, ValueError, RecursionError):
            found = None
        if type(found) is dict and found.keys() == _FIELDS and type(found["args"]) is list:
            message = object.__new__(Message)
            vars(message).update(found, args=tuple(found["args"]))
            return message
    return Message.decode(data)
