"""An app with a history database, whose runs leave the store at once."""

from pathlib import Path
from types import SimpleNamespace

import sqlalchemy

import headrace as hr
from headrace_core import names
from headrace_core.records import HEADER, unpack_header
from tests.support.waiting import eventually


def make_app(name, history, retention=0.1, **settings):
    app = hr.App(name, history=history, retention=retention, **settings)
    broken, paid = set(), []

    @app.action
    def echo(value):
        return value

    @app.action
    def vault() -> str:
        return "from-the-vault"

    @app.action(retry=hr.Retry(attempts=2, initial=0.01))
    def send(text: str, password: str) -> str:
        if "send" in broken:
            raise ConnectionError(f"refused {password}")
        return f"{len(text)} with {len(password)}"

    @app.action(tier="irreversible")
    def pay(order: int) -> str:
        paid.append(order)
        return "x" * 100_000

    @app.action(writes=["out.txt"])
    def write() -> None:
        Path(hr.context().workspace, "out.txt").write_text("written")

    @app.flow
    def order(number: int, api_key: str = "") -> str:
        return send(pay(number), vault())

    @app.flow
    def parent(number: int) -> str:
        return order.child(number)

    @app.flow(idempotency_key=lambda number: number)
    def keyed(number: int) -> int:
        return echo(number)

    @app.flow
    def joining(number: int) -> int:
        return keyed.child(number)

    @app.flow
    def last(word: str):
        return echo(word)

    @app.flow
    def first():
        return last.to(echo(hr.wait_for("word", str)))

    return SimpleNamespace(app=app, broken=broken, paid=paid, **app.actions, **app.flows)


def in_store(client, id):
    origin, header = client.connection.store.pick(names.run_record(id), ["o", HEADER])
    return bool(origin) and not (header and unpack_header(header).expired)


def left(client, *ids):
    """Wait until the runs have left the store, and give a new handle on the first."""
    eventually(lambda: not any(in_store(client, id) for id in ids))
    return client.get(ids[0])


def sql(url, statement):
    engine = sqlalchemy.create_engine(url.replace("postgresql:", "postgresql+psycopg:"), poolclass=sqlalchemy.NullPool)
    with engine.begin() as connection:
        result = connection.execute(sqlalchemy.text(statement))
        return [tuple(row) for row in result] if result.returns_rows else []
