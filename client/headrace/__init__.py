"""Durable Python workflows on Redis."""

from typing import TYPE_CHECKING

from headrace.app import App, aconnect, connect
from headrace.client import Client
from headrace.errors import ResultTimeout, RunCancelled, RunFailed
from headrace.run import Run
from headrace.runs.events import Event
from headrace.runs.status import Message, NodeStatus, Status, Waiting
from headrace.runs.stream import Questions, Revision, StreamItem
from headrace.schedule_status import ScheduleStatus
from headrace.startable import Action, Flow
from headrace.starts.options import DERIVED
from headrace.verdicts import Closed, Refused
from headrace_core.context import Context, context
from headrace_core.errors import Failure, HeadraceError, NodeFailed
from headrace_core.flow.body.globbing import glob
from headrace_core.flow.body.ordering import after, in_order, priority
from headrace_core.flow.declarations.durable_queue import DurableQueue
from headrace_core.flow.declarations.keying import Debounce, Unique
from headrace_core.flow.declarations.policies import Cache, Limit, NoEffect, Retry, RetryAfter, no_effect
from headrace_core.flow.kinds.apply import apply
from headrace_core.flow.kinds.body import once, patched, value
from headrace_core.flow.kinds.branch import branch
from headrace_core.flow.kinds.catch import catch
from headrace_core.flow.kinds.each import each
from headrace_core.flow.kinds.emit import emit
from headrace_core.flow.kinds.first import first
from headrace_core.flow.kinds.poll import poll
from headrace_core.flow.kinds.receive import receive
from headrace_core.flow.kinds.sleep import sleep
from headrace_core.flow.kinds.waits import ask, token, wait_for
from headrace_core.plan import Filegroup, Glob, Plan, Tree
from headrace_core.values import MISSING, Missing

if TYPE_CHECKING:
    from headrace.aio.client import AsyncClient, AsyncRun

__all__ = [
    "DERIVED",
    "MISSING",
    "Action",
    "App",
    "AsyncClient",
    "AsyncRun",
    "Cache",
    "Client",
    "Closed",
    "Context",
    "Debounce",
    "DurableQueue",
    "Event",
    "Failure",
    "Filegroup",
    "Flow",
    "Glob",
    "HeadraceError",
    "Limit",
    "Message",
    "Missing",
    "NoEffect",
    "NodeFailed",
    "NodeStatus",
    "Plan",
    "Questions",
    "Refused",
    "ResultTimeout",
    "Retry",
    "RetryAfter",
    "Revision",
    "Run",
    "RunCancelled",
    "RunFailed",
    "ScheduleStatus",
    "Status",
    "StreamItem",
    "Tree",
    "Unique",
    "Waiting",
    "aconnect",
    "after",
    "apply",
    "ask",
    "branch",
    "catch",
    "connect",
    "context",
    "each",
    "emit",
    "first",
    "glob",
    "in_order",
    "no_effect",
    "once",
    "patched",
    "poll",
    "priority",
    "receive",
    "sleep",
    "token",
    "value",
    "wait_for",
]

if not TYPE_CHECKING:

    def __getattr__(name: str) -> object:
        """Programs that don't use asyncio needn't pay for importing it."""
        if name not in ("AsyncClient", "AsyncRun"):
            raise AttributeError(f"module 'headrace' has no attribute {name!r}")
        from headrace.aio import client

        return getattr(client, name)
