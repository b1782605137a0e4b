"""`client.send`: starts that carry a message for whichever run holds their key.

Messages must stay in order when that run ends, so no claim may bounce off it. It leaves the key only if it has nothing
unread and no claim is on its way. Otherwise it goes on accepting them, and passes all to a successor:

1. It starts the successor, which claims the key in its place.
2. The key sends it a `HandOver`, behind the last claim that it will get.
3. It sends its messages in an `Inherit`. Until that comes, the successor keeps its own claims waiting.

A run that has failed with an unknown outcome holds its messages for a while first, since a person is to retry it.
With `keep_key_after_failure`, it does so after any failure.
"""

from contextlib import suppress

from msgspec.structs import replace

from headrace_broker.batch import ORIGIN
from headrace_core import names
from headrace_core.errors import HeadraceError, is_outage
from headrace_core.failures import failure, is_unknown
from headrace_core.identity import node_key
from headrace_core.messages import (
    FINISHED,
    HandOver,
    Inherit,
    Join,
    Leave,
    Message,
    Receipt,
    Reply,
    Served,
    StartRun,
    Submission,
)
from headrace_core.messages.keys import MessagePage
from headrace_core.packing import pack
from headrace_core.plan.text import some
from headrace_core.records.mailboxes import refusal_of
from headrace_core.values import blobs_in
from headrace_scheduler.machine import files
from headrace_scheduler.machine.delivering import accept, mailbox_of
from headrace_scheduler.machine.instructions import CheckFirstMessage, Drift, NodeError, Store
from headrace_scheduler.machine.keys import claims, pointers
from headrace_scheduler.machine.run import Run
from headrace_scheduler.machine.step import Step

HOLD_SECONDS = 3600.0
"""Long enough for someone to look into an unknown outcome. After that, a reply matters more than the history."""
_PAGE = 64


def takes_own_message(run: Run, message: Message, step: Step) -> bool:
    """For a start that has got its key. Tells whether it may go on: if its message is refused, no run begins."""
    mailbox, why = mailbox_of(run), ""
    if mailbox.state.keyed:
        return True
    with suppress(NodeError, Drift):  # Planning will meet the same trouble, and the message stays unread.
        why = run.ask(CheckFirstMessage())
    if why and (standing := run.header.key):
        step.send(Leave(standing.key, standing.ticket))
        pointers.served(run, Served(run.id, run.id, failure("invalid_message", why)), step)
        return False
    mailbox.state.keyed = True
    mailbox.append(message, step.now)
    return True


def joined(run: Run, event: Join, step: Step) -> None:
    standing, start = run.header.key, event.claim and event.claim.submission
    if not (start and start.message and standing and standing.ticket == event.ticket):
        return claims.joined(run, event, step)
    mailbox, refusal = mailbox_of(run), None
    has_ended = run.header.state in FINISHED
    needs_successor = (has_ended or run.header.stop) and not (mailbox.state.successor or mailbox.state.next_start)
    needed = files.digests(run, start.workspace) if needs_successor else []
    try:
        accept(run, start.message, step)
    except HeadraceError as error:
        if is_outage(error):
            raise
        refusal = failure(error.code, error.message)
    standing.state, standing.joins, mailbox.state.keyed = "holding", standing.joins + 1, True
    # A full mailbox needs a reader more than ever.
    if needs_successor and (refusal is None or refusal.code == "mailbox_full"):
        step.reference(names.run_record(_successor_id(run)), start.arguments + start.workspace, needed)
        if has_ended and mailbox.state.held_until is None:
            _start_successor(run, start, step)
        else:  # A key has one run at a time, and this one may yet give messages back.
            mailbox.state.next_start = replace(start, message=None)
    step.send(Served(start.run, mailbox.state.successor or run.id, refusal))
    return claims.let_go(run, step)


def ended(run: Run, step: Step) -> None:
    if run.mailbox and run.origin.key and run.header.state == "failed":
        run.mailbox.state.hold_ended = False
        if seconds := _hold_seconds(run, step):
            run.mailbox.state.held_until = step.now + seconds
            return
    _pass_on(run, step)


def _hold_seconds(run: Run, step: Step) -> float:
    """After a `to`, either flow may ask for a hold. An abandoned run can't be retried, so it has no use for one."""
    asked = 0 if run.header.abandoned else max(map(step.surroundings.key_hold, (run.origin.flow, run.flow)))
    return max(asked, HOLD_SECONDS if is_unknown(run.header.failure) else 0)


def held_until(run: Run) -> float | None:
    return run.mailbox.state.held_until if run.mailbox else None


def stop_holding(run: Run, step: Step) -> None:
    """No retry is coming, so the key goes on as after any other failure."""
    state = mailbox_of(run).state
    state.held_until, state.hold_ended = None, True
    _pass_on(run, step)
    claims.let_go(run, step)


