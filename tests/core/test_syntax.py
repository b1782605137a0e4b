import ast
from unittest.mock import Mock

import pytest

from headrace_core import syntax


def test_a_parse_that_another_thread_spoils_is_done_again(monkeypatch):
    tree = ast.parse("x")
    with monkeypatch.context() as patch:
        patch.setattr(ast, "parse", Mock(side_effect=[SystemError, SystemError, tree]))
        assert syntax.parse("x") is tree


def test_an_error_that_lasts_is_raised(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(ast, "parse", Mock(side_effect=SystemError))
        with pytest.raises(SystemError):
            syntax.parse("x")
