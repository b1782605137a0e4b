"""An app whose actions misbehave or wait on demand. They note what they do in files of the working folder."""

import asyncio
import ctypes
import json
import os
import random
import sys
import threading
import time
from pathlib import Path

import headrace as hr

app = hr.App("troubles", **json.loads(os.environ.get("TROUBLES", "{}")))


def note(label):
    with open("notes", "a") as notes:
        notes.write(f"{label} {os.getpid()} {time.monotonic()}\n")


def notes(folder, label):
    """The process and the time of each note with this label."""
    file = Path(folder, "notes")
    lines = map(str.split, file.read_text().split("\n")[:-1] if file.exists() else [])
    return [(int(pid), float(at)) for name, pid, at in lines if name == label]


def hold(label):
    """Until there is a file named after the label."""
    note(label)
    while not os.path.exists(label):
        time.sleep(0.005)


@app.action
def inc(n: int) -> int:
    return n + 1


@app.action
def work(label: str, seconds: float = 0) -> int:
    note(label)
    time.sleep(seconds)
    return os.getpid()


@app.action
def held(label: str) -> int:
    hold(label)
    return os.getpid()


@app.action(tier="irreversible")
def charge(label: str, wait: bool = False) -> str:
    (hold if wait else note)(label)
    return label


@app.action(tier="irreversible", limit=hr.Limit("mail", concurrency=2))
def mail(label: str) -> str:
    note("sending")
    note(label)
    time.sleep(0.003)
    note("sent")
    return label


@app.action
def inc_or_exit(n: int) -> int:
    if n == 500:
        os._exit(1)
    return n + 1


@app.batch(size=4, wait=60)
def inc_all_or_exit(numbers: list[int]) -> list[int]:
    return [inc_or_exit(n) for n in numbers]


@app.action(unique=hr.Unique(lambda label: label, "follow"))
def hold_alone(label: str, version: int) -> int:
    hold(label)
    return version


class PickyError(Exception):
    def __init__(self, what, why):
        super().__init__(f"{what}: {why}")


class MuteError(Exception):
    def __str__(self):
        raise RuntimeError


@app.action
def misbehave(how: str):
    match how:
        case "two arguments":
            raise PickyError("card", "expired")
        case "no text":
            raise MuteError
        case "exit":
            sys.exit("enough")
    return threading.Lock()


@app.action
def hold_gil(seconds: int) -> int:
    note("gil")
    ctypes.PyDLL(None).sleep(seconds)
    return hr.context().attempt


@app.action
async def block_loop(seconds: int) -> int:
    note("loop")
    time.sleep(seconds)
    await asyncio.sleep(0)
    return hr.context().attempt


@app.action(timeout=0.2)
def stuck() -> bytes:
    return os.read(os.pipe()[0], 1)


@app.action
def noise(seed: int, size: int, after: object = None) -> bytes:
    return random.Random(seed).randbytes(size)


@app.action(cache=True)
def cached_noise(seed: int, size: int) -> bytes:
    return random.Random(seed).randbytes(size)


@app.action
def length(data: bytes) -> int:
    return len(data)


@app.action(writes=["large", "small"])
def write_files(size: int, after: object) -> None:
    for name, count in [("large", size), ("small", 10)]:
        (hr.context().workspace / name).write_bytes(b"x" * count)


@app.flow
def bulky(label: str, size: int) -> tuple[int, int, None]:
    gate = held(label)
    data = noise(0, size, gate)
    return length(data), length(hr.apply(lambda data: data + data, data)), write_files(size, gate)


@app.flow
def measured(seed: int, size: int) -> int:
    return length(noise(seed, size))


@app.flow
def fan(label: str, width: int) -> int:
    items = hr.apply(lambda _: list(range(width)), held(label))
    return hr.apply(sum, hr.each(items, lambda n: inc(n)))


@app.action
def fetch(seed: int) -> list[str]:
    return [random.Random(seed + row).randbytes(200).hex() for row in range(100)]


@app.action
def size_of(row: str) -> int:
    return len(row)


@app.flow
def report(seed: int) -> int:
    return hr.apply(sum, hr.each(fetch(seed), lambda row: size_of(row)))


@app.action
def join(rows: list[list[int]]) -> list[list[int]]:
    note("join")
    return rows


@app.flow
def grid(rows: list[list[int]]) -> list[list[int]]:
    return join(hr.each(rows, lambda row: hr.each(row, lambda n: inc(n))))


@app.flow
def wide(width: int) -> int:
    return hr.apply(sum, [inc(n) for n in range(width)])


@app.flow
def wide_child(label: str, width: int) -> int:
    with hr.after(held(label)):
        return wide.child(width)


@app.flow
def nap(seconds: float) -> int:
    with hr.after(hr.sleep(seconds)):
        return inc(0)


def spin(*_):
    while True:
        pass


@app.flow
def endless(where: str) -> int:
    if where == "body":
        spin()
    return hr.apply(spin if where == "apply" else lambda n: sum(range(2**62)), inc(0))


@app.action
def link(n: int, held_at: tuple[int, ...]) -> int:
    (hold if n in held_at else note)(f"link-{n}")
    return n + 1


@app.flow
def chain(length: int, held_at: tuple[int, ...] = ()) -> int:
    n = 0
    for _ in range(length):
        n = link(n, held_at)
    return n