def retried(run: Run, step: Step) -> None:
    """The run reads what it has held by itself."""
    if run.mailbox and held_until(run):
        run.mailbox.state.held_until = run.mailbox.state.next_start = None
        _forget_successor(run, step)


def _forget_successor(run: Run, step: Step) -> None:
    step.batch.blob_refs.pop(record := names.run_record(_successor_id(run)), None)
    step.batch.released_owners.add(record)


def _pass_on(run: Run, step: Step) -> None:
    if (mailbox := run.mailbox) and (start := mailbox.state.next_start):
        mailbox.state.next_start = None
        if mailbox.keeps_key:
            _start_successor(run, start, step)
        else:  # Its clean-up has read the message.
            _forget_successor(run, step)
    elif run.header.state == "succeeded":
        _succeeded(run, step)


def _succeeded(run: Run, step: Step) -> None:
    """Pass on what is unread, unless that would make runs follow one another for ever.

    So a run that read nothing gets no successor, and one that wanted none of what it inherited keeps that for good.
    """
    if not (mailbox := run.mailbox) or not mailbox.keeps_key:
        return
    if mailbox.is_passed_over:
        mailbox.state.keyed = False
        left = sorted({*mailbox.unread, *(name for page in mailbox.state.pages for name in page.names)})
        details = {"run": run.id, "flow": run.flow, "names": some(left, 10), "count": mailbox.count}
        step.log.append(("messages left unread", details))
    elif mailbox.state.read:
        _start_successor(run, replace(run.origin, delay=0, at=0), step)


def hand_over(run: Run, event: HandOver, step: Step) -> None:
    needed, mailbox = files.digests(run, run.origin.workspace), mailbox_of(run)
    unpaged = mailbox.unpaged()
    messages, new_pages = _paged(run, unpaged)
    pages = [*mailbox.state.pages, *new_pages]
    for message in unpaged:
        mailbox.remove(message)
    for page in list(mailbox.state.pages):
        mailbox.remove_page(page)
    step.reference(names.run_record(event.successor), b"".join([page.stored for page in pages]), needed)
    for message in messages:
        step.reference(names.run_record(event.successor), message.value)
    step.send(Inherit(event.successor, messages, pages, mailbox.state.accepted))
    mailbox.state.successor = event.successor
    if run.header.key:
        run.header.key.state = "left"


def inherit(run: Run, event: Inherit, step: Step) -> None:
    mailbox = mailbox_of(run)
    for message in event.messages:
        mailbox.put(message)
    step.size += mailbox.size
    for page in event.pages:
        mailbox.put_page(page)
    mailbox.state.accepted += event.accepted
    mailbox.state.untouched = event.accepted
    mailbox.state.keyed = True
    if run.header.key:
        run.header.key.state = "holding"


def receipt(run: Run, event: Receipt, step: Step) -> Reply:
    if why := refusal_of(run.header):
        return Reply(event.id, why.code, why.message)
    return Reply(event.id, "accepted", value=pack(run.id))


def _paged(run: Run, messages: list[Message]) -> tuple[list[Message], list[MessagePage]]:
    """Put all but the oldest in full pages, so that a flow that ends after each message doesn't copy its backlog.

    A message that refers to a blob stays out, since the successor must refer to that blob too.
    """
    later = [message for message in messages[_PAGE:] if not blobs_in(message.value)]
    groups = [later[end - _PAGE : end] for end in range(_PAGE, len(later) + 1, _PAGE)]
    references = run.ask(Store(tuple(map(pack, groups)))) if groups else []
    pages = [
        MessagePage(stored, group[0].serial, _PAGE, sum(len(m.value) for m in group), tuple({m.name: 0 for m in group}))
        for stored, group in zip(references, groups, strict=True)
    ]
    paged = {message.serial for group in groups for message in group}
    return [message for message in messages if message.serial not in paged], pages


def _successor_id(run: Run) -> str:
    assert run.header.key
    id = node_key(run.owner, f"successor {run.header.key.ticket.hex()} id")
    return names.beside(run.header.key.key, id)  # Its start must reach it before any message that names it does.


def _start_successor(run: Run, like: Submission, step: Step) -> None:
    assert run.header.key
    id, ticket = _successor_id(run), run.header.key.ticket
    secret = node_key(run.owner, f"successor {ticket.hex()} secret")
    origin = replace(like, run=id, secret=bytes.fromhex(secret), channel="", message=None, follows=ticket)
    origin.order, origin.streak, origin.first_secret = int(step.now * 1e6), 0, b""
    step.reference(record := names.run_record(id), origin.arguments + origin.workspace)
    # The commit that names it also makes its record, as a client's start does, so that whoever reads the name finds it.
    step.batch.puts[record][ORIGIN] = data = pack(origin)
    step.batch.scores[names.runs_index(origin.flow, "queued")][record] = step.now
    step.size += len(data)
    step.send(StartRun(id, origin, private=True))
    mailbox_of(run).state.successor = id
