import random
from collections import deque
from dataclasses import dataclass
from datetime import UTC, datetime
from decimal import Decimal
from typing import Any

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from headrace_core.errors import Failure, HeadraceError
from headrace_core.values import Codec, canonical, fill, split_arguments, to_json


@dataclass(frozen=True)
class Cell:
    item: Any


@dataclass
class Later:
    value: Any


seeded = settings(derandomize=True, max_examples=60, deadline=None, database=None)
keys = st.none() | st.integers() | st.text(max_size=4) | st.binary(max_size=4) | st.dates() | st.uuids()
leaves = keys | st.booleans() | st.floats(allow_nan=False, allow_infinity=False) | st.datetimes() | st.timedeltas()


def trees(leaves):
    return st.recursive(
        leaves | st.frozensets(keys, max_size=3),
        lambda inner: (
            st.lists(inner, max_size=3).map(lambda items: items * 7)
            | st.tuples(inner, inner)
            | st.dictionaries(keys, inner, max_size=3)
            | st.builds(Cell, inner)
        ),
        max_leaves=6,
    )


def rebuilt(value, order=list):
    """`value` with each `Later` replaced, and each dict put in `order`."""
    match value:
        case Later(inner):
            return inner
        case Cell(inner):
            return Cell(rebuilt(inner, order))
        case list() | tuple():
            return type(value)(rebuilt(item, order) for item in value)
        case dict():
            return {key: rebuilt(value[key], order) for key in order(value)}
    return value


@seeded
@given(trees(leaves))
def test_any_value_comes_back_equal_and_encodes_the_same(value):
    codec = Codec()
    data = codec.encode(value)
    assert codec.decode(data) == value
    assert codec.encode(codec.decode(data)) == data


@seeded
@given(trees(leaves | st.builds(Later, leaves)))
def test_filling_a_template_gives_the_bytes_of_the_whole_value(value):
    codec, arguments = Codec(), {"a": value, "b": 1}
    for fragments, holes in (codec.template(arguments, Later), codec.arguments(arguments, Later, bytes)):
        assert fill(fragments, [codec.encode(hole.value) for hole in holes]) == codec.encode(rebuilt(arguments))


@seeded
@given(trees(leaves))
def test_the_canonical_form_ignores_the_order_of_dicts(value):
    assert canonical(value) == canonical(rebuilt(value, reversed))
    assert canonical((value,)).endswith(canonical(value))


@pytest.mark.parametrize("lenient", [False, True])
def test_damaged_bytes_give_a_value_or_a_refusal(lenient):
    codec, rng, codes = Codec(lenient), random.Random(1), set()
    good = codec.encode(
        {"a": [Cell({1, 2}), Failure("a", "b"), datetime(2020, 1, 1, tzinfo=UTC), Decimal(1), deque([2**70])]}
    )
    for _ in range(5000):
        data = bytearray(good)
        for _ in range(rng.randint(1, 3)):
            at = rng.randrange(len(data))
            data[at : at + rng.randint(0, 2)] = rng.randbytes(rng.randint(0, 2))
        for read in (codec.decode, split_arguments):
            try:
                to_json(read(bytes(data)))
            except HeadraceError as error:
                codes.add(error.code)
    assert {"damaged_value"} <= codes <= {"damaged_value", "unknown_type", "changed_type"}


@pytest.mark.parametrize(
    "data",
    [
        b"",
        b"\x01\x01",
        b"\xd4\x00\x01",
        b"\xdd\xff\xff\xff\xff",
        b"\x91" * 5000 + b"\x00",
        b"\xdd\x00\x10\x00\x00" * 1000 + bytes(2**20),
        b"\x92\xd4\x00\x05\xcf\x00\x00\x00\xff\x00\x00\x00\x00",
    ],
    ids=len,
)
def test_malformed_bytes_are_refused_before_they_allocate(data):
    with pytest.raises(HeadraceError, match="damaged_value"):
        Codec().decode(data)
