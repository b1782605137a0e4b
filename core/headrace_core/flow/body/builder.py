"""Collects the nodes that a body records, and the order between them."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import lru_cache
from types import CoroutineType
from typing import Any

from headrace_core.errors import HeadraceError
from headrace_core.flow.body.planned import Block, Build, Planned, Source, refuse
from headrace_core.flow.graph import DEFAULT_QUEUE, Files, GraphNode, Op, Result, Use
from headrace_core.flow.signature import Signature
from headrace_core.packing import pack
from headrace_core.plan import MAX_NODES, Glob
from headrace_core.values import MAX_DEPTH, Codec, Keep
from headrace_core.values.dramatiq_types import refuse_messages
from headrace_core.values.encoding.shapes import Shape
from headrace_core.values.wire import array_header, map_header

Input = tuple[tuple[bytes, ...], tuple[Use, ...]]
"""The `parts` and `uses` of a node."""

NO_INPUT: Input = ((), ())
_FEW = 4
"""When n nodes wait for m others and m exceeds this, one node is put between them: n + m edges, not n * m."""
_SHALLOW = 32
_FRAMES = 20 * MAX_DEPTH
"""Each level of nesting takes six frames or more, so past `_SHALLOW` levels Python's recursion limit is raised."""


class BodyScope:
    """A block or a spliced flow. Node ids are numbered within it, and `in_order` orders only its own calls."""

    __slots__ = ("barrier", "block", "counts", "depth", "id", "ordered", "sinks", "waits")

    def __init__(self, id: str, block: Block, waits: tuple[int, ...] = (), depth: int = 0) -> None:
        self.id = id
        self.block = block
        self.depth = depth
        self.counts: dict[str, int] = {}
        self.sinks: dict[int, None] = {}
        """Its nodes that none of its other nodes waits for."""
        self.waits = waits
        """What every new node waits for, because of the scope's own place or an `after` block."""
        self.barrier: tuple[int, ...] = ()
        """The same, because of an `in_order` block."""
        self.ordered = False


