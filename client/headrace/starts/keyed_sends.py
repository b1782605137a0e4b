"""`client.send`: a start that carries a message. The scheduler decides whether it begins a run, or joins one."""

import os
from contextlib import nullcontext, suppress
from dataclasses import replace
from itertools import count
from typing import Any

from headrace.sending import message
from headrace.starts.held import HeldPromise
from headrace.starts.in_action import counted_message, note_held_message
from headrace.starts.options import Options
from headrace.starts.places import keep_places
from headrace.starts.remote_flow import RemoteFlow
from headrace.starts.run_ids import NO_KEY
from headrace.starts.starter import FlowOrName, Starter
from headrace.store.connection import Connection
from headrace.store.promises import Promise
from headrace_core import names
from headrace_core.errors import HeadraceError
from headrace_core.flow import checks
from headrace_core.flow.declarations.flow import Runnable
from headrace_core.flow.message_types import objection, opening
from headrace_core.flow.planning.build import Built
from headrace_core.identity import mailbox_key, message_digest, message_start_id
from headrace_core.messages import Receipt
from headrace_core.records.mailboxes import refusal_of
from headrace_core.values import blobs_in

_HOPS = 3
"""The most messages that it takes to give a key its run: a start, its claim, and a join to a run that has ended."""


def send(
    connection: Connection,
    starter: Starter,
    options: Options,
    address: tuple[object, FlowOrName, str],
    value: object,
    arguments: dict[str, Any],
) -> Promise:
    """`address` is the key, the flow and the message's name. Gives the promise of the run that has the message."""
    key, target, name = address
    if options.run_id is not None:
        raise checks.invalid("run_id", options.run_id, "left out, since the key decides the run", "run_id_conflict")
    flow, sent = starter.resolve(target), message(connection, name, value, options.message_id)
    claimed = mailbox_key(flow.name, key, connection.codec)
    with nullcontext("") if sent.id else counted_message(claimed, name, value, connection.codec) as counted:
        id = _id_for(connection, claimed, sent.id or counted)
        (start,), refs = starter.admit(target, [((), arguments)], replace(options, run_id=id), NO_KEY)
        start.key, start.message = claimed, sent
        start.payload = message_digest(name, value, connection.codec) if sent.id else claimed
        if blobs := [digest for digest, _ in blobs_in(sent.value)]:
            refs = {names.run_record(id): {*refs.get(names.run_record(id), ()), *blobs}}
        if connection.open_transactions():
            _check_type(flow, arguments, name, value)
        (promise,) = starter.dispatch([start], refs)
        if isinstance(promise, HeldPromise):
            note_held_message(id, counted)
        elif receiver := _receiver(connection, id):
            return connection.listener.promise(receiver)
        else:
            keep_places(connection, [start])
            _check_type(flow, arguments, name, value)
        return promise


def find(connection: Connection, flow: str, key: object) -> str | None:
    """The key's unfinished run, or else a start for it that the store holds and no scheduler has dealt with."""
    claimed, runs = mailbox_key(flow, key, connection.codec), connection.runs
    if run := runs.receiving(claimed):
        return run
    start, saw_all = runs.arriving(flow, claimed)
    if not (start or saw_all or _has_caught_up(connection, claimed)):
        message = (
            f"No scheduler answers, and too many runs of {flow!r} are queued to tell whether one is for this key. "
            "Try again once a scheduler is up and has caught up."
        )
        raise HeadraceError("no_scheduler", message)
    return runs.receiving(claimed) or start  # A start may have got the key, and left the queue, since the first look.


def _has_caught_up(connection: Connection, key: str) -> bool:
    """Wait for what is in the key's inbox now to take effect, by asking through it about a start that doesn't exist."""
    return connection.has_scheduler() and all(_receiver(connection, _id_for(connection, key, "")) for _ in range(_HOPS))


def first_plan(flow: Runnable | RemoteFlow, arguments: dict[str, Any]) -> Built | None:
    """What a new run would begin with, if that can be told here."""
    if not isinstance(flow, RemoteFlow):
        with suppress(Exception):  # The run will fail with this, and say why.
            return opening(flow, flow.signature.bind((), arguments))
    return None


def _id_for(connection: Connection, key: str, message_id: str) -> str:
    """A repeat has the same id, so the store lets it join the first. One that was refused may be tried anew."""
    if not message_id:
        return message_start_id(key, os.urandom(16).hex(), 0)
    for refusals in count():
        (head,) = connection.runs.heads([id := message_start_id(key, message_id, refusals)])
        if not (head and refusal_of(head.header)):
            break
    return id


def _receiver(connection: Connection, start: str) -> str | None:
    """The run that has accepted a start's message, or `None` if no scheduler answers. A refusal is raised."""
    try:
        reply = connection.ask(lambda channel, request: Receipt(start, channel, request), through_takeover=False)
    except HeadraceError as error:
        if error.code != "run_not_found":
            raise
        return start  # It is a repeat, and the run that had the message has expired since.
    return str(connection.decode(reply.value)) if reply else None


def _check_type(flow: Runnable | RemoteFlow, arguments: dict[str, Any], name: str, value: object) -> None:
    """For when no scheduler can answer, since nobody would hear its refusal later."""
    if (built := first_plan(flow, arguments)) and (why := objection(flow, built, name, value)):
        raise HeadraceError("invalid_message", why)
