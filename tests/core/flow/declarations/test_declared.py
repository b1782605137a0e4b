import copy
import multiprocessing
import subprocess
import sys
from concurrent.futures import ProcessPoolExecutor

import pytest

import headrace as hr
from headrace.testing import Engine
from tests.support.bodies import number, refused

SCRIPT = """
import multiprocessing
from concurrent.futures import ProcessPoolExecutor
import joblib
import headrace as hr

app = hr.App("script")

@app.action
def double(x):
    return 2 * x

def plus_one(x):
    return double(x) + 1

renamed = app.action(plus_one)

if __name__ == "__main__":
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        print([pool.submit(action, 2).result() for action in (double, renamed)])
    print(joblib.Parallel(2)(joblib.delayed(action)(2) for action in (double, renamed)))
"""


def test_an_action_goes_to_a_process_pool_by_reference():
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        assert pool.submit(number, 1).result() == 2
        assert pool.submit(copy.deepcopy, number).result() is number


@pytest.mark.chaos
def test_a_scripts_action_goes_to_a_process_pool_and_to_joblib(tmp_path):
    (tmp_path / "script.py").write_text(SCRIPT)
    done = subprocess.run([sys.executable, tmp_path / "script.py"], capture_output=True, text=True, timeout=120)
    assert done.stdout.splitlines() == ["[4, 5]"] * 2, done.stderr


@pytest.mark.parametrize("kind", ["action", "declare", "flow"])
@pytest.mark.parametrize("wrap", [lambda method: method, classmethod])
def test_a_method_is_refused_where_it_is_declared(kind, wrap):
    declare = getattr(hr.App("methods"), kind)
    with refused("invalid_declaration", "app.action(service.send)", "@declare"):

        class Mailer:
            @declare
            @wrap
            def send(self, to): ...


def test_static_and_bound_methods_work():
    app = hr.App("methods")

    class Mailer:
        sender = "us"

        @staticmethod
        @app.action
        def outer(to):
            return to

        @app.action
        @staticmethod
        def inner(to):
            return to

        def send(self, to):
            return [self.sender, to]

    send = app.action(Mailer().send)
    with Engine(app) as engine:
        results = [engine.execute(action, "you") for action in (Mailer().outer, Mailer().inner, send)]
    assert results == ["you", "you", ["us", "you"]]
