"""Which unfinished or failed runs, and which stored schedules, an app's code would harm. It only reads."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import islice
from typing import Any, NamedTuple, Protocol

from headrace_broker.batch import ORIGIN
from headrace_broker.blobs import Blobs
from headrace_broker.flows import stored_flows
from headrace_broker.paging import descending
from headrace_broker.store import RecordReader, Store
from headrace_core import names
from headrace_core.deploys import Fate, Judgement, Misfit, Unjudged
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.failures import is_unknown
from headrace_core.flow.declarations.registry import Registry
from headrace_core.flow.graph import (
    Apply,
    Body,
    Call,
    Child,
    Each,
    Graph,
    GraphNode,
    Next,
    Poll,
    Receive,
    Wait,
    subject,
)
from headrace_core.flow.planning.pinning import REPLAYED
from headrace_core.flow.signature import Signature
from headrace_core.messages import RunState, Submission, unpack_submission
from headrace_core.packing import Unreadable, pack, unstow
from headrace_core.records import (
    GRAPH,
    HEADER,
    NODE,
    SETTLED,
    Header,
    ScheduleRecord,
    unpack_graph,
    unpack_header,
    unpack_node,
)
from headrace_core.records.mailboxes import MAILBOX, unpack_mailbox
from headrace_core.records.turns import TURN
from headrace_core.values.wire import POSITIONAL, SCALARS, fill
from headrace_scheduler.jobs.user_code import UserCode
from headrace_scheduler.machine import storage
from headrace_scheduler.machine.growth import History
from headrace_scheduler.machine.instructions import (
    Drift,
    FindCode,
    Job,
    NodeError,
    Plan,
    Replay,
    Round,
)
from headrace_scheduler.machine.kinds.body import telling
from headrace_scheduler.machine.run import NO_GRAPH, Run
from headrace_scheduler.machine.step import Step, Surroundings, TaskIds
from headrace_scheduler.retry_forecast import RetryForecast, states_after_a_retry

_PAGE = 200


class Trouble(NamedTuple):
    fate: Fate
    flow: str
    why: str
    refusal: str = ""
    """Why a replan would be refused, if it would."""


class Checked(NamedTuple):
    run: str
    is_held: bool
    """It has failed, but a conversation keeps its key and waits for a retry: this run, or one that it is a child of."""
    troubles: set[Trouble]
    unjudged: set[Unjudged]


class Actors(Protocol):
    """Judges what is stored for Dramatiq's actors."""

    def message(self, name: str, queue: str, data: bytes) -> Judgement: ...

    def call(self, name: str, args: Sequence[Any], kwargs: Mapping[str, Any]) -> Judgement: ...


