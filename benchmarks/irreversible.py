"""How fast one worker with 8 threads runs irreversible actions, and what they do to a plain one behind them.

`python -m benchmarks.irreversible`. `HEADRACE_TEST_SERVER` names another server program.
"""

import tempfile
import time
from pathlib import Path

from tests.support.fleet import Fleet, own_app
from tests.support.redis_server import RedisServer

RUNS = 2000
TARGET = 200
"""For `everysec`. Under `always` the rate depends on the disk."""
APP = """
import headrace as hr

app = hr.App("irreversible")

@app.action(tier="irreversible")
def charge(n: int) -> int:
    return n

@app.action
def plain() -> None: ...
"""


def measure(appendfsync: str, folder: Path) -> float:
    file = own_app(APP, folder, f"irreversible-{appendfsync}")
    with (
        RedisServer(folder / "redis", "--appendfsync", appendfsync) as server,
        Fleet(file, server.url, folder) as fleet,
        fleet.app.connect(server.url) as client,
    ):
        fleet.scheduler()
        fleet.worker("--threads", 8)
        began = time.monotonic()
        client.start("charge", 0).result(30)
        lone, began = time.monotonic() - began, time.monotonic()
        runs = client.start_many("charge", [{"n": n} for n in range(RUNS)])
        sent = time.monotonic()
        client.start("plain").result(60)
        plain = time.monotonic() - sent
        assert client.results(runs, 300) == list(range(RUNS))
        rate = RUNS / (time.monotonic() - began)
    print(f"{appendfsync}: {rate:,.0f} a second, one alone in {lone:.2f} s, a plain one behind them in {plain:.2f} s")
    return rate


if __name__ == "__main__":
    for setting in ("everysec", "always"):
        with tempfile.TemporaryDirectory() as folder:
            if measure(setting, Path(folder)) < TARGET and setting == "everysec":
                raise SystemExit(f"That is below the target of {TARGET} a second.")
