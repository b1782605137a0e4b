"""Who takes part in the side-by-side benchmark, in which workloads, and with which settings."""

from typing import NamedTuple


class Session(NamedTuple):
    """One start of a contender's module. Where several have a workload, the best one's figure counts."""

    workloads: str
    settings: str = ""
    """`NAME=VALUE` for each `harness.setting` that differs from the module's default."""


class Contender(NamedTuple):
    title: str
    sessions: list[Session]
    module: str = ""
    """In `benchmarks/peers`, if it isn't the contender's own name."""
    default: bool = True
    """Whether it runs without `--all`."""
    once: bool = False
    """It is too slow to take part in every round."""
    acks: bool = True
    workers: bool = True
    pure_python: bool = True


_PICKLE = "SERIALIZER=pickle"
_POLLING = "POLL_MS=1 SETTLE_SECONDS=0.3"
_THRICE = "ENOUGH_SECONDS=inf"
"""For workloads that are slow enough to run only once in a round, where one run in three may take twice as long."""
_FIVE = "W1 W2 W3 W4 W5"
_FAR = "W2n W5n"

CONTENDERS = {
    "headrace": Contender(
        "Headrace",
        [Session("W1 W1s W1t W2 W3 W4 W5 W6"), Session(_FAR), Session("P1 P3 P2 P4", _THRICE), Session("W2f W5f")],
    ),
    "mayu": Contender(
        "mayu",
        [Session("W1s W1t W2 W3 W4 W5=100"), Session(_FAR), Session("P1 P3 P2 P4", _PICKLE)],
        pure_python=False,
    ),
    "ardiq": Contender(
        "ArdiQ",
        [Session("W1 W1s W1t W2 W3 W4 W5"), Session("W2n=100 W5n=40"), Session("P1 P3 P2", _PICKLE)],
        pure_python=False,
    ),
    "bullmq": Contender(
        "BullMQ on Node",
        [Session("W1 W1s W1t W3 W4"), Session(_FAR, "CONCURRENCY=1 WARM_UP=200"), Session("W2 W5", "CONCURRENCY=1")],
        pure_python=False,
    ),
    "dramatiq": Contender(
        "Dramatiq",
        [
            Session("W1s=1500 W1t=1500 W3 W4=200 W7=3000 W7t=3000 W8"),
            Session("W2n=100 W5n", _POLLING),
            Session("P1 P3 P2", _PICKLE),
            Session("W2=250 W5", _POLLING),
        ],
    ),
    "actors": Contender(
        "On Headrace's broker", [Session("W1s=1500 W7=3000 W7t=3000 W8", "BROKER=headrace")], module="dramatiq"
    ),
    "celery": Contender("Celery", [Session("W1s=500 W2=200 W3=500 W4=75 W5=100")]),
    "huey": Contender(
        "Huey",
        [Session("W2 W5"), Session("P1 P3 P2 P4", _THRICE)],
        acks=False,
    ),
    "bare": Contender("Hashing, writing and reading", [Session("P1 P2 P4", _THRICE)]),
    "prefect": Contender("Prefect", [Session("W6=100", _THRICE)], once=True, workers=False),
    "taskiq": Contender("Taskiq", [Session("W1 W5")], default=False),
    "streaq": Contender("streaQ", [Session(_FIVE)], default=False),
    "dask": Contender("Dask", [Session(_FIVE)], default=False, acks=False),
    "dbos": Contender("DBOS", [Session("W1=1000 W2 W3=500 W4=200 W5=100")], default=False, workers=False),
    "redun": Contender(
        "redun", [Session("W1=300 W2=100 W3=300 W4=50 W5=30 W6=300")], default=False, once=True, workers=False
    ),
}

SLOW_SESSIONS = {
    "dramatiq": [Session("P4", _PICKLE)],
    "actors": [Session("W2 W3 W4=250 W5", "BROKER=headrace")],
    "celery": [Session("W1t=1000"), Session("W2n=100 W5n=40"), Session("P1 P3 P2 P4", _PICKLE)],
    "huey": [Session("W1s=2000 W1t=2000 W3 W4=250"), Session("W2n=100 W5n")],
    "prefect": [Session("W1=300 W2=100 W3=300 W4=50 W5=20")],
}
"""What `--all` adds for the contenders that run by default."""

NOT_PEERS = ("headrace", "actors", "bare")
