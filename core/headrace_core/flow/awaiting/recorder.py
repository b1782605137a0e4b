"""The builder of async bodies. It holds each call back until something awaits it."""

import inspect
import sys
from collections.abc import Awaitable, Callable
from contextlib import suppress
from functools import lru_cache
from types import CoroutineType, FrameType
from typing import Any, NamedTuple, cast

from msgspec import Struct

from headrace_core.errors import HeadraceError
from headrace_core.failures import OWN_PACKAGES
from headrace_core.flow.body.builder import NO_INPUT, BodyScope, Builder, Input
from headrace_core.flow.body.planned import Block, Planned
from headrace_core.flow.graph import BY_NAME, OF_BODY, Body, Call, Files, GraphNode, Op, Result, Token, Wait
from headrace_core.flow.kinds.apply import as_of_now
from headrace_core.flow.locations import Line, point_at
from headrace_core.flow.planning.build import reference_only
from headrace_core.flow.watching.watcher import Watcher
from headrace_core.identity import read_token
from headrace_core.plan.files.filesets import Declared
from headrace_core.values import Codec

NOWHERE: Line = ("<flow>", 0)


class _SignalKey(NamedTuple):
    """Where the signal goes that a token or a wait of some name is for."""

    signal_key: str
    depth: int
    wait: int | None
    """`None` while it has only a token."""


class Strand:
    """One task's place in its body. A new task starts with a copy, so that a `with` block affects no other task."""

    __slots__ = ("alerted", "body", "harmless", "priority", "scope", "signal_keys", "task", "top")

    def __init__(self, body: int, scope: BodyScope, priority: int | None) -> None:
        self.body = body
        self.scope = self.top = scope
        self.priority = priority
        self.alerted = -1
        """The latest turn in which it met an exception: at an await, or in the result of a task that it made."""
        self.signal_keys: dict[str, _SignalKey] = {}
        self.task: Callable[[], Any] | None = None
        """A weak reference to its task."""
        self.harmless: Any = None
        """The innermost coroutine of that task up to which `dead_variables.clear` has no variables to look at."""

    def branch(self, priority: int | None) -> "Strand":
        top = self.top
        scope = BodyScope(top.id, top.block, top.waits)
        scope.counts, scope.barrier, scope.ordered = top.counts, top.barrier, top.ordered
        strand = Strand(self.body, scope, priority)
        strand.signal_keys = dict(self.signal_keys)
        return strand


class Made(Struct):
    """Where and when a call was made."""

    line: Line
    strand: Strand
    turn: int


class _CallBlock(Block):
    """A block for the planned values of one call. Only they refer to it, so it is freed once the body drops them."""

    __slots__ = ("node",)
    __init__ = object.__init__  # Its maker fills it in, which saves a call for each node.
    build: "Recorder"
    node: int

    def __del__(self) -> None:
        self.build.dropped.append(self.node)


class _Unstarted:
    """Holds the coroutine of an arm. One that is never taken is closed, or Python would warn of it."""

    def __init__(self, coroutine: "CoroutineType[Any, Any, Any]") -> None:
        self._held = [coroutine]

    def __call__(self) -> Awaitable[Any]:
        return self._held.pop()

    def __del__(self) -> None:
        for coroutine in self._held:
            coroutine.close()


