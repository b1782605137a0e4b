"""An app with money, secrets and questions, for what operators see of it."""

DESK = """
import enum
import time
from datetime import datetime
from decimal import Decimal

from pydantic import BaseModel, ConfigDict, SecretStr, field_validator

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
def named_below(word: str) -> str:
    return signs_in.child(word)


@app.flow
def signs_in(word: str) -> str:
    return login(word)


@app.action(tier="irreversible", timeout=0.05)
def wire() -> Decimal:
    time.sleep(0.2)
    return Decimal(1)


@app.action(tier="irreversible", timeout=0.05)
def charge() -> str:
    time.sleep(0.2)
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
