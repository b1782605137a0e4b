"""Reading results before they are asked for."""

import threading
from collections import OrderedDict
from collections.abc import Callable
from time import monotonic
from typing import Any, NamedTuple

from dramatiq import Message
from dramatiq.common import q_name
from dramatiq.results.backends.redis import RedisBackend

from headrace.dramatiq.redis_backend.round_trips import encoded_keys, is_stock, replies_to

_MOST_REMEMBERED = 16_384
_MOST_AHEAD = 128
_BYTES_AHEAD = 1 << 20
_FRESH_SECONDS = 0.05
"""What was read ahead is dropped after this, since it may have expired, or another process may have changed it."""


class _Sent(NamedTuple):
    """As much of a message as its result's key needs."""

    queue_name: str
    actor_name: str
    message_id: str


class _Place(threading.local):
    """Where a thread is among its messages."""

    last_sent: _Sent | None = None
    expected: _Sent | None = None
    """The message that was sent after the one whose result it read last."""
    reach = 2
    fresh_until = 0.0

    def __init__(self) -> None:
        self.ahead: dict[_Sent, bytes] = {}


class ReadAhead:
    """A thread that reads results in the order in which they were sent, as a group does, gets many in a round trip."""

    def __init__(self, backend: RedisBackend) -> None:
        self._backend = backend
        self._following: OrderedDict[_Sent, _Sent | None] = OrderedDict()
        """By message, the next one that its thread sent."""
        self._touched: OrderedDict[_Sent, None] = OrderedDict()
        """The messages whose results this process may have read or changed, or that it has sent more than once.

        For these the backend is always asked, since a copy could be older than what the caller has seen.
        """
        self._place = _Place()
        key_of = backend.build_message_key
        earlier = getattr(key_of, "__self__", None)  # Several brokers may be given one backend.
        self._key_of: Callable[[Any], str] = earlier._key_of if isinstance(earlier, ReadAhead) else key_of
        if is_stock(backend):
            vars(backend)["build_message_key"] = self._build_message_key

    def _build_message_key(self, message: Message[Any]) -> str:
        """Whoever stores or deletes a result needs its key first."""
        _remember(self._touched, _sent(message))
        return self._key_of(message)

    def note_sent(self, message: Message[Any]) -> None:
        place, following, sent = self._place, self._following, _sent(message)
        if sent in following:
            _remember(self._touched, sent)
        if place.last_sent and place.last_sent in following:
            following[place.last_sent] = sent
        _remember(following, sent)
        place.last_sent = sent

    def take(self, message: Message[Any]) -> bytes | None:
        """Its encoded result. `None` means that the backend must be asked."""
        place, sent, now = self._place, _sent(message), monotonic()
        is_touched = sent in self._touched
        _remember(self._touched, sent)
        if now > place.fresh_until or sent != place.expected:
            place.ahead.clear()
            place.reach, place.fresh_until = 2, now + _FRESH_SECONDS
        elif sent not in place.ahead and not is_touched and is_stock(self._backend):
            self._fetch(sent)
        place.expected = self._following.pop(sent, None)
        data = place.ahead.pop(sent, None)
        return None if is_touched else data

    def _fetch(self, first: _Sent) -> None:
        """It reaches twice as far as it last found results, so a reader that has caught up wastes little."""
        place, backend, wanted = self._place, self._backend, [first]
        while len(wanted) < place.reach and (following := self._following.get(wanted[-1])):
            wanted.append(following)
        place.fresh_until = monotonic() + _FRESH_SECONDS
        keys = encoded_keys(backend.client, map(self._key_of, wanted))
        replies = replies_to(backend.client, [("LINDEX", key, 0) for key in keys])
        place.ahead = {each: data for each, data in zip(wanted, replies, strict=True) if data}
        largest = max(map(len, place.ahead.values()), default=1)
        place.reach = max(2, min(2 * len(place.ahead), _MOST_AHEAD, _BYTES_AHEAD // largest))


def _remember(table: OrderedDict[_Sent, Any], sent: _Sent) -> None:
    table[sent] = None
    if len(table) > _MOST_REMEMBERED:
        table.popitem(last=False)


def _sent(message: Message[Any]) -> _Sent:
    return _Sent(q_name(message.queue_name), message.actor_name, message.message_id)
