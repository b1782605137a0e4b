"""`hr.receive`. The receives of one name wait in line, and the first in line gets the oldest message that suits it."""

from collections import OrderedDict
from typing import ClassVar

from msgspec.structs import replace

from headrace_core.failures import failure
from headrace_core.flow.graph import Receive
from headrace_core.messages import Message, Send
from headrace_core.records import Reason, ReceiveRecord
from headrace_core.records.mailboxes import unpack_page
from headrace_scheduler.machine import dead_ends
from headrace_scheduler.machine.delivering import mailbox_of, offer, sent
from headrace_scheduler.machine.instructions import NodeError, ReadSignal
from headrace_scheduler.machine.kind import Kind, Retrying
from headrace_scheduler.machine.mailbox import ReceiveCell
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.settling import fail, succeed
from headrace_scheduler.machine.step import Step


class ReceiveKind(Kind[Receive, ReceiveRecord]):
    requests: ClassVar = {Send: sent}

    def start(self, run: Run, cell: ReceiveCell, step: Step) -> None:
        record, timeout = cell.record, cell.op.timeout
        record.ready = record.started = step.now
        record.late = False
        if run.mailbox and run.mailbox.state.untouched:
            run.mailbox.state.listened = True
        run.update(cell, "waiting", Reason.MESSAGE, None if timeout is None else step.now + timeout)
        self.restore(run, cell)
        dead_ends.note_wait(run, cell)

    def move(self, run: Run, cell: ReceiveCell, step: Step) -> None:
        op = cell.op
        if cell.scope.closed:
            self.close(run, cell, step)
        elif cell.record.reason is not Reason.MESSAGE:
            return
        elif match := _next_match(run, op.name):
            self._take(run, *match, step)
            run.agenda.append(cell)
        elif cell.record.late:
            self.release(run, cell, step)
            fail(run, cell, failure("wait_timed_out", f"No message {op.name!r} came within {op.timeout:g} s."), step)

    def wake(self, run: Run, cell: ReceiveCell, step: Step) -> None:
        """A message that came in time may not have been read as its type yet, so the next move decides."""
        cell.record.late = True
        run.update(cell, "waiting", Reason.MESSAGE)
        run.agenda.append(cell)

    def release(self, run: Run, cell: ReceiveCell, step: Step) -> None:
        lines, name = mailbox_of(run).lines, cell.op.name
        if cell in lines.get(name, ()):
            del lines[name][cell]
            mailbox_of(run).note_wanted(name, cell.op.schema)
            offer(run, name)

    def restore(self, run: Run, cell: ReceiveCell) -> None:
        if cell.record.reason is Reason.MESSAGE:
            mailbox_of(run).lines.setdefault(cell.op.name, OrderedDict())[cell] = None
            run.agenda.append(cell)

    def give_back(self, run: Run, cell: ReceiveCell) -> None:
        record, mailbox = cell.record, mailbox_of(run)
        if record.message and not record.given_back:
            mailbox.put(replace(record.message, value=record.value))
            mailbox.state.read -= 1
            record.given_back = True
            record.notes += ("gave its message back",)
            run.changed[cell] = None
            offer(run, cell.op.name)

    def is_undone(self, cell: ReceiveCell) -> bool:
        return cell.record.given_back

    def can_repeat(self, cell: ReceiveCell) -> bool:
        return False

    def afresh(self, run: Run, cell: ReceiveCell, why: Retrying, step: Step) -> ReceiveRecord:
        self.give_back(run, cell)
        return super().afresh(run, cell, why, step)

    def _take(self, run: Run, cell: ReceiveCell, message: Message, value: bytes, step: Step) -> None:
        kept, mailbox = step.keep(run, value), mailbox_of(run)
        mailbox.remove(message)
        mailbox.state.read += 1
        if message.serial < mailbox.state.untouched:
            mailbox.state.untouched = 0
        cell.record.message = replace(message, value=b"")
        cell.record.attempts += 1
        self.release(run, cell, step)
        run.note_sent(message.name, kept)
        succeed(run, cell, kept, step)


def _next_match(run: Run, name: str) -> tuple[ReceiveCell, Message, bytes] | None:
    """A receive, its message, and that as the receive's type. A page stays open even if the move is dropped."""
    mailbox, match = mailbox_of(run), _unpaged_match(run, name)
    while page := mailbox.page_before(name, match and match[1]):
        messages = unpack_page(*run.unstow(page.stored))
        mailbox.remove_page(page)
        for message in messages:
            mailbox.put(message)
        match = _unpaged_match(run, name)
    return match


def _unpaged_match(run: Run, name: str) -> tuple[ReceiveCell, Message, bytes] | None:
    """A message that was accepted before its type was known may suit no receive. It holds up no other."""
    mailbox = mailbox_of(run)
    messages, fruitless = mailbox.unread.get(name, ()), set()
    for cell in mailbox.lines[name] if messages else ():
        schema = cell.op.schema
        if cell.scope.closed or schema in fruitless:
            continue
        for message in (each for each in messages if (each.serial, schema) not in mailbox.misfits):
            try:
                return cell, message, run.ask(ReadSignal(cell.index, message.value)) if schema else message.value
            except NodeError as error:
                if error.failure.code == "user_code_stuck":
                    raise
                mailbox.misfits.add((message.serial, schema))
        fruitless.add(schema)
    return None
