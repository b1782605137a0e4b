import json
from collections.abc import Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime, time, timedelta
from decimal import Decimal
from enum import Enum, IntFlag
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple, NotRequired
from uuid import UUID, uuid4

import pytest
from pydantic import AfterValidator, BaseModel, Field, HttpUrl, RootModel, SecretStr, field_validator
from typing_extensions import TypedDict

import headrace as hr
from headrace.cli.inputs.arguments import from_pairs
from headrace.starts.json_arguments import from_json
from headrace.starts.remote_flow import RemoteFlow
from headrace.testing import Engine
from headrace_core.identity import derived_run_id, payload_digest
from headrace_core.values.numerals import load_json
from headrace_scheduler.adverts import flow_adverts
from tests.support.waiting import eventually


class Color(Enum):
    RED = "red"
    BLUE = "blue"


class Mode(IntFlag):
    READ = 1
    WRITE = 2


class Point(NamedTuple):
    x: float
    y: float = 0


class Keys(TypedDict):
    day: date
    rate: NotRequired[float]


@dataclass(frozen=True)
class Line:
    price: Decimal
    color: Color = Color.RED
    rate: float = 1
    notes: list[str] = field(default_factory=list)


class Order(BaseModel):
    lines: list[Line]
    due: date = Field(date(2030, 1, 1), alias="dueOn")
    count: int = Field(1, gt=0)
    parts: list["Order"] = []
    password: SecretStr | None = None


class Cat(BaseModel):
    kind: Literal["cat"]


class Dog(BaseModel):
    kind: Literal["dog"]


class Days(RootModel[list[date]]):
    pass


class Lowered(BaseModel):
    name: str

    @field_validator("name")
    @classmethod
    def lower(cls, name):
        return name.lower()


class Stripped(BaseModel):
    name: Annotated[str, AfterValidator(str.strip)]


class Named(BaseModel):
    name: str


class Rated(BaseModel):
    rate: Annotated[float, AfterValidator(abs)] = 1


class Loose(BaseModel, extra="allow", str_strip_whitespace=True, use_enum_values=True):
    name: str
    color: Color
    line: Line = Line(Decimal(1))
    tags: list[str] = Field(default_factory=lambda: ["new"])


@dataclass
class Stamped:
    id: UUID = field(default_factory=uuid4)


@dataclass
class Money:
    cents: int


def flows(annotation):
    app = hr.App("same")
    app.codec(Money, lambda money: money.cents, Money)

    def take(a, b: float = 2, c: Color = Color.RED): ...

    take.__annotations__["a"] = annotation
    return app.action(take), RemoteFlow("take", flow_adverts(app)["take"])


def identity(flow, arguments):
    chosen, whole, _, codec = (flow if isinstance(flow, RemoteFlow) else flow.signature.sameness).payload(arguments)
    return derived_run_id("take", chosen, codec), payload_digest(whole, whole, codec)


ORDER = Order(lines=[Line(Decimal("1.10"))], dueOn=date(2031, 1, 1), parts=[Order(lines=[])], password="abc")
ORDER_JSON = '{"lines": [{"price": 1.10}], "dueOn": "2031-01-01", "parts": [{"lines": []}], "password": "abc"}'


@pytest.mark.parametrize(
    ("annotation", "value", "text", "other"),
    [
        (Decimal, Decimal("19.90"), "19.90", "19.91"),
        (int | Decimal, 5, "5", "5.5"),
        (date | None, date(2030, 1, 31), '"2030-01-31"', "null"),
        (datetime, datetime(2030, 1, 1, tzinfo=UTC), '"2030-01-01T00:00:00Z"', '"2030-01-01T00:00:00"'),
        (time, time(9), '"09:00"', '"09:01"'),
        (timedelta, timedelta(seconds=90), "90", '"PT1M"'),
        (UUID, UUID(int=1), f'"{UUID(int=1)}"', f'"{UUID(int=2)}"'),
        (Color, Color.BLUE, '"blue"', '"red"'),
        (Literal[Color.BLUE, 1], Color.BLUE, '"blue"', "1"),
        (Mode, Mode.READ, "1", "2"),
        (tuple[float, date], (1.0, date(2030, 1, 1)), '[1, "2030-01-01"]', '[2, "2030-01-01"]'),
        (set[Color], {Color.RED, Color.BLUE}, '["blue", "red"]', '["red"]'),
        (Sequence[float], (1, 2.0), "[1.0, 2]", "[2, 1]"),
        (dict[int, Decimal], {1: Decimal("0.10")}, '{"1": 0.10}', '{"2": 0.10}'),
        (bytes, b"abc", '"abc"', '"abd"'),
        (Path, Path("a/b"), '"a//b"', '"a/c"'),
        (float, 1.0, "1", "1.5"),
        (float, 2**53 + 1, str(2**53 + 1), str(2**53)),
        (int | float, 1, "1", "1.0"),
        (Any, {"x": 1.5}, '{"x": 1.50}', '{"x": "1.5"}'),
        (HttpUrl, HttpUrl("http://localhost/"), '"http://localhost"', '"http://localhost/a"'),
        (Point, Point(1.0, 0.0), "[1, 0]", "[1, 1]"),
        (Keys, {"day": date(2030, 1, 1), "rate": 1.0}, '{"rate": 1, "day": "2030-01-01"}', '{"day": "2030-01-01"}'),
        (Line, Line(Decimal("1.10"), rate=1.0), '{"price": 1.10}', '{"price": 1.10, "color": "blue"}'),
        (Order, ORDER, ORDER_JSON, ORDER_JSON.replace("abc", "abd")),
        (Annotated[Cat | Dog, Field(discriminator="kind")], Dog(kind="dog"), '{"kind": "dog"}', '{"kind": "cat"}'),
        (Loose, Loose(name="a", color=Color.RED, x=1), '{"name": " a", "color": "red", "x": 1}', None),
        (Days, Days([date(2030, 1, 1)]), '["2030-01-01"]', "[]"),
        (Stamped, Stamped(UUID(int=1)), f'{{"id": "{UUID(int=1)}"}}', f'{{"id": "{UUID(int=2)}"}}'),
        (Lowered | None, None, "null", None),
    ],
)
def test_every_way_of_passing_a_value_gives_one_id(annotation, value, text, other):
    wanted = None
    word = json.loads(text) if text.startswith('"') else text
    for flow in flows(annotation):
        ways = [{"a": value}, {"a": value, "b": 2.0, "c": Color.RED}, from_pairs(flow, [f"a={word}", "b=2", "c=red"])]
        found = {identity(flow, way) for way in [*ways, from_json(flow, {"a": load_json(text)})]}
        assert found == {wanted := wanted or identity(flow, {"a": value})}
        for way in [{"a": value, "b": 3}, *([from_json(flow, {"a": load_json(other)})] if other else [])]:
            assert set(identity(flow, way)).isdisjoint(wanted)