class Builder(Build):
    def __init__(self, codec: Codec, keep: Keep, placement: str | None = None) -> None:
        super().__init__()
        self.codec = codec
        self.keep = keep
        self.placement = placement or DEFAULT_QUEUE
        self.queue = ""
        """The queue that the run was started with, if any. It goes before `placement`."""
        self.glob: Callable[[Glob], list[str]] = lambda _: []
        """Finds files in the run's workspace."""
        self.nodes: list[GraphNode] = []
        self.scope = BodyScope("root", Block(self))
        self.priority: int | None = None
        self.flows: list[str] = []
        """The names of the flows whose bodies are running, outermost first."""
        self.loose: dict[int, None] = {}
        """Nodes that nothing uses or waits for."""
        self.code: dict[str, dict[str, Any]] = {}
        """What can't be stored (`apply` functions, the checkers of waits), by identity and then by node."""
        self.named: list[tuple[int, BodyScope]] = []
        """Waits and tokens, which are matched by name once all are known."""
        self.has_files = False
        self.hands_over = False
        """Whether it has a `to`."""
        self.trap: tuple[int, HeadraceError] | None = None
        """A refusal to raise on reaching a node, so that its traceback shows the user's line."""
        self.watch: Callable[[str], None] = lambda _: None
        """Starts tracing the body. A flow calls it, with its package's name, before it runs code that needs that."""
        self.deepest = 0
        self.steps = 0
        self.copiers: dict[object, Callable[[tuple[Any, ...]], Any]] = {}
        """By action, what records its further calls in a fan. See `fans.py`."""

    def dissolve(self) -> None:
        """Break its cycles once the plan is complete, so that it is freed without the collector."""
        del self.scope, self.watch, self.copiers

    def new_id(self, name: str, explicit: str | None = None) -> str:
        scope = self.scope
        if explicit is not None:
            return f"{scope.id}.{explicit}"
        count = scope.counts[name] = scope.counts.get(name, 0) + 1
        return f"{scope.id}.{name}" if count == 1 else f"{scope.id}.{name}#{count}"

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
        """Record a call of the user's, which something must then use or wait for. Gives its planned value."""
        if not op.glue:
            self.steps += 1
            if self.steps > MAX_NODES:
                message = f"The plan has more than {MAX_NODES:,} nodes. Split it with `child` or `to`."
                raise self.remember(HeadraceError("graph_too_large", message))
        if self.on_deferred:
            self.on_deferred(id)
        if files is not None:
            self.has_files = True
        scope = self.scope
        if after is None:
            after = self.predecessors() if scope.ordered else scope.waits + scope.barrier
        parts, uses = given
        index = self.add(GraphNode(id, op, parts, uses, after, self.priority if priority is None else priority, files))
        self.loose[index] = None
        return Planned(Source(scope.block, index, id, annotation))

    def add(self, node: GraphNode) -> int:
        index = len(self.nodes)
        if self.trap and self.trap[0] == index:
            raise self.remember(self.trap[1])
        self.nodes.append(node)
        sinks = self.scope.sinks
        if node.uses or node.after:
            for use in node.uses:
                sinks.pop(use.node, None)
            for earlier in node.after:
                sinks.pop(earlier, None)
        sinks[index] = None
        return index

    def predecessors(self) -> tuple[int, ...]:
        """What the next call must wait for, apart from its arguments."""
        scope = self.scope
        if scope.ordered:
            self.raise_barrier()
        return scope.waits + scope.barrier

    def raise_barrier(self) -> None:
        """Make the calls to come in this scope wait for all those before."""
        self.scope.barrier = self.waited_for(self.scope.sinks)

    def waited_for(self, nodes: Iterable[int]) -> tuple[int, ...]:
        """Note that something waits for these nodes, and give the edges that say so."""
        edges = tuple(nodes)
        for node in edges:
            self.loose.pop(node, None)
        if len(edges) <= _FEW:
            return edges
        nothing = (self.codec.encode(None),)
        return (self.add(GraphNode(self.new_id(":all"), Result(), nothing, after=(*self.scope.waits, *edges))),)

    def value(self, value: object, where: str, *, optional: bool = False) -> Input:
        """The input that is one value, with any planned ones inside it."""
        parts, holes = self.codec.template(value, Planned, where)
        return parts, self._use_all(holes, optional)

    def returned(self, value: object) -> tuple[Input, bool]:
        """The input that is a block's result, and whether it may hand over to the next round."""
        if type(value) is Planned and value.__source__.hands_over:
            return ((b"", b""), (self.use(value, returned=True),)), True
        where, met = f"the result of {self.scope.id}", set[Shape]()
        parts, holes = self.codec.template(value, Planned, where, met)
        if met:
            refuse_messages((shape.cls for shape in met), where)
        return (parts, self._use_all(holes)), False

    def planned_in(self, value: object) -> set[int]:
        """The nodes that a value refers to, without counting that as a use."""
        _, holes = self.codec.template(value, Planned, f"the result of {self.scope.id}")
        return {hole.__source__.node for hole in holes}

    def arguments(self, signature: Signature, arguments: dict[str, Any]) -> Input:
        """The input that is a call's arguments. Those that are known already are checked now."""
        if len(arguments) == 1:
            (name,) = arguments
            value = arguments[name]
            if type(value) in signature.scalar_types.get(name, ()) and (data := self.codec.scalars(arguments)):
                return (data,), ()  # how a fan is written
            if type(value) is Planned and not value.__source__.path:  # how a chain is written
                return _around_one_argument(name), (self.use(value),)
            if type(value) is list and value and type(value[0]) is Planned and len(set(map(type, value))) == 1:
                first = _around_one_argument(name)[0] + array_header(len(value))  # how a fan is gathered
                return (first, *[b""] * len(value)), self._use_all(value)
        if data := self.codec.scalars(arguments):
            signature.check(arguments)
            return (data,), ()
        nested: set[int] = set()
        parts, holes = self.codec.arguments(arguments, Planned, self.keep, nested)
        if not holes:
            signature.check(arguments)
            return parts, ()
        optional = set()
        for name, value in signature.checkable(arguments).items():
            if type(value) is Planned:
                if value.__source__.path and signature.checkers[name][0].accepts_missing:
                    optional.add(id(value))
            elif not (nested and (id(value) in nested or self.planned_in(value))):
                checker, where = signature.checkers[name]
                checker.check(value, where)
        if optional:
            return parts, tuple([self.use(hole, id(hole) in optional) for hole in holes])
        return parts, self._use_all(holes)

    def use(self, value: Planned, optional: bool = False, returned: bool = False) -> Use:
        source = value.__source__
        if source.hands_over and not returned:
            refuse(value, "passed on", "`to` ends the round: return it, directly or from an arm.")
        if source.block.build is not self:
            message = f"`{source}` comes from another plan. Make the call inside the body that needs its result."
            raise HeadraceError("unresolved_reference", message)
        if not source.block.open:
            raise HeadraceError(
                "unresolved_reference",
                f"`{source}` is used outside the arm or leg that made it, where it may never exist. "
                "Return it from there, and use the result of the branch, catch or each.",
            )
        self.loose.pop(source.node, None)
        return Use(source.node, self.codec.encode(source.path), optional) if source.path else Use(source.node)

    def _use_all(self, values: list[Planned], optional: bool = False) -> tuple[Use, ...]:
        """The whole results of one block's calls, as a fan has, are all allowed if the first is."""
        if len(values) > _FEW:
            sources = [value.__source__ for value in values]
            block = sources[0].block
            nodes = [each.node for each in sources if each.block is block and not (each.path or each.hands_over)]
            if len(nodes) == len(values):
                self.use(values[0])
                for node in nodes:
                    self.loose.pop(node, None)
                return tuple(map(Use, nodes))
        return tuple([self.use(value, optional) for value in values])

    @contextmanager
    def nested(self, id: str, block: Block, waits: tuple[int, ...]) -> Iterator[BodyScope]:
        outer = self.scope
        if outer.depth >= MAX_DEPTH:
            raise self.remember(too_deep())
        if outer.depth == _SHALLOW and sys.getrecursionlimit() < _FRAMES:
            sys.setrecursionlimit(_FRAMES)
        self.scope = BodyScope(id, block, waits, outer.depth + 1)
        self.deepest = max(self.deepest, self.scope.depth)
        try:
            yield self.scope
        except Exception as error:
            if self.scope.sinks or block is not outer.block:  # Part of it is in the plan already.
                self.remember(error)
            raise
        finally:
            self.scope = outer

    def block(
        self,
        opener: GraphNode,
        body: Callable[[Any], object],
        given: object = Any,
        leg: bool = False,
        unchecked: bool = False,
    ) -> Source:
        """Record a block: `opener`, the nodes that `body` makes when given its value, and a `Result` to return."""
        index = self.add(opener)
        del self.scope.sinks[index]
        legs = self.scope.block.legs
        block = Block(self, (*legs, index - 1) if leg else legs)
        with self.nested(opener.id.removesuffix(":item"), block, (index,)) as scope:
            value = body(opened := Planned(Source(block, index, opener.id, given, unchecked=unchecked)))
            if type(value) is CoroutineType:
                value = self.async_block(value, body, opened)
            result, hands_over = self.returned(value)
            last = self.add(GraphNode(f"{scope.id}:result", Result(), *result, (index, *scope.sinks)))
        block.open = False
        source = Source(block, last, scope.id, value.__source__.annotation if type(value) is Planned else Any)
        source.hands_over, source.unchecked = hands_over, type(value) is Planned and value.__source__.unchecked
        return source

    # These three differ in `awaiting/recorder.py`.

    def splice(self, id: str, plan: Callable[[], Any]) -> Any:
        """Record the nodes of a planned flow that the body calls."""
        return plan()

    def async_block(self, made: "CoroutineType[Any, Any, Any]", body: Callable[[Any], Any], opened: Planned) -> Any:
        """A block's function has given a coroutine. Gives the planned value of running that."""
        made.close()
        message = (
            f"`{made.__qualname__}` is an `async def`, and only an async flow can have such an arm, leg or handler. "
            "Make this flow async, or declare the function as a flow and call that."
        )
        raise HeadraceError("invalid_declaration", message)

    def patched(self, name: str) -> bool:
        """A planned body is never replayed."""
        return True


@lru_cache(maxsize=1024)
def _around_one_argument(name: str) -> tuple[bytes, ...]:
    return map_header(1) + pack(name), b""


def too_deep() -> HeadraceError:
    message = f"Arms, legs and spliced flows nest too deep: {MAX_DEPTH} at most. Split the flow with `child` or `to`."
    return HeadraceError("graph_too_deep", message)


current_builder: ContextVar[Builder | None] = ContextVar("headrace_builder", default=None)


def active_builder(what: str) -> Builder:
    builder = current_builder.get()
    if builder is None:
        raise HeadraceError(
            "outside_flow",
            f"{what} only works inside the body of an @app.flow. "
            "To run a flow, use client.execute(flow, ...); to look at it, flow.plan(...).",
        )
    return builder
