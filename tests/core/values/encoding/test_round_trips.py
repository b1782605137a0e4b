import enum
import functools
import hashlib
import math
import threading
from collections import Counter, OrderedDict, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal
from fractions import Fraction
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import Any, Generic, NamedTuple, TypeVar
from uuid import UUID
from zoneinfo import ZoneInfo

import msgpack
import pytest
from pydantic import BaseModel, ConfigDict, HttpUrl, PrivateAttr, RootModel, field_validator

from headrace_core.errors import Failure, HeadraceError
from headrace_core.values import MAX_DEPTH, MISSING, Codec, blob_ref, blobs_in, fill, split_arguments

T = TypeVar("T")


class Colour(enum.Enum):
    RED = "red"
    ODD = object()


class Level(enum.IntEnum):
    LOW = 1


class Mode(enum.Flag):
    READ = 1
    WRITE = 2


class Pair(NamedTuple):
    left: Any
    right: Any = 0


@dataclass(frozen=True, slots=True)
class Point:
    x: Any
    y: Any = 0


@dataclass
class Doubler:
    n: int
    tag: str = field(init=False, default="t")

    def __post_init__(self):
        self.n *= 2
        self.half = self.n // 2

    @functools.cached_property
    def lock(self):
        return threading.Lock()


class User(BaseModel):
    model_config = ConfigDict(extra="allow")
    name: str
    age: int = 3
    _note: str = PrivateAttr("none")

    @field_validator("name")
    @classmethod
    def shout(cls, name):
        return name + "!"


class Box(BaseModel, Generic[T]):
    item: T


class Numbers(RootModel[list[int]]):
    pass


class Hole:
    def _refuse(self, *args):
        raise AssertionError("a hole was touched")

    __eq__ = __hash__ = __bool__ = __len__ = __iter__ = __getattribute__ = _refuse


VALUES = [
    *(
        None,
        True,
        1,
        1.0,
        -0.0,
        math.inf,
        math.nan,
        2**64,
        -(2**63) - 1,
        7**500,
        "",
        "\ud800é",
        "\ud83d\ude00",
        b"\xc1",
    ),
    *([], (), {}, set(), frozenset({1}), {"b": 1, "a": 2}, {(1, 2): 1, None: 2, Point(1): 3, frozenset(): 4}),
    *(bytearray(b"a"), 1 + 2j, Decimal("1.10"), Decimal("NaN"), Fraction(1, 3), UUID(int=5), MISSING),
    *(date(1, 1, 1), time(1, 2, 3, 4, UTC), timedelta(-3, 2, 1), datetime(2024, 1, 1), datetime.max),
    datetime(2024, 10, 27, 2, 30, fold=1, tzinfo=ZoneInfo("Europe/Berlin")),
    datetime(2024, 1, 1, tzinfo=timezone(timedelta(hours=-3, seconds=1), "home")),
    *(Path("/a/b"), PurePosixPath("a"), PureWindowsPath("C:/a")),
    *(OrderedDict(b=1, a=2), Counter("aab"), defaultdict(list, a=[1]), deque([1, (2,)], 5)),
    *(
        Colour.RED,
        Colour.ODD,
        Level.LOW,
        Mode.READ | Mode.WRITE,
        Mode(0),
        Pair(1, Pair(2)),
        Point([Point(1)]),
        Doubler(1),
    ),
    *(User(name="a", more=(1,)), Box[int](item=1), Box[Point](item=Point(1)), Numbers([1]), RootModel[int](1)),
    msgpack.ExtType(0, b"\x01"),
    HttpUrl("https://example.com/a?b"),
    Failure("code", "message", data={"a": 1}, bases=("x",)),
]


def refusal(call, *args):
    with pytest.raises(HeadraceError) as caught:
        call(*args)
    return caught.value


def nested(depth, wrap):
    return functools.reduce(lambda inner, _: wrap(inner), range(depth), 0)


