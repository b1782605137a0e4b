from typing import get_args

from headrace_core.flow.graph import Op
from headrace_core.flow.kinds import KINDS


def test_every_op_has_a_kind():
    assert set(KINDS) == set(get_args(Op))
