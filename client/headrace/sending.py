"""Sending a value to one run: a message for its mailbox, a signal for a wait, or a settlement."""

import json
from collections.abc import Callable
from contextlib import suppress
from typing import Any
from uuid import UUID

from headrace.inputs.json_schema import Schema
from headrace.runs.repeats import repeats_earlier_round
from headrace.runs.snapshot import Snapshot
from headrace.store.answer_marks import mark_of
from headrace.store.connection import Connection
from headrace.verdicts import Closed
from headrace_broker.batch import Batch
from headrace_broker.shards.store import time_at
from headrace_core import addresses, names
from headrace_core.errors import Failure, HeadraceError
from headrace_core.failures import failure, failure_of
from headrace_core.flow import checks
from headrace_core.flow.graph import BY_NAME, Graph, Receive, Wait
from headrace_core.identity import message_digest, read_token
from headrace_core.messages import Author, Message, Request, Send, Signal, signed
from headrace_core.records.mailboxes import sender_owner
from headrace_core.values import INLINE_BYTES, blobs_in

Error = BaseException | Failure | str


def message(connection: Connection, name: str, value: object, id: str | None) -> Message:
    name, id = checks.label("name", name, "invalid_message"), "" if id is None else checked_id(id)
    data = connection.codec.encode(value, f"the value for {name!r}")
    if len(data) > INLINE_BYTES:
        data = connection.patiently(connection.blobs.keep, data)
    return Message(name, data, id)


def checked_id(id: object) -> str:
    """Outside systems often number their messages, or give them UUIDs."""
    return checks.label("id", str(id) if type(id) in (int, UUID) else id, "invalid_message")


def send(connection: Connection, run: str, name: str, value: object, id: str | None, author: Author | None) -> str:
    sent, batch = message(connection, name, value, id), Batch()
    sent.sent = connection.store_time()
    content = message_digest(name, value, connection.codec) if sent.id else ""

    def request(channel: str, request_id: str) -> Request:
        for digest, _ in blobs_in(sent.value):
            batch.blob_refs[sender_owner(request_id)].add(digest)
        return signed(Send(run, channel, request_id, sent, content), author)

    verdict = connection.request(request, batch, through_takeover=False)
    if verdict == "queued":  # Check it here: nobody would hear a later refusal.
        schemas = schemas_of(Snapshot(connection, run).graph, name)
        if schemas and not any(schema is None or Schema(schema).fits(value) for schema in schemas):
            Schema(schemas[0] or {}).check(value, f"the value for {name!r}", "invalid_message")
    return verdict


def schemas_of(graph: Graph | None, name: str) -> list[dict[str, Any] | None]:
    """The types under which a round receives `name`. `None` stands for any value."""
    ops = (node.op for node in (graph.nodes if graph else ()))
    schemas = dict.fromkeys(op.schema for op in ops if isinstance(op, Receive) and op.name == name)
    return [json.loads(schema) if schema else None for schema in schemas]


def signal(
    connection: Connection,
    run: str,
    name: str,
    token: str,
    value: object,
    cause: Failure | None,
    author: Author | None,
    sent: float | None = None,
) -> str:
    """Settle a wait, which is found by its `token` or else by its `name`. With a `cause`, the wait fails.

    It answers no question that was asked after `sent`, which is by default now.
    """
    sent = time_of_answer(connection, run) if sent is None else sent

    def request(data: bytes, channel: str, id: str) -> Request:
        return signed(Signal(run, channel, id, name, token, data, cause, sent), author)

    verdict = request_with_value(connection, run, value, request, through_takeover=False)
    if verdict == "closed" and token and cause is None and not isinstance(verdict, Closed):
        with suppress(HeadraceError):  # The verdict stands, even if the run can't be read now.
            return "duplicate" if repeats_earlier_round(connection, run, token, value) else verdict
    if verdict != "queued":
        return verdict
    if cause is None:  # Check it here: nobody would hear a later refusal.
        signal_key = addresses.signal_key_base(read_token(token).signal_key) if token else BY_NAME + name
        for op in Snapshot(connection, run).ops:
            if isinstance(op, Wait) and op.signal_key == signal_key and op.schema:
                Schema(json.loads(op.schema)).check(value, f"the value for {op.name!r}", "invalid_signal")
    with suppress(HeadraceError):  # The answer is stored, whether or not this can be said.
        _mark_answered(connection, Snapshot(connection, run), name, token, sent)
    return verdict


def _mark_answered(connection: Connection, snapshot: Snapshot, name: str, token: str, sent: float) -> None:
    """If a queued signal is for an open question, mark that. Stale marks go, so there are no more than questions."""
    open = {row.wait.token: row for row in snapshot.rows if row.wait and row.wait.question and row.wait.token}
    row = open.get(address := token or snapshot.token(name))
    if row and row.wait and name in ("", row.wait.name) and (token or (row.ready or 0) <= sent):
        batch = Batch()
        fields = batch.puts[names.run_record(snapshot.origin.run)]
        fields.update(dict.fromkeys(snapshot.answer_marks - set(map(mark_of, open))))
        fields[mark_of(address)] = b"1"
        connection.patiently(connection.store.write, batch)


def time_of_answer(connection: Connection, run: str) -> float:
    """The client's estimate of the clock lags, which would make a prompt answer seem older than its question."""
    return connection.patiently(time_at, connection.store, names.run_record(run))


def request_with_value(
    connection: Connection,
    run: str,
    value: object,
    make: Callable[[bytes, str, str], Request],
    *,
    through_takeover: bool = True,
) -> str:
    """`make` gets the encoded value, a channel and an id. A large value goes in a blob, which the run then owns."""
    data = connection.patiently(connection.blobs.keep, connection.codec.encode(value))
    batch = Batch()
    for digest, _ in blobs_in(data):
        batch.blob_refs[names.run_record(run)].add(digest)
    return connection.request(lambda channel, id: make(data, channel, id), batch, through_takeover=through_takeover)


def as_failure(error: Error, code: str) -> Failure:
    if isinstance(error, Failure):
        return error
    return failure_of(error, code) if isinstance(error, BaseException) else failure(code, str(error))
