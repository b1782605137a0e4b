"""Short ways to write drafts and to look at compiled plans."""

from contextlib import contextmanager

import pytest

from headrace_core.errors import HeadraceError
from headrace_core.plan import Draft, Effects, Material, Ref, compile_plan


def step(node_id, *after, reads=(), writes=(), removes=(), tier="sealed", body=None, inputs=(), **options):
    material = Material(body=body, inputs=[*map(Ref, after), *inputs], tier=tier)
    return Draft(node_id, material, Effects(reads, writes, removes), **options)


def plan_of(*drafts):
    return compile_plan("plan", "flow", drafts)


def inferred(plan):
    return {node.id: set(node.inferred) for node in plan.nodes if node.inferred}


@contextmanager
def refused(code, saying=""):
    with pytest.raises(HeadraceError) as caught:
        yield caught
    assert caught.value.code == code
    assert saying in caught.value.message