class Recorder(Builder):
    """Its `nodes` are all the calls that were made, in that order. `additions.py` picks those that join the graph."""

    awaits = True

    def __init__(self, codec: Codec, placement: str | None) -> None:
        self.block_of_bodies = Block(self)
        super().__init__(codec, self._keep, placement)
        self.strand = Strand(0, BodyScope("root", self.block_of_bodies), None)
        """That of the task that is running, or that ran last. The builder's `scope` and `priority` are its own."""
        self.scope = self.strand.scope
        self.turn = 0
        self.replaying = False
        self.contents: dict[bytes, bytes] = {}
        """By reference, the large arguments that have yet to be stored."""
        self.made: dict[int, Made] = {}
        """By node, the origin of each call that hasn't been appended."""
        self.dropped: list[int] = []
        """The calls whose planned values the body has let go of. One that nothing has used by then never will be."""
        self.unawaited: list[int] = []
        """The calls that start without an await."""
        self.finished: set[int] = set()
        """The nodes whose await has ended."""
        self.blocks: dict[str, Callable[..., Awaitable[Any]]] = {}
        """By node id, what starts each async arm, leg or handler."""
        self.handed: dict[str, dict[str, _SignalKey]] = {}
        """By node id, the tokens that an async arm or handler may have the waits for."""
        self.takers: dict[str, int] = {}
        """By signal key, the wait that a token has got, which may be in another task or in an arm."""
        self.patches: dict[str, None] = {}
        self.new_patches: list[str] = []
        self.assumed: dict[str, int] = {}
        """By name, the turn from which a guard is true although the history has no mark for it."""
        self.unmarked: dict[str, tuple[int, int]] = {}
        """By name, the first and the latest turn in which a guard was false."""
        self.writes: dict[Declared, None] = {}
        """The files that its calls have declared that they write."""

    def switch(self, strand: Strand) -> None:
        self.strand.scope, self.strand.priority = self.scope, self.priority
        self.strand, self.scope, self.priority = strand, strand.scope, strand.priority

    def step(
        self,
        id: str,
        op: Op,
        given: Input = NO_INPUT,
        annotation: object = Any,
        priority: int | None = None,
        files: Files | None = None,
        after: tuple[int, ...] | None = None,
    ) -> Any:
        planned = Builder.step(self, id, op, given, annotation, priority, files, after)
        source, strand, kind = planned.__source__, self.strand, type(op)
        node = source.node
        # Looking at a frame is slow, and an action is always called through three of Headrace's own.
        self.made[node] = Made(users_line(sys._getframe(4 if kind is Call else 2)), strand, self.turn)
        if source.block is not self.block_of_bodies:
            self.dropped.append(node)
        elif op.unawaited and self.scope is strand.top:
            self.unawaited.append(node)
        else:
            block = source.block = _CallBlock()
            block.build, block.node, block.legs, block.open = self, node, (), True
        if files:
            self.writes.update(dict.fromkeys(files.effects.writes))
        if kind is Wait or kind is Token:
            self._assign_signal_key(node, cast("Wait | Token", op))
        return planned

    def splice(self, id: str, plan: Callable[[], Any]) -> Any:
        """Record a planned flow, watched as it would be alone. Its result becomes one planned value, to be awaited."""
        if self.scope is not self.strand.top:
            return plan()
        watcher = Watcher(self)
        if not self.replaying and sys.gettrace() is None:
            self.watch = watcher.start
        try:
            value = plan()
        finally:
            watcher.stop()
            self.watch = lambda _: None
        if watcher.refusal:
            raise self.remember(watcher.refusal)
        if type(value) is Planned:
            return value
        return self.step(f"{id}:result", Result(), self.value(value, f"the result of {id}"))

    def async_block(self, made: "CoroutineType[Any, Any, Any]", body: Callable[[Any], Any], opened: Planned) -> Any:
        """An arm's coroutine is kept for when its node starts. That of a leg or a handler was made with a planned
        value, so it is made again then, with the real one."""
        id, source = self.new_id("body"), opened.__source__
        tokens = {name: each for name, each in self.strand.signal_keys.items() if each.wait is None}
        if tokens and not self.scope.block.legs:
            self.handed[id] = tokens
        if source.block.legs or source.annotation is not Any:
            made.close()
            self.blocks[id] = body if inspect.iscoroutinefunction(body) else as_of_now(body)
            return self.step(id, Body(""), self.value((opened,), "the input of a block"))
        self.blocks[id] = _Unstarted(made)
        return self.step(id, Body(""), self.value((), ""))

    def patched(self, name: str) -> bool:
        if name in self.patches or (name in self.assumed and self.assumed[name] <= self.turn):
            return True
        if self.replaying:
            self.unmarked[name] = self.unmarked.get(name, (self.turn,))[0], self.turn
            return False
        self.patches[name] = None
        self.new_patches.append(name)
        return True

    def loose_in(self, body: int) -> list[int]:
        return [node for node in self.loose if node in self.made and self.made[node].strand.body == body]

    def check_dropped(self) -> None:
        for node in self.dropped:
            if node in self.loose and node in self.made:
                self.check_awaited(node)

    def check_awaited(self, node: int) -> None:
        """Refuse a call that nothing has used, unless an exception has since kept its task from getting to it."""
        made, id = self.made[node], self.nodes[node].id
        if made.strand.alerted <= made.turn:
            message = f"`{id}` was never awaited, so it would never start. Await it, return it, or pass it on."
            raise point_at(HeadraceError("unused_node", message, {"node": id}), *made.line)
        del self.loose[node]

    def _keep(self, data: bytes) -> bytes:
        reference = reference_only(data)
        self.contents[reference] = data
        return reference

    def _assign_signal_key(self, index: int, op: Wait | Token) -> None:
        """A name may be waited for many times, so each wait has a signal key of its own. A token shares that of its
        task's unfinished wait of the same name, or else that of the next."""
        node, signal_keys, depth = self.nodes[index], self.strand.signal_keys, len(self.scope.block.legs)
        if isinstance(op, Wait) and node.parts and not op.attempts:
            return self._take_signal_key(node)
        last = signal_keys.get(op.name)
        if last and self.takers.get(last.signal_key) in self.finished:
            last = None
        if isinstance(op, Wait):
            if not op.signal_key and last and last.wait is None and last.depth == depth:
                op.signal_key = last.signal_key
                self.takers[op.signal_key] = index
            op.signal_key = op.signal_key or self._new_signal_key(op.name)
            signal_keys[op.name] = _SignalKey(op.signal_key, depth, index)
        elif last and last.wait not in self.finished and last.depth <= depth:
            op.signal_key, op.depth = last.signal_key, last.depth
        else:
            op.signal_key, op.depth = self._new_signal_key(op.name), depth
            signal_keys[op.name] = _SignalKey(op.signal_key, depth, None)
        return None

    def _new_signal_key(self, name: str) -> str:
        """A body numbers them by name, so they stay the same if new code adds or removes a call of `hr.token`."""
        top = self.strand.top
        count = top.counts[OF_BODY + name] = top.counts.get(OF_BODY + name, 0) + 1
        return f"{BY_NAME}{name}{OF_BODY}{top.id}.{name}" + (f"#{count}" if count > 1 else "")

    def _take_signal_key(self, wait: GraphNode) -> None:
        """The wait is on a token that the body has awaited, so the next token of that name must be another."""
        with suppress(HeadraceError):
            taken = "" if wait.uses else read_token(self.codec.decode(wait.parts[0])).signal_key.partition("\n")[0]
            self.strand.signal_keys = {
                name: signal_key
                for name, signal_key in self.strand.signal_keys.items()
                if signal_key.signal_key != taken
            }


def users_line(frame: FrameType | None) -> Line:
    while frame and is_plumbing(frame.f_globals.get("__name__")):
        frame = frame.f_back
    return (frame.f_code.co_filename, frame.f_lineno) if frame else NOWHERE


@lru_cache(maxsize=1024)
def is_plumbing(module: str | None) -> bool:
    return str(module).partition(".")[0] in {*OWN_PACKAGES, "asyncio", "contextlib"}
