"""Having bodies told their news, and taking in what they did about it."""

from msgspec.structs import replace

from headrace_core import oversight
from headrace_core.failures import failure
from headrace_core.flow.graph import Call
from headrace_core.flow.turns import Cue, Event
from headrace_core.packing import pack
from headrace_core.plan import MAX_NODES
from headrace_core.records import HALT, SETTLED, Reason
from headrace_scheduler.machine import nodes, room
from headrace_scheduler.machine.growth import Awaited, Growth, History, News, Running, failure_in
from headrace_scheduler.machine.instructions import Drift, NodeError, Resume, Resumed, Store
from headrace_scheduler.machine.kinds import each
from headrace_scheduler.machine.kinds.body import approvals, named_waits, repeats, turns
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

_NEWS_PER_JOB = 256


def has_work(run: Run, growth: Growth) -> bool:
    if growth.ready or growth.asking or growth.due or (growth.cleaning_up and _is_quiet(run, growth)):
        return True
    return bool(growth.proposals or run.header.proposal) and approvals.is_behind(run, growth)


def go_on(run: Run, step: Step) -> None:
    """Make one move that isn't about news. It may be dropped at an instruction, and made again."""
    growth = run.growth
    assert growth
    if growth.due:
        try:
            repeats.compare(run, growth, step)
        except Exception as error:  # Its arguments can't be read.
            nodes.went_wrong(run, growth.due[0], error, step)
    elif approvals.is_behind(run, growth):
        approvals.show_next(run, growth)
    else:
        growth.cleaning_up = False
        step.batch.puts[run.record][HALT] = None


def _is_quiet(run: Run, growth: Growth) -> bool:
    """Whether the irreversible calls from before a cancellation can no longer start, so that clean-up's may."""
    called_off = (cell for cell in run.expecting.values() if cell.scope.closed and cell.record.state == "queued")
    if any(isinstance(cell.op, Call) and cell.op.tier == "irreversible" for cell in called_off):
        return False
    going = (body for body in growth.bodies.values() if body.cell.record.state not in SETTLED)
    return all(body.cancelled is not None for body in going if body.cell.scope.closed)


def prepare(run: Run, growth: Growth, step: Step) -> Resume | None:
    """The instruction that tells the next history its news. `take_answer` comes next."""
    history = next(iter(growth.ready))
    del growth.ready[history]
    if history.halted is not None or history.root.record.state != "running":
        return None
    news: list[News] = []
    cues: list[Cue] = []
    while history.news and len(news) < _NEWS_PER_JOB:
        item = history.news.popleft()
        about = item.about
        if type(about) is list:  # what the body has cancelled since then ends in another way
            about = item.about = [awaited for awaited in about if awaited.stopped is None]
        if about.news is item if type(about) is Awaited else about:
            news.append(item)
            cues.append(_cue(run, item.event, about, step.now))
    if not news:
        return None
    instruction = Resume(history.script, cues)
    growth.asking = history, news, instruction
    return instruction


def take_up(run: Run, growth: Growth) -> None:
    """After a load. The scripts are written now, since a job may replay a body just to get one of its functions."""
    turns.take_up(run)
    for proposal in growth.proposals:
        repeats.watch(run, growth, proposal)
    growth.cleaning_up = run.header.stop is not None
    for history in growth.histories.values():
        if history.halted is None and history.root.record.state not in SETTLED:
            write_script(run, history)


def write_script(run: Run, history: History) -> None:
    lines = history.script.lines
    for turn in history.turns[len(lines) : history.halted]:
        about: Running | Awaited | list[Awaited]
        if turn.also:
            about = [history.awaits[number] for number in (turn.subject, *turn.also)]
        else:
            about = (history.bodies if turn.event in ("begin", "cancel") else history.awaits)[turn.subject]
        lines.append((_cue(run, turn.event, about, turn.time), turn))


def _cue(run: Run, event: Event, about: Running | Awaited | list[Awaited], time: float) -> Cue:
    if isinstance(about, Awaited):
        if event == "value":
            return Cue(event, about.number, time, (about.target.record.value,))
        return Cue(event, about.number, time, failure=failure_in(about) if event == "failure" else None)
    if isinstance(about, list):
        also = tuple([awaited.number for awaited in about[1:]])
        return Cue(event, about[0].number, time, [awaited.target.record.value for awaited in about], also=also)
    if event == "cancel":
        return Cue(event, about.number, time)
    cell = about.cell
    node = replace(cell.node, id=run.node_id(cell))
    return Cue(event, about.number, time, (cell.record.arguments or node.parts[0],), None, node, cell.node.id)


def take_answer(run: Run, step: Step) -> None:
    growth = run.growth
    assert growth
    assert growth.asking
    history, news, instruction = growth.asking
    taken = 0
    try:
        if history.halted is None:
            taken = _take_in(run, growth, history, instruction.cues, run.ask(instruction), step)
    except Drift as drift:
        history.script.unload()
        _drifted(run, history, drift, step)
    except NodeError as error:
        turns.halt(run, history, error.failure, step)
    except Exception as error:
        turns.halt(run, history, nodes.blame(error), step)
    growth.asking, growth.admitted = None, False
    if taken < len(news):
        history.news.extendleft(reversed(news[taken:]))
    if history.news:
        growth.ready[history] = None


def _drifted(run: Run, history: History, drift: Drift, step: Step) -> None:
    root = history.root
    root.record.drifted = drift.turn
    nodes.went_wrong(run, root, drift, step)
    run.agenda.extend(body.cell for body in history.bodies)


def _take_in(run: Run, growth: Growth, history: History, cues: list[Cue], answer: Resumed, step: Step) -> int:
    """Tells how much of the news the bodies took."""
    taken, root = answer.turns, history.root
    if not growth.admitted:  # Room is asked for once, however often this move is made.
        if not step.surroundings.room.admits(answer.size, step.now):
            history.script.unload()  # The bodies have gone past what is stored, so they are replayed later.
            run.update(root, "waiting", Reason.ROOM, step.now + room.LOOK_SECONDS)
            return 0
        growth.admitted = True
    if oversight.covers_additions(run.origin):
        approvals.mark(run, history, taken)
    if answer.contents:
        for reference in run.ask(Store(tuple(answer.contents))):
            step.reference(run.owner, reference)
    packed = []
    for turn in taken:
        turn.root = root.address
        if turn.event == "begin":
            turn.begun = history.bodies[turn.subject].cell.address
        packed.append(pack(turn))
    stowed = step.stow_nodes(run, packed)
    if root.record.drifted is not None and taken:
        root.record.drifted, root.record.notes = None, ()
        run.changed[root] = None
    for place, turn in enumerate(taken):
        if each.would_exceed(run, turn.nodes, MAX_NODES):
            message = f"The round has more than {MAX_NODES:,} nodes. Begin another with `return flow.to(...)`."
            raise NodeError(failure("graph_too_large", message))
        made = turns.record(run, growth, history, turn, stowed[place], step)
        history.script.lines.append((cues[place], turn))
        if turn.needs_approval and growth.spares:
            repeats.exempt(run, growth, made, step)
        if run.signals:
            named_waits.appended(run, made, step)
        if turn.event == "cancel" and run.header.stop:
            growth.cleaning_up = True
    run.allowance -= (count := len(taken))
    step.moves += count
    return count