class DeployCheck:
    def __init__(
        self,
        app: Registry,
        store: Store,
        blobs: Blobs,
        actors: Actors | None = None,
        named_code: Callable[[str, Callable[[], Mapping[str, Any]]], Judgement] = lambda flow, arguments: None,
    ) -> None:
        """`named_code` judges a run by its flow and arguments, where those name more code, as a Django task's do."""
        app.prepare()
        self._actors = actors
        self._named_code = named_code
        self._unjudged: set[Unjudged] = set()
        """Of the run that is being checked."""
        self._app = app
        self._store = store
        self._blobs = blobs
        self._code = UserCode(app)
        self._retry = RetryForecast(self._code, blobs)

    def runs(self, states: Sequence[RunState]) -> Iterator[Checked]:
        """Each run that is in one of these states now, with its troubles. One page of them is in memory at a time."""
        began = self._store.now()
        for flow in self._flows():
            top = partial(self._store.top, list({names.runs_index(flow, state) for state in states}), -math.inf)
            found = (record for record, _ in descending(top, began, _PAGE))
            yield from self._checked(found, self._store, states, flow)

    def archived(self, runs: Iterator[str], history: RecordReader) -> Iterator[Checked]:
        """The same for failed runs that have left the store."""
        return self._checked(map(names.run_record, runs), history, ["failed"])

    def _checked(
        self, found: Iterator[str], reader: RecordReader, states: Sequence[RunState], flow: str = ""
    ) -> Iterator[Checked]:
        while records := list(islice(found, _PAGE)):
            for record, fields in zip(records, reader.load(records), strict=True):
                if ORIGIN in fields:
                    self._unjudged = set()
                    troubles = set(self._troubles(flow, fields, states))
                    is_held = "failed" in states and self._is_held(fields)
                    yield Checked(names.run_of(record), is_held, troubles, self._unjudged)
            self._code.forget()

    def taken_back(self, id: str) -> list[tuple[str, bool]]:
        """See `RetryForecast.taken_back`."""
        (fields,) = self._store.load([names.run_record(id)])
        if GRAPH not in fields or (origin := unpack_submission(fields[ORIGIN])).actor_message:
            return []
        run = Run(origin, unpack_header(fields[HEADER]))
        return self._retry.taken_back(run, self._restore(run, fields))

    def schedule_trouble(self, name: str, record: ScheduleRecord) -> str:
        """Why the ticks of a schedule that was made at run time couldn't run, if so. It quotes no argument."""
        if name in self._app.schedules:  # The one in the code takes over.
            return ""
        if not record.template:
            return record.note
        if (target := self._app.find(flow := record.flow)) is None:
            return f"there is no flow or action `{flow}`"
        signature = target.signature
        try:
            given = signature.codec.decode(record.template.arguments, self._blobs.load)
        except HeadraceError as error:
            if is_outage(error):
                raise
            return f"the arguments of `{flow}` can't be read ({error.code})"
        if why := _wrong_names(flow, signature, given, "the schedule"):
            return why
        for parameter, value in signature.checkable(given).items():
            checker, _ = signature.checkers[parameter]
            try:
                (checker.coerce if record.template.untyped else checker.check)(value, "")
            except HeadraceError:
                return f"the value stored for `{parameter}` of `{flow}` doesn't fit its annotation"
        return ""

    def _flows(self) -> list[str]:
        actors = self._app.broker.actors if self._app.broker else ()
        return sorted({*stored_flows(self._store), *actors, *(flow.name for flow in self._app.runnables())})

    def _is_held(self, fields: Mapping[str, bytes]) -> bool:
        """A child's unknown outcome fails each run above it, and the retry of the topmost goes down to it again."""
        seen = set[str]()
        with suppress(Unreadable):
            while ORIGIN in fields and HEADER in fields:
                if MAILBOX in fields and unpack_mailbox(fields[MAILBOX]).held_until:
                    return True
                parent = unpack_submission(fields[ORIGIN]).parent
                if not parent or parent in seen or not is_unknown(unpack_header(fields[HEADER]).failure):
                    break
                seen.add(parent)
                (fields,) = self._store.load([names.run_record(parent)])
        return False

    def _troubles(self, flow: str, fields: Mapping[str, bytes], states: Sequence[RunState]) -> Iterator[Trouble]:
        try:
            origin = unpack_submission(fields[ORIGIN])
            flow = flow or origin.flow
            header = unpack_header(fields[HEADER]) if HEADER in fields else Header("queued", 0)
            if header.state not in states or header.expired or header.abandoned:
                return
            if origin.actor_message:
                yield from (Trouble(fate, flow, why) for fate, why in self._heed(self._message(origin)))
                return
            graph = unpack_graph(unstow(fields[GRAPH], self._blobs.load)) if GRAPH in fields else NO_GRAPH
            flow, arguments = header.flow or origin.flow, header.arguments or origin.arguments
            round = Round(origin, header.round, flow, arguments, header.changes, graph)
            if graph is NO_GRAPH:
                troubles = self._unplanned(round)
            elif header.grew:
                troubles = self._grown(Run(origin, header), fields)
            else:
                troubles = self._planned(round, header, fields)
            decode = partial(self._app.values.decode, arguments, self._blobs.load)
            found = list(troubles) or self._heed(self._named_code(flow, decode))
            refusal = self._replan_refusal(Run(origin, header), fields) if found else ""
            for fate, why in found:
                yield Trouble(fate, flow, why, refusal)
        except Unreadable as error:
            yield Trouble("stranded" if error.code == "store_too_new" else "failed", flow, error.message)
        except HeadraceError as error:
            if is_outage(error) or error.code == "history_unavailable":
                raise
            yield Trouble("failed", flow, f"its plan can't be read ({error.code})")

    def _heed(self, judgement: Judgement) -> list[tuple[Fate, str]]:
        if isinstance(judgement, Unjudged):
            self._unjudged.add(judgement)
        return [judgement] if isinstance(judgement, Misfit) else []

    def _message(self, origin: Submission) -> Judgement:
        if not self._actors:
            return Unjudged("this code has no Dramatiq broker")
        data = self._app.values.decode(origin.actor_message, self._blobs.load)
        return self._actors.message(origin.flow, origin.queue, data)

    def _unplanned(self, round: Round) -> Iterator[tuple[Fate, str]]:
        if self._app.find(round.flow) is None:
            yield "stranded", f"there is no flow or action `{round.flow}`"
        else:
            yield from self._tried(Plan(), round)

    def _grown(self, run: Run, fields: Mapping[str, bytes]) -> Iterator[tuple[Fate, str]]:
        """Replay its async bodies, as far as it will when it goes on."""
        step = self._restore(run, fields)
        for history, turns in self._going_on(run, step).items():
            telling.write_script(run, history)
            del history.script.lines[turns:]
            yield from self._tried(Replay(history.script), run.round)
        yield from self._planned(run.round, run.header, fields)

    def _restore(self, run: Run, fields: Mapping[str, bytes]) -> Step:
        """Load the run as a scheduler would, in a step that is never committed."""
        stowed = (name for name in fields if name == GRAPH or name.startswith(TURN))
        whole = {**fields, **{name: unstow(fields[name], self._blobs.load) for name in stowed}}
        storage.restore(run, whole, step := Step(0, Surroundings(TaskIds(0), self._code.lone_graph)))
        return step

    def _going_on(self, run: Run, step: Step) -> dict[History, int]:
        """The histories that are yet to be replayed, each with how many of its turns."""
        if run.header.state == "failed":
            return self._retry.going_on(run, step)
        histories = run.growth.histories.values() if run.growth else ()
        return {history: len(history.script.lines) for history in histories if history.script.lines}

    def _replan_refusal(self, run: Run, fields: Mapping[str, bytes]) -> str:
        return self._retry.replan_refusal(run, self._restore(run, fields))

    def _planned(self, round: Round, header: Header, fields: Mapping[str, bytes]) -> Iterator[tuple[Fate, str]]:
        for index, node in _still_needed(round.graph, fields, retried=header.state == "failed"):
            op = node.op
            if isinstance(op, Call | Child | Next) or (isinstance(op, Body) and op.flow):
                yield from list(self._missing(op)) or self._unfitting(node)
            elif isinstance(op, Apply) or (isinstance(op, Wait | Receive) and op.schema):
                for fate, why in self._tried(FindCode(index), round):
                    if not why.startswith(REPLAYED):  # `_grown` tells of that once
                        yield fate, f"at `{op.name}`, {why}"

    def _missing(self, op: Call | Child | Next | Body) -> Iterator[tuple[Fate, str]]:
        name = subject(op)
        if not isinstance(op, Call):
            if (flow := self._app.find(name)) is None:
                yield "stranded", f"there is no flow `{name}`"
            elif isinstance(op, Child) and op.keyed and not flow.keys_runs:
                yield "drifted", f"`{name}` has no idempotency key function"
        elif names.is_actor(name):
            if not (self._app.broker and name.removeprefix(names.ACTORS) in self._app.broker.actors):
                yield "stranded", f"there is no `{name}`"
        elif (action := self._app.actions.get(name)) is None:
            yield "stranded", f"there is no action `{name}`"
        elif action.usage.op.tier != op.tier:
            yield "stranded", f"`{name}` was planned as {op.tier}, and is {action.usage.op.tier}"
        else:
            if op.key == "arguments" and not action.key_function:
                yield "drifted", f"`{name}` has no idempotency key function"
            keyed = {limit.name for limit in action.limits if limit.key}
            for limit in op.limits:
                if limit.keyed and limit.name not in keyed:
                    yield "drifted", f"`{name}` has no key function for the limit `{limit.name}`"

    def _unfitting(self, node: GraphNode) -> Iterator[tuple[Fate, str]]:
        """Whether the arguments in the plan still suit their action or flow. It quotes none, as some are secrets."""
        op, name = node.op, subject(node.op)
        target = self._app.actions.get(name) if isinstance(op, Call) else self._app.find(name)
        actors = self._actors if isinstance(op, Call) and names.is_actor(name) else None
        if not (target or actors) or isinstance(op, Body):
            return
        try:
            given = self._app.values.decode(fill(node.parts, [pack(None)] * len(node.uses)), self._blobs.load)
        except HeadraceError as error:
            if is_outage(error):
                raise
            yield "failed", f"the arguments of `{name}` can't be read ({error.code})"
            return
        if actors:
            count, pairs = given.pop(POSITIONAL), list(given.items())
            yield from self._heed(actors.call(name.removeprefix(names.ACTORS), pairs[:count], dict(pairs[count:])))
            return
        assert target
        signature = target.signature
        if why := _wrong_names(name, signature, given, "the plan"):
            yield "failed", why
        elif isinstance(op, Call):
            for parameter, value in signature.checkable(given).items():
                # `None` stands for each planned value, so only a scalar is sure to hold none of them.
                if not node.uses or (value is not None and type(value) in SCALARS):
                    try:
                        signature.checkers[parameter][0].check(value, "")
                    except HeadraceError:
                        yield "failed", f"the value planned for `{parameter}` of `{name}` doesn't fit its annotation"

    def _tried(self, instruction: Plan | FindCode | Replay, round: Round) -> Iterator[tuple[Fate, str]]:
        try:
            self._code.perform(Job(instruction, round), lambda digest, _: self._blobs.load(digest))
        except Drift as drift:
            yield "drifted", drift.summary
        except NodeError as error:  # its message may quote the run's arguments, and they may be secrets
            yield "failed", f"it can't be planned ({error.failure.code})"


