"""Input past a stated limit is refused, and doesn't first use up the machine."""

import subprocess
import sys

import pytest

CAPPED = """
import resource, sys
resource.setrlimit(resource.RLIMIT_AS, (3 * 2**29, 3 * 2**29))
resource.setrlimit(resource.RLIMIT_CPU, (30, 30))

import headrace as hr
from headrace.testing import Engine

app = hr.App("limits")
echo = app.action(lambda value=None: value, name="echo")
numbers = app.action(lambda count: list(range(count)), name="numbers")
zeros = app.action(lambda size: bytes(size), name="zeros")
read = app.action(lambda: None, name="read", reads="huge")

def nest(depth, wrap=lambda inner: [inner]):
    value = None
    for _ in range(depth):
        value = wrap(value)
    return value

doubled = app.action(lambda: nest(100, lambda inner: [inner, inner]), name="doubled")

@app.action(writes="huge")
def write(folder=None):
    with open(f"{folder or hr.context().workspace}/huge", "wb") as sparse:
        sparse.truncate(2**40)

@app.flow
def endless():
    return [echo(n) for n in range(10**12)]

@app.flow
def fan(width):
    return hr.each(numbers(width), lambda n: echo(n))

def arm(depth):
    return hr.branch(echo(True), then=lambda: arm(depth - 1)) if depth else echo()

arms = app.flow(arm)

write(".")
with Engine(app) as engine:
    for name, attempt in {
        "nodes": lambda: engine.execute(endless),
        "legs": lambda: engine.execute(fan, 10**6),
        "scopes": lambda: engine.execute(arms, 10**6),
        "nested argument": lambda: engine.execute(echo, nest(10**5)),
        "large argument": lambda: engine.execute(echo, bytes(2**28 + 1)),
        "large result": lambda: engine.execute(zeros, 2**28 + 1),
        "exponential result": lambda: engine.execute(doubled),
        "uploaded file": lambda: engine.with_options(workspace=".").execute(read),
        "written file": lambda: engine.execute(write),
    }.items():
        try:
            attempt()
        except hr.HeadraceError as error:
            print(f"{name}: {getattr(error, 'failure', error).code}")
"""


@pytest.mark.chaos
def test_every_limit_is_refused_under_a_cap_on_memory_and_processor_time(tmp_path):
    (tmp_path / "capped.py").write_text(CAPPED)
    done = subprocess.run([sys.executable, "capped.py"], cwd=tmp_path, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stderr
    assert dict(line.split(": ") for line in done.stdout.splitlines()) == {
        "nodes": "graph_too_large",
        "legs": "graph_too_large",
        "scopes": "graph_too_deep",
        "nested argument": "payload_too_deep",
        "large argument": "value_too_large",
        "large result": "value_too_large",
        "exponential result": "value_too_large",
        "uploaded file": "file_too_large",
        "written file": "file_too_large",
    }
