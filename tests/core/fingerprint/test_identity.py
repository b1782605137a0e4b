import operator
import threading
from dataclasses import dataclass
from functools import partial

from headrace_core.fingerprint import captures, code_identity


@dataclass
class Scale:
    factor: int

    def apply(self, x):
        return x * self.factor


def holding(value):
    return lambda: value


def assorted():
    loop = []
    loop.append(loop)
    values = [1, 1.0, True, "1", [1], (1,), {1}, {1: 1}, [[1]], [[2]], Scale(1), Scale(2), loop, threading.Lock()]
    return [
        *(sum, max, str.upper, str.lower, operator.add, int, Scale, "a".join, "b".join, operator.itemgetter(0)),
        *(operator.itemgetter(1), partial(max, 1), partial(max, 2), Scale(1).apply, Scale(2).apply),
        *(lambda x: x + 1, lambda x: x + 2, lambda x=1: x, lambda x=2: x, lambda *, x=1: x),
        *map(holding, [*values, holding(1), holding(2), lambda: 1, operator, threading]),
    ]


def test_different_functions_differ_and_rebuilt_ones_are_found_again():
    identities = [code_identity(fn) for fn in assorted()]
    assert len(set(identities)) == len(identities)
    assert identities == [code_identity(fn) for fn in assorted()]


def test_globals_are_not_followed(projects):
    first = code_identity(projects.load("RATE = 1\nf = lambda x: x * RATE").f)
    assert first == code_identity(projects.load("RATE = 2\n\nf = lambda x: (x *\n RATE)").f)


def test_the_same_words_in_two_modules_differ_only_if_they_use_the_module(projects):
    text = "RATE = 1\nf = lambda x: x * RATE\ng = lambda x: abs(x)"
    shop = projects.load(f"import other\n{text}\n#: other.py\n{text}")
    assert code_identity(shop.f) != code_identity(shop.other.f)
    assert code_identity(shop.g) == code_identity(shop.other.g)


def test_a_function_that_captures_itself_has_an_identity():
    def make(step):
        def down(n):
            return n and down(n - step)

        return down

    assert code_identity(make(1)) == code_identity(make(1)) != code_identity(make(2))


def test_a_capture_that_refuses_to_be_read_counts_by_its_type():
    class Touchy:
        __slots__ = ("secret",)

        def __getattribute__(self, name):
            raise RuntimeError(name)

    assert code_identity(holding(Touchy())) == code_identity(holding(Touchy())) != code_identity(holding(object()))


def test_captures_gives_cells_defaults_and_bound_arguments():
    cell = 1

    def fn(a, b=2, *, c=3):
        return cell, unset

    assert dict(captures(partial(fn, 4, d=5))) == {"cell": 1, "b": 2, "c": 3, "args[0]": 4, "d": 5}
    assert dict(captures(Scale(1).apply)) == {"self": Scale(1)}
    assert list(captures(sum)) == []
    unset = None
