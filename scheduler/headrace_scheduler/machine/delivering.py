"""Checking a message, and putting it in a run's mailbox."""

from headrace_core.errors import HeadraceError
from headrace_core.identity import message_id_conflict
from headrace_core.messages import FINISHED, Message, Send
from headrace_core.records.mailboxes import sender_owner
from headrace_scheduler.machine.instructions import CheckEarly, Drift, NodeError, ReadSignal
from headrace_scheduler.machine.mailbox import Mailbox
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

MAX_UNREAD = 10_000
MAX_UNREAD_BYTES = 64 << 20
"""A run is loaded whole, so this bounds that. A value that is large enough to be a blob counts as a few bytes."""


def mailbox_of(run: Run) -> Mailbox:
    run.mailbox = run.mailbox or Mailbox({})
    return run.mailbox


def sent(run: Run, event: Send, step: Step) -> str:
    """Gives the verdict for the sender, or raises the refusal. A request without an id may arrive twice too."""
    mailbox, message = mailbox_of(run), event.message
    id = f"id {message.id}" if message.id else f"request {event.id}"
    try:
        if mailbox.has_delivered(id):
            if not mailbox.is_repeat(id, event.content):
                raise message_id_conflict(message.id)
            verdict = "duplicate" if message.id else "accepted"
        elif run.header.state in FINISHED:
            verdict = "closed"
        else:
            accept(run, message, step)
            mailbox.remember(id, event.content)
            verdict = "accepted"
    except HeadraceError:
        step.batch.released_owners.add(sender_owner(event.id))
        raise
    step.batch.released_owners.add(sender_owner(event.id))
    return verdict


def accept(run: Run, message: Message, step: Step) -> None:
    mailbox = mailbox_of(run)
    _check_type(run, message)
    if mailbox.count >= MAX_UNREAD or mailbox.size >= MAX_UNREAD_BYTES:
        raise HeadraceError(
            "mailbox_full",
            f"Run {run.id} has {mailbox.count:,} unread messages, and may have {MAX_UNREAD:,} or "
            f"{MAX_UNREAD_BYTES >> 20} MiB. This one was not accepted. Send it again once the run has caught up.",
        )
    mailbox.append(message, step.now)
    step.size += len(message.value)
    offer(run, message.name)


def offer(run: Run, name: str) -> None:
    """If a message and a receive both wait, have that receive move. It serves the whole line."""
    mailbox = mailbox_of(run)
    if mailbox.has(name) and (line := mailbox.lines.get(name)):
        run.agenda.append(next(iter(line)))


def objection_ahead(run: Run, check: CheckEarly) -> str | None:
    try:
        return run.ask(check)
    except (Drift, NodeError):
        return None


def _check_type(run: Run, message: Message) -> None:
    """It must suit one of the round's receives of its name, or one still to come. Unknown types are taken on trust."""
    types, refusal = mailbox_of(run).types(run.graph, message.name), ""
    for index in () if "" in types else types.values():
        try:
            run.ask(ReadSignal(index, message.value))
        except Drift:
            return
        except NodeError as error:
            refusal = error.failure.message
        else:
            return
    if not types or (refusal and run.growth):
        later = objection_ahead(run, CheckEarly(message.name, message.value, is_signal=False))
        refusal = refusal if later is None else later
    if refusal:
        raise HeadraceError("invalid_message", refusal)