@pytest.mark.parametrize("value", VALUES, ids=lambda value: type(value).__name__)
def test_a_value_keeps_its_type_alone_and_among_plain_data(value):
    writer, reader = Codec(), Codec()
    reader.learn(type(value))
    for whole in (value, [value], {"k": value}, [{"a": [0]}] * 40 + [{"a": [value]}]):
        data = writer.encode(whole)
        back = reader.decode(data)
        assert (type(back), repr(back), writer.encode(back)) == (type(whole), repr(whole), data)


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ([1, 1.0, True, None, "a", b"a"], "9601cb3ff0000000000000c3c0a161c40161"),
        ({"b": (1,), "a": {2, 1}}, "82a16292d400019101a16192d40002920102"),
        (MISSING, "92d40000c0"),
        (2**64, "92d40004c409010000000000000000"),
        (Decimal("1.5"), "92d40007a3312e35"),
        (datetime(2024, 1, 2, tzinfo=UTC), "92d4000b93b3" + b"2024-01-02T00:00:00".hex() + "0092d4000d9100"),
    ],
)
def test_the_wire_format_is_pinned(value, expected):
    assert Codec().encode(value).hex() == expected


def test_records_are_pinned_as_a_name_and_fields():
    @dataclass
    class P:
        __module__, __qualname__ = "m", "P"
        x: int

    assert Codec().encode(P(1)) == b"\x92\xc7\x03\x01m:P\x81\xa1x\x01"
    assert blob_ref("ab" * 32, 258) == b"\xc7\x2c\x06blob" + b"\xab" * 32 + b"\0\0\0\0\0\0\1\2"


def test_a_dataclass_keeps_what_post_init_did_without_running_it_again():
    codec, value = Codec(), Doubler(2)
    data = codec.encode(value)
    assert value.lock
    assert codec.encode(value) == data
    assert vars(codec.decode(data)) == {"n": 4, "tag": "t", "half": 2}


def test_a_model_keeps_its_state_without_running_validators():
    codec, user = Codec(), User(name="a", more=1)
    user._note = "seen"
    back = codec.decode(codec.encode(user))
    assert (back, back.name, back._note, back.model_fields_set) == (user, "a!", "seen", {"name", "more"})
    root = codec.decode(codec.encode(Numbers([1])))
    assert (root, root.model_dump()) == (Numbers([1]), [1])


def test_a_time_that_pydantic_parsed_keeps_its_offset():
    codec, box = Codec(), Box[datetime](item="2024-01-01T00:00+02:00")
    assert codec.decode(codec.encode(box)).item.isoformat() == "2024-01-01T00:00:00+02:00"


def test_a_generic_model_keeps_its_arguments_without_being_learned():
    assert type(Codec().decode(Codec().encode(Box[list[Point]](item=[])))) is Box[list[Point]]


def test_a_registered_type_wins_and_is_registered_once():
    codec = Codec()
    codec.learn(Point)
    codec.register(Point, lambda point: (point.x,), lambda parts: Point(parts[0], "rebuilt"))
    assert codec.decode(codec.encode([Point(1)])) == [Point(1, "rebuilt")]
    assert list(codec.registered) == [Point]
    assert refusal(codec.register, Point, str, str).code == "invalid_declaration"
    assert refusal(codec.register, int, str, int).code == "invalid_declaration"
    assert refusal(Codec().decode, codec.encode(Point(1))).code == "unknown_type"


def test_a_failing_registered_function_is_a_refusal():
    codec = Codec()
    codec.register(Point, lambda point: 1 / point.x, lambda number: number.nothing)
    assert "ZeroDivisionError" in refusal(codec.encode, Point(0)).message
    assert refusal(codec.decode, codec.encode(Point(1))).code == "changed_type"


@pytest.mark.parametrize("base", [list, dict, tuple, set, Decimal, OrderedDict, timedelta])
def test_a_subclass_never_passes_for_its_base(base):
    value = type("Sub", (base,), {})()
    for whole in (value, [0] * 50 + [value]):
        assert refusal(Codec().encode, whole).code == "unencodable_value"


