"""`run.send`: a message for one run's mailbox."""

import json
from typing import Any
from uuid import UUID

from headrace.inputs.json_schema import Schema
from headrace.runs.snapshot import Snapshot
from headrace.store.connection import Connection
from headrace_broker.batch import Batch
from headrace_core.flow import checks
from headrace_core.flow.graph import Graph, Receive
from headrace_core.messages import Author, Message, Request, Send, signed
from headrace_core.records.mailboxes import sender_owner
from headrace_core.values import blobs_in


def message(connection: Connection, name: str, value: object, id: str | None) -> Message:
    name, id = checks.label("name", name, "invalid_message"), "" if id is None else checked_id(id)
    data = connection.codec.encode(value, f"the value for {name!r}")
    return Message(name, connection.patiently(connection.blobs.keep, data), id)


def checked_id(id: object) -> str:
    """Outside systems often number their messages, or give them UUIDs."""
    return checks.label("id", str(id) if type(id) in (int, UUID) else id, "invalid_message")


def send(connection: Connection, run: str, name: str, value: object, id: str | None, author: Author | None) -> str:
    sent, batch = message(connection, name, value, id), Batch()

    def request(channel: str, request_id: str) -> Request:
        for digest, _ in blobs_in(sent.value):
            batch.blob_refs[sender_owner(request_id)].add(digest)
        return signed(Send(run, channel, request_id, sent), author)

    verdict = connection.request(request, batch)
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
