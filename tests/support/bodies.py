"""A few actions to plan with, and a way to check a refusal."""

import linecache
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import count

import pytest

import headrace as hr

app = hr.App("bodies")
_numbers = count()


@dataclass
class Page:
    text: str
    long: bool
    links: list[int]


@app.action
def number(x: int = 0) -> int:
    return x + 1


@app.action
def text() -> str:
    return "text"


@app.action
def page() -> Page:
    return Page("text", True, [1, 2])


@app.action
def echo(value=None, other=None):
    return value


def flow(body):
    return app.flow(body, name=f"flow{next(_numbers)}")


def plan(body, *args, **kwargs):
    return flow(body).plan(*args, **kwargs)


def order(body):
    """For each step, without `root.`, all the steps that it waits for, directly or not."""
    before, steps = {}, set()
    for node in plan(body).nodes:
        before[node.id] = set(node.depends_on).union(*(before[other] for other in node.depends_on))
        if node.kind != "control":
            steps.add(node.id)
    return {id[5:]: {other[5:] for other in before[id] & steps} for id in steps}


@contextmanager
def refused(code, fix, at):
    """The block must be refused with this code and advice, pointing at a line of the tests that holds `at`."""
    with pytest.raises(hr.HeadraceError) as caught:
        yield caught
    error = caught.value
    assert error.code == code
    assert fix in error.message
    assert error.message.startswith(f"{error.data['file']}:{error.data['line']}: ")
    assert "tests" in error.data["file"]
    assert at in linecache.getline(error.data["file"], error.data["line"])