@pytest.mark.parametrize(
    "value",
    [
        memoryview(b"a"),
        msgpack.Timestamp(1),
        defaultdict(lambda: 1),
        dataclass(type("Bag", (list,), {}))(),
        {print: 1},
        int,
    ],
    ids=lambda value: type(value).__name__,
)
def test_what_would_come_back_changed_is_refused(value):
    for whole in (value, [[0]] * 50 + [[value]]):
        assert refusal(Codec().encode, whole).code == "unencodable_value"


def test_a_refusal_names_the_type_the_place_and_the_fix():
    error = refusal(Codec().arguments, {"x": Point({"items": [0, Pair(threading.Lock())]})}, Hole, bytes)
    assert error.message.startswith("argument 'x'.x['items'][1].left is a _thread.lock")
    assert "app.codec" in error.message


@pytest.mark.parametrize("wrap", [lambda v: [v], lambda v: (v,), lambda v: {"k": v}, Point, lambda v: [v, *range(20)]])
def test_nesting_is_allowed_up_to_the_limit(wrap):
    codec = Codec()
    data = codec.encode(nested(MAX_DEPTH, wrap))
    assert codec.encode(codec.decode(data)) == data
    assert refusal(codec.encode, nested(MAX_DEPTH + 1, wrap)).code == "payload_too_deep"


@pytest.mark.parametrize("width", [1, 2, 3000])
def test_a_cycle_is_too_deep(width):
    loop = []
    loop += [loop] * width
    assert refusal(Codec().encode, loop).code == "payload_too_deep"


def test_shared_parts_that_add_up_past_the_size_limit_are_refused():
    assert refusal(Codec().encode, ["x" * 2**20] * 100_000).code == "value_too_large"
    assert refusal(Codec().encode, nested(100, lambda v: [v, v])).code == "value_too_large"
    assert refusal(Codec().encode, bytes(2**28 + 1)).code == "value_too_large"


def test_holes_are_found_in_every_container_without_being_touched():
    def make(item):
        return [item, (item,), {"k": item}, Point(item), Pair(item), [0] * 30 + [item]]

    codec = Codec()
    fragments, holes = codec.template(make(Hole()), Hole)
    assert len(holes) == 6
    assert fill(fragments, [codec.encode({1})] * 6) == codec.encode(make({1}))
    assert codec.template(Hole(), Hole)[0] == (b"", b"")


def test_a_large_argument_travels_as_a_blob():
    codec, blobs = Codec(), {}

    def keep(data):
        digest = hashlib.sha256(data).hexdigest()
        blobs[digest] = data
        return blob_ref(digest, len(data))

    big = "x" * 70_000
    fragments, _ = codec.arguments({"a": big, "b": Hole(), "c": [Hole(), 1, Hole()], "d": 2}, Hole, keep)
    inner = keep(fill(codec.template((Hole(),), Hole)[0], [keep(codec.encode(big))]))
    data = fill(fragments, [inner, b"\x03", b"\x04"])
    assert codec.decode(data, blobs.__getitem__) == {"a": big, "b": (big,), "c": [3, 1, 4], "d": 2}
    assert blobs_in(data) == [(digest, len(blob)) for digest, blob in blobs.items()]
    assert split_arguments(data) == {"a": keep(codec.encode(big)), "b": inner, "c": b"\x93\x03\x01\x04", "d": b"\x02"}
    with pytest.raises(KeyError):
        codec.decode(data, {}.__getitem__)
    assert refusal(codec.decode, data).code == "damaged_value"


def test_bytes_that_look_like_a_reference_hide_no_real_one():
    reference = blob_ref("ab" * 32, 1)
    assert ("ab" * 32, 1) in blobs_in(b"\x92" + Codec().encode(reference[:10]) + reference)


def test_threads_share_a_codec():
    codec = Codec()
    values = [[Point(n), {"n": [n] * 50}] for n in range(500)]
    with ThreadPoolExecutor(8) as pool:
        assert list(pool.map(lambda value: codec.decode(codec.encode(value)), values)) == values
