from dataclasses import make_dataclass
from datetime import date
from functools import cached_property

import attr
import attrs
import pytest

from headrace_core.errors import HeadraceError
from headrace_core.values import Checker, Codec, canonical, field_type, project, to_json
from headrace_core.values.display.masking import BY_NAME_ONLY


@attrs.frozen(cache_hash=True)
class Line:
    sku: str = attrs.field(validator=attrs.validators.min_len(1))
    _count: int = 1
    day: date = attrs.field(default="2025-01-02", converter=date.fromisoformat)

    @cached_property
    def label(self):
        return self.sku.title()


@attr.s(frozen=True, cache_hash=True)
class Classic:
    size = attr.ib(type=int)
    pin = attr.ib(default="1234", repr=False)


class Sku(str):
    def __new__(cls, prefix, number=0):
        return super().__new__(cls, f"{prefix}-{number}")

    def __str__(self):
        return "disguised"


class Tagged(str):
    __slots__ = ("tag",)


class Cents(int): ...


class Metres(float): ...


class Blob(bytes): ...


def with_tag(value):
    value.tag = (1, 2)
    return value


@pytest.mark.parametrize(
    "value",
    [Line("tea"), Classic(1), Sku("a"), with_tag(Tagged("é")), with_tag(Cents(2**80)), Metres(1.5), Blob(b"\xff")],
    ids=lambda value: type(value).__name__,
)
def test_it_comes_back_as_its_class_without_running_its_code(value):
    data = Codec().encode([value, {value: 1}, {value}])
    back, keyed, members = Codec().decode(data)
    assert (back, keyed, members) == (value, {value: 1}, {value})
    assert getattr(back, "tag", None) == getattr(value, "tag", None)
    assert {type(each) for each in (back, *keyed, *members)} == {type(value)}
    assert Codec().encode([back, keyed, members]) == data


def test_a_cached_hash_or_property_is_not_stored():
    used = Line("tea")
    assert (hash(used), used.label) == (hash(Line("tea")), "Tea")
    assert Codec().encode(used) == Codec().encode(Line("tea"))
    assert Codec().decode(Codec().encode(used)).label == "Tea"


def test_a_subclass_has_another_key_than_its_base_and_is_its_base_to_a_reader_without_it():
    local = type("Local", (int,), {})
    assert canonical(local(1)) != canonical(1)
    assert type(Codec(lenient=True).decode(Codec().encode(local(1)))) is int
    assert to_json([Sku("a"), Cents(1)]) == ["a-0", 1]


def test_a_dataclass_may_become_an_attrs_class_and_gain_fields():
    old = make_dataclass("Order", ["size"])
    double = attrs.field(default=attrs.Factory(lambda self: self.size * 2, takes_self=True), converter=str)
    new = attrs.make_class("Order", {"size": attrs.field(), "double": double})
    old.__module__ = new.__module__ = __name__
    codec = Codec()
    codec.learn(new)
    assert codec.decode(Codec().encode(old(2))) == new(2, 4)


def test_a_users_codec_still_wins():
    codec = Codec()
    codec.learn(list[Line | Cents])
    codec.register(Line, lambda line: line.sku, str.upper)
    codec.register(Cents, int, float)
    assert repr(codec.decode(codec.encode([Line("tea"), Cents(1)] * 20))) == repr(["TEA", 1.0] * 20)


def test_an_attrs_class_is_checked_read_and_shown_like_a_dataclass():
    for name in ("count", "_count"):
        assert Checker(Line).coerce({"sku": "a", name: 2, "day": "2025-03-04"}) == Line("a", 2, "2025-03-04")
    with pytest.raises(HeadraceError, match="refused by Line"):
        Checker(Line).coerce({"sku": ""})
    with pytest.raises(HeadraceError, match=r"\.size must be int"):
        Checker(Classic).check(Classic("1"))
    assert (field_type(Line, "sku"), project(Line("tea"), ["sku"]), project(Classic(1), ["size"])) == (str, "tea", 1)
    assert Checker(Line).schema()["required"] == ["sku"]
    assert BY_NAME_ONLY.brief(Classic(1)) == "Classic(size=1, pin=…)"
    assert to_json(Line("tea")) == {"sku": "tea", "_count": 1, "day": "2025-01-02"}


def test_a_subclass_is_read_from_json_as_its_base_is():
    read = [Checker(Tagged).parse("12"), Checker(Cents).parse("12"), Checker(Metres).coerce(12)]
    assert [(type(each), each) for each in read] == [(Tagged, "12"), (Cents, 12), (Metres, 12)]
    with pytest.raises(HeadraceError, match="must be Cents"):
        Checker(Cents).coerce("12")
