"""The calls of a flow that make one node: `child`, a run of its own, and `to`, the next round."""

from collections.abc import Sequence
from typing import Any

from headrace_core.flow.body.builder import Builder
from headrace_core.flow.body.planned import unchecked
from headrace_core.flow.graph import Child, Files, Next
from headrace_core.flow.kinds.kind import Kind
from headrace_core.flow.signature import Signature


def record_flow_call(
    builder: Builder,
    op: Child | Next,
    signature: Signature,
    arguments: dict[str, Any],
    id: str | None = None,
    priority: int | None = None,
    files: Files | None = None,
) -> Any:
    given = builder.arguments(signature, arguments)
    planned = builder.step(builder.new_id(op.flow, id), op, given, signature.hints["return"], priority, files)
    if isinstance(op, Next):
        planned.__source__.hands_over = builder.hands_over = True
    return unchecked(planned)


class ChildKind(Kind[Child]):
    named_arguments = True

    def label(self, op: Child, shown: Sequence[str]) -> str:
        return f"{op.flow}.child({', '.join(shown)})"


class NextKind(Kind[Next]):
    named_arguments = True

    def label(self, op: Next, shown: Sequence[str]) -> str:
        return f"{op.flow}.to({', '.join(shown)})"

    def if_unused(self, op: Next, id: str) -> str:
        return f"`{id}` is not returned, so its round would never start. Write `return flow.to(...)`."
