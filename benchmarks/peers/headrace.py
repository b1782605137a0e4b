"""Headrace as users get it: default settings, the public API, a separate scheduler and two worker processes."""

from collections.abc import Callable

from benchmarks import flows
from benchmarks import harness as h


def workloads(client) -> dict[str, Callable[[int, int], bool]]:
    def bulk(flow, n: int, x: int) -> list[int]:
        return client.results(client.start_many(flow, [{"x": x + i} for i in range(n)]), h.TIMEOUT)

    def singles(n: int, x: int) -> list[int]:
        return client.results([client.start(flows.inc, x + i) for i in range(n)], h.TIMEOUT)

    return {
        "W1": lambda n, x: bulk(flows.inc, n, x) == h.increments(n, x),
        "W1s": lambda n, x: singles(n, x) == h.increments(n, x),
        "W2": lambda n, x: client.execute(flows.chain, n, x) == x + n,
        "W3": lambda n, x: client.execute(flows.fan, n, x) == sum(h.increments(n, x)),
        "W4": lambda n, x: bulk(flows.diamond, n, x) == h.diamond_results(n, x),
        "W5": lambda n, x: client.execute(flows.inc, x) == x + 1,
        "W6": lambda n, x: client.execute(flows.cached_fan, n, x) == sum(h.increments(n, x)),
    }


def main() -> None:
    with h.Processes() as processes:
        processes.redis()
        service = ["-A", flows.__name__, "--url", h.REDIS_URL, "--log-level", "warning"]
        processes.python("headrace.cli", "scheduler", *service)
        processes.python("headrace.cli", "worker", *service, "--processes", h.setting("WORKERS", 2))
        works = workloads(processes.enter_context(flows.app.connect(h.REDIS_URL)))
        for name, n, x in h.schedule("headrace", works):
            assert works[name](n, x)


if __name__ == "__main__":
    main()
