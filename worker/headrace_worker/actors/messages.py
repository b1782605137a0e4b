"""Copying, encoding and decoding a Dramatiq message.

Its own methods spend most of their time in `dataclasses`, and in the Python around the C code of `json`.
"""

import json
from dataclasses import fields
from typing import Any

import msgspec
from dramatiq import JSONEncoder, Message, MessageProxy, get_encoder

_FIELDS = {field.name for field in fields(Message)}
_from_json = msgspec.json.Decoder().decode
_to_json = json.JSONEncoder(separators=(",", ":")).encode


def with_option(message: Message[Any] | MessageProxy, name: str, value: object) -> Message[Any]:
    """As `message.copy(options={name: value})`."""
    if type(message) is not Message:
        return message.copy(options={name: value})
    copy = object.__new__(Message)
    vars(copy).update(vars(message), options={**message.options, name: value})
    return copy


def encoded(message: Message[Any]) -> bytes:
    """As `message.encode()`."""
    if type(message) is not Message or type(get_encoder()) is not JSONEncoder or len(vars(message)) != len(_FIELDS):
        return message.encode()
    return _to_json(vars(message)).encode()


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
