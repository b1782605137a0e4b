"""An app with money, secrets and questions, for what operators see of it."""

DESK = """
import enum
import time
from datetime import datetime
from decimal import Decimal

from pydantic import AliasChoices, AliasPath, BaseModel, ConfigDict, Field, SecretStr, field_validator, model_validator

import headrace as hr

app = hr.App("desk")


class Color(enum.Enum):
    red = 1
    blue = 2


class Review(BaseModel):
    amount: Decimal
    notify: bool = True
    color: Color = Color.blue
    when: datetime | None = None

    @field_validator("amount")
    @classmethod
    def not_thirteen(cls, amount):
        assert amount != 13
        return amount


class Open(BaseModel):
    model_config = ConfigDict(extra="allow")
    ok: bool


class Old(BaseModel):
    size: int

    @model_validator(mode="before")
    @classmethod
    def from_width(cls, given):
        return {"size": given["width"]} if "width" in given else given


class Parcel(BaseModel):
    model_config = ConfigDict(populate_by_name=True)
    post_code: str = Field(alias="postCode")
    grams: int = Field(validation_alias=AliasChoices("weight", "mass", AliasPath("scale", 0)))
    old: Old | None = None


@app.action
def post(parcel: Parcel) -> str:
    return f"{parcel.post_code} {parcel.grams} {parcel.old.size}"


@app.flow
def posting() -> str:
    return post(hr.ask("parcel", "Which?", Parcel, attempts=1))


@app.action
def kinds(amount: Decimal, ratio: float, rest) -> str:
    return f"{amount!r} {ratio!r} {type(ratio).__name__} {type(rest[0]).__name__}"


@app.action
def file(reviews: list[Review | None], more: Open | None = None) -> str:
    return str(reviews[0].amount)


@app.flow
def review() -> Review:
    return hr.ask("review", "Well?", Review, attempts=2)


@app.flow
def sure() -> bool:
    return hr.ask("sure", "Sure?", bool, attempts=1)


@app.flow
def dated() -> datetime:
    return hr.ask("when", "When?", datetime, attempts=1)


@app.action
def use(x: str) -> str:
    raise ValueError(f"refused {x!r} at postgres://u:Dsn/Pass77@db/x")


@app.action
def login(password: str) -> str:
    raise ValueError(f"bad {password}")


@app.action
def unwrap(key: SecretStr) -> str:
    raise ValueError(key.get_secret_value())


@app.flow
def kid(x: str) -> str:
    return use(x)


@app.flow
def middle(y: str) -> str:
    return kid.child(y)


@app.flow
def handed_down(password: str) -> str:
    return middle.child(password)


@app.flow
def spread(x: str) -> str:
    return hr.branch(use(f"Bearer {x}"), then=lambda: x, otherwise=lambda: kid.child(x))


@app.flow
def spreading(password: str) -> str:
    return spread.child(password)


@app.flow
def named_below(word: str) -> str:
    return signs_in.child(word)


@app.flow
def signs_in(word: str) -> str:
    return login(word)


def outlast_timeout() -> None:
    # The timeout interrupts this, however late the scheduler is.
    for _ in range(2000):
        time.sleep(0.01)


@app.action(tier="irreversible", timeout=0.05)
def wire() -> Decimal:
    outlast_timeout()
    return Decimal(1)


@app.action(tier="irreversible", timeout=0.05)
def charge() -> str:
    outlast_timeout()
    return "late"


@app.flow
def wiring() -> Decimal:
    return wire()


@app.flow
def pay() -> str:
    return charge()


@app.flow
def payer() -> str:
    return pay.child()


@app.flow
def top() -> str:
    return payer.child()


@app.action(limit=hr.Limit("api", rate=1, per=3600, key=lambda tenant: tenant))
def call(tenant: str) -> str:
    return tenant


app.schedule("night", sure, cron="30 2 1 1 *", timezone="Europe/Paris")
"""
