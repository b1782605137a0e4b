"""Keeps what an action does to its thread or its process from reaching other attempts.

Context variables are copied for every attempt. `os.chdir` and `os.fork` are noticed by hooks, so an action that calls
neither pays nothing for them.
"""

import asyncio
import decimal
import os
import sys
import threading
from collections.abc import Callable
from concurrent.futures import Executor, ThreadPoolExecutor
from contextvars import Context, copy_context
from functools import cache, partial
from typing import Any, TypeVar

from headrace_core.context import current_context
from headrace_worker.attempts import django_connections
from headrace_worker.attempts.attempt import Attempt
from headrace_worker.attempts.directory import Directory, stepped_out
from headrace_worker.attempts.forks import exit_child
from headrace_worker.caching.observed.exclusions import call_for_user

T = TypeVar("T")


def own_context() -> Context:
    """A copy of this thread's context variables, for one attempt."""
    context = copy_context()
    if context:  # `decimal` changes its context in place, so copying the variable isn't enough.
        context.run(lambda: decimal.setcontext(decimal.getcontext().copy()))
    return context


@cache
def watch_directories() -> None:
    sys.addaudithook(_on_audit_event)


class _ThreadState(threading.local):
    loop: "AttemptLoop | None" = None


_thread = _ThreadState()


class AttemptLoop(asyncio.SelectorEventLoop):
    """An event loop that knows which attempt each task and callback belongs to."""

    _ready: Any
    _forked = False
    forking_task: "asyncio.Task[Any] | None" = None

    def run_forever(self) -> None:
        _thread.loop = self
        try:
            super().run_forever()
        except SystemExit as error:
            if self._forked:
                exit_child(error)
            raise
        finally:
            _thread.loop = None

    def create_task(self, coro: Any, **options: Any) -> "asyncio.Task[Any]":
        task = super().create_task(coro, **options)
        if attempt := _running_attempt():
            attempt.adopt(task)
        return task

    def run_in_executor(self, executor: Executor | None, func: Callable[..., T], *args: Any) -> "asyncio.Future[T]":  # type: ignore[override]
        if (attempt := _running_attempt()) and (executor is None or isinstance(executor, ThreadPoolExecutor)):
            func = partial(call_for_user, func)
            if executor is None and django_connections.is_set_up():
                func = django_connections.in_this_thread()(func)
            with stepped_out():  # The pool may start a thread now, which other attempts will use too.
                return super().run_in_executor(executor, _call_in_thread, attempt, func, *args)
        return super().run_in_executor(executor, func, *args)

    def call_next(self, callback: Callable[..., object], *args: object) -> None:
        """Call it as soon as the running callback returns. `call_soon` would let other attempts run first."""
        self._ready.appendleft(asyncio.Handle(callback, args, self, Context()))

    def end_in_child(self) -> None:
        """A forked child has a copy of every attempt on the loop, and must run none of them."""
        self._forked = True
        self.call_next(self._exit_child)

    def _exit_child(self) -> None:
        task = self.forking_task
        if task and task.done() and not task.cancelled():
            exit_child(task.exception())
        exit_child(RuntimeError("A process that an async action forks can't await. End it with sys.exit."))

    def _call_soon_in_directory(self, callback: Callable[..., object], *args: Any, context: Any = None) -> Any:
        attempt: Any = current_context.get(None) if context is None else context.get(current_context)
        if isinstance(attempt, Attempt) and attempt.directory:
            return super().call_soon(_call_for, attempt, callback, *args, context=context)
        return super().call_soon(callback, *args, context=context)


def _call_for(attempt: Attempt, fn: Callable[..., T], *args: Any) -> T:
    """Run a part of an async attempt in that attempt's directory."""
    if attempt.directory:
        attempt.directory.enter()
    return attempt.contained(lambda: fn(*args))


def _call_in_thread(attempt: Attempt, fn: Callable[..., T], *args: Any) -> T:
    context = own_context()
    context.run(current_context.set, attempt)
    return context.run(_call_for, attempt, fn, *args)


def _running_attempt() -> Attempt | None:
    attempt = current_context.get(None)
    return attempt if isinstance(attempt, Attempt) else None


def _on_audit_event(event: str, _: object) -> None:
    if event == "os.chdir" and (attempt := _running_attempt()) and attempt.has_neighbours and not attempt.left_action:
        _before_chdir(attempt)


def _before_chdir(attempt: Attempt) -> None:
    loop = _thread.loop
    if attempt.directory is None:
        attempt.directory = Directory(attempt.task.action, may_wait=loop is None)
        # Swapped in only now, because it adds to the cost of every step of every coroutine.
        AttemptLoop.call_soon = AttemptLoop._call_soon_in_directory  # type: ignore[method-assign,assignment]
    if attempt.directory.enter() and loop:
        loop.call_next(attempt.directory.leave)


def _before_fork() -> None:
    if loop := _thread.loop:  # In the child, asyncio no longer knows which task is running.
        loop.forking_task = asyncio.current_task(loop)


def _in_forked_child() -> None:
    if attempt := _running_attempt():
        attempt.forked = True
    if _thread.loop:
        _thread.loop.end_in_child()


os.register_at_fork(before=_before_fork, after_in_child=_in_forked_child)