def _wrong_names(name: str, signature: Signature, given: Mapping[str, object], giver: str) -> str:
    if unknown := given.keys() - signature.parameters.keys() - {POSITIONAL}:
        return f"`{name}` has no parameter `{min(unknown)}`"
    if missing := [parameter for parameter in signature.required if parameter not in given]:
        return f"`{name}` needs `{missing[0]}`, which {giver} doesn't give. Give it a default"
    return ""


def _still_needed(graph: Graph, fields: Mapping[str, bytes], *, retried: bool) -> Iterator[tuple[int, GraphNode]]:
    """The nodes that haven't settled, those that a failure would undo, and those that a retry would run again."""
    records = ((node, fields.get(f"{NODE}{index}")) for index, node in enumerate(graph.nodes))
    states = [unpack_node(data, node.op).state if data else "pending" for node, data in records]
    if retried:
        states = list(states_after_a_retry(graph, states))
    settled_until = skipped_until = -1
    for index, (node, state) in enumerate(zip(graph.nodes, states, strict=True)):
        op = node.op
        if state in SETTLED:
            settled_until = max(settled_until, op.last if isinstance(op, Each | Poll) else index)
            skipped_until = settled_until if state == "skipped" else skipped_until
        if index > settled_until or (index > skipped_until and isinstance(op, Call) and op.tier == "compensable"):
            yield index, node
