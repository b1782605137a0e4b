"""When a relay reads and sends.

Sending costs a confirmation and a write to each shard, however little there is to carry, and each packet then costs
its receiver a commit and a step. So under load a relay lets more gather. A lone message never waits.
"""

from headrace_broker.bundles import DELIVERY_BYTES

_BULK_BYTES = 8 << 10
"""The messages of dozens of calls."""
_LEAST_LINGER = 0.001
_MOST_LINGER = 0.15
_RECEIPT_SECONDS = 0.02
_MOST_BACKLOG = 0.6
_MOST_LAG = 2.0
_LAG_DECAY = 0.75


class Pace:
    def __init__(self) -> None:
        self.hold_until = 0.0
        """Nothing is sent before this time of the store's."""
        self._lag = 0.0
        """The seconds that a confirmation has lately taken. Without replicas, that is the wait for an fsync."""
        self._backlog = 0.0
        self._gathered = 0
        """The bytes that the relay has taken since it last sent."""
        self._is_behind = False

    @property
    def receipt_delay(self) -> float:
        """How long a receipt waits for packets. Most packets get an answer, and the two then share a confirmation."""
        return _RECEIPT_SECONDS + self._backlog + self._lag / 2

    @property
    def round_trip(self) -> float:
        """Before its receipt, a receiver may have to finish one confirmation, hold back, and make another."""
        return self.receipt_delay + 2 * self._lag

    def linger(self, now: float, backlog: float) -> float:
        """The seconds to wait before the next read: a small part of what its messages will have to wait anyway."""
        self._backlog = min(backlog, _MOST_BACKLOG)
        seconds = min(max(backlog / 4, self._lag / 6 if now < self.hold_until else 0), _MOST_LINGER)
        return 0 if self._is_behind or seconds < _LEAST_LINGER else seconds

    def took(self, now: float, size: int, *, is_full: bool) -> None:
        self._gathered += size
        self._is_behind = is_full or size >= DELIVERY_BYTES
        clock_went_back = self.hold_until > now + self._lag
        if is_full or self._gathered >= DELIVERY_BYTES or clock_went_back:
            self.hold_until = 0

    def confirmed(self, seconds: float) -> None:
        self._lag = min(max(seconds, self._lag * _LAG_DECAY), _MOST_LAG)

    def sent(self, now: float) -> None:
        """A relay reads nothing while it waits for a confirmation. After a large send, hold the next back to read."""
        is_bulk, self._gathered = self._gathered >= _BULK_BYTES, 0
        self.hold_until = now + self._lag / 2 if is_bulk else 0
