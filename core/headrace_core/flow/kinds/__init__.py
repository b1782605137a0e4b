"""One module for each kind of node: the function that records it, and how it is checked, keyed and drawn.

`docs/architecture.md` lists the steps for adding a kind.
"""

from collections.abc import Sequence
from typing import Any

from headrace_core.flow import graph
from headrace_core.flow.kinds import (
    apply,
    blocks,
    body,
    branch,
    call,
    catch,
    each,
    emit,
    first,
    flow_calls,
    poll,
    receive,
    sleep,
    waits,
)
from headrace_core.flow.kinds.kind import Kind

KINDS: dict[type[graph.Op], Kind[Any]] = {
    graph.Call: call.CallKind(),
    graph.Apply: apply.ApplyKind(),
    graph.Result: blocks.ResultKind(),
    graph.Join: blocks.JoinKind(),
    graph.Item: blocks.ItemKind(),
    graph.Arm: branch.ArmKind(),
    graph.Guard: catch.GuardKind(),
    graph.Rescue: catch.RescueKind(),
    graph.Contender: first.ContenderKind(),
    graph.Finish: first.FinishKind(),
    graph.First: first.FirstKind(),
    graph.Emit: emit.EmitKind(),
    graph.Each: each.EachKind(),
    graph.Poll: poll.PollKind(),
    graph.Sleep: sleep.SleepKind(),
    graph.Wait: waits.WaitKind(),
    graph.Receive: receive.ReceiveKind(),
    graph.Token: waits.TokenKind(),
    graph.Child: flow_calls.ChildKind(),
    graph.Next: flow_calls.NextKind(),
    graph.Body: body.BodyKind(),
    graph.AsyncCall: body.AsyncCallKind(),
}


def kind_of(op: graph.Op) -> Kind[Any]:
    return KINDS[type(op)]


def leg_ends(nodes: Sequence[graph.GraphNode]) -> dict[int, int]:
    """For each node that repeats a leg, the index of the leg's last node."""
    return {index: end for index, node in enumerate(nodes) if (end := kind_of(node.op).leg_end(node.op)) is not None}
