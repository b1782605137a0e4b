"""What bounds W7 and W1s on a broker that stores each `send` and reads each result by itself. No worker runs.

    python -m benchmarks.send_bound

The broker here only pushes each message onto a list, over a bare socket. For W1s the sender then reads a result that is
already in Dramatiq's result backend.
"""

import statistics
import time
from collections.abc import Callable

import dramatiq
from dramatiq.results.backends import RedisBackend

from benchmarks import harness as h
from headrace_broker.redis.sockets import connect
from headrace_broker.redis.wire import command

MESSAGES, ROUNDS = 3000, 5


class Pusher(dramatiq.Broker):
    def __init__(self) -> None:
        super().__init__()
        self._wire = connect({"host": h.HOST, "port": h.PORT, "socket_timeout": 5, "socket_connect_timeout": 5})

    def declare_queue(self, queue_name: str) -> None:
        self.queues[queue_name] = None

    def enqueue(self, message: dramatiq.Message, *, delay: int | None = None) -> dramatiq.Message:
        self._wire.ask(command("RPUSH", message.queue_name, message.encode()))
        return message


def micros(step: Callable[[], object]) -> float:
    laps = []
    for _ in range(ROUNDS):
        began = time.perf_counter()
        for _ in range(MESSAGES):
            step()
        laps.append((time.perf_counter() - began) / MESSAGES * 1e6)
    return statistics.median(laps)


def main() -> None:
    with h.Processes() as processes:
        processes.redis()
        actor, backend = dramatiq.actor(abs, broker=Pusher()), RedisBackend(url=h.REDIS_URL)
        message = actor.message(1)
        send = micros(lambda: actor.send(1))
        store = micros(lambda: backend.store_result(message, 2, 600_000))
        read = micros(lambda: backend.get_result(message, block=True))
    print(f"A send takes {send:.0f} µs, storing a result {store:.0f} µs, and reading one {read:.0f} µs.")
    print(f"W7 can reach {1e6 / send:,.0f} messages/s, and W1s {1e6 / (send + read):,.0f} runs/s.")


if __name__ == "__main__":
    main()
