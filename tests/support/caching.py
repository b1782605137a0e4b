"""Seeing what the cache did for a run."""

import re

from headrace_broker.cache import ResultCache

PRICING = """
def tax(x): return x + RATE
@app.action(cache=True)
def total(x): return tax(x)
@app.action
def set_rate(rate):
    global RATE
    RATE = rate
    return 10
@app.flow
def repriced(rate): return total(set_rate(rate))
"""
"""Part of an app, whose cached action reads a global that another action sets."""


def finish(client, flow, /, *args, **kwargs):
    run = client.start(flow, *args, **kwargs)
    run.result(30)
    return run


def computed(run):
    """The actions that reached a worker, in plan order."""
    return [node.action for node in run.nodes() if node.kind == "call" and node.attempts]


def outcome(client, flow, /, *args, **kwargs):
    """The result, and "ran" or "hit"."""
    run = finish(client, flow, *args, **kwargs)
    return run.result(), "ran" if computed(run) else "hit"


def why(run):
    """Of the first node."""
    return "\n".join(run.why(run.nodes()[0].id))


def cache_of(client):
    return ResultCache(client.connection.store, client.connection.blobs)


def versions(source):
    """The source with the left of each «old|new», and with the right."""
    return [re.sub(r"«(.*?)\|(.*?)»", rf"\{side}", source, flags=re.DOTALL) for side in (1, 2)]
