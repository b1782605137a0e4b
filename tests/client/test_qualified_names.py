import json
import shlex

import headrace as hr
from headrace.testing import Engine


def test_two_modules_can_use_one_name_and_a_given_name_is_kept():
    app = hr.App("names", qualified_names=True)

    def split(s: str) -> list[str]:
        return s.split()

    app.action(split)
    app.action(shlex.split)
    app.action(json.loads, name="parse")
    assert list(app.actions) == [f"{__name__}.split", "shlex.split", "parse"]
    with Engine(app) as engine:
        assert engine.execute("shlex.split", "'a b'") == ["a b"]
        assert engine.execute(f"{__name__}.split", "'a b'") == ["'a", "b'"]
