"""An app whose actions do things to their process that others could suffer from. They leave notes in files."""

import asyncio
import ctypes
import os
import signal
import socket
import sys
import threading
import time
from pathlib import Path

from dramatiq.middleware import TimeLimit

import headrace as hr

limits = [TimeLimit(time_limit=300, interval=20)] if "TIME_LIMIT" in os.environ else []
app = hr.App("neighbours", middleware=limits)
lock = threading.Lock()


def note(label):
    with open("notes", "a") as notes:
        notes.write(f"{label} {os.getpid()} {time.monotonic()}\n")


@app.action
def held(label: str) -> int:
    """Until there is a file named after the label."""
    note(label)
    while not os.path.exists(label):
        time.sleep(0.01)
    return os.getpid()


@app.action
async def awaits(label: str) -> int:
    note(label)
    while not os.path.exists(label):
        await asyncio.sleep(0.05)
    return os.getpid()


@app.action
def pid() -> int:
    return os.getpid()


@app.action
async def async_pid() -> int:
    return os.getpid()


@app.action
async def crowded(poison: bool) -> bool:
    """The poison waits for company, so that it takes others with it."""
    await asyncio.sleep(0.1 if poison else 0.2)
    if poison:
        os.kill(os.getpid(), signal.SIGKILL)
    return True


@app.action(timeout=0.3)
def short() -> None:
    note("short")
    time.sleep(30)


@app.action(tier="irreversible")
def charge_with_the_gil(seconds: int) -> str:
    note("charging")
    while "short" not in Path("notes").read_text():
        time.sleep(0.005)
    ctypes.PyDLL(None).sleep(seconds)
    return "receipt"


@app.action
async def stop_loop() -> int:
    asyncio.get_running_loop().stop()
    await asyncio.sleep(0.01)
    return os.getpid()


@app.action
def raise_in(thread: str) -> int:
    for each in threading.enumerate():
        if each.name == thread:
            ctypes.pythonapi.PyThreadState_SetAsyncExc(ctypes.c_ulong(each.ident), ctypes.py_object(MemoryError))
    return os.getpid()


@app.action
def forks() -> int:
    if child := os.fork():
        return os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    sys.exit(0)


def release():
    lock.release()


@app.action(timeout=0.1)
def leaks_lock() -> None:
    """The timeout arrives during a call that then raises, so Python delivers it in the `finally` block."""
    ours, _theirs = socket.socketpair()
    ours.settimeout(1)
    lock.acquire()
    try:
        ours.recv(1)
    finally:
        release()


@app.action
def takes_lock() -> bool:
    with lock:
        return True


@app.action
def patches() -> None:
    from gevent import monkey

    monkey.patch_all()