@pytest.mark.parametrize(
    ("annotation", "value"),
    [
        (Lowered, {"name": "A"}),
        (Stripped | Named, {"name": " a"}),
        (Stamped, {}),
        (Rated, {}),
        (list[Money], [{"cents": 1}]),
        (Any, Money(1)),
    ],
)
def test_no_id_is_derived_from_what_only_the_code_can_read(annotation, value):
    with pytest.raises(hr.HeadraceError, match=r"Only the code can read.*\[run_id_required\]"):
        identity(flows(annotation)[1], {"a": value})


def test_no_id_is_derived_without_a_scheduler_or_from_a_key_that_has_a_codec():
    with pytest.raises(hr.HeadraceError, match="No scheduler is up"):
        identity(RemoteFlow("take", None), {"a": 1})
    with pytest.raises(hr.HeadraceError, match="Only the code can read Money"):
        flows(int)[1].check_key(("order", Money(1)))


def test_clients_with_and_without_the_code_join_one_run(app_name, store_url):
    app, charged = hr.App(app_name), []

    @app.action(tier="irreversible")
    def charge(line: Line, wait: timedelta = timedelta(seconds=1)) -> None:
        charged.append(line)

    with app.serve(store_url) as client, hr.connect(store_url, app=app_name) as remote:
        typed, plain = Line(Decimal("19.90")), {"price": "19.90"}
        for id in (hr.DERIVED, "one"):
            client.with_options(run_id=id).execute(charge, typed)
            remote.with_options(run_id=id).execute("charge", plain, timedelta(seconds=1))
        assert remote.ensure(Color.RED, "charge", plain).result() is client.ensure(Color.RED, charge, typed).result()
        assert charged == [typed] * 3


def test_an_int_for_a_float_makes_the_same_idempotency_key():
    app = hr.App("same")

    @app.flow(idempotency_key=lambda amount: amount)
    def pay(amount: float): ...

    ids = [app.keyed_run_id(pay, {"amount": amount}) for amount in (5, 5.0, 6)]
    assert ids[0] == ids[1] != ids[2]


def test_a_value_that_the_code_would_refuse_is_refused_as_such():
    with pytest.raises(hr.HeadraceError, match=r"valid date.*\[invalid_payload\]"):
        identity(flows(date)[1], {"a": "soon"})


@pytest.mark.parametrize("run_id", ["named", hr.DERIVED])
def test_a_change_of_defaults_joins_the_same_call_and_no_other(app_name, store_url, run_id):
    def serve(default):
        app = hr.App(app_name)

        @app.action
        def ship(order: int, speed: str = default) -> str:
            return speed

        return app.serve(store_url)

    with serve("slow") as client:
        assert client.with_options(run_id=run_id).execute("ship", 1) == "slow"
    with serve("fast") as client:
        assert client.with_options(run_id=run_id).execute("ship", 1) == "slow"
        with pytest.raises(hr.HeadraceError, match="run_id_conflict"):
            client.with_options(run_id=run_id).execute("ship", 1, "fast")


def test_a_parent_joins_a_keyed_run_that_a_client_started_with_other_spelling(app_name):
    app = hr.App(app_name)

    @app.flow(idempotency_key=lambda order: order)
    def charge(order: int, amount: float, note: str = "none") -> float:
        return amount

    @app.flow
    def parent() -> float:
        return charge.child(1, 2, "none")

    engine = Engine(app)
    assert engine.execute(charge, 1, 2.0) == engine.execute(parent) == 2.0
    assert len(engine.runs(charge)) == 1


@pytest.mark.parametrize("has_code", [True, False])
def test_a_whole_number_for_a_float_gives_the_digest_of_the_float(app_name, redis_url, has_code):
    app = hr.App(app_name)

    rest = app.action(name="rest")(lambda wait: None)

    @app.flow
    def nap(wait: float) -> None:
        return rest(wait)

    with app.serve(redis_url) as served, hr.connect(redis_url, app=app_name) as remote:
        client = (served if has_code else remote).with_options(approval=True)
        flow = client.starter.resolve("nap")
        for arguments in (from_pairs(flow, ["wait=2"]), from_json(flow, {"wait": 2})):  # the command line, and HTTP
            run = client.start("nap", **arguments)
            assert eventually(lambda run=run: run.status().digest) == nap.plan(2.0).digest
