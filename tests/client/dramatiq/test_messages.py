"""The quick copies of a message's own methods give what those do."""

import math

import pytest
from dramatiq import DecodeError, Message

from headrace_worker.actors.messages import decoded, encoded

VALUES = [2**200, -(2**63) - 1, 2**64, 0.1, -0.0, 5e-324, 1e22, math.nan, -math.inf, "é😀\0", "\ud800", {1: [(), None]}]


@pytest.mark.parametrize("value", VALUES, ids=ascii)
def test_a_message_travels_as_it_does_in_dramatiq(value):
    message = Message("default", "actor", (value,), {"named": value}, {"option": value})
    assert encoded(message) == message.encode()
    assert repr(decoded(message.encode())) == repr(Message.decode(message.encode()))


@pytest.mark.parametrize("data", [b"", b"[]", b'{"args":[]}', b'"\xff"', b"[" * 100_000], ids=len)
def test_a_bad_message_raises_dramatiqs_error(data):
    with pytest.raises(DecodeError):
        decoded(data)
