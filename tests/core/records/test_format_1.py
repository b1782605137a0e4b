"""Node records and headers as release 0.1.0 packed them. `tests/formats` opens whole stores."""

import pytest

from headrace_core.flow.graph import Call, Child, Each, Poll, Sleep, Wait
from headrace_core.packing import Damaged, Newer, pack
from headrace_core.records import (
    CallRecord,
    ChildRecord,
    EachRecord,
    NodeRecord,
    Permit,
    PollRecord,
    Reason,
    Semaphore,
    WaitRecord,
    unpack_header,
    unpack_node,
)

BLANK = {
    "state": "pending", "attempts": 0, "ready": None, "task": b"", "started": None, "ended": None, "value": b"",
    "cached": False, "dispatch": "", "failure": None, "reason": "", "name": "", "due": None, "legs": 0, "width": 0,
    "basis": None, "gates": (), "worker": "", "progress": None, "losses": 0, "key": "", "prompt": "", "doubt": False,
    "irreversible": False, "life": 0, "spent": 0, "evidence": b"", "changes": b"", "version": 0, "rebases": 0,
    "notes": (), "later": False,
}  # fmt: skip
CASES = [
    (
        Call("a"),
        {"state": "waiting", "reason": "limit", "name": "rate:api\nk:1", "task": b"t", "gates": [("memo:m", b"u")]},
        CallRecord(
            "waiting",
            Reason.LIMIT,
            task=b"t",
            permits=(Permit(Semaphore("memo", "m"), b"u"),),
            wanted=Permit(Semaphore("rate", "api", "k:1"), b"t"),
            in_line=True,
        ),
    ),
    (
        Call("a"),
        {"state": "failed", "key": "k", "doubt": True, "life": 2, "spent": 1, "later": True, "dispatch": "d"},
        CallRecord(
            "failed",
            earlier_attempts=1,
            secondary=True,
            generation=2,
            idempotency_key="k",
            in_doubt=True,
            cache_key="d",
        ),
    ),
    (
        Child("f"),
        {"state": "waiting", "reason": "child", "name": "run", "task": b"t"},
        ChildRecord("waiting", Reason.CHILD, child="run", ticket=b"t", joined=True),
    ),
    (Child("f"), {"name": "replan"}, ChildRecord(joined=True, replan=True)),
    (Each(1), {"legs": 3, "width": 6}, EachRecord(legs=3, width=6)),
    (Poll(1, 1, 1, "fixed", False), {"legs": 3, "spent": 2}, PollRecord(earlier_attempts=2, legs=3, earlier_legs=2)),
    (
        Wait("w", "@w"),
        {"name": "@w\n", "prompt": "?", "key": "r"},
        WaitRecord(signal_key="@w\n", prompt="?", refused="r"),
    ),
    (Sleep(), {"state": "skipped", "name": "failure"}, NodeRecord("skipped", after_failure=True)),
]


@pytest.mark.parametrize(("op", "fields", "expected"), CASES)
def test_a_node_gets_the_record_of_its_kind(op, fields, expected):
    assert unpack_node(pack(list((BLANK | fields).values())), op) == expected
    assert unpack_node(pack(expected)) == expected


@pytest.mark.parametrize(("hold", "expected"), [("", None), ("plan", None), ("approval", Reason.APPROVAL)])
def test_a_header_keeps_its_hold_and_its_timer(hold, expected):
    header = unpack_header(pack(["waiting", 1.0, None, b"", None, 0, "", b"", hold, 2.0]))
    assert (header.hold, header.due) == (expected, 2.0)


@pytest.mark.parametrize(
    ("unpack", "data", "verdict"),
    [
        (unpack_node, [99, "pending"], Newer),
        (unpack_node, [0, "waiting", "sunrise"], Newer),
        (unpack_header, ["hibernating", 1.0], Newer),
        (unpack_node, [0, 5], Damaged),
        (unpack_header, "text", Damaged),
    ],
)
def test_what_a_later_release_wrote_is_told_from_damage(unpack, data, verdict):
    with pytest.raises(verdict):
        unpack(pack(data))
