"""The app whose runs the stored samples hold. A change here must leave those runs able to finish."""

from dataclasses import dataclass
from datetime import timedelta

import headrace as hr

app = hr.App("formats", retention=timedelta(days=200 * 365))
outage = {"on": False}
refunds = []


@dataclass(frozen=True)
class Parcel:
    label: str
    contents: bytes


@app.action(cache=True)
def double(x: int) -> int:
    return 2 * x


@app.action(queue="unserved")
def remote(x: int) -> int:
    return x + 1


@app.action
def fragile(x: int) -> int:
    """It fails by its result's type, since a traceback would put this file's path in the samples."""
    return None if outage["on"] else x


@app.action(tier="compensable")
def charge(cents: int) -> int:
    return cents


@charge.undo
def refund(result: int | None, cents: int) -> None:
    refunds.append(result)


@app.action(writes="label.txt")
def pack(label: str) -> Parcel:
    (hr.context().workspace / "label.txt").write_text(label)
    return Parcel(label, bytes(100_000))


@app.flow
def fan(x: int) -> int:
    return hr.apply(sum, hr.each([double(x), x], remote))


@app.flow
def brittle(x: int) -> int:
    return fragile(double(x))


@app.flow
def signalled(x: int) -> list[int]:
    return [charge(x), hr.wait_for("number", int)]


@app.flow
def asking(x: int) -> int:
    return hr.branch(hr.ask("go", "Go on?", bool), then=lambda: double(x), otherwise=lambda: 0)


@app.flow
def napping(x: int) -> int:
    with hr.after(hr.sleep(3)):
        return double(x)


@app.flow
def parent(x: int) -> list[int]:
    return signalled.child(x)


@app.flow
def counting(left: int) -> list[int]:
    return counting.to(left - 1) if left else signalled(left)
